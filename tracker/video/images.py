"""A sequence of still images, read as a video."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress

from tracker.errors import UnreadableVideoError, VideoTruncatedError
from tracker.video.conversion import FrameConverter, to_video_frame
from tracker.video.cursor import DecodedFrame
from tracker.video.info import VideoInfo, make_truncation_error
from tracker.video.levels import SAMPLED_FRAME_COUNT, LevelMapper, Samples
from tracker.video.orientation import Orientation
from tracker.video.reader import VideoReader


class ImageSequence(VideoReader):
    """`frame_count` upright images, scaled to the size of the first. Their times are None without `fps`."""

    def __init__(
        self,
        frame_count: int,
        fps: float | None,
        on_progress: Callable[[], object],
        *,
        codec: str | None = None,
        truncated: bool = False,
    ) -> None:
        super().__init__(on_progress)
        self._frame_count = frame_count
        self._level_mapper = LevelMapper(self._sample_frames)
        first_image = to_video_frame(self._level_mapper.to_8_bits(self._read_image(0)))
        orientation = Orientation(first_image.width, first_image.height)
        self._set_layout(FrameConverter(first_image, self._level_mapper), orientation)
        self._info = VideoInfo(
            width=first_image.width,
            height=first_image.height,
            fps=fps,
            frame_count=frame_count,
            duration=fps and frame_count / fps,
            codec=codec,
            truncated=truncated,
        )

    @abstractmethod
    def _read_image(self, number: int) -> Samples:
        """Decode image `number`, upright, or raise an `UnreadableVideoError` that names it."""

    @property
    def info(self) -> VideoInfo:
        return self._info

    def decode_frames(self, start: int = 0, end: int | None = None) -> Generator[DecodedFrame]:
        fps = self._info.fps
        for number in range(self._frame_count)[start : None if end is None else end + 1]:
            self.on_progress()
            try:
                pixels = self._level_mapper.to_8_bits(self._read_image(number))
            except UnreadableVideoError as error:
                raise VideoTruncatedError(f"{error} The last readable frame is {number - 1}.") from None
            yield DecodedFrame(number, fps and number / fps, to_video_frame(pixels))
        if self._info.truncated and (end is None or end >= self._frame_count):
            raise make_truncation_error(self._frame_count - 1)

    def _find_gop_start(self, number: int) -> int:
        return number

    def _find_gop_start_at_time(self, seconds: float) -> int:
        return int(min(max(seconds * (self._info.fps or 0) - 1, 0), self._frame_count - 1))

    def _sample_frames(self) -> Iterator[Samples]:
        last_number = self._frame_count - 1
        numbers = {index * last_number // (SAMPLED_FRAME_COUNT - 1) for index in range(SAMPLED_FRAME_COUNT)}
        for number in numbers:
            with suppress(UnreadableVideoError):
                yield self._read_image(number)
