"""Replacing the pixels inside a blur's outline, with a feathered edge outside it."""

import math

import cv2
import numpy as np

from tracker.exports.renderings.blur_regions import expand_box
from tracker.exports.renderings.blur_shapes import Outline
from tracker.exports.renderings.mp4 import Planes
from tracker.exports.renderings.options import BlurFill
from tracker.image import Pixels
from tracker.shapes import Box

# An area is reduced to the means of a few cells, so no deconvolution can restore its detail.
_CELL_COUNT = 6  # Along the longer side.
_MIN_CELL_SIZE = 8
_MAX_SAMPLES_PER_CELL = 24  # Along a side. More samples barely change the mean.
# Plain means vary as detail crosses a cell's edge, which would leak it over many frames, so they are
# computed from a low-pass filtered grid of subcells.
_SUBCELLS_PER_CELL = 4
_LOW_PASS_SIGMA = 2.0  # In subcells.

_OPAQUE_MARGIN = 2  # In pixels, for the chroma samples that straddle an outline.
_FEATHER_FRACTION = 0.15  # Of the outline's shorter side.
_MAX_FEATHER_FRACTION = 0.025  # Of the frame's longer side.
_BLACK_YUV = (16, 128, 128)
_SUBSAMPLING = (1, 2, 2)


def fill_frame(planes: Planes, fill: BlurFill) -> None:
    """Replace all of `planes` with `fill`, in place."""
    cell_size = max(max(planes[0].shape) / _CELL_COUNT, _MIN_CELL_SIZE)
    for plane, replacement in zip(planes, _compute_fill(planes, fill, cell_size), strict=True):
        plane[:] = replacement


def fill_outline(planes: Planes, outline: Outline, fill: BlurFill) -> None:
    """Replace the inside of `outline` in `planes` with `fill`, in place, with a feathered edge."""
    height, width = planes[0].shape
    bounds = outline.bounds
    feather = min(_FEATHER_FRACTION * min(bounds[2:]), _MAX_FEATHER_FRACTION * max(width, height))
    margin = _OPAQUE_MARGIN + feather
    area = expand_box(bounds, margin, margin).intersection(Box(0, 0, width, height))
    if not area.area:
        return
    columns = range(2 * math.floor(area.x / 2), min(2 * math.ceil((area.x + area.width) / 2), width))
    rows = range(2 * math.floor(area.y / 2), min(2 * math.ceil((area.y + area.height) / 2), height))
    opacity = np.clip((margin - outline.compute_distances(columns, rows)) / feather, 0, 1)
    patches = [
        plane[rows.start // step : rows.stop // step, columns.start // step : columns.stop // step]
        for plane, step in zip(planes, _SUBSAMPLING, strict=True)
    ]
    cell_size = max(min(max(bounds[2:]), max(width, height)) / _CELL_COUNT, _MIN_CELL_SIZE)
    replacements = _compute_fill(patches, fill, cell_size)
    for patch, replacement, step in zip(patches, replacements, _SUBSAMPLING, strict=True):
        weights = np.ascontiguousarray(opacity[::step, ::step], np.float32)
        patch[:] = cv2.blendLinear(replacement, patch, weights, 1 - weights)


def _compute_fill(patches: Planes, fill: BlurFill, cell_size: float) -> Planes:
    """Return the replacement for the Y, U and V `patches`. `cell_size` is in luma pixels."""
    if fill == "solid":
        return [np.full_like(patch, value) for patch, value in zip(patches, _BLACK_YUV, strict=True)]
    height, width = patches[0].shape
    grid_size = max(round(width / cell_size), 1), max(round(height / cell_size), 1)
    return [_reduce_to_cells(patch, grid_size, smooth=fill == "blur") for patch in patches]


def _reduce_to_cells(patch: Pixels, grid_size: tuple[int, int], *, smooth: bool) -> Pixels:
    """Return `patch` rebuilt from the means of `grid_size` cells, interpolated if `smooth` is set."""
    height, width = patch.shape
    subcell_grid_size = grid_size[0] * _SUBCELLS_PER_CELL, grid_size[1] * _SUBCELLS_PER_CELL
    cell_size = min(width / grid_size[0], height / grid_size[1])
    stride = int(cell_size / _MAX_SAMPLES_PER_CELL) | 1  # Odd, to sample both fields of an interlaced frame.
    subcells = cv2.resize(patch[::stride, ::stride], subcell_grid_size, interpolation=cv2.INTER_AREA)
    filtered = cv2.GaussianBlur(subcells, (0, 0), _LOW_PASS_SIGMA)
    means = cv2.resize(filtered, grid_size, interpolation=cv2.INTER_AREA)
    if smooth:  # Cubic interpolation avoids creases, and is slow at full size.
        means = cv2.resize(means, subcell_grid_size, interpolation=cv2.INTER_CUBIC)
    interpolation = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST
    return np.asarray(cv2.resize(means, (width, height), interpolation=interpolation), np.uint8)
