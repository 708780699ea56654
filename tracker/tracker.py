"""The public single-target tracker, which runs any profile frame by frame."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from tracker.core.features.extractor import is_gray
from tracker.core.protocol import Profile, TrackerSetup
from tracker.core.state import StateDict
from tracker.errors import InvalidBoxError, InvalidFrameError
from tracker.estimate import Estimate
from tracker.image import Pixels, PlanarImage
from tracker.profiles import resolve_profile
from tracker.shapes import Box, ProfileName


class Tracker:
    """Tracks the object that `box` encloses on `frame`.

    A frame is a uint8 array of shape (height, width, 3) for BGR, or (height, width) for gray. A box is
    (x, y, width, height) in pixels from the top-left corner. `profile` is a name or a set of parameters.
    """

    def __init__(
        self, frame: Pixels | PlanarImage, box: Sequence[float], profile: ProfileName | Profile = "standard"
    ) -> None:
        image = _convert_frame(frame)
        initial_box = _parse_box(box)
        initial_box.check_inside(image.width, image.height)
        self._build_tracker(profile, TrackerSetup(initial_box, image.box, is_gray(image)))
        self._tracker.initialize(image)

    def update(self, frame: Pixels | PlanarImage) -> Estimate:
        """Locate the target in `frame`, the next frame. The estimate depends on no later frame."""
        image = _convert_frame(frame)
        _, _, width, height = self._setup.frame_box
        if (image.width, image.height) != (width, height):
            raise InvalidFrameError(
                f"`frame` is {image.width} x {image.height}; expected {width} x {height}, the size of the "
                "first frame. Resize it, or create a new Tracker."
            )
        return self._tracker.update(image)

    def revise_estimates(self, estimates: list[Estimate]) -> int:
        """Correct the most recent `estimates` in place. See `FrameTracker.revise_estimates`."""
        return self._tracker.revise_estimates(estimates)

    def skip_to_frame(self, image: PlanarImage) -> None:
        """Set `image`, a later frame, as the previous frame, without locating the target in it."""
        self._tracker.skip_to_frame(image)

    def export_state(self) -> StateDict:
        """Return the arrays from which `from_state` resumes tracking bit for bit."""
        constants = self._setup._asdict() | {"profile": self._profile_name}
        state = {key: np.array(value) for key, value in constants.items()}
        return state | self._tracker.export_state("tracker")

    @classmethod
    def from_state(cls, state: StateDict, profile: Profile | None = None) -> Self:
        """Rebuild a tracker from its exported `state`. `profile` is required unless it was given by name."""
        setup = TrackerSetup(
            initial_box=Box(*state["initial_box"].tolist()),
            frame_box=Box(*state["frame_box"].tolist()),
            is_gray=state["is_gray"].item(),
        )
        tracker = cls.__new__(cls)
        tracker._build_tracker(profile or state["profile"].item(), setup)
        tracker._tracker.load_state("tracker", state)
        return tracker

    def copy_with_state(self, state: StateDict) -> Self:
        """Return a new tracker with this one's profile and a `state` that this one exported earlier."""
        return self.from_state(state, None if self._profile_name else self._profile)

    def copy_reversed(self) -> Self:
        """Return a copy that tracks backward in time from the current frame."""
        tracker = self.copy_with_state(self.export_state())
        tracker._tracker.reverse_direction()
        return tracker

    def _build_tracker(self, profile: ProfileName | Profile, setup: TrackerSetup) -> None:
        self._profile_name = profile if isinstance(profile, str) else ""
        self._profile = resolve_profile(profile)
        self._setup = setup
        self._tracker = self._profile.build_tracker(setup)


def _convert_frame(frame: Pixels | PlanarImage) -> PlanarImage:
    return frame if isinstance(frame, PlanarImage) else PlanarImage.from_array(frame)


def _parse_box(box: Sequence[float]) -> Box:
    if not isinstance(box, str):
        with suppress(TypeError, ValueError):
            return Box(*map(float, box))
    raise InvalidBoxError(f"`box` must be four numbers, (x, y, width, height), not {box!r}.")
