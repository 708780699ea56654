"""The overlay rendering: each target's box and caption drawn on the video, as on the web page."""

from collections.abc import Generator, Iterable
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import ColorRange

from tracker.exports.renderings.mp4 import (
    PREVIEW_ENCODING,
    OutputFormat,
    Planes,
    get_canvas_scale,
    get_canvas_size,
    write_mp4,
)
from tracker.exports.renderings.options import VideoOptions
from tracker.exports.renderings.palette import TARGET_COLOURS
from tracker.exports.renderings.progress import RenderProgress, RowsByFrame, RowSource
from tracker.exports.renderings.text import render_text
from tracker.image import Pixels
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.video.conversion import get_plane_arrays, to_video_frame
from tracker.video.cursor import DecodedFrame
from tracker.video.reader import VideoReader

_WHITE_LUMA = 235
_MAX_LABEL_LENGTH = 40
_CAPTION_SUFFIXES = {State.OCCLUDED: " · hidden", State.LOST: " · lost"}
_MAX_STACKED_CAPTIONS = 16


class _Rectangle(NamedTuple):
    """Even pixel coordinates, aligned with the chroma samples. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    def overlaps(self, other: "_Rectangle") -> bool:
        """Return whether this rectangle and `other` share a pixel."""
        overlaps_in_x = self.left < other.right and other.left < self.right
        return overlaps_in_x and self.top < other.bottom and other.top < self.bottom


def write_overlay(
    video: VideoReader, rows: RowSource, plan: Plan, options: VideoOptions, path: Path
) -> Generator[RenderProgress]:
    """Write `video` to `path` with the boxes of `rows`. An occluded or lost target's box is dashed."""
    painter = _BoxPainter(video, rows(), plan)
    output_format = OutputFormat(
        get_canvas_size(video), video.info.pixel_aspect, PREVIEW_ENCODING, options.audio
    )
    return write_mp4(video, plan, painter.draw_boxes, output_format, path)


class _BoxPainter:
    def __init__(self, video: VideoReader, rows: Iterable[Row], plan: Plan) -> None:
        self._rows = RowsByFrame(rows)
        self._labels = [
            _sanitize_label(target.label) or f"Target {number}"
            for number, target in enumerate(plan.targets, 1)
        ]
        colours = [_to_yuv(colour, video.converter.matrix) for colour in TARGET_COLOURS]
        self._colours = list(islice(cycle(colours), len(plan.targets)))
        self._scale = get_canvas_scale(video)
        self._width, self._height = get_canvas_size(video)
        self._line_width = 2 * max(round(max(self._width, self._height) / 1000), 1)
        font_size = 4 * self._line_width + 6
        self._render_caption = cache(lambda text: render_text(text, font_size)[: self._height, : self._width])

    def draw_boxes(self, frame: DecodedFrame, planes: Planes) -> Planes:
        """Draw the boxes and captions of `frame` on `planes`, in place."""
        visible_boxes = [
            (row, rectangle)
            for row in self._rows.pop_rows(frame.number)
            if row.box and (rectangle := self._clip_box(row.box))
        ]
        for row, rectangle in visible_boxes:
            self._draw_outline(planes, rectangle, self._colours[row.target], dashed=row.state.hidden)
        caption_areas: list[_Rectangle] = []
        for row, rectangle in visible_boxes:
            coverage = self._render_caption(self._labels[row.target] + _CAPTION_SUFFIXES.get(row.state, ""))
            area = self._position_caption(coverage, rectangle, caption_areas)
            caption_areas.append(area)
            colour = self._colours[row.target]
            _fill_rectangle(planes, area, colour)
            background_luma = int(colour[0])
            luma = cv2.convertScaleAbs(
                coverage, alpha=(_WHITE_LUMA - background_luma) / 255, beta=background_luma
            )
            planes[0][area.top : area.bottom, area.left : area.right] = luma
        return planes

    def _clip_box(self, box: Box) -> _Rectangle | None:
        """Return the part of `box` that is on the canvas, if any."""
        scaled = Box(*(value * self._scale for value in box))
        x, y, width, height = clipped = scaled.intersection(Box(0, 0, self._width, self._height))
        rectangle = _Rectangle(*(2 * round(edge / 2) for edge in (x, y, x + width, y + height)))
        return rectangle if clipped.area else None

    def _draw_outline(self, planes: Planes, rectangle: _Rectangle, colour: Pixels, *, dashed: bool) -> None:
        left, top, right, bottom = rectangle
        line_width = self._line_width
        dash_length = 3 * line_width if dashed else max(self._width, self._height)
        dash_period = dash_length + 2 * line_width
        for x in range(left, right, dash_period):
            for y in (top, max(bottom - line_width, 0)):
                _fill_rectangle(planes, _Rectangle(x, y, min(x + dash_length, right), y + line_width), colour)
        for y in range(top, bottom, dash_period):
            for x in (left, max(right - line_width, 0)):
                _fill_rectangle(
                    planes, _Rectangle(x, y, x + line_width, min(y + dash_length, bottom)), colour
                )

    def _position_caption(self, coverage: Pixels, box: _Rectangle, occupied: list[_Rectangle]) -> _Rectangle:
        """Return the caption's area: directly above `box`, or on the nearest line that is not `occupied`."""
        height, width = coverage.shape
        left = min(box.left, self._width - width)
        preferred_top = max(box.top - height, 0)
        tops = (
            preferred_top + sign * step * height for step in range(_MAX_STACKED_CAPTIONS) for sign in (-1, 1)
        )
        candidates = [
            _Rectangle(left, top, left + width, top + height)
            for top in tops
            if 0 <= top <= self._height - height
        ]
        return next((area for area in candidates if not any(map(area.overlaps, occupied))), candidates[0])


def _fill_rectangle(planes: Planes, area: _Rectangle, colour: Pixels) -> None:
    for plane, value, shift in zip(planes, colour, (0, 1, 1), strict=True):
        plane[area.top >> shift : area.bottom >> shift, area.left >> shift : area.right >> shift] = value


def _to_yuv(colour: str, matrix: int) -> Pixels:
    """Convert `colour`, as `#rrggbb`, to limited-range Y, U and V for the H.273 colour `matrix`."""
    patch = to_video_frame(np.full((2, 2, 3), list(bytes.fromhex(colour[1:]))[::-1], np.uint8))
    patch.colorspace = matrix
    converted = patch.reformat(format="yuv420p", dst_color_range=ColorRange.MPEG, threads=1)
    return np.array([plane[0, 0] for plane in get_plane_arrays(converted)])


def _sanitize_label(label: str | None) -> str:
    """Return `label` as one line of printable characters and joiners, truncated to `_MAX_LABEL_LENGTH`."""
    words = " ".join((label or "").split())
    line = "".join(character for character in words if character.isprintable() or character in "\u200c\u200d")
    return line if len(line) <= _MAX_LABEL_LENGTH else line[: _MAX_LABEL_LENGTH - 1] + "…"
