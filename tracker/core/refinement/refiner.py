"""Keeping a smoothed correction of the filters' box, from the box regressor's predictions."""

from dataclasses import dataclass
from pathlib import Path

from tracker.core.refinement.cues import CueMaps
from tracker.core.refinement.edges import Edges
from tracker.core.refinement.network import WEIGHTS, Assessment, predict
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage
from tracker.shapes import interpolate_fields

_KEYFRAME = Assessment(spread=-1.5, fit=1.5, presence=6.0)


@dataclass(frozen=True)
class RefinerConfig:
    """How often the box regressor runs, and how far its corrections are followed."""

    interval: int = 3  # It sees one frame in so many. Higher is quicker, and lags behind a change of shape.
    rate: float = 0.6  # At which the correction follows it. Higher lags less, and jitters more.
    relocate_overlap: float = 0.66  # Below this the filters move to the corrected box. Higher drifts more.
    relocate_rate: float = 0.3  # At which they then learn it. Higher forgets the earlier look sooner.
    relocate_spread: float = -0.9  # And only if `Assessment.spread` is below this. Higher drifts more.
    covered_fall: float = 0.3  # They do not shrink if the response fell more. Higher fits to a part.
    weights: Path = WEIGHTS


class BoxRefiner(Stateful):
    """`edges` corrects the filters' box. `assessment` is of that box, when the regressor last saw it."""

    STATE_ATTRIBUTES = ("_cues", "edges", "assessment", "_frames")

    def __init__(self, config: RefinerConfig) -> None:
        self._config, self._cues = config, CueMaps()
        self.edges, self.assessment, self._frames = Edges(), _KEYFRAME, 0

    def start(self, picture: PlanarImage, target: Region) -> None:
        """Take this box as the keyframe's."""
        self._cues.start(picture, target)

    def assess(self, picture: PlanarImage, place: Region) -> Assessment:
        """What the regressor makes of any place."""
        return predict(self._cues.describe(picture, place), self._config.weights)[1]

    def update(self, picture: PlanarImage, target: Region, change: float) -> bool:
        """Take in a frame with the target in sight. Returns whether the filters' box has strayed too far.

        A `change` of 0 means that the target looks as on its keyframe, whose box then needs no correction.
        """
        config = self._config
        self._frames += 1
        if self._frames % config.interval:
            return False
        edges, self.assessment = predict(self._cues.describe(picture, target, learn=True), config.weights)
        self.edges = interpolate_fields(self.edges, [change * edge for edge in edges], config.rate)
        is_sure = self.assessment.spread < config.relocate_spread
        return is_sure and self.edges.apply(target).box.compute_iou(target.box) < config.relocate_overlap
