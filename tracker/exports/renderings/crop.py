"""The crop rendering: a fixed-size window that follows one target on a smoothed path."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice, repeat
from pathlib import Path

import cv2
import numpy as np

from tracker.errors import InvalidExportError
from tracker.exports.renderings.mp4 import (
    FINAL_ENCODING,
    OutputFormat,
    Planes,
    get_canvas_scale,
    get_canvas_size,
    write_mp4,
)
from tracker.exports.renderings.options import MIN_CROP_SIDE, VideoOptions, compute_output_size
from tracker.exports.renderings.progress import RenderProgress, RowSource
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import Box
from tracker.video.cursor import DecodedFrame
from tracker.video.info import ASSUMED_FPS
from tracker.video.reader import VideoReader

_Size = tuple[int, int]

_SMOOTHING_RADIUS_SECONDS = (
    0.5  # Higher values steady the window, and let the target move further off-centre.
)
_MAX_SMOOTHING_RADIUS_FRAMES = 120
# When reframing, a box may be as large as the window. This much of the window is then left for smoothing.
_MIN_REFRAMING_SLACK = 0.1


def write_crop(
    video: VideoReader, rows: RowSource, plan: Plan, options: VideoOptions, path: Path
) -> Generator[RenderProgress]:
    """Write the part of `video` around the target that `options` selects to `path`."""
    scale = get_canvas_scale(video)
    canvas_size = get_canvas_size(video)

    def read_visible_boxes() -> Iterator[tuple[Row, Box]]:
        for row in rows():
            if row.target == options.crop_target and row.box and not row.state.hidden:
                yield row, Box(*(value * scale for value in row.box))

    max_width = max_height = 0.0
    for row, box in read_visible_boxes():
        if not row.needs_review:
            max_width = max(max_width, box.width)
            max_height = max(max_height, box.height)
    if not max_width:
        raise InvalidExportError(
            f"Target {options.crop_target} has no box to follow: the job stopped before its first keyframe."
        )
    window_size = _compute_window_size((max_width, max_height), canvas_size, video.info.pixel_aspect, options)
    output_format = _choose_output_format(window_size, video.info.pixel_aspect, options)
    fps = video.info.fps or ASSUMED_FPS
    radius = min(round(fps * _SMOOTHING_RADIUS_SECONDS), _MAX_SMOOTHING_RADIUS_FRAMES)
    boxes = _interpolate_gaps(((row.frame, box) for row, box in read_visible_boxes()), plan.start_frame)
    min_slack = _MIN_REFRAMING_SLACK if options.uses_largest_window else 0
    origins = _compute_window_origins(boxes, window_size, canvas_size, radius, min_slack)

    def crop_frame(_: DecodedFrame, planes: Planes) -> Planes:
        return _extract_window(planes, next(origins), window_size, output_format.size)

    return write_mp4(video, plan, crop_frame, output_format, path)


def _compute_window_size(
    box_size: tuple[float, float], canvas_size: _Size, pixel_aspect: float, options: VideoOptions
) -> _Size:
    """Return the even size of the window for a largest box of `box_size`, limited to `canvas_size`."""
    width, height = (max(side * (1 + 2 * options.effective_padding), MIN_CROP_SIDE) for side in box_size)
    if options.aspect_ratio:
        ratio = options.aspect_ratio / pixel_aspect
        max_height = min(canvas_size[1], canvas_size[0] / ratio)
        height = max_height if options.uses_largest_window else min(max(height, width / ratio), max_height)
        height = 2 * math.ceil(height / 2)
        width = max(2 * round(height * ratio / 2), 2)
    return min(2 * math.ceil(width / 2), canvas_size[0]), min(2 * math.ceil(height / 2), canvas_size[1])


def _choose_output_format(window_size: _Size, pixel_aspect: float, options: VideoOptions) -> OutputFormat:
    """Return the output's format. It has square pixels if `options` has an aspect ratio or a height."""
    width, height = window_size
    if options.height:
        aspect_ratio = options.aspect_ratio or width * pixel_aspect / height
        return OutputFormat(
            compute_output_size(aspect_ratio, options.height), 1, FINAL_ENCODING, options.audio
        )
    if options.aspect_ratio:
        width = max(2 * round(width * pixel_aspect / 2), 2)
        pixel_aspect = 1
    upscaling = math.ceil(MIN_CROP_SIDE / min(width, height))  # More than 1 only for a tiny source.
    return OutputFormat((width * upscaling, height * upscaling), pixel_aspect, FINAL_ENCODING, options.audio)


def _interpolate_gaps(visible_boxes: Iterable[tuple[int, Box]], first_frame: int) -> Iterator[Box]:
    """Yield a box for every frame from `first_frame`, endlessly. The first and last boxes are repeated."""
    previous_frame = first_frame - 1
    previous_box = None
    for frame, box in visible_boxes:
        step_count = frame - previous_frame
        for step in range(1, step_count + 1):
            yield (previous_box or box).interpolate(box, step / step_count)
        previous_frame = frame
        previous_box = box
    if previous_box:
        yield from repeat(previous_box)


def _compute_window_origins(
    boxes: Iterator[Box], window_size: _Size, canvas_size: _Size, radius: int, min_slack: float
) -> Iterator[tuple[float, float]]:
    """Yield the window's top-left corner for each of `boxes`, smoothed over `radius` frames to either side.

    Smoothing never moves a box out of the window, unless its offset is within `min_slack` window sizes.
    """
    neighbours = deque([next(boxes)] * (radius + 1) + list(islice(boxes, radius)), maxlen=2 * radius + 1)
    weights = np.hanning(2 * radius + 3)[1:-1]
    window = np.array(window_size)
    while True:
        box_array = np.array(neighbours)  # (2 * radius + 1, 4), as x, y, width, height.
        centres = box_array[:, :2] + box_array[:, 2:] / 2
        slack = np.maximum(np.abs(window - box_array[radius, 2:]) / 2, min_slack * window)
        centre = np.clip(weights @ centres / weights.sum(), centres[radius] - slack, centres[radius] + slack)
        left, top = np.clip(centre - window / 2, 0, canvas_size - window).tolist()
        yield left, top
        neighbours.append(next(boxes))


def _extract_window(
    planes: Planes, origin: tuple[float, float], window_size: _Size, output_size: _Size
) -> Planes:
    """Return the window of `planes` whose top-left corner is `origin`, scaled to `output_size`."""
    is_upscaled = output_size[1] > window_size[1]
    # Whole pixels keep the luma sharp, but after upscaling their steps would be visible in a slow pan.
    left, top = origin if is_upscaled else map(round, origin)
    window_planes = []
    for plane, step in zip(planes, (1, 2, 2), strict=True):
        width, height = (side // step for side in window_size)
        centre = left / step + (width - 1) / 2, top / step + (height - 1) / 2
        patch = cv2.getRectSubPix(plane, (width, height), centre)
        size = output_size[0] // step, output_size[1] // step
        interpolation = cv2.INTER_CUBIC if is_upscaled else cv2.INTER_AREA
        window_planes.append(np.asarray(cv2.resize(patch, size, interpolation=interpolation), np.uint8))
    return window_planes
