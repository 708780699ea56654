"""Explaining a sudden fall in the match's score by something other than an occluder, on the same frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import hypot, log1p

from tracker.core.appearance import AppearanceModel, Match
from tracker.core.motion import MotionModel
from tracker.core.recovery.proposals import Proposals
from tracker.core.recovery.scene import Scene
from tracker.core.region import Region
from tracker.image import PlanarImage

_UNCHANGED_COLOURS = 0.93


@dataclass(frozen=True)
class SecondLookConfig:
    """Scores are log odds."""

    drop: float = 2.0  # Look again after a fall of this much. Higher is quicker, and loses fast targets.
    below: float = 2.0  # And only to below this. Higher costs more windows.
    margin: float = 1.5  # Another place must score this much more. Higher loses fast targets.
    least_score: float = -1.0  # And at least this. Higher jumps to fewer strangers.
    distance_cost: float = 0.5  # Against a guess far away. Higher jumps to fewer look-alikes.
    same_shape: float = 0.75  # A relit target keeps this share of its usual HOG match. Higher misses more.
    least_similarity: float = 0.45  # And this cosine with a template. Higher misses more.
    other_colours: float = 0.85  # And less than this of its colour overlap. Higher relearns colours sooner.


class SecondLook:
    """Tries a change of light, then a stop or a bounce, camera motion, and whatever moved nearby."""

    def __init__(
        self,
        appearance: AppearanceModel,
        motion: MotionModel,
        scene: Scene,
        proposals: Proposals,
        config: SecondLookConfig,
    ) -> None:
        self._appearance, self._motion, self._config = appearance, motion, config
        self._scene, self._proposals = scene, proposals

    def is_due(self, score: float, expected: float) -> bool:
        """Whether a match scores poorly enough, against what was `expected`, to look again."""
        return score < min(self._config.below, expected - self._config.drop)

    def allow_for_light(self, picture: PlanarImage, match: Match, in_sight: bool) -> Match:
        """Relearn the colours and match again, if they changed on and around a target that kept its shape."""
        config, seen = self._config, match.memory_observation
        shape, colour = self._appearance.memory.share_of_usual(seen)
        if colour > _UNCHANGED_COLOURS or self._scene.may_be_cut:
            return match
        here = (
            shape > config.same_shape
            and seen.similarity > config.least_similarity
            and max(colour, seen.colours.surround_similarity) < config.other_colours
        )
        everywhere = in_sight and shape > config.same_shape / 2 and self._scene.has_illumination_changed()
        return self._appearance.adapt_to_illumination(picture, match) if here or everywhere else match

    def find_better(self, picture: PlanarImage, last: Region, match: Match) -> Match:
        """The best of the match and the other likely places. Choosing one of those resets the velocity."""
        config = self._config
        bar = max(match.score + config.margin, config.least_score)
        tried, best = [match.search_region], None
        for place, origin, guess in self._places(picture, last, match):
            if all(hypot(place.x - other.x, place.y - other.y) > 0.4 * last.mean_side for other in tried):
                tried.append(place)
                other = self._appearance.locate_target(picture, place.clamp_to_frame(picture))
                distance = hypot(other.target.x - origin.x, other.target.y - origin.y) / last.mean_side
                score = other.score - guess * config.distance_cost * log1p(distance**2)
                if score > bar:
                    bar, best = score, (other.target, origin)
                    if score > config.below + config.margin:
                        break
        if not best:
            return match
        self._motion.update(best[1], best[0], rate=1.0)
        return self._appearance.locate_target(picture, best[0])._replace(jumped=True)

    def _places(
        self, picture: PlanarImage, last: Region, match: Match
    ) -> Iterator[tuple[Region, Region, bool]]:
        """Each place, where a target that did not move would be, and whether the place is only a guess."""
        camera = self._scene.estimate_camera_shift(picture)
        carried = last.translate(*camera)
        yield carried, carried, False
        yield last, last, False
        yield match.target, last, False
        for place in self._proposals.find_nearby(picture, match.target, camera):
            yield place, carried, True
