"""Tracking of one target in one direction, with estimates buffered so that later frames can correct them."""

from contextlib import suppress
from itertools import pairwise
from typing import Self

import numpy as np

from tracker.core.filter_tracker import MAX_OCCLUDED_FRAMES
from tracker.core.protocol import Profile
from tracker.core.region import Region
from tracker.core.state import StateDict
from tracker.errors import InvalidBoxError
from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.profiles import FILTER_PROFILES
from tracker.run.retrace import DISTRACTOR_FRAME_COUNT, HistoryReader, retrace_gap
from tracker.shapes import Box, ProfileName, State
from tracker.tracker import Tracker

_CONFIRMATION_FRAMES = 12  # A gap is closed after this many frames with no discontinuity.
_MAX_BUFFERED_FRAMES = MAX_OCCLUDED_FRAMES + _CONFIRMATION_FRAMES
_MIN_RETRACED_GAP_FRAMES = 4
_REJECTED_CONFIDENCE = 0.05
_MASK_SCALE = 1.2  # The size of the masked region, relative to the distractor's box.


class HindsightTracker:
    """A `Tracker` that, with `hindsight`, buffers its estimates from a discontinuity: an occlusion or a jump.

    After `_CONFIRMATION_FRAMES` continuous frames, it tracks backward into the gap and interpolates the rest.
    If the backward track shows that the object is a distractor, the tracker is rolled back to its state at
    the start of the gap. A second tracker follows the distractor, which is masked in the first one's frames.
    """

    def __init__(
        self, image: PlanarImage, box: Box, profile: ProfileName | Profile, hindsight: bool = True
    ) -> None:
        self._tracker = Tracker(image, box, profile)
        self._rollback_state: StateDict = {}  # The state of `_tracker` at the start of the gap, if any.
        self._distractor_tracker: Tracker | None = None
        self._hindsight = hindsight
        self._finalized_count = 0
        # The last finalized estimate, followed by the buffered ones.
        self._estimates = [Estimate(box, 0.0, 1.0, State.KEYFRAME)]

    @property
    def history_frame_count(self) -> int:
        """The number of past frames that `track_frame` may read: the buffered ones, and a few before them."""
        if not self._hindsight:
            return 0
        return self._buffered_count + min(self._finalized_count + 1, DISTRACTOR_FRAME_COUNT)

    @property
    def _buffered_count(self) -> int:
        return len(self._estimates) - 1

    def track_frame(self, image: PlanarImage, read_history: HistoryReader) -> list[Estimate]:
        """Track `image`, the next frame, and return the estimates that become final, oldest first.

        `read_history` supplies the frames before `image`, for backward tracking.
        """
        self._estimates.append(self._tracker.update(self._mask_distractor(image)))
        if not self._hindsight:
            return self._pop_estimates(1)
        revisable_count = self._tracker.revise_estimates(self._estimates)
        buffered_count = self._buffered_count
        buffered_indices = range(1, buffered_count + 1)
        last_gap_index = next(filter(self._is_discontinuity, reversed(buffered_indices)), None)
        if last_gap_index is None:
            return self._pop_estimates(buffered_count - revisable_count)
        if buffered_count - last_gap_index >= _CONFIRMATION_FRAMES:
            first_gap_index = next(filter(self._is_discontinuity, buffered_indices))
            return self._close_gap(image, read_history, range(first_gap_index, last_gap_index + 1))
        if self._estimates[0].occluded:  # The start of the gap is already final, so it cannot be rolled back.
            self._rollback_state = {}
        elif not self._rollback_state:
            self._rollback_state = self._tracker.export_state()
        return self._pop_estimates(buffered_count - _MAX_BUFFERED_FRAMES)

    def flush(self) -> list[Estimate]:
        """Finalize and return all buffered estimates, oldest first."""
        _interpolate_gaps(self._estimates)
        return self._pop_estimates(self._buffered_count)

    def skip_to_frame(self, image: PlanarImage) -> None:
        """After `flush`, prepare to track `image`, which does not follow the previous frame."""
        self._tracker.skip_to_frame(image)
        self._estimates = [self._estimates[-1]._replace(state=State.LOST)]
        self._rollback_state = {}
        self._distractor_tracker = None
        self._finalized_count = 0

    def export_state(self) -> StateDict:
        """Return the arrays from which `from_state` resumes bit for bit."""
        state = {
            "hindsight": np.array(self._hindsight),
            "has_rollback_state": np.array(bool(self._rollback_state)),
            "finalized_count": np.array(self._finalized_count),
            "estimates": np.array([estimate.to_numbers() for estimate in self._estimates]),
        }
        tracker_state = self._tracker.export_state()
        for key, array in tracker_state.items():
            state[f"tracker/{key}"] = array
        # Few arrays change while the target is hidden, so only those that differ are saved.
        for key, array in self._rollback_state.items():
            if not np.array_equal(array, tracker_state[key]):
                state[f"rollback/{key}"] = array
        if self._distractor_tracker:
            for key, array in self._distractor_tracker.export_state().items():
                state[f"distractor/{key}"] = array
        return state

    @classmethod
    def from_state(cls, state: StateDict) -> Self:
        """Build a tracker from a `state` that `export_state` returned."""
        restored = cls.__new__(cls)
        restored._hindsight = state["hindsight"].item()
        restored._finalized_count = state["finalized_count"].item()
        restored._estimates = [Estimate.from_numbers(numbers) for numbers in state["estimates"].tolist()]
        tracker_state = _select_prefix(state, "tracker/")
        restored._tracker = Tracker.from_state(tracker_state)
        distractor_state = _select_prefix(state, "distractor/")
        restored._distractor_tracker = Tracker.from_state(distractor_state) if distractor_state else None
        restored._rollback_state = {}
        if state["has_rollback_state"]:
            restored._rollback_state = tracker_state | _select_prefix(state, "rollback/")
        return restored

    def _pop_estimates(self, count: int) -> list[Estimate]:
        """Finalize and return the oldest `count` buffered estimates. A negative `count` is treated as 0."""
        count = max(count, 0)
        finalized = self._estimates[1 : count + 1]
        self._estimates = self._estimates[count:]
        self._finalized_count += count
        return finalized

    def _is_discontinuity(self, index: int) -> bool:
        """Return whether the estimate at `index` is occluded, or is disjoint from a visible previous one."""
        previous = self._estimates[index - 1]
        estimate = self._estimates[index]
        if estimate.occluded:
            return True
        return not previous.occluded and not estimate.box.compute_iou(previous.box)

    def _close_gap(self, image: PlanarImage, read_history: HistoryReader, gap: range) -> list[Estimate]:
        """Finalize the estimates whose indices are `gap`, unless the object after it is a distractor."""
        estimates = self._estimates
        last_visible_box = estimates[gap.start - 1].box
        if len(gap) >= _MIN_RETRACED_GAP_FRAMES or not estimates[gap.stop].box.compute_iou(last_visible_box):
            backward, is_distractor = retrace_gap(
                self._tracker, estimates, gap, read_history, self._finalized_count
            )
            if is_distractor and self._rollback_state:
                self._reject_distractor(image, backward)
                self._tracker = self._tracker.copy_with_state(self._rollback_state)
                self._tracker.skip_to_frame(image)
                return []
            # An object that is visible throughout the gap, but starts elsewhere, may not be the target.
            if gap.start not in backward or backward[gap.start].box.compute_iou(last_visible_box):
                for index in backward.keys() & gap:
                    estimates[index] = backward[index]._replace(cut=estimates[index].cut)
        self._rollback_state = {}
        self._distractor_tracker = None
        return self.flush()

    def _reject_distractor(self, image: PlanarImage, distractor_estimates: dict[int, Estimate]) -> None:
        """Track the current box in `image` as a distractor, and flag the estimates that overlap it."""
        estimates = self._estimates
        with suppress(InvalidBoxError):  # The box is almost entirely outside the frame.
            self._distractor_tracker = Tracker(image, estimates[-1].box)
        for index, estimate in enumerate(estimates[1:], 1):
            distractor_box = distractor_estimates.get(index, estimates[-1]).box
            if not estimate.occluded and estimate.box.compute_iou(distractor_box):
                estimates[index] = estimate._replace(
                    box=estimates[index - 1].box, confidence=_REJECTED_CONFIDENCE, state=State.OCCLUDED
                )

    def _mask_distractor(self, image: PlanarImage) -> PlanarImage:
        """Track any distractor in `image`, and return `image` with it masked if it is visible."""
        if not self._distractor_tracker:
            return image
        distractor = self._distractor_tracker.update(image)
        if not distractor.occluded:
            masked_region = Region.from_box(distractor.box).scale_size(_MASK_SCALE, _MASK_SCALE)
            return image.mask_box(masked_region.box)
        if distractor.state is State.LOST:
            self._distractor_tracker = None
        return image


def _select_prefix(state: StateDict, prefix: str) -> StateDict:
    """Return the entries of `state` whose keys start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): array for key, array in state.items() if key.startswith(prefix)}


def _interpolate_gaps(estimates: list[Estimate]) -> None:
    """Interpolate the boxes of occluded `estimates` linearly, in place. Gaps with a lost one are skipped."""
    visible_indices = [index for index, estimate in enumerate(estimates) if not estimate.occluded]
    for first, last in pairwise(visible_indices):
        gap = range(first + 1, last)
        if any(estimates[index].state is State.LOST for index in gap):
            continue
        for index in gap:
            box = estimates[first].box.interpolate(estimates[last].box, (index - first) / (last - first))
            estimates[index] = estimates[index]._replace(box=box)


def warm_up() -> None:
    """Build the lookup tables before the first job needs them. Importing this module loads the kernels."""
    frame = np.zeros((32, 32, 3), np.uint8)
    for name in FILTER_PROFILES:
        Tracker(frame, (8, 8, 16, 16), name).update(frame)
