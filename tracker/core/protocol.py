"""The interfaces that `Tracker` requires of a profile, and of the tracker that a profile builds."""

from typing import NamedTuple, Protocol

from tracker.core.state import StateDict
from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.shapes import Box


class TrackerSetup(NamedTuple):
    """The inputs that determine a tracker's array shapes. `frame_box` is (0, 0, width, height)."""

    initial_box: Box
    frame_box: Box
    is_gray: bool


class FrameTracker(Protocol):
    """A causal single-target tracker for frames of one size."""

    def initialize(self, image: PlanarImage, /) -> None:
        """Train the models on `image`, the frame of `TrackerSetup.initial_box`."""

    def update(self, image: PlanarImage, /) -> Estimate:
        """Locate the target in `image`, the next frame, and update the models."""

    def revise_estimates(self, estimates: list[Estimate]) -> int:
        """Correct the most recent `estimates` in place, using the result of the last `update`.

        A job with hindsight calls this after each update. `estimates[-1]` is that update's estimate, and
        `estimates[0]` is final. Returns the number of trailing estimates that a later call may still change.
        """

    def skip_to_frame(self, image: PlanarImage, /) -> None:
        """Set `image`, a later frame, as the previous frame, so that the gap is not detected as a cut."""

    def reverse_direction(self) -> None:
        """Prepare to track backward in time, and freeze the long-term model."""

    def export_state(self, prefix: str) -> StateDict:
        """Return a copy of all mutable state, as arrays whose keys start with `prefix`."""

    def load_state(self, prefix: str, state: StateDict) -> None:
        """Load the `state` that `export_state` returned for `prefix`. This replaces `initialize`."""


class Profile(Protocol):
    """A set of tracker parameters."""

    @property
    def hindsight(self) -> bool:
        """The default of a job's `hindsight` option."""

    def build_tracker(self, setup: TrackerSetup) -> FrameTracker:
        """Return an uninitialized tracker for `setup`."""
