"""Detection of two tracks that were apart and come to coincide, so that one of them is probably wrong."""

import numpy as np
from numpy.typing import NDArray

from tracker.rows import Row

# Two boxes coincide from this IoU up.
_MIN_COINCIDENT_IOU = 0.5
# Two boxes are apart while their intersection is less than this fraction of the smaller one. A box that is
# nested in another is therefore never apart from it.
_MAX_APART_FRACTION = 0.6

# Frames are compared in blocks. These bound a block's arrays, which have shape (frames, targets, targets).
_MAX_BLOCK_FRAMES = 256
_MAX_BLOCK_ELEMENTS = 2**17


class OverlapDetector:
    """Finds the frames on which a target's box coincides with that of a target that it was apart from.

    "Was" follows the direction of tracking: before a target's first keyframe, later frames count as well.
    Hidden rows are ignored. Apart from the result, memory does not grow with the number of frames.
    """

    def __init__(self, target_count: int) -> None:
        self._frame_ranges: list[list[range]] = [[] for _ in range(target_count)]
        self._first_keyframes = np.full(target_count, np.inf)
        # For each pair of targets: whether it has been apart, and the range of frames on which it coincided
        # before that. A stop of 0 means that there is no such range.
        pair_shape = (target_count, target_count)
        self._was_apart = np.zeros(pair_shape, bool)
        self._initial_starts = np.zeros(pair_shape, np.uint32)
        self._initial_stops = np.zeros(pair_shape, np.uint32)
        self._frame_rows: list[Row] = []
        self._block: list[list[Row]] = []
        self._block_targets: set[int] = set()

    def add_row(self, row: Row) -> None:
        """Add the next row. Rows must be added in order of frame."""
        if row.state.hidden:
            return
        if row.is_keyframe:
            self._first_keyframes[row.target] = min(self._first_keyframes[row.target], row.frame)
        if self._frame_rows and self._frame_rows[0].frame != row.frame:
            self._end_frame()
        self._frame_rows.append(row)

    def get_frame_ranges(self) -> list[list[range]]:
        """Return each target's ranges of overlapping frames, after the last row. They may intersect."""
        self._end_frame()
        self._process_block()
        return self._frame_ranges

    def _end_frame(self) -> None:
        rows = self._frame_rows
        self._frame_rows = []
        if len(rows) < 2:
            return
        targets = {row.target for row in rows}
        element_count = (len(self._block) + 1) * len(self._block_targets | targets) ** 2
        if len(self._block) == _MAX_BLOCK_FRAMES or element_count > _MAX_BLOCK_ELEMENTS:
            self._process_block()
        self._block.append(rows)
        self._block_targets |= targets

    def _process_block(self) -> None:
        if not self._block:
            return
        frames = np.array([rows[0].frame for rows in self._block])
        targets = np.array(sorted(self._block_targets))
        apart, coincident = _compare_boxes(_stack_boxes(self._block, targets))
        self._block = []
        self._block_targets = set()

        pairs = np.ix_(targets, targets)
        apart_before_block = self._was_apart[pairs]
        was_apart = np.logical_or.accumulate(apart, axis=0) | apart_before_block
        self._was_apart[pairs] = was_apart[-1]
        frame_indices, target_indices = np.nonzero((coincident & was_apart).any(axis=2))
        for frame, target in zip(
            frames[frame_indices].tolist(), targets[target_indices].tolist(), strict=True
        ):
            self._add_range(target, frame, frame + 1)

        tracked_backward = frames[:, None] <= self._first_keyframes[targets]
        if tracked_backward.any():
            either_backward = tracked_backward[:, :, None] | tracked_backward[:, None, :]
            self._extend_initial_ranges(frames, targets, coincident & either_backward & ~was_apart)
            self._add_initial_ranges(targets, (apart & either_backward).any(axis=0) & ~apart_before_block)

    def _extend_initial_ranges(
        self, frames: NDArray[np.int64], targets: NDArray[np.int64], coincident: NDArray[np.bool_]
    ) -> None:
        """Record the `frames` on which pairs of `targets` are `coincident` without having been apart yet."""
        first_indices, second_indices = np.nonzero(coincident.any(axis=0))
        pairs = (targets[first_indices], targets[second_indices])
        by_pair = coincident[:, first_indices, second_indices]
        starts = frames[by_pair.argmax(axis=0)]
        stops = frames[::-1][by_pair[::-1].argmax(axis=0)] + 1
        self._initial_starts[pairs] = np.where(
            self._initial_stops[pairs], self._initial_starts[pairs], starts
        )
        self._initial_stops[pairs] = stops

    def _add_initial_ranges(self, targets: NDArray[np.int64], separated: NDArray[np.bool_]) -> None:
        """Report the recorded ranges of the pairs of `targets` that have `separated` for the first time."""
        pairs = np.ix_(targets, targets)
        stops = self._initial_stops[pairs]
        for index, other_index in np.argwhere(separated & (stops > 0)).tolist():
            start = self._initial_starts[targets[index], targets[other_index]]
            self._add_range(int(targets[index]), int(start), int(stops[index, other_index]))

    def _add_range(self, target: int, start: int, stop: int) -> None:
        ranges = self._frame_ranges[target]
        if ranges and ranges[-1].start <= start <= ranges[-1].stop:
            ranges[-1] = range(ranges[-1].start, max(stop, ranges[-1].stop))
        else:
            ranges.append(range(start, stop))


def find_coincident_groups(frame_rows: list[Row]) -> frozenset[frozenset[int]]:
    """Return, for each of one frame's rows that coincides with others, the targets of it and of those."""
    visible_rows = [row for row in frame_rows if not row.state.hidden]
    if len(visible_rows) < 2:
        return frozenset()
    targets = np.array(sorted(row.target for row in visible_rows))
    _, coincident = _compare_boxes(_stack_boxes([visible_rows], targets))
    return frozenset(frozenset(targets[mask].tolist()) for mask in coincident[0] if mask.sum() > 1)


def _stack_boxes(block: list[list[Row]], targets: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return x, y, width and height with shape (4, frames, targets), and NaN where there is no row."""
    boxes = np.full((4, len(block), len(targets)), np.nan, np.float32)
    frame_indices = np.repeat(np.arange(len(block)), [len(rows) for rows in block])
    target_indices = np.searchsorted(targets, [row.target for rows in block for row in rows])
    boxes[:, frame_indices, target_indices] = np.array([row.box for rows in block for row in rows]).T
    return boxes


def _compare_boxes(boxes: NDArray[np.float32]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which pairs are apart and which coincide, each with shape (frames, targets, targets)."""
    x, y, width, height = boxes
    intersection = _intersect_intervals(x, x + width) * _intersect_intervals(y, y + height)
    area = width * height
    apart = intersection < _MAX_APART_FRACTION * np.minimum(area[:, :, None], area[:, None, :])
    union = area[:, :, None] + area[:, None, :] - intersection
    return apart, intersection >= _MIN_COINCIDENT_IOU * union


def _intersect_intervals(starts: NDArray[np.float32], ends: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the length of each pair's intersection, given interval bounds of shape (frames, targets)."""
    lengths: NDArray[np.float32] = np.minimum(ends[:, :, None], ends[:, None, :])
    lengths -= np.maximum(starts[:, :, None], starts[:, None, :])
    return lengths.clip(min=0)
