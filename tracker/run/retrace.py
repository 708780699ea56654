"""Backward tracking into a gap, to check whether the re-detected object is the target or a distractor."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.tracker import Tracker

HistoryReader = Callable[[int], Iterator[PlanarImage]]
"""Takes a count, and yields that many frames before the current one, from newest to oldest."""

# A distractor must be visible beside the target on this many frames. Higher detects fewer distractors.
DISTRACTOR_FRAME_COUNT = 5
_MIN_CONFIDENCE = 0.1


class BackwardTrack(NamedTuple):
    """The `estimates` of a backward track while its object was visible, by their index in the forward track.

    `is_distractor` is true if the object moved continuously, and was disjoint from the visible target.
    """

    estimates: dict[int, Estimate]
    is_distractor: bool


def retrace_gap(
    tracker: Tracker,
    forward_estimates: Sequence[Estimate],
    gap: range,
    read_history: HistoryReader,
    preceding_frame_count: int,
) -> BackwardTrack:
    """Track backward from the last of `forward_estimates`, through their indices in `gap`, and before it.

    `tracker` produced `forward_estimates`, and is not modified. It processed `preceding_frame_count` frames
    before the first of them. `read_history` supplies the frames.
    """
    backward_tracker = tracker.copy_reversed()
    last_visible_index = gap.start - 1
    stop_index = max(last_visible_index - DISTRACTOR_FRAME_COUNT, -preceding_frame_count - 1)
    indices = range(len(forward_estimates) - 2, stop_index, -1)
    estimates: dict[int, Estimate] = {}
    previous_box = forward_estimates[-1].box
    is_continuous = True
    for index, image in zip(indices, read_history(len(indices)), strict=True):
        estimate = backward_tracker.update(image)
        is_continuous = is_continuous and estimate.box.compute_iou(previous_box) > 0
        previous_box = estimate.box
        if index < gap.stop and (estimate.occluded or estimate.confidence < _MIN_CONFIDENCE):
            return BackwardTrack(estimates, is_distractor=False)
        estimates[index] = estimate
        if index <= gap.start:
            target = forward_estimates[max(min(index, last_visible_index), 0)]
            if not is_continuous or target.occluded or estimate.box.compute_iou(target.box):
                return BackwardTrack(estimates, is_distractor=False)
    return BackwardTrack(estimates, is_distractor=True)
