"""Extraction of the network's input crops, and conversions between box coordinate systems."""

from math import ceil

import cv2
import numpy as np

from tracker.deep.model import CROP_SIZE
from tracker.image import Pixels, PlanarImage
from tracker.shapes import Box

UNIT_BOX = Box(0.0, 0.0, 1.0, 1.0)
"""Any box relative to itself."""

_MIN_CROP_SIDE = 48
_MAX_SPEED_RATIO = 1.3
_ALIGNMENT = 2  # Chroma planes are usually subsampled by 2.


def compute_crop_box(image: PlanarImage, box: Box, context: float) -> Box:
    """Add `context * sqrt(box.area)` to each side of `box`, and fit the result into `image`."""
    margin = context * box.area**0.5
    width = box.width + margin
    height = box.height + margin
    scale = max(_MIN_CROP_SIDE / (width * height) ** 0.5, 1)
    return fit_crop_box(image, box.x + box.width / 2, box.y + box.height / 2, width * scale, height * scale)


def fit_crop_box(image: PlanarImage, centre_x: float, centre_y: float, width: float, height: float) -> Box:
    """Return the integer box inside `image` that is nearest to the given centre and size, in pixels."""
    left, fitted_width = _fit_interval(centre_x, width, image.width)
    top, fitted_height = _fit_interval(centre_y, height, image.height)
    return Box(left, top, fitted_width, fitted_height)


def extract_crop(image: PlanarImage, crop: Box, size: tuple[int, int] = (CROP_SIZE, CROP_SIZE)) -> Pixels:
    """Return the RGB pixels of `crop` in `image`, resized to `size`, which is (width, height)."""
    planes = np.zeros((*size[::-1], 3), np.uint8)
    for index, plane in enumerate(image.planes):
        x_subsampling = round(image.width / plane.width)
        y_subsampling = round(image.height / plane.height)
        pixels = plane.pixels[
            int(crop.y) // y_subsampling : ceil((crop.y + crop.height) / y_subsampling),
            int(crop.x) // x_subsampling : ceil((crop.x + crop.width) / x_subsampling),
        ]
        interpolation = cv2.INTER_AREA if min(pixels.shape) > min(size) else cv2.INTER_LINEAR
        planes[..., index] = cv2.resize(pixels, size, interpolation=interpolation)
    return np.asarray(cv2.transform(planes, image.to_rgb), np.uint8)


def is_truncated_by_crop(image: PlanarImage, crop: Box, box: Box) -> bool:
    """Return whether `box` touches an edge of `crop` that is not also an edge of `image`."""
    tolerance = max(crop.width, crop.height) / CROP_SIZE / 2
    image_box = Box(0, 0, image.width - _ALIGNMENT, image.height - _ALIGNMENT)
    padded_box = pad_box(box, tolerance).intersection(image_box)
    return padded_box.intersection(crop).area < padded_box.area * (1 - 1e-6)


def pad_box(box: Box, padding: float) -> Box:
    """Move each edge of `box` outward by `padding`."""
    return Box(box.x - padding, box.y - padding, box.width + 2 * padding, box.height + 2 * padding)


def to_relative_box(box: Box, reference: Box) -> Box:
    """Convert `box` to units of the width and height of `reference`, from its top-left corner."""
    x, y, width, height = reference
    return Box((box.x - x) / width, (box.y - y) / height, box.width / width, box.height / height)


def to_absolute_box(box: Box, reference: Box) -> Box:
    """Convert `box` from coordinates relative to `reference`. This inverts `to_relative_box`."""
    x, y, width, height = reference
    return Box(x + box.x * width, y + box.y * height, box.width * width, box.height * height)


def recentre_box(box: Box, reference: Box) -> Box:
    """Return a box with the size of `box` and the centre of `reference`."""
    x = reference.x + (reference.width - box.width) / 2
    y = reference.y + (reference.height - box.height) / 2
    return Box(x, y, box.width, box.height)


def project_onto_trajectory(box: Box, start: Box, end: Box) -> Box:
    """Return the box nearest to `box` on the segment from `start` to `end`, extended for higher speeds."""
    moved = recentre_box(start, box)
    dx = end.x - start.x
    dy = end.y - start.y
    fraction = ((moved.x - start.x) * dx + (moved.y - start.y) * dy) / (dx**2 + dy**2 or 1)
    return start.interpolate(end, min(max(fraction, 0), _MAX_SPEED_RATIO))


def _fit_interval(centre: float, length: float, limit: int) -> tuple[int, int]:
    """Return the start and length of the nearest aligned interval between 0 and `limit`."""
    aligned_length = min(_ALIGNMENT * ceil(length / _ALIGNMENT), limit)
    start = min(max(round(centre - aligned_length / 2), 0), limit - aligned_length)
    return start - start % _ALIGNMENT, aligned_length
