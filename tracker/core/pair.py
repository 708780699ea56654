"""An ensemble of two filter trackers with different configurations, for one target."""

from dataclasses import dataclass

from tracker.core.filter_tracker import FilterProfile
from tracker.core.numeric.probability import logit, sigmoid
from tracker.core.protocol import TrackerSetup
from tracker.core.state import Stateful
from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.shapes import State

_MARGIN_SMOOTHING_RATE = 0.2


@dataclass(frozen=True)
class PairProfile:
    """The two trackers' profiles, and the parameters that fuse their estimates."""

    first: FilterProfile
    second: FilterProfile
    first_bias: float = 0.7  # Added to the first's log odds. Higher gives the second less weight.
    agreement_iou: float = 0.45  # Boxes with a higher IoU are averaged. Higher selects one more often.
    # If they disagree, confidence is scaled by 1 - this * the other's confidence. Higher marks more rows.
    disagreement_penalty: float = 0.5
    # If only the other reports an occlusion, a box below this confidence is flagged. Higher flags more rows.
    min_unconfirmed_confidence: float = 0.7
    hindsight: bool = True

    def build_tracker(self, setup: TrackerSetup) -> "PairTracker":
        """Return an uninitialized tracker for `setup`."""
        return PairTracker(setup, self)


class PairTracker(Stateful):
    """A `FrameTracker` that weights two trackers' boxes by confidence. Their errors are seldom correlated."""

    STATE_ATTRIBUTES = ("first", "second", "_margin", "_reported_box")

    def __init__(self, setup: TrackerSetup, profile: PairProfile) -> None:
        self._profile = profile
        self._margin = 0.0  # The first tracker's smoothed log odds, minus the second's.
        self._reported_box = setup.initial_box
        self.first = profile.first.build_tracker(setup)
        self.second = profile.second.build_tracker(setup)

    def initialize(self, image: PlanarImage) -> None:
        """Train both trackers on `image`, the frame of the initial box."""
        self.first.initialize(image)
        self.second.initialize(image)

    def update(self, image: PlanarImage) -> Estimate:
        """Locate the target in `image`, the next frame. The PSR is that of the more confident tracker."""
        estimate = self._fuse_estimates(self.first.update(image), self.second.update(image))
        if estimate.state is not State.LOST:
            self._reported_box = estimate.box
        return estimate._replace(box=self._reported_box)

    def _fuse_estimates(self, first: Estimate, second: Estimate) -> Estimate:
        profile = self._profile
        margin = logit(first.confidence) - logit(second.confidence) + profile.first_bias
        self._margin += _MARGIN_SMOOTHING_RATE * (margin - self._margin)
        best = first if self._margin >= 0 else second
        other = second if self._margin >= 0 else first
        best = best._replace(cut=first.cut or second.cut)
        if best.occluded:
            return best
        if not other.occluded and best.box.compute_iou(other.box) > profile.agreement_iou:
            weight = sigmoid(-abs(self._margin))
            confidence = best.confidence + weight * (other.confidence - best.confidence)
            return best._replace(box=best.box.interpolate(other.box, weight), confidence=confidence)
        if other.occluded and best.confidence < profile.min_unconfirmed_confidence:
            return best._replace(state=State.OCCLUDED, confidence=other.confidence)
        penalty = profile.disagreement_penalty * other.confidence
        return best._replace(confidence=best.confidence * (1 - penalty))

    def revise_estimates(self, estimates: list[Estimate]) -> int:
        """Return 0, and leave `estimates` unchanged: each one is final."""
        return 0

    def skip_to_frame(self, image: PlanarImage) -> None:
        """Set `image`, a later frame, as the previous frame."""
        self.first.skip_to_frame(image)
        self.second.skip_to_frame(image)

    def reverse_direction(self) -> None:
        """Prepare both trackers to track backward in time."""
        self.first.reverse_direction()
        self.second.reverse_direction()
