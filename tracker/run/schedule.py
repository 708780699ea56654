"""Splitting a plan into tracks, and ordering the decoding passes that carry them."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from tracker.plan import Plan
from tracker.shapes import Box

FORWARD = 1
BACKWARD = -1

# The maximum number of frames between two keyframes that are tracked from both. Both tracks are held in
# memory until they are merged. Any earlier frames are tracked from the earlier keyframe alone.
MAX_MERGED_FRAMES = 9000

# Keyframe intervals that end within this many frames share a backward pass. A higher value saves seeks, but
# delays rows.
_BACKWARD_PASS_WINDOW = 600


@dataclass(frozen=True, eq=False)
class Track:
    """The frames that one tracker follows from a keyframe with `box`, in the direction `step`.

    `frame_ranges` are in tracking order, and start with the keyframe. The target is absent on the frames
    between them. Those frames have a track of their own, whose `box` is None.

    The frames in `merged` are also on the track from the other end of the keyframe interval. Of two tracks
    that start on one keyframe, only one `reports_keyframe` as a row.
    """

    target: int
    box: Box | None
    step: int
    frame_ranges: list[range]
    merged: range = range(0)
    reports_keyframe: bool = True

    @property
    def first(self) -> int:
        """The frame of the keyframe."""
        return self.frame_ranges[0][0]

    @property
    def last(self) -> int:
        """The frame on which the track ends."""
        return self.frame_ranges[-1][-1]


class Segment(NamedTuple):
    """One of a track's ranges of consecutive frames, from `first` to `last`, both included."""

    track: Track
    first: int
    last: int


class DecodePass(NamedTuple):
    """Decoding from frame `first` to `last` in the direction `step`, and the segments `starting` on the way.

    A forward segment may continue in the next forward pass.
    """

    step: int
    first: int
    last: int
    starting: list[Segment]

    def count_frames(self, frame_count: int) -> int:
        """Return the number of its frames that exist in a video of `frame_count` frames."""
        stop = min(max(self.first, self.last) + 1, frame_count)
        return max(stop - min(self.first, self.last), 0)


def schedule_passes(plan: Plan) -> list[DecodePass]:
    """Return the passes of a resolved `plan`, in order.

    The frames before each target's first box come first. Then the video is decoded forward, with a backward
    pass after each group of keyframe intervals.
    """
    tracks = [track for target in range(len(plan.targets)) for track in _create_tracks(plan, target)]
    backward_tracks = [track for track in tracks if track.step == BACKWARD]
    passes = _create_passes(track for track in backward_tracks if not track.merged)
    remaining = _create_passes(track for track in tracks if track.step == FORWARD)[::-1]
    for group in _group_nearby_tracks(track for track in backward_tracks if track.merged):
        turn_frame = group[-1].first
        while remaining and remaining[-1].first <= turn_frame:
            forward = remaining.pop()
            if forward.last > turn_frame:
                split = bisect(forward.starting, turn_frame, key=lambda segment: segment.first)
                remaining.append(DecodePass(FORWARD, turn_frame + 1, forward.last, forward.starting[split:]))
                forward = DecodePass(FORWARD, forward.first, turn_frame, forward.starting[:split])
            passes.append(forward)
        passes += _create_passes(group)
    return passes + remaining[::-1]


def _create_tracks(plan: Plan, target: int) -> Iterator[Track]:
    boxes = {frame: box for frame, box in plan.targets[target].boxes.items() if box}
    extent = plan.get_extent(target)
    absent_ranges = plan.get_absent_ranges(target)
    for frames in absent_ranges:
        yield Track(target, None, FORWARD, [frames])

    for earlier, later in pairwise(boxes):
        forward_ranges = _get_present_ranges(earlier, later, absent_ranges)
        backward_ranges = _take_frames(_reverse_ranges(forward_ranges), MAX_MERGED_FRAMES + 1)
        if sum(map(len, backward_ranges)) > 2:
            # Each track continues to the other's keyframe, where its error can be measured.
            merged = range(backward_ranges[-1][-1], later + 1)
            yield Track(target, boxes[earlier], FORWARD, forward_ranges, merged)
            yield Track(target, boxes[later], BACKWARD, backward_ranges, merged, reports_keyframe=False)
        else:
            yield Track(
                target, boxes[earlier], FORWARD, _get_present_ranges(earlier, later - 1, absent_ranges)
            )

    first = min(boxes)
    last = max(boxes)
    only_backward = extent.first < first == extent.last
    if extent.first < first:
        backward_ranges = _reverse_ranges(_get_present_ranges(extent.first, first, absent_ranges))
        yield Track(target, boxes[first], BACKWARD, backward_ranges, reports_keyframe=only_backward)
    if not only_backward:
        yield Track(target, boxes[last], FORWARD, _get_present_ranges(last, extent.last, absent_ranges))


def _get_present_ranges(first: int, last: int, absent_ranges: list[range]) -> list[range]:
    """Return the frames from `first` to `last`, inclusive, without the `absent_ranges` that start there."""
    start_index, stop_index = (
        bisect(absent_ranges, frame, key=lambda frames: frames.start) for frame in (first - 1, last)
    )
    gaps = absent_ranges[start_index:stop_index]
    starts = [first, *(gap.stop for gap in gaps)]
    stops = [*(gap.start for gap in gaps), last + 1]
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def _reverse_ranges(ranges: list[range]) -> list[range]:
    return [frames[::-1] for frames in reversed(ranges)]


def _take_frames(ranges: list[range], count: int) -> list[range]:
    """Return the first `count` frames of `ranges`."""
    taken = []
    for frames in ranges:
        if count > 0:
            taken.append(frames[:count])
        count -= len(frames)
    return taken


def _create_passes(tracks: Iterable[Track]) -> list[DecodePass]:
    """Return the fewest passes that carry `tracks` of one direction without decoding a frame for nothing."""
    segments = [Segment(track, frames[0], frames[-1]) for track in tracks for frames in track.frame_ranges]
    passes: list[DecodePass] = []
    for segment in sorted(segments, key=lambda segment: segment.first * segment.track.step):
        step = segment.track.step
        if not passes or (segment.first - passes[-1].last) * step > 1:
            passes.append(DecodePass(step, segment.first, segment.last, []))
        elif (segment.last - passes[-1].last) * step > 0:
            passes[-1] = passes[-1]._replace(last=segment.last)
        passes[-1].starting.append(segment)
    return passes


def _group_nearby_tracks(tracks: Iterable[Track]) -> list[list[Track]]:
    groups: list[list[Track]] = []
    for track in sorted(tracks, key=lambda track: track.first):
        if not groups or track.first > groups[-1][0].first + _BACKWARD_PASS_WINDOW:
            groups.append([])
        groups[-1].append(track)
    return groups
