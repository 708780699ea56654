"""Collecting frames into batches, and sharding a run's trackers over processes."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from tracker.core.state import StateDict
from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.run.child_process import ChildProcess
from tracker.run.group import Batch, DecodeFrames, TrackerGroup
from tracker.run.hindsight import HindsightTracker
from tracker.run.schedule import Track
from tracker.video.reverse import Frame

MAX_BATCH_FRAMES = 32
_MAX_BATCH_BYTES = 48 * 2**20
_MAX_BATCH_UPDATES = 320  # Frames times trackers. It bounds the delay of a checkpoint.

_MAX_PROCESSES = 8
_MIN_TRACKERS_PER_PROCESS = 3
# Sending this much of a frame to a child costs about half as much as one tracker's update.
_FRAME_BYTES_PER_TRACKER = 2**20

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class TrackerPool:
    """The trackers of the active tracks, in this process and in up to `cores - 1` child processes.

    Up to `max_batch_frames` frames are tracked together, since decoding and tracking in turns would evict
    each other from the CPU cache. Each target belongs to one process, by its index. Its trackers run in this
    process until that one has started, and are then transferred as their state, as in a checkpoint. So no
    estimate depends on the batches or on the number of processes.

    The other arguments are those of `TrackerGroup`.
    """

    def __init__(
        self,
        cores: int,
        max_batch_frames: int,
        target_count: int,
        frame_bytes: int,
        decode_frames: DecodeFrames,
        on_progress: Callable[[], object],
    ) -> None:
        self._min_trackers_per_process = max(
            _MIN_TRACKERS_PER_PROCESS, frame_bytes // _FRAME_BYTES_PER_TRACKER
        )
        process_count = min(cores, _MAX_PROCESSES, target_count // self._min_trackers_per_process)
        self._unstarted_child_count = process_count - 1
        self._batch_length = min(
            max_batch_frames, _MAX_BATCH_BYTES // frame_bytes, _MAX_BATCH_UPDATES // target_count
        )
        self._group_arguments = (frame_bytes, decode_frames, on_progress)
        self._local_group = TrackerGroup(*self._group_arguments)
        self._children: list[ChildProcess] = []
        self._child_by_track: dict[Track, ChildProcess] = {}
        self._batch_frames: list[Frame] = []
        self._batch_tracks: list[Track] = []
        self._unread_estimates: dict[Track, list[Estimate]] = defaultdict(list)

    def add_tracker(self, track: Track, tracker: HindsightTracker) -> None:
        """Add the `tracker` of `track`."""
        self._local_group.add_tracker(id(track), tracker)

    def import_tracker(self, track: Track, state: StateDict) -> None:
        """Add the tracker of `track` from a `state` that `export_tracker` returned."""
        self._local_group.import_tracker(id(track), state)
        self._unread_estimates[track] = list(map(Estimate.from_numbers, state["unread_estimates"].tolist()))

    def export_tracker(self, track: Track) -> StateDict:
        """Return the state of the tracker of `track`, with the estimates that have not been read."""
        state = self._call_group(track, TrackerGroup.export_tracker)
        unread = [estimate.to_numbers() for estimate in self._unread_estimates[track]]
        return state | {"unread_estimates": np.array(unread)}

    def flush_tracker(self, track: Track) -> list[Estimate]:
        """Return the estimates of `track` for all remaining frames that it has received."""
        buffered = self._call_group(track, TrackerGroup.flush_tracker)
        return self.read_estimates(track) + buffered

    def skip_to_frame(self, track: Track, image: PlanarImage) -> None:
        """Prepare the flushed tracker of `track` for `image`, which does not follow its previous frame."""
        self._call_group(track, TrackerGroup.skip_to_frame, image)

    def remove_tracker(self, track: Track) -> None:
        """Discard the tracker of `track`."""
        self._call_group(track, TrackerGroup.remove_tracker)
        self._child_by_track.pop(track, None)

    def add_frame(self, tracks: list[Track], frame: Frame) -> None:
        """Give `frame` to the trackers of `tracks`, now or with a later batch."""
        if tracks != self._batch_tracks:
            self._track_batch()
            self._batch_tracks = tracks
        if tracks:
            self._batch_frames.append(frame)
            if len(self._batch_frames) >= self._batch_length:
                self._track_batch()

    def read_estimates(self, track: Track) -> list[Estimate]:
        """Return the estimates of `track` that have been finalized since the last call."""
        return self._unread_estimates.pop(track, [])

    def gather_trackers(self) -> None:
        """Transfer every tracker to this process, where it can still be exported after `close`."""
        for track, child in self._child_by_track.items():
            child.send_request(TrackerGroup.export_tracker, id(track))
            self._local_group.import_tracker(id(track), child.receive_response())
        self._child_by_track.clear()

    def close(self) -> None:
        """Kill the child processes and release the frame cache."""
        self._unstarted_child_count = 0
        while self._children:
            self._children.pop().close()
        self._local_group.close()

    def _call_group(
        self,
        track: Track,
        method: Callable[Concatenate[TrackerGroup, int, _Parameters], _Result],
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> _Result:
        """Track the waiting frames, then call `method` for `track` in the process that has its tracker."""
        self._track_batch()
        child = self._child_by_track.get(track)
        if child is None:
            return method(self._local_group, id(track), *args, **kwargs)
        child.send_request(method, id(track), *args, **kwargs)
        return cast("_Result", child.receive_response())

    def _track_batch(self) -> None:
        frames = self._batch_frames
        if not frames:
            return
        self._batch_frames = []
        step = self._batch_tracks[0].step
        frame_numbers = range(frames[0].number, frames[-1].number + step, step)
        batch = Batch(frame_numbers, [frame.image for frame in frames])
        self._start_children()
        self._transfer_trackers()

        ids_by_child: dict[ChildProcess | None, list[int]] = defaultdict(list)
        for track in self._batch_tracks:
            ids_by_child[self._child_by_track.get(track)].append(id(track))
        busy_children = [child for child in self._children if child in ids_by_child]
        for child in busy_children:
            child.send_request(TrackerGroup.track_batch, ids_by_child[child], batch)
        estimates = self._local_group.track_batch(ids_by_child[None], batch)
        for child in busy_children:
            estimates |= child.receive_response()
        for track in self._batch_tracks:
            self._unread_estimates[track] += estimates[id(track)]

    def _start_children(self) -> None:
        if len(self._batch_tracks) >= 2 * self._min_trackers_per_process:
            with suppress(OSError):  # At the system's process limit, the run continues with fewer.
                for _ in range(self._unstarted_child_count):
                    self._children.append(ChildProcess(*self._group_arguments))
            self._unstarted_child_count = 0

    def _transfer_trackers(self) -> None:
        """Transfer the batch's trackers that belong to a child process which is ready."""
        shards = [None, *(child if child.poll_ready() else None for child in self._children)]
        for track in self._batch_tracks:
            child = shards[track.target % len(shards)]
            if child and track not in self._child_by_track:
                child.send_request(
                    TrackerGroup.import_tracker, id(track), self._local_group.export_tracker(id(track))
                )
                child.receive_response()
                self._local_group.remove_tracker(id(track))
                self._child_by_track[track] = child
