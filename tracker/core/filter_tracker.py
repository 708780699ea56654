"""Algorithm 1 of the paper: locate the target, evaluate the match, and update the models."""

from dataclasses import dataclass
from math import inf

from tracker.core.appearance import AppearanceConfig, Match
from tracker.core.motion import MotionConfig, MotionModel
from tracker.core.protocol import TrackerSetup
from tracker.core.recovery.visibility import PsrGateConfig, VisibilityConfig
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.shapes import Box, State

MAX_OCCLUDED_FRAMES = 120  # A target that is hidden for longer is lost.

_MAX_LEARNING_RATE = 0.9


@dataclass(frozen=True)
class FilterProfile:
    """The parameters of a correlation-filter tracker. The defaults are those of the paper's section 4.1."""

    appearance: AppearanceConfig = AppearanceConfig()
    visibility: VisibilityConfig = PsrGateConfig()
    motion: MotionConfig = MotionConfig()
    learning_rate: float = 0.02  # Of the translation filter, per frame. Higher adapts and drifts sooner.
    update_interval: int = 1  # Frames between filter updates; the rate is compounded. Higher is faster.
    occluded_rate_factor: float = 0.15  # Scales the rate while hidden. Higher learns more of the occluder.
    dynamic_rate: bool = True  # Scale the rate by the ratio of the PSR to its running mean.
    first_frame_weight: float = inf  # The rate on frame n is at least 1 / (n + this). Higher adapts later.
    min_confidence: float = 0.0  # A box below this is flagged as occluded. Higher raises more false alarms.
    hindsight: bool = False

    def build_tracker(self, setup: TrackerSetup) -> "FilterTracker":
        """Return an uninitialized tracker for `setup`."""
        return FilterTracker(setup, self)


class FilterTracker(Stateful):
    """A `FrameTracker` that combines an appearance model, a motion model and a visibility detector."""

    STATE_ATTRIBUTES = (
        "appearance",
        "visibility",
        "_target",
        "_motion",
        "_psr_sum",
        "_frame_count",
        "_reported_box",
        "_hidden_frame_count",
        "_is_leaving_frame",
    )

    def __init__(self, setup: TrackerSetup, profile: FilterProfile) -> None:
        self._profile = profile
        self._reported_box = setup.initial_box
        self._target = Region.from_box(setup.initial_box)
        self.appearance = profile.appearance.build_model(setup)
        self._motion = MotionModel(profile.motion)
        self.visibility = profile.visibility.build_detector(self._target, self.appearance, self._motion)
        self._is_reversed = False
        self._psr_sum = 0.0
        self._frame_count = 0
        self._hidden_frame_count = 0
        self._is_leaving_frame = False

    @property
    def match_score(self) -> float:
        """The smoothed log odds that the box is on the target."""
        return self.visibility.smoothed_score

    def initialize(self, image: PlanarImage) -> None:
        """Train the models on `image`, the frame of the initial box."""
        self.appearance.initialize(image, self._target)
        self.visibility.initialize(image, self._target)

    def update(self, image: PlanarImage) -> Estimate:
        """Locate the target in `image`, the next frame, and update the models."""
        target = self._motion.predict(self._target).clamp_to_frame(image)
        match = self.appearance.locate_target(image, target)  # Equations 6 and 8
        match = self.visibility.revise_match(image, self._target, match)
        is_accepted = self.visibility.accept_match(match)
        learning_rate = self._update_learning_rate(match.psr)  # Equations 9 and 10
        if is_accepted:
            target = self._apply_match(image, match, learning_rate)
        else:
            self._motion.decay_velocity()

        if detection := self.visibility.redetect_target(image, target, may_search=not self._is_reversed):
            target = detection
            self._motion.scale_velocity(0)
        self._target = target
        return self._create_estimate(image, match.psr)

    def relocate_target(self, image: PlanarImage, box: Box, learning_rate: float) -> None:
        """Set the target to `box` in `image`, the latest frame, as visible; retrain at `learning_rate`."""
        self._target = Region.from_box(box)
        self._reported_box = box
        self._hidden_frame_count = 0
        self.appearance.retrain_on_region(image, self._target, learning_rate)
        self.visibility.initialize(image, self._target)

    def revise_estimates(self, estimates: list[Estimate]) -> int:
        """Return 0, and leave `estimates` unchanged: each one is final."""
        return 0

    def skip_to_frame(self, image: PlanarImage) -> None:
        """Set `image`, a later frame, as the previous frame."""
        self.visibility.skip_to_frame(image)

    def reverse_direction(self) -> None:
        """Negate the velocity, disable re-detection, and freeze the memory so that it learns no occluder."""
        self._motion.scale_velocity(-1)
        self._is_reversed = True

    def _apply_match(self, image: PlanarImage, match: Match, learning_rate: float) -> Region:
        """Update the models with an accepted `match`, and return the target's new region."""
        profile = self._profile
        appearance = self.appearance
        target, scale_match = appearance.fit_scale(image, match)  # Equation 12
        may_update = not self.visibility.out_of_shot
        if may_update and match.psr > profile.visibility.psr_threshold:
            if self._frame_count % profile.update_interval == 0:
                appearance.filter.update_model(match.window.spectrum, learning_rate)  # Equation 11
            if not self._is_reversed:
                self.visibility.update_model(match)
        if may_update and scale_match and scale_match.peak_value > profile.appearance.scale.update_threshold:
            appearance.scale.update_model(scale_match)  # Equation 13
        if not match.jumped:
            self._motion.update(self._target, target)
        if not self.visibility.hidden:
            target = appearance.refine_region(image, target, match)
        return target

    def _update_learning_rate(self, psr: float) -> float:
        """Add `psr` to the running mean, and return the translation filter's rate for this frame."""
        profile = self._profile
        self._psr_sum += psr
        self._frame_count += 1
        rate = max(profile.learning_rate, 1 / (self._frame_count + profile.first_frame_weight))
        if profile.dynamic_rate and self._psr_sum:
            mean_psr = self._psr_sum / self._frame_count
            rate *= psr / mean_psr
        if self.visibility.hidden:
            rate *= profile.occluded_rate_factor
        return 1 - (1 - min(rate, _MAX_LEARNING_RATE)) ** profile.update_interval

    def _create_estimate(self, image: PlanarImage, psr: float) -> Estimate:
        visibility = self.visibility
        region = self.appearance.get_output_region(self._target)
        if not visibility.hidden:
            self._hidden_frame_count = 0
            self._is_leaving_frame = region.is_leaving_frame(image)
            is_uncertain = visibility.confidence < self._profile.min_confidence
            state = State.OCCLUDED if is_uncertain else State.TRACKED
        else:
            self._hidden_frame_count += 1
            has_timed_out = self._hidden_frame_count > MAX_OCCLUDED_FRAMES
            is_lost = self._is_leaving_frame or visibility.out_of_shot or has_timed_out
            state = State.LOST if is_lost else State.OCCLUDED
        if state is not State.LOST:
            self._reported_box = region.box
        return Estimate(self._reported_box, psr, visibility.confidence, state, visibility.cut)
