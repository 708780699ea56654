"""Random access to the frames of a video file."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice, pairwise
from typing import BinaryIO

from tracker.errors import TooManyPixelsError, UnreadableVideoError
from tracker.video.container import Container
from tracker.video.conversion import FrameConverter, to_samples
from tracker.video.cursor import Cursor, DecodedFrame, ThreadedDecodeError
from tracker.video.demuxer import Demuxer
from tracker.video.file_view import FileView
from tracker.video.index import SeekIndex, SeekPoint, can_count_packets, may_store_fields, scan_packets
from tracker.video.info import VideoInfo, make_truncation_error
from tracker.video.levels import SAMPLED_FRAME_COUNT, LevelMapper, Samples
from tracker.video.orientation import Orientation
from tracker.video.reader import VideoReader
from tracker.video.truncation import Truncation, detect_truncation

_MAX_EAGER_SCAN_BYTES = 256 * 2**20
_MIN_INCREMENTAL_SEEK_FRAMES = 250


class VideoFile(VideoReader):
    """Reads through cursors, and caches the last one so that sequential reads need no seek.

    The parameters are those of `open_video`.
    """

    def __init__(
        self,
        file: BinaryIO,
        max_pixels: int,
        threads: int,
        on_progress: Callable[[], object],
        probed_info: VideoInfo | None,
    ) -> None:
        super().__init__(on_progress)
        self._file = file
        self._max_pixels = max_pixels
        self._threads = threads
        self._open_container = partial(Container, file, max_pixels, on_progress)
        self._cached_cursor: Cursor | None = None
        self._index = SeekIndex()
        self._probed_info = probed_info if probed_info and probed_info.frame_count else None
        try:
            try:
                self._read_metadata()
            except ThreadedDecodeError:
                self._threads = 1
                self._read_metadata()
        except BaseException:
            self.close()
            raise

    def _read_metadata(self) -> None:
        """Read the header and the first frame, which stays in the cached cursor for the next read."""
        cursor = self._create_cursor()
        self._cache_cursor(cursor)
        container = cursor.container
        crop_margins = container.read_crop_margins()
        first_image = cursor.peek_image()
        if first_image is None:
            raise UnreadableVideoError("No frame of the video can be decoded. The file may be damaged.")
        converter = FrameConverter(first_image, LevelMapper(self._sample_frames), crop_margins)
        orientation = Orientation(converter.width, converter.height)
        if matrix := first_image.side_data.get("DISPLAYMATRIX"):
            orientation = Orientation.from_matrix(converter.width, converter.height, bytes(matrix))
        self._set_layout(converter, orientation)

        self._seconds_per_tick = container.seconds_per_tick
        start_ticks = first_image.pts if container.has_valid_pts else container.stream.start_time
        self.start_time = (start_ticks or 0) * self._seconds_per_tick
        fps = container.fps
        if fps and may_store_fields(container, first_image) and self._is_field_rate(fps):
            fps /= 2
        view = FileView(self._file)
        self._truncation = detect_truncation(view, container.format, container.stream)
        aspect = float(container.stream.sample_aspect_ratio or container.decoder.sample_aspect_ratio or 1)
        width, height = orientation.displayed_size
        self._info = VideoInfo(
            width=width,
            height=height,
            fps=fps,
            duration=container.duration,
            pixel_aspect=1 / aspect if orientation.transpose else aspect,
            codec=container.decoder.codec.canonical_name,
            truncated=container.has_demux_error or self._truncation is not None,
        )
        # A header with no frame count has no average rate either: a browser's recording may declare 1000.
        self._is_fps_nominal = not container.stream.frames
        self._scans_eagerly = view.size <= _MAX_EAGER_SCAN_BYTES
        if first_image.pts is not None and can_count_packets(container, first_image):
            header_only = container.format in ("mov", "matroska")  # These store every timestamp.
            open_container = partial(self._open_container, header_only=header_only)
            self._index.set_scan(scan_packets(open_container, first_image.pts))

    def _is_field_rate(self, fps: float) -> bool:
        """Return whether the first frames are 2 / `fps` apart, as when each packet holds one field."""
        with closing(Cursor(self._open_container(), lambda _: None, set())) as cursor:
            times = [frame.time or 0 for frame in islice(cursor, 5)]
        return {round((later - earlier) * fps) for earlier, later in pairwise(times)} == {2}

    @property
    def info(self) -> VideoInfo:
        if self._probed_info:
            frame_count = self._index.frame_count or self._probed_info.frame_count
            fps = self._probed_info.fps
            duration = self._probed_info.duration
        else:
            if self._scans_eagerly:
                self._index.scan_to(math.inf)
            frame_count = self._index.frame_count
            fps = self._info.fps
            duration = self._info.duration
            if frame_count and self._index.last_frame_ticks and self._is_fps_nominal:
                measured_fps = (frame_count - 1) / (self._index.last_frame_ticks * self._seconds_per_tick)
                if not (fps and math.isclose(fps, measured_fps, rel_tol=0.02)):
                    fps = measured_fps
                duration = frame_count / fps
        return self._info.model_copy(update={"frame_count": frame_count, "fps": fps, "duration": duration})

    def decode_frames(self, start: int = 0, end: int | None = None) -> Generator[DecodedFrame]:
        while end is None or start <= end:
            cursor = None
            try:
                cursor = self._acquire_cursor(start)
                for frame in cursor:
                    if frame.number >= start:
                        start += 1
                        yield frame
                    if frame.number == end:
                        return self._detect_last_frame(cursor)
                return self._handle_end_of_stream(cursor)
            except ThreadedDecodeError:
                self._threads = 1
            finally:
                self._cache_cursor(cursor)

    def seek_incrementally(self, number: int) -> Iterator[None]:
        yield from self._index.scan_incrementally(number)
        start = self._find_gop_start(number)
        if self._cached_cursor and start <= self._cached_cursor.next_number <= number:
            start = self._cached_cursor.next_number
        if number - start > _MIN_INCREMENTAL_SEEK_FRAMES:
            for _ in self.decode_frames(start, number - 1):
                yield

    def open_demuxer(self) -> Demuxer:
        return Demuxer(self._file, self._max_pixels)

    @property
    def seek_points(self) -> list[SeekPoint] | None:
        return None if self._index.is_scannable else self._index.points

    def set_seek_points(self, seek_points: list[SeekPoint]) -> None:
        self._index.replace_points(seek_points)
        self._cache_cursor(None)

    def close(self) -> None:
        self._cache_cursor(None)
        self._index.close()
        super().close()

    def _find_gop_start(self, number: int) -> int:
        point = self._index.find_point(number)
        return point.number if point else 0

    def _find_gop_start_at_time(self, seconds: float) -> int:
        point = self._index.find_point_at_ticks(seconds / self._seconds_per_tick)
        return point.number if point else 0

    def _sample_frames(self) -> Iterator[Samples]:
        with closing(self._open_container()) as container:
            yield from map(to_samples, container.sample_frames(SAMPLED_FRAME_COUNT))

    def _acquire_cursor(self, number: int) -> Cursor:
        """Return a cursor between frame `number` and the last usable seek point before it."""
        cursor = self._cached_cursor
        self._cached_cursor = None
        if cursor and self._find_gop_start(number) <= cursor.next_number <= number:
            return cursor
        while point := self._index.find_point(number):
            for seek in (True, False):
                cursor = cursor or self._create_cursor()
                if cursor.move_to(point, seek=seek):
                    return cursor
                cursor.close()
                cursor = None
            self._index.points.remove(point)
        if cursor:
            cursor.close()
        return self._create_cursor()

    def _cache_cursor(self, cursor: Cursor | None) -> None:
        """Keep `cursor` for the next read, and close the previously cached one."""
        if self._cached_cursor:
            self._cached_cursor.close()
        self._cached_cursor = cursor
        if cursor and cursor.exhausted:
            self._cache_cursor(None)

    def _create_cursor(self) -> Cursor:
        return Cursor(self._open_container(self._threads), self._index.add_point, self.damaged_pts)

    def _detect_last_frame(self, cursor: Cursor) -> None:
        """Set the frame count if `cursor` is at the end, so that exports refer to no later frame."""
        with suppress(TooManyPixelsError):
            if self._index.frame_count is None and not self._probed_info and cursor.peek_image() is None:
                self._index.frame_count = cursor.next_number

    def _handle_end_of_stream(self, cursor: Cursor) -> None:
        self._index.frame_count = cursor.next_number
        if cursor.container.has_demux_error or self._truncation is Truncation.MISSING_DATA:
            self._info = self._info.model_copy(update={"truncated": True})
            raise make_truncation_error(cursor.next_number - 1)
