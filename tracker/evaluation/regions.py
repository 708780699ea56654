"""Ground-truth regions: parsing them, and measuring boxes against them.

`regions` is an array of polygon corners with shape (frames, corners, 2), so boxes and VOT's polygons share
one code path. `boxes` has shape (frames, 4), as x, y, width, height in pixels. NaN marks an absent target.
"""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracker.errors import DatasetError
from tracker.evaluation.text import read_numbers, read_text, split_cells

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

_BOX_COLUMN_PATTERNS = [
    rf"(b?box ?)?({names})" for names in ("x ?(0|1|min)?|left", "y ?(0|1|min)?|top", "w|width", "h|height")
]


def read_regions(path: Path, origin: int) -> tuple[FloatArray, FloatArray]:
    """Read `path`, whose first pixel has the coordinate `origin`.

    Return the 0-based regions, and VOT's status code for each frame, or NaN where the line is a region.
    """
    lines = read_numbers(path)
    _validate_header(path, min(lines, default=1))
    corner_count = max([4, *(len(values) // 2 for values in lines.values())])
    regions = np.full((len(lines), corner_count, 2), np.nan)
    codes = np.full(len(lines), np.nan)
    # A region with fewer than `corner_count` corners repeats its last corner.
    for frame, (line_number, values) in enumerate(lines.items()):
        if len(values) == 1:
            codes[frame] = values[0]
        elif len(values) == 4:
            x, y, width, height = values
            if width > 0 and height > 0:
                regions[frame] = x, y + height
                regions[frame, :3] = (x, y), (x + width, y), (x + width, y + height)
        elif len(values) >= 6 and len(values) % 2 == 0:
            regions[frame] = values[-2:]
            regions[frame].flat[: len(values)] = values
        else:
            raise DatasetError(
                f"{path}, line {line_number}: {len(values)} numbers are neither x,y,width,height "
                "nor the corners of a polygon."
            )
    regions[~np.isfinite(regions).all(axis=(1, 2))] = np.nan
    regions[~(_compute_areas(regions) > 0)] = np.nan
    return regions - origin, codes


def _validate_header(path: Path, first_data_line: int) -> None:
    """Reject a file whose header names four columns other than x, y, width and height."""
    if first_data_line == 1:
        return
    header = read_text(path).splitlines()[first_data_line - 2]
    names = [re.sub(r"\s*\(.*\)|[\W_]+", " ", cell.lower()).strip() for cell in split_cells(header)]
    if len(names) == 4 and not all(map(re.fullmatch, _BOX_COLUMN_PATTERNS, names)):
        raise DatasetError(
            f"{path} has the columns {header.strip()[:60]!r}, but boxes must be x,y,width,height, "
            "from the top-left corner. If they are, rename the columns or remove the header."
        )


def convert_to_boxes(regions: FloatArray) -> FloatArray:
    """Return axis-aligned boxes with the center, area and bounding-box aspect ratio of each of `regions`."""
    top_left = regions.min(axis=1)
    bottom_right = regions.max(axis=1)
    bounding_size = bottom_right - top_left
    size = bounding_size * np.sqrt(_compute_areas(regions) / bounding_size.prod(axis=1))[:, None]
    return np.hstack([(top_left + bottom_right - size) / 2, size]).round(6)


def compute_center_errors(regions: FloatArray, boxes: FloatArray) -> FloatArray:
    """Return the distance in pixels between the centers of `regions` and `boxes`, for each frame."""
    centers = (regions.min(axis=1) + regions.max(axis=1)) / 2
    distances: FloatArray = np.linalg.norm(boxes[:, :2] + boxes[:, 2:] / 2 - centers, axis=1)
    return distances.round(9)


def compute_ious(
    regions: FloatArray, boxes: FloatArray, frame_size: tuple[int, int] | None = None
) -> FloatArray:
    """Return each frame's IoU of `regions` and `boxes`, both clipped to `frame_size` (width, height)."""
    top_left = boxes[:, :2]
    bottom_right = boxes[:, :2] + boxes[:, 2:]
    region_areas = _compute_areas(regions)
    if frame_size:
        top_left = top_left.clip(0, frame_size)
        bottom_right = bottom_right.clip(0, frame_size)
        region_areas = _compute_clipped_areas(regions, np.zeros((1, 2)), np.array([frame_size], float))
    intersection = _compute_clipped_areas(regions, top_left, bottom_right)
    union = region_areas + (bottom_right - top_left).prod(axis=1) - intersection
    ious: FloatArray = intersection / np.maximum(union, 1e-3)
    return ious.round(9)  # Disjoint regions give exactly 0, and equal ones exactly 1.


def _compute_areas(regions: FloatArray) -> FloatArray:
    """Return each polygon's area, by the shoelace formula."""
    x = regions[..., 0]
    y = regions[..., 1]
    areas: FloatArray = np.abs((x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1)) / 2
    return areas


def _compute_clipped_areas(regions: FloatArray, top_left: FloatArray, bottom_right: FloatArray) -> FloatArray:
    """Return each polygon's area inside the box from `top_left` to `bottom_right`, both (frames, 2).

    It is the signed sum, over the edges, of the area between the edge and the box's top, within the box.
    """
    left, top = np.hsplit(top_left, 2)
    right, bottom = np.hsplit(bottom_right, 2)
    x = regions[..., 0]
    y = regions[..., 1]
    next_x = np.roll(x, -1, axis=1)
    next_y = np.roll(y, -1, axis=1)
    slope = (next_y - y) / np.where(next_x == x, 1, next_x - x)
    start_x = x.clip(left, right)
    end_x = next_x.clip(left, right)
    start_y = y + slope * (start_x - x)
    end_y = y + slope * (end_x - x)
    height_below_top = _average_positive_part(start_y - top, end_y - top)
    height_below_bottom = _average_positive_part(start_y - bottom, end_y - bottom)
    areas: FloatArray = np.abs(((end_x - start_x) * (height_below_top - height_below_bottom)).sum(axis=1))
    return areas


def _average_positive_part(start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the mean of max(v, 0) while v goes linearly from `start` to `end`."""
    positive = np.maximum(start, 0) + np.maximum(end, 0)
    means: FloatArray = positive**2 / np.maximum(2 * (np.abs(start) + np.abs(end)), 1e-300)
    return means
