"""Which tracks may be on each target. Two tracks that overlap may swap targets when they separate."""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from tracker.overlap import find_coincident_groups
from tracker.plan import Plan
from tracker.rows import Row
from tracker.summary import Span, is_in_spans

_TrackSets = tuple[frozenset[int], ...]
"""For each target index, the indices of the tracks that may be on that target."""


class _Event(NamedTuple):
    """Frames on which the same `groups` of tracks coincide, or one frame with `keyframe_targets`."""

    first_frame: int
    last_frame: int
    keyframe_targets: frozenset[int]
    groups: frozenset[frozenset[int]]


class IdentityTimeline:
    """The possible swaps between the targets of `plan`.

    `rows` must be in order of frame, and `overlap_spans` is their result from `find_overlap_spans`. A swap
    extends from an overlap in the direction of tracking, up to a keyframe of either target.
    """

    def __init__(self, plan: Plan, rows: Iterable[Row], overlap_spans: Sequence[Sequence[Span]]) -> None:
        events = list(_find_events(plan, rows, overlap_spans)) if any(overlap_spans) else []
        first_keyframes = [min(target.boxes) for target in plan.targets]
        self._forward = _Sweep(events, first_keyframes, direction=1)
        self._backward = _Sweep(reversed(events), first_keyframes, direction=-1)

    def get_candidate_tracks(self, target: int, frame: int) -> frozenset[int]:
        """Return the `Row.target` of each track that may be on `target` on `frame`, including its own."""
        return self._forward.get_track_sets(frame)[target] | self._backward.get_track_sets(frame)[target]


class _Sweep:
    """Propagates swaps through `events`, which are ordered in `direction`: 1 is forward and -1 is backward.

    A track runs forward from its entry in `first_keyframes`, and backward before it.
    """

    def __init__(self, events: Iterable[_Event], first_keyframes: Sequence[int], direction: int) -> None:
        self._direction = direction
        self._change_positions: list[int] = []  # Frame numbers multiplied by `direction`, so they ascend.
        self._states: list[_TrackSets] = [tuple(frozenset([index]) for index in range(len(first_keyframes)))]
        for event in events:
            position = min(direction * event.first_frame, direction * event.last_frame)
            active_tracks = {
                track for track, keyframe in enumerate(first_keyframes) if direction * keyframe <= position
            }
            state = tuple(
                _apply_event(event, target, tracks, active_tracks)
                for target, tracks in enumerate(self._states[-1])
            )
            if state != self._states[-1]:
                self._change_positions.append(position)
                self._states.append(state)

    def get_track_sets(self, frame: int) -> _TrackSets:
        """Return each target's candidate tracks on `frame`."""
        return self._states[bisect(self._change_positions, self._direction * frame)]


def _apply_event(
    event: _Event, target: int, tracks: frozenset[int], active_tracks: set[int]
) -> frozenset[int]:
    """Return the candidate `tracks` of `target` after `event`. Only `active_tracks` can move onto it."""
    updated = frozenset([target]) if target in event.keyframe_targets else tracks - event.keyframe_targets
    for group in event.groups:
        if group & updated:
            updated |= group & active_tracks
    return tracks if updated == tracks else updated  # States share their unchanged sets.


def _find_events(
    plan: Plan, rows: Iterable[Row], overlap_spans: Sequence[Sequence[Span]]
) -> Iterator[_Event]:
    """Yield the keyframes of `plan` and the overlaps of `rows`, in order of frame."""
    targets_by_keyframe: defaultdict[int, set[int]] = defaultdict(set)
    for index, target in enumerate(plan.targets):
        for frame in target.boxes:
            targets_by_keyframe[frame].add(index)
    remaining_spans = [deque(spans) for spans in overlap_spans]
    pending: _Event | None = None
    for frame, frame_rows in groupby(rows, key=attrgetter("frame")):
        groups = find_coincident_groups(
            [row for row in frame_rows if is_in_spans(frame, remaining_spans[row.target])]
        )
        keyframe_targets = frozenset(targets_by_keyframe.get(frame, ()))
        if pending and pending.groups == groups and not (pending.keyframe_targets or keyframe_targets):
            pending = pending._replace(last_frame=frame)
            continue
        if pending:
            yield pending
        pending = _Event(frame, frame, keyframe_targets, groups) if groups or keyframe_targets else None
    if pending:
        yield pending
