"""A track in progress, which converts its tracker's estimates to rows."""

from array import array
from collections import deque
from math import isnan, nan

import numpy as np

from tracker.core.state import StateDict
from tracker.estimate import Estimate
from tracker.plan import VIDEO_END
from tracker.rows import Row
from tracker.run.merge import merge_tracks
from tracker.run.schedule import BACKWARD, FORWARD, Track
from tracker.shapes import Box, State
from tracker.video.orientation import Orientation
from tracker.video.reverse import Frame


class ActiveTrack:
    """Converts the estimates of `track` to rows, or holds them until they are merged with another track's.

    The tracker sees frames as they are stored. `orientation` maps its boxes to the frames as displayed.
    """

    def __init__(self, track: Track, orientation: Orientation) -> None:
        self.track = track
        # The frames of the current segment that are still to be added. It is empty between segments.
        self.remaining_frames = range(0)
        self._orientation = orientation
        # The number and time of each frame that has no estimate yet. NaN represents a time of None.
        self._pending_frames: deque[tuple[int, float]] = deque()
        # The frames that wait for a merge: a flat table of their number, time and `Estimate.to_numbers()`.
        self._merge_table = array("d")
        self._merge_frame_count = 0

    @property
    def first_unfinalized_frame(self) -> int:
        """A lower bound on the frames of the rows that the segments started so far will still produce."""
        if self.track.step == BACKWARD:
            return self.track.last
        if self._pending_frames:
            frame = self._pending_frames[0][0]
        else:
            frame = self.remaining_frames[0] if self.remaining_frames else VIDEO_END
        return min(frame, self.track.merged.start + 1) if self.track.merged else frame

    def add_frame(self, frame: Frame) -> list[Row]:
        """Add the first of `remaining_frames`. Return its row if that needs no estimate."""
        self.remaining_frames = self.remaining_frames[1:]
        if self.track.box is None:
            return [create_keyframe_row(self.track, frame)]
        self._pending_frames.append((frame.number, nan if frame.time is None else frame.time))
        return []

    def add_estimates(self, estimates: list[Estimate]) -> list[Row]:
        """Assign `estimates` to the oldest frames that have none. Return the rows that need no merge."""
        rows = []
        merged = self.track.merged
        for stored_estimate in estimates:
            frame, time = self._pending_frames.popleft()
            estimate = stored_estimate._replace(box=self._orientation.to_displayed_box(stored_estimate.box))
            if frame in merged:
                self._merge_table.extend((frame, time, *estimate.to_numbers()))
                self._merge_frame_count += 1
            if frame not in merged or (frame == merged.start and self.track.step == FORWARD):
                rows.append(self._create_row(frame, time, estimate))
        return rows

    def merge_with(self, backward: "ActiveTrack") -> list[Row]:
        """Return the rows inside a keyframe interval, from this forward track and the `backward` one."""
        frames, times, forward_estimates = zip(*self._read_merge_table(), strict=True)
        _, _, backward_estimates = zip(*backward._read_merge_table(), strict=True)
        frame_box = Box(0, 0, *self._orientation.displayed_size)
        merged = merge_tracks(forward_estimates, backward_estimates, frame_box)
        rows = [
            self._create_row(frame, time, estimate, passes_disagree)
            for frame, time, (estimate, passes_disagree) in zip(frames, times, merged, strict=True)
        ]
        return rows[1:-1]

    def export_state(self) -> StateDict:
        """Return the arrays from which `load_state` resumes bit for bit."""
        return {
            "remaining_frames": np.array([self.remaining_frames.start, self.remaining_frames.stop]),
            "pending_frames": np.array(self._pending_frames),
            "merge_table": np.array(self._merge_table),
            "merge_frame_count": np.array(self._merge_frame_count),
        }

    def load_state(self, state: StateDict) -> None:
        """Resume from a `state` that `export_state` returned."""
        start, stop = state["remaining_frames"].tolist()
        self.remaining_frames = range(start, stop, self.track.step)
        self._pending_frames.extend((int(frame), time) for frame, time in state["pending_frames"].tolist())
        self._merge_table.frombytes(state["merge_table"].tobytes())
        self._merge_frame_count = int(state["merge_frame_count"])

    def _read_merge_table(self) -> list[tuple[int, float, Estimate]]:
        """Return the number, time and estimate of each merged frame, in the order of the video.

        The first frame after an absence is marked as a cut, so that nothing is interpolated across it.
        """
        track = self.track
        entries = []
        if track.box and track.first in track.merged:
            entries.append((track.first, nan, Estimate(track.box, 0.0, 1.0, State.KEYFRAME)))
        for frame, time, *numbers in np.reshape(self._merge_table, (self._merge_frame_count, -1)).tolist():
            estimate = Estimate.from_numbers(numbers)
            if entries and frame != entries[-1][0] + track.step:
                estimate = estimate._replace(cut=True)
            entries.append((int(frame), time, estimate))
        return entries[:: track.step]

    def _create_row(self, frame: int, time: float, estimate: Estimate, passes_disagree: bool = False) -> Row:
        """Round an estimate. No other code rounds a tracker's output."""
        box = Box(*[round(float(value), 2) for value in estimate.box])
        psr = round(float(estimate.psr), 2)
        confidence = round(float(estimate.confidence), 3)
        target = self.track.target
        return Row(frame, _round_time(time), target, box, psr, confidence, estimate.state, passes_disagree)


def create_keyframe_row(track: Track, frame: Frame) -> Row:
    """Return the row that the user gave for `frame`: the box of `track`, unrounded, or an absence."""
    confidence, state = (1.0, State.KEYFRAME) if track.box else (0.0, State.ABSENT)
    return Row(frame.number, _round_time(frame.time), track.target, track.box, None, confidence, state)


def _round_time(time: float | None) -> float | None:
    return None if time is None or isnan(time) else round(time, 6)
