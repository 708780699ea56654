"""Tracking a video by a plan: the one engine behind the command line and the worker."""

import sys
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing

from tracker.core.state import StateDict
from tracker.errors import TooManyPixelsError, VideoTruncatedError
from tracker.image import PlanarImage
from tracker.plan import VIDEO_END, Plan
from tracker.profiles import resolve_profile
from tracker.requirements import PROFILE_REQUIREMENTS
from tracker.rows import Row
from tracker.run.active_track import ActiveTrack, create_keyframe_row
from tracker.run.checkpoint import CheckpointHeader, CheckpointReader, encode_checkpoint
from tracker.run.hindsight import HindsightTracker
from tracker.run.pool import MAX_BATCH_FRAMES, TrackerPool
from tracker.run.schedule import FORWARD, DecodePass, Segment, Track, schedule_passes
from tracker.video.info import VideoInfo
from tracker.video.reader import VideoReader
from tracker.video.reverse import Frame


class Run:
    """Tracks the targets of `plan` through `video`, from the start or from a `checkpoint`.

    Iterate to get, after each decoded frame, the rows that have become final: often none, and in any order.
    Between two iterations, `checkpoint()` returns bytes from which another Run yields exactly the
    remaining rows. If the video is truncated or cannot be read to its end, the rows of its frames are yielded
    before the error is raised.

    If `cores` is more than 1, many targets are sharded over child processes. The rows are the same for any
    value, and a checkpoint can be resumed with any.
    """

    def __init__(
        self, video: VideoReader, plan: Plan, checkpoint: bytes | None = None, *, cores: int = 1
    ) -> None:
        if any(keyframe.frame is None for keyframe in plan.keyframes):
            plan = plan.resolve(video.find_frame_at_time)
        plan.check_against(video.info)
        self._video = video
        self._plan = plan
        self._hindsight = (
            resolve_profile(plan.profile).hindsight if plan.hindsight is None else plan.hindsight
        )
        self._passes = schedule_passes(plan)
        segments = (segment for decode_pass in self._passes for segment in decode_pass.starting)
        self._tracks = list(dict.fromkeys(segment.track for segment in segments))
        self._completed_pass_count = 0
        self._frames_into_pass = 0
        self._active_tracks: dict[Track, ActiveTrack] = {}
        # Forward tracks that have ended, and wait to be merged with a backward one.
        self._ended_tracks: dict[tuple[int, range], ActiveTrack] = {}
        # Each process would load its own copy of the model, and a batch of slow updates would delay a stop.
        requires_model = PROFILE_REQUIREMENTS[plan.profile].requires_model
        self._pool = TrackerPool(
            cores=1 if requires_model else cores,
            max_batch_frames=1 if requires_model else MAX_BATCH_FRAMES,
            target_count=len(plan.targets),
            frame_bytes=video.frame_bytes,
            decode_frames=self._decode_images,
            on_progress=video.on_progress,
        )
        if checkpoint is not None:
            self._load_checkpoint(CheckpointReader(checkpoint))

    def __iter__(self) -> Generator[list[Row]]:
        with closing(self._pool):
            try:
                while self._completed_pass_count < len(self._passes):
                    yield from self._run_pass(self._passes[self._completed_pass_count])
                    self._completed_pass_count += 1
                    self._frames_into_pass = 0
            except GeneratorExit:
                if not sys.is_finalizing():  # The caller may still create a checkpoint.
                    self._pool.gather_trackers()
                raise

    @property
    def info(self) -> VideoInfo:
        """The video's description, with the decoded frame count once its end has been reached."""
        return self._video.info

    @property
    def frames_total(self) -> int | None:
        """The number of frames that have rows. For a large file it is an estimate until the run ends."""
        frame_count = self._estimate_frame_count()
        if frame_count is None:
            return None
        ends = [frame for decode_pass in self._passes for frame in (decode_pass.first, decode_pass.last)]
        return min(max(ends) + 1, frame_count) - min(ends)

    @property
    def frames_done(self) -> int:
        """The progress, scaled to `frames_total`. Frames between keyframes are decoded twice."""
        frame_count = self._estimate_frame_count() or VIDEO_END
        lengths = [decode_pass.count_frames(frame_count) for decode_pass in self._passes]
        decoded_count = sum(lengths[: self._completed_pass_count]) + self._frames_into_pass
        total = self.frames_total
        return decoded_count if total is None else total * decoded_count // sum(lengths)

    @property
    def finalized_before(self) -> int:
        """The frame before which every row has been yielded."""
        frames = [min(segment.first, segment.last) for segment in self._iter_unstarted_segments()]
        frames += [active.first_unfinalized_frame for active in self._list_unfinalized_tracks()]
        return min(frames, default=VIDEO_END)

    def checkpoint(self) -> bytes:
        """Return the state of the run. Call this between two iterations."""
        indices = {track: index for index, track in enumerate(self._tracks)}
        header = CheckpointHeader(
            completed_pass_count=self._completed_pass_count,
            frames_into_pass=self._frames_into_pass,
            active_tracks=[indices[track] for track in self._active_tracks],
            ended_tracks=[indices[ended.track] for ended in self._ended_tracks.values()],
            damaged_pts=self._video.damaged_pts,
            seek_points=self._video.seek_points,
        )

        def export_states() -> Iterator[tuple[str, StateDict]]:
            for active in self._list_unfinalized_tracks():
                yield f"{indices[active.track]}/track", active.export_state()
            for track in self._active_tracks:
                if track.box:
                    yield f"{indices[track]}/tracker", self._pool.export_tracker(track)

        return encode_checkpoint(header, export_states())

    def _load_checkpoint(self, reader: CheckpointReader) -> None:
        def load_track(index: int) -> ActiveTrack:
            active = ActiveTrack(self._tracks[index], self._video.orientation)
            active.load_state(reader.read_state(f"{index}/track"))
            return active

        header = reader.header
        for index in header.active_tracks:
            track = self._tracks[index]
            self._active_tracks[track] = load_track(index)
            if track.box:
                self._pool.import_tracker(track, reader.read_state(f"{index}/tracker"))
        for ended in map(load_track, header.ended_tracks):
            self._ended_tracks[ended.track.target, ended.track.merged] = ended
        self._completed_pass_count = header.completed_pass_count
        self._frames_into_pass = header.frames_into_pass
        self._video.damaged_pts |= header.damaged_pts
        if header.seek_points is not None:
            self._video.set_seek_points(header.seek_points)

    def _run_pass(self, decode_pass: DecodePass) -> Generator[list[Row]]:
        """Run the remainder of `decode_pass`."""
        step, first, last, segments = decode_pass
        next_frame = first + self._frames_into_pass * step
        if (last - next_frame) * step < 0:
            return
        segments_by_frame = defaultdict(list)
        for segment in segments:
            segments_by_frame[segment.first].append(segment)
        try:
            with closing(self._read_frames(next_frame, last, step)) as frames:
                for frame in frames:
                    if frame is None:
                        yield []
                        continue
                    rows = self._process_frame(frame, step, segments_by_frame.get(frame.number, []))
                    self._frames_into_pass += 1
                    yield rows
        except (VideoTruncatedError, TooManyPixelsError):
            yield self._end_all_tracks()
            raise
        if self._frames_into_pass < decode_pass.count_frames(VIDEO_END + 1):  # The video ended first.
            self._plan.check_against(self._video.info)
            yield self._end_all_tracks()

    def _read_frames(self, first: int, last: int, step: int) -> Generator[Frame | None]:
        """Yield the frames from `first` to `last`, and None for each frame that is decoded to reach them."""
        yield from self._video.seek_incrementally(first)
        if step == FORWARD:
            yield from self._video.read_frames(first, last)
        else:
            yield from self._video.read_frames_backward_incrementally(first, last)

    def _decode_images(self, numbers: range) -> Iterator[PlanarImage]:
        read = self._video.read_frames if numbers.step == FORWARD else self._video.read_frames_backward
        for frame in read(numbers[0], max(numbers[-1], 0)):
            yield frame.image

    def _process_frame(self, frame: Frame, step: int, starting: list[Segment]) -> list[Row]:
        """Advance the tracks of direction `step` by `frame`, on which the segments in `starting` begin."""
        for track, first, last in starting:
            if first != track.first:  # The track resumes after an absence.
                self._active_tracks[track].remaining_frames = range(first, last + step, step)
                self._pool.skip_to_frame(track, frame.image)

        running = [
            active
            for track, active in self._active_tracks.items()
            if track.step == step and active.remaining_frames
        ]
        self._pool.add_frame([active.track for active in running if active.track.box], frame)
        rows = []
        for active in running:
            rows += active.add_frame(frame)
            rows += active.add_estimates(self._pool.read_estimates(active.track))
            if frame.number == active.track.last:
                rows += self._end_track(active)
            elif not active.remaining_frames:
                rows += active.add_estimates(self._pool.flush_tracker(active.track))

        for track, first, last in starting:
            if first == track.first:
                self._start_track(track, frame, range(first + step, last + step, step))
                if track.reports_keyframe:
                    rows.append(create_keyframe_row(track, frame))
        return rows

    def _start_track(self, track: Track, keyframe: Frame, remaining_frames: range) -> None:
        if track.last == track.first:
            return
        orientation = self._video.orientation
        self._active_tracks[track] = ActiveTrack(track, orientation)
        self._active_tracks[track].remaining_frames = remaining_frames
        if track.box:
            box = orientation.to_stored_box(track.box)
            self._pool.add_tracker(
                track, HindsightTracker(keyframe.image, box, self._plan.profile, self._hindsight)
            )

    def _end_track(self, active: ActiveTrack) -> list[Row]:
        track = active.track
        del self._active_tracks[track]
        if track.box is None:
            return []
        rows = active.add_estimates(self._pool.flush_tracker(track))
        self._pool.remove_tracker(track)
        if track.merged and track.step == FORWARD:
            self._ended_tracks[track.target, track.merged] = active
        elif track.merged:
            rows += self._ended_tracks.pop((track.target, track.merged)).merge_with(active)
        return rows

    def _end_all_tracks(self) -> list[Row]:
        return [row for active in list(self._active_tracks.values()) for row in self._end_track(active)]

    def _list_unfinalized_tracks(self) -> list[ActiveTrack]:
        return [*self._active_tracks.values(), *self._ended_tracks.values()]

    def _iter_unstarted_segments(self) -> Iterator[Segment]:
        decoded_count = self._frames_into_pass
        for decode_pass in self._passes[self._completed_pass_count :]:
            for segment in decode_pass.starting:
                if abs(segment.first - decode_pass.first) >= decoded_count:
                    yield segment
            decoded_count = 0

    def _estimate_frame_count(self) -> int | None:
        """Return the video's frame count, or an estimate, or `VIDEO_END` if the plan does not need it."""
        info = self.info
        last_pass = self._passes[-1]
        if info.frame_count is not None:
            return info.frame_count
        if last_pass.last != VIDEO_END:
            return VIDEO_END
        if not (info.duration and info.fps):
            return None
        return max(round(info.duration * info.fps), last_pass.first + self._frames_into_pass + 1)
