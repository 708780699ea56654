"""The size and position of the region that a blur must cover on each frame, computed from the rows alone."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from tracker.exports.renderings.drift import DriftEstimator
from tracker.exports.renderings.progress import RowsByFrame, RowSource
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.summary import MAX_REVIEW_GAP_FRAMES

Regions = dict[int, Box | None]
"""One frame's region by target index: None if the target is absent, and no entry if it has no row."""

UNBOUNDED_REGION = Box(-1e9, -1e9, 2e9, 2e9)
"""The region of a target whose position is unknown."""

# Higher values expose less of a target and blur more of the frame.
_OCCLUSION_MARGIN = 0.5  # Added around an occluded target, in box sizes.
_OCCLUSION_SPEED = 0.05  # Added to its last measured speed, in box sizes per frame.
_TEMPORAL_RADIUS = 3  # A region includes those within this many frames, for motion blur and late flags.


def compute_blur_regions(rows: RowSource, padding: float, first_frame: int) -> Iterator[Regions]:
    """Yield the regions of each frame from `first_frame` on, endlessly. `rows` is read twice.

    Each region contains its row's box with a margin of `padding` box sizes. It is `UNBOUNDED_REGION` if the
    target is lost, or is occluded and not reliably tracked both before and after.
    """
    histories: dict[int, _TargetHistory] = defaultdict(_TargetHistory)
    for row in rows():
        histories[row.target].add_row(row)
    rows_by_frame = RowsByFrame(rows())
    window: deque[Regions] = deque([{}] * _TEMPORAL_RADIUS, maxlen=2 * _TEMPORAL_RADIUS + 1)

    def merge_with_neighbours(target: int, region: Box) -> Box:
        neighbours = (regions.get(target) for regions in window)
        return _compute_union([region, *(box for box in neighbours if box and box != UNBOUNDED_REGION)])

    for frame in count(first_frame):
        frame_rows = rows_by_frame.pop_rows(frame)
        window.append({row.target: histories[row.target].compute_region(row, padding) for row in frame_rows})
        if frame >= first_frame + _TEMPORAL_RADIUS:
            yield {
                target: region and merge_with_neighbours(target, region)
                for target, region in window[_TEMPORAL_RADIUS].items()
            }


@dataclass
class _Gap:
    """A span of a target's low-confidence or hidden rows, with the adjacent reliable boxes, if any.

    As in a review span, a few confident rows do not end it: a tracker on a distractor has those too.
    `hidden_frames` runs from its first hidden row to its last. `speed` is in pixels per frame.
    """

    first_frame: int
    last_frame: int
    box_before: Box | None
    speed: float
    box_after: Box | None = None
    hidden_frames: range = range(0)

    def is_unobserved(self, frame: int) -> bool:
        """Return whether `frame` is hidden, or is separated by hidden rows from every reliable row."""
        follows_reliable = self.box_before and frame < self.hidden_frames.start
        precedes_reliable = self.box_after and frame >= self.hidden_frames.stop
        is_connected = follows_reliable or precedes_reliable
        return bool(self.hidden_frames) and frame >= self.first_frame and not is_connected


class _TargetHistory:
    """One target's gaps and drift. Add all of its rows in order, then compute their regions in order."""

    def __init__(self) -> None:
        self._drift = DriftEstimator()
        self._gaps: deque[_Gap] = deque()
        self._previous_box: Box | None = None  # None unless the previous row was reliable.
        self._last_user_frame = -1  # The last keyframe or absent frame.
        self._speed = 0.0

    def add_row(self, row: Row) -> None:
        """Add the next row."""
        self._drift.add_row(row)
        gaps = self._gaps
        frames_since_gap = row.frame - gaps[-1].last_frame if gaps else math.inf
        previous_box = self._previous_box
        reliable_box = None if row.state.hidden or row.needs_review else row.box
        self._previous_box = reliable_box
        if row.state in (State.KEYFRAME, State.ABSENT):
            self._last_user_frame = row.frame
        if reliable_box and previous_box:
            self._speed = math.dist(reliable_box[:2], previous_box[:2])
            if frames_since_gap == 2:
                gaps[-1].speed = max(gaps[-1].speed, self._speed)
        elif reliable_box and frames_since_gap == 1:
            gaps[-1].box_after = reliable_box
        elif row.box and not reliable_box:
            if frames_since_gap > MAX_REVIEW_GAP_FRAMES + 1 or self._last_user_frame > gaps[-1].last_frame:
                gaps.append(_Gap(row.frame, row.frame, previous_box, self._speed))
            gap = gaps[-1]
            gap.last_frame = row.frame
            gap.box_after = None
            if row.state.hidden:
                first_hidden = gap.hidden_frames.start if gap.hidden_frames else row.frame
                gap.hidden_frames = range(first_hidden, row.frame + 1)

    def compute_region(self, row: Row, padding: float) -> Box | None:
        """Return a bound on the position of the target of `row`, with `padding` box sizes of margin."""
        drift = self._drift.pop_bound()
        if row.box is None:
            return None
        while self._gaps and self._gaps[0].last_frame < row.frame:
            self._gaps.popleft()
        region = _pad_box(row.box, padding, drift)
        if not (self._gaps and self._gaps[0].is_unobserved(row.frame)):
            return region
        gap = self._gaps[0]
        if row.state is State.LOST or not (gap.box_before and gap.box_after):
            return UNBOUNDED_REGION
        size = math.sqrt(row.box.area)
        frames_from_end = min(row.frame - gap.first_frame, gap.last_frame - row.frame) + 1
        max_distance = size * _OCCLUSION_MARGIN + (size * _OCCLUSION_SPEED + gap.speed) * frames_from_end
        candidates = (row.box, gap.box_before, gap.box_after)
        return _compute_union([region, *(_pad_box(box, padding, max_distance) for box in candidates)])


def expand_box(box: Box, margin_x: float, margin_y: float) -> Box:
    """Return `box` with `margin_x` pixels added left and right, and `margin_y` above and below."""
    return Box(box.x - margin_x, box.y - margin_y, box.width + 2 * margin_x, box.height + 2 * margin_y)


def _pad_box(box: Box, fraction: float, pixels: float) -> Box:
    return expand_box(box, box.width * fraction + pixels, box.height * fraction + pixels)


def _compute_union(boxes: list[Box]) -> Box:
    left = min(box.x for box in boxes)
    top = min(box.y for box in boxes)
    right = max(box.x + box.width for box in boxes)
    bottom = max(box.y + box.height for box in boxes)
    return Box(left, top, right - left, bottom - top)
