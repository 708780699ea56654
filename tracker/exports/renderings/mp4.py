"""Encoding a video's frames, each modified by a callback, as an H.264 MP4 that browsers play."""

import math
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from tracker.errors import VideoTruncatedError
from tracker.exports.renderings.audio import AudioWriter
from tracker.exports.renderings.options import MAX_ENCODED_PIXELS
from tracker.exports.renderings.progress import RenderProgress
from tracker.image import Pixels
from tracker.plan import Plan
from tracker.video.conversion import get_plane_arrays
from tracker.video.cursor import DecodedFrame
from tracker.video.info import ASSUMED_FPS
from tracker.video.reader import VideoReader

PREVIEW_ENCODING = {"preset": "ultrafast", "crf": "23", "g": "60"}
FINAL_ENCODING = {"preset": "veryfast", "crf": "20", "g": "60"}
MAX_ENCODER_THREADS = 3

_TICKS_PER_SECOND = 90_000
_MAX_FRAME_TICKS = 1000 * _TICKS_PER_SECOND  # MP4 cannot represent the hours between a time-lapse's frames.
# The encoder buffers frames for each thread and, unless its preset is `ultrafast`, for its lookahead.
_MAX_THREADED_PIXELS = 4096 * 2304 * MAX_ENCODER_THREADS
_MAX_LOOKAHEAD_PIXELS = 2560 * 1600

Planes = list[Pixels]
"""Y, U and V in limited range. U and V have half of Y's height and width, which are even."""

FrameProcessor = Callable[[DecodedFrame, Planes], Planes]
"""Takes a source frame and its upright planes, which it may modify, and returns the planes to encode."""


class OutputFormat(NamedTuple):
    """How an MP4 is encoded. `size` is the width and height of the planes that the processor returns."""

    size: tuple[int, int]
    pixel_aspect: float
    encoder_options: dict[str, str]
    audio: bool


def get_canvas_size(video: VideoReader) -> tuple[int, int]:
    """Return the size of a processor's input: the frame size times `get_canvas_scale`, rounded up to even."""
    width, height = _scale_size(video.orientation.displayed_size, get_canvas_scale(video))
    return width + width % 2, height + height % 2


def get_canvas_scale(video: VideoReader) -> float:
    """Return the largest of 1, 1/2, 1/4... at which the frames of `video` fit in `MAX_ENCODED_PIXELS`."""
    excess_ratio = math.prod(video.orientation.displayed_size) / MAX_ENCODED_PIXELS
    return 0.5 ** max(math.ceil(math.log(excess_ratio, 4)), 0)


def _scale_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    width, height = (max(math.floor(side * scale), 1) for side in size)
    return width, height


def write_mp4(
    video: VideoReader, plan: Plan, process_frame: FrameProcessor, output_format: OutputFormat, path: Path
) -> Generator[RenderProgress]:
    """Write the frames in the range of `plan` to `path` with their original timing, yielding after each.

    A truncated video is written up to the truncation.
    """
    fps = video.info.fps or ASSUMED_FPS
    for _ in video.seek_incrementally(plan.start_frame):
        yield RenderProgress()
    with ExitStack() as stack:
        output = stack.enter_context(av.open(str(path), "w", format="mp4", options={"movflags": "faststart"}))
        stream = _add_video_stream(output, fps, output_format)
        audio_writer = None
        if output_format.audio:
            # Whether AAC can be copied is known only after reading all of it, which a range must not cost.
            audio_writer = AudioWriter(video, output, allow_copy=plan.end_frame is None)
            stack.callback(audio_writer.close)
        frames = stack.enter_context(closing(video.decode_frames(plan.start_frame, plan.end_frame)))
        canvas = _Canvas(video)
        start_time = None
        end_time = 0.0
        pts = -1
        with suppress(VideoTruncatedError):
            for frame in frames:
                image = canvas.render_frame(frame, process_frame)
                time = frame.number / fps if frame.time is None else frame.time
                if start_time is None:
                    start_time = time
                    _copy_colour_tags(canvas.source_image, stream.codec_context)
                ticks = round((time - start_time) * _TICKS_PER_SECOND)
                pts = min(max(ticks, pts + 1), pts + _MAX_FRAME_TICKS)
                image.pts = pts
                image.duration = min(round(_TICKS_PER_SECOND / fps), _MAX_FRAME_TICKS)
                output.mux(stream.encode(image))
                end_time = time + 1 / fps
                if audio_writer:
                    audio_writer.write_until(start_time, time)
                yield RenderProgress(frame.number - plan.start_frame + 1)
        output.mux(stream.encode())
        if audio_writer and start_time is not None:
            audio_writer.finish(start_time, math.inf if plan.end_frame is None else end_time)


class _Canvas:
    """Converts decoded frames to upright YUV 4:2:0 copies, which are safe to modify."""

    source_image: av.VideoFrame
    """The last frame after colour conversion, before it was oriented and processed."""

    def __init__(self, video: VideoReader) -> None:
        self._video = video
        self._size = get_canvas_size(video)
        self._stored_size = _scale_size(video.orientation[:2], get_canvas_scale(video))
        self._reformatter = VideoReformatter()

    def render_frame(self, frame: DecodedFrame, process_frame: FrameProcessor) -> av.VideoFrame:
        """Return a new image with the result of `process_frame` for `frame`."""
        converted = self._video.converter.convert_frame(frame.image)
        self.source_image = self._reformatter.reformat(
            converted,
            *self._stored_size,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709 if len(converted.planes) == 1 else None,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        image = av.VideoFrame(*self._size, "yuv420p")
        planes = get_plane_arrays(image)
        for plane, stored_plane in zip(planes, get_plane_arrays(self.source_image), strict=True):
            upright = self._video.orientation.to_displayed_array(stored_plane)
            height, width = upright.shape
            plane[:height, :width] = upright
            plane[height:] = plane[height - 1]
            plane[:, width:] = plane[:, width - 1 : width]
        processed_planes = process_frame(frame, planes)
        if processed_planes is not planes:
            height, width = processed_planes[0].shape
            image = av.VideoFrame(width, height, "yuv420p")
            for plane, processed_plane in zip(get_plane_arrays(image), processed_planes, strict=True):
                plane[:] = processed_plane
        return image


def _add_video_stream(output: OutputContainer, fps: float, output_format: OutputFormat) -> av.VideoStream:
    pixel_count = math.prod(output_format.size)
    encoder_options = output_format.encoder_options
    if pixel_count > _MAX_LOOKAHEAD_PIXELS:
        encoder_options = encoder_options | {"preset": "ultrafast"}
    rate = max(Fraction(fps).limit_denominator(1001), Fraction(1, 1000))
    stream = output.add_stream("libx264", rate, encoder_options)
    encoder = stream.codec_context
    encoder.width, encoder.height = output_format.size
    encoder.pix_fmt = "yuv420p"
    encoder.color_range = ColorRange.MPEG
    encoder.time_base = Fraction(1, _TICKS_PER_SECOND)
    encoder.sample_aspect_ratio = Fraction(output_format.pixel_aspect).limit_denominator(1000)
    encoder.thread_type = "FRAME"
    encoder.thread_count = max(min(MAX_ENCODER_THREADS, _MAX_THREADED_PIXELS // pixel_count), 1)
    return stream


def _copy_colour_tags(source: av.VideoFrame, encoder: av.VideoCodecContext) -> None:
    """Copy the matrix, transfer function and primaries, without which HDR is displayed desaturated."""
    encoder.colorspace = source.colorspace
    encoder.color_trc = source.color_trc
    encoder.color_primaries = source.color_primaries
