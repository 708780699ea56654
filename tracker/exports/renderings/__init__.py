"""Files rendered from a video and its rows: the overlay, a blur, a crop and data sets.

Importing this package loads no decoder, so the API process can validate a request before a worker renders it.
"""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.exports.renderings.options import DatasetOptions, RenderOptions, VideoOptions
from tracker.exports.renderings.progress import RenderProgress, RowSource, TargetSpan
from tracker.exports.renderings.validation import check_rendering
from tracker.plan import Plan
from tracker.rows import Row

if TYPE_CHECKING:
    from tracker.video.reader import VideoReader

__all__ = [
    "DatasetOptions",
    "RenderOptions",
    "RenderProgress",
    "TargetSpan",
    "VideoOptions",
    "check_rendering",
    "write_rendering",
]


def write_rendering(
    video: "VideoReader",
    rows: RowSource,
    plan: Plan,
    options: RenderOptions,
    path: Path,
    *,
    source: str = "video.mp4",
    job_id: str | None = None,
) -> Generator[RenderProgress]:
    """Render the `rows` of `plan` on `video` to `path`, yielding after each frame and then a final report.

    `source` and `job_id` identify the video and the job inside a data set. Closing the generator early, or
    an exception, leaves a partial file that the caller must remove.
    """
    from tracker.exports.renderings import blur, crop, dataset, overlay

    def read_rows() -> Iterator[Row]:
        for row in rows():
            video.on_progress()  # A pass over the rows reads no frame, and must not trigger the watchdog.
            yield row

    check_rendering(options, plan, video.info)
    if isinstance(options, DatasetOptions):
        yield from dataset.write_dataset(video, read_rows, plan, options, path, source, job_id)
    else:
        writers = {"boxes": overlay.write_overlay, "blur": blur.write_blur, "crop": crop.write_crop}
        yield from writers[options.style](video, read_rows, plan, options, path)
