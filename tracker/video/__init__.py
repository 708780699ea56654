"""Readers for video files, TIFF stacks and image directories. Decoders are imported on first use."""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tracker.cpus import count_available_cpus
from tracker.errors import InvalidPlanError, VideoTruncatedError
from tracker.video.info import MAX_PIXELS, VideoInfo

if TYPE_CHECKING:
    from tracker.video.reader import VideoReader

__all__ = ["MAX_PIXELS", "VideoInfo", "open_video", "probe_video"]

Source = str | Path | BinaryIO

_MAX_DEFAULT_THREADS = 4  # Each thread buffers frames, and more would decode faster than the tracker runs.
_MAX_PROBE_PIXELS = 500_000_000  # Summed over the frames that are decoded only to count them.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_video(
    source: Source,
    *,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
    fps: float | None = None,
    info: VideoInfo | None = None,
    on_progress: Callable[[], object] = lambda: None,
) -> "VideoReader":
    """Open a video file, a multi-page TIFF or a directory of images.

    Args:
        source: A path, or a seekable binary file that the caller must close.
        max_pixels: The limit on a frame's width times height.
        threads: The decoder's thread count. With more than one, frames are decoded ahead of the caller.
            The default depends on the available CPUs. The frames are identical for any value.
        fps: The frame rate of an image sequence, which has no timestamps. Invalid for a video file.
        info: The result of `probe_video` for the same file, which avoids counting its frames again.
        on_progress: Called for each packet or image read, including those skipped by a seek, so that a
            watchdog can distinguish a long seek from a hang. It may raise to abort the read.
    """
    from tracker.video.directory import ImageDirectory
    from tracker.video.file import VideoFile

    if fps is not None and not 0 < fps < math.inf:
        raise InvalidPlanError(f"`fps` must be a positive number of frames per second, not {fps:g}.")
    if isinstance(source, str):
        source = Path(source)
    if isinstance(source, Path) and source.is_dir():
        return ImageDirectory(source, max_pixels, fps, on_progress)
    with ExitStack() as stack:
        file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        file.seek(0)
        video: VideoReader
        if file.read(4) in _TIFF_SIGNATURES:
            from tracker.video.tiff import TiffStack

            video = TiffStack(file, max_pixels, fps, on_progress)
        elif fps is None:
            video = VideoFile(file, max_pixels, threads or _get_default_thread_count(), on_progress, info)
        else:
            raise InvalidPlanError("`fps` applies only to image sequences: a video has its own timestamps.")
        video.resources.push(stack.pop_all())
    return video


def probe_video(source: Source, *, max_pixels: int = MAX_PIXELS) -> VideoInfo:
    """Decode the first frame of `source` and return its metadata. Frames are counted if that is cheap.

    `source` and `max_pixels` are as in `open_video`.
    """
    with open_video(source, max_pixels=max_pixels, threads=1) as video:
        info = video.info
        max_frame_count = _MAX_PROBE_PIXELS // (info.width * info.height)
        estimated_frame_count = (info.duration or 0) * (info.fps or 0)
        if info.frame_count is None and estimated_frame_count <= max_frame_count:
            with suppress(VideoTruncatedError):
                for _ in video.decode_frames(0, max_frame_count):
                    pass
        return video.info


def _get_default_thread_count() -> int:
    cpu_count = count_available_cpus()
    return min(cpu_count + 1, _MAX_DEFAULT_THREADS) if cpu_count > 1 else 1
