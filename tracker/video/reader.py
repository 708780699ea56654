"""The interface that video files and image sequences share."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tracker.errors import FrameOutOfRangeError, InvalidPlanError
from tracker.image import Pixels
from tracker.video.conversion import FrameConverter, to_planar_image
from tracker.video.cursor import DecodedFrame
from tracker.video.demuxer import Demuxer
from tracker.video.index import SeekPoint
from tracker.video.info import VideoInfo
from tracker.video.orientation import Orientation
from tracker.video.reverse import Frame, ReverseFrameBuffer

_JPEG_QUALITY = 90
_TIME_TOLERANCE_SECONDS = 0.00051  # Users and Matroska round times to the nearest millisecond.


class VideoReader(ABC):
    """Random access to frames by number, with results independent of access order. Not thread-safe."""

    orientation: Orientation
    converter: FrameConverter
    """Converts the images that `decode_frames` yields to the video's size and an 8-bit format."""
    frame_bytes: int
    """The approximate size of a converted frame."""
    frame_names: list[str] | None = None
    """For an image directory, each frame's file name."""
    start_time: float = 0.0
    """The presentation time of frame 0, in seconds on the container's clock, which the audio shares."""

    def __init__(self, on_progress: Callable[[], object]) -> None:
        self.on_progress = on_progress
        self.damaged_pts: set[int] = set()
        self.resources = ExitStack()
        self._reverse_buffer = self.resources.enter_context(closing(ReverseFrameBuffer()))
        self._bgr_reformatter = VideoReformatter()
        self._recent_times: deque[tuple[int, float]] = deque(maxlen=2)  # Frame numbers and their times.

    def _set_layout(self, converter: FrameConverter, orientation: Orientation) -> None:
        self.converter = converter
        self.orientation = orientation
        bits_per_pixel = av.VideoFormat(converter.format).bits_per_pixel
        self.frame_bytes = converter.width * converter.height * bits_per_pixel // 8

    @property
    @abstractmethod
    def info(self) -> VideoInfo:
        """The metadata that is known so far."""

    @abstractmethod
    def decode_frames(self, start: int = 0, end: int | None = None) -> Generator[DecodedFrame]:
        """Yield the unconverted frames from `start` to `end`, inclusive, or to the end of the video."""

    @abstractmethod
    def _find_gop_start(self, number: int) -> int:
        """Return the first frame that must be decoded to get frame `number`."""

    @abstractmethod
    def _find_gop_start_at_time(self, seconds: float) -> int:
        """Return a frame that is cheap to seek to and whose time is at most `seconds`."""

    def seek_incrementally(self, number: int) -> Iterator[None]:
        """Do the slow part of a seek to frame `number`, yielding often so that the caller can cancel it."""
        return iter(())

    @property
    def seek_points(self) -> list[SeekPoint] | None:
        """The seek points that required decoding, for `set_seek_points`. None if a packet scan finds them."""
        return None

    def set_seek_points(self, seek_points: list[SeekPoint]) -> None:  # noqa: B027
        """Use another reader's `seek_points`, instead of decoding from the start to find them again."""

    def open_demuxer(self) -> Demuxer | None:
        """Open a second demuxer, for the audio, which the caller must close. None for an image sequence."""
        return None

    @property
    def damaged_packets(self) -> int:
        """The number of packets so far that were skipped or needed error concealment."""
        return len(self.damaged_pts)

    def read_frames(self, start: int = 0, end: int | None = None) -> Generator[Frame]:
        """Yield the frames from `start` to `end`, as in `decode_frames`, converted for the tracker."""
        with closing(self.decode_frames(start, end)) as frames:
            for number, time, image in frames:
                yield Frame(number, time, to_planar_image(self.converter.convert_frame(image)))

    def read_frames_backward(self, start: int, end: int = 0) -> Generator[Frame]:
        """Yield the frames from `start` down to `end`, inclusive."""
        with closing(self.read_frames_backward_incrementally(start, end)) as frames:
            yield from filter(None, frames)

    def read_frames_backward_incrementally(self, start: int, end: int = 0) -> Generator[Frame | None]:
        """Like `read_frames_backward`, but also yield None regularly while a long GOP is decoded."""
        while start >= end:
            gop_end = start
            first = max(end, self._find_gop_start(start))
            yield from self.seek_incrementally(first)
            for frame in self._reverse_buffer.reverse(self.read_frames(first, start), self.frame_bytes):
                if frame:
                    if frame.number != start:
                        break
                    start -= 1
                yield frame
            if start == gop_end:
                raise self.info.make_out_of_range_error(start)

    def find_frame_at_time(self, seconds: float) -> int:
        """Return the number of the frame displayed `seconds` after frame 0. Ascending calls are fastest."""
        fps = self.info.fps
        if fps is None:
            raise InvalidPlanError(
                "These images have no timestamps. Give a frame number instead, or a frame rate with --fps."
            )
        query_time = seconds + min(_TIME_TOLERANCE_SECONDS, 0.1 / fps)
        recent = self._recent_times
        start = self._find_gop_start_at_time(query_time)
        if not recent or recent[0][1] > query_time or recent[-1][0] < start:
            recent.clear()
        if not recent or recent[-1][1] <= query_time:
            with closing(self.decode_frames(recent[-1][0] + 1 if recent else start)) as frames:
                for number, time, _ in frames:
                    recent.append((number, time or 0.0))
                    if recent[-1][1] > query_time:
                        break
        number, time = recent[-1]
        if time > query_time:
            return max(number - 1, 0)
        if query_time >= time + 1 / fps:
            raise FrameOutOfRangeError(
                f"There is no frame at {seconds:g} s: the video's last, frame {number}, is at {time:g} s."
            )
        return number

    def to_array(self, image: av.VideoFrame) -> Pixels:
        """Return a decoded `image` as displayed: (height, width, 3) BGR, in the coordinates of the boxes."""
        converted = self.converter.convert_frame(image)
        stored = self._bgr_reformatter.reformat(converted, format="bgr24", threads=1)
        return self.orientation.to_displayed_array(np.asarray(stored.to_ndarray(), np.uint8))

    def read_array(self, number: int) -> Pixels:
        """Return frame `number` as `to_array` does."""
        frame = next(self.decode_frames(number, number), None)
        if frame is None:
            raise self.info.make_out_of_range_error(number)
        return self.to_array(frame.image)

    def read_jpeg(self, number: int, max_size: int | None = None) -> bytes:
        """Encode frame `number` as displayed, scaled down so that its longer side is at most `max_size`."""
        pixels = self.read_array(number)
        height, width = pixels.shape[:2]
        if max_size and (scale := max_size / max(width, height)) < 1:
            size = max(round(width * scale), 1), max(round(height * scale), 1)
            pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
        return encode_jpeg(pixels, _JPEG_QUALITY)

    def close(self) -> None:
        """Release the decoder, temporary files, and the source if it was opened by its path."""
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """Encode gray or BGR `pixels` with a `quality` from 0 to 100."""
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
