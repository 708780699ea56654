"""Nearest-neighbour sampling of a region, directly from the image's planes."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from tracker.core.numeric.jit import CACHE_LINE, FloatArray, inline, jit
from tracker.core.numeric.simd import load_scalar, prefetch
from tracker.core.region import Region
from tracker.image import Pixels, PlanarImage

ColourIndices = NDArray[np.uint16]
_PlaneLayout = tuple[int, int, int, int]  # A `Plane` without `data`. Numba unboxes plain tuples faster.

BYTE_ARRAY_TYPE = types.Array(types.uint8, 1, "C", readonly=True)
REGION_AND_SHAPE_TYPES = (*[types.float64] * 4, types.intp, types.intp)
_PREFETCH_ROWS = 3  # The hardware prefetcher does not predict reads that are rows apart.


def sample_points(image: PlanarImage, region: Region, shape: tuple[int, int]) -> Pixels:
    """Sample `region` of `image` in `shape` (rows, columns): the luma plane, or the green plane of BGR."""
    return _sample_plane(*image.planes[image.packed_bgr], image.width, image.height, *region, *shape)


def sample_rgb(image: PlanarImage, region: Region, shape: tuple[int, int]) -> FloatArray:
    """Sample `region` of `image` as RGB from 0 to 255. The result has the shape (*`shape`, 3)."""
    planes = [_sample_plane(*plane, image.width, image.height, *region, *shape) for plane in image.planes]
    matrix = image.to_rgb[:, : len(planes)]
    offset = image.to_rgb[:, 3]
    return np.asarray(np.einsum("ij,jyx->yxi", matrix, planes) + offset, np.float32)


def sample_colours(image: PlanarImage, region: Region, shape: tuple[int, int]) -> ColourIndices:
    """Sample `region` of `image` in `shape`, as colour indices `R//8 + 32 * (G//8) + 1024 * (B//8)`."""
    first, second, third = image.planes if len(image.planes) > 1 else image.planes * 3
    return _sample_colours(
        first.data,
        second.data,
        third.data,
        first[1:],
        second[1:],
        third[1:],
        image.to_rgb,
        *region,
        *shape,
    )


@inline
def _compute_nearest_offsets(
    centre: float, size: float, sample_count: int, plane_length: int, image_length: int, step: int
) -> NDArray[np.int32]:
    """Return the sample offsets along one axis of a plane. `centre` and `size` are in image pixels."""
    # The chroma plane of an odd-sized image is rounded up, and its subsampling factor is still an integer.
    subsampling = round(image_length / plane_length)
    offsets = np.empty(sample_count, np.int32)
    spacing = size / sample_count / subsampling
    plane_centre = centre / subsampling
    for index in range(sample_count):
        position = plane_centre + (index + 0.5 - sample_count / 2) * spacing
        offsets[index] = int(min(max(position, 0.0), plane_length - 1.0)) * step
    return offsets


@jit(types.uint8[:, ::1](BYTE_ARRAY_TYPE, *[types.intp] * 6, *REGION_AND_SHAPE_TYPES))
def _sample_plane(
    data: Pixels,
    width: int,
    height: int,
    row_step: int,
    column_step: int,
    image_width: int,
    image_height: int,
    x: float,
    y: float,
    region_width: float,
    region_height: float,
    rows: int,
    columns: int,
) -> Pixels:
    output = np.empty((rows, columns), np.uint8)
    row_offsets = _compute_nearest_offsets(y, region_height, rows, height, image_height, row_step)
    column_offsets = _compute_nearest_offsets(x, region_width, columns, width, image_width, column_step)
    samples_per_cache_line = max(CACHE_LINE * columns // (column_offsets[-1] - column_offsets[0] + 1), 1)
    for row in range(rows):
        output_row = output[row]
        start = row_offsets[row]
        prefetch_start = row_offsets[min(row + _PREFETCH_ROWS, rows - 1)]
        for column in range(0, columns, samples_per_cache_line):
            prefetch(data, prefetch_start + load_scalar(column_offsets, column))
        for column in range(columns):
            output_row[column] = load_scalar(data, start + load_scalar(column_offsets, column))
    return output


@jit(
    types.uint16[:, ::1](
        *[BYTE_ARRAY_TYPE] * 3,
        *[types.UniTuple(types.intp, 4)] * 3,
        types.float32[:, ::1],
        *REGION_AND_SHAPE_TYPES,
    )
)
def _sample_colours(
    first: Pixels,
    second: Pixels,
    third: Pixels,
    first_layout: _PlaneLayout,
    second_layout: _PlaneLayout,
    third_layout: _PlaneLayout,
    to_rgb: FloatArray,
    x: float,
    y: float,
    width: float,
    height: float,
    rows: int,
    columns: int,
) -> ColourIndices:
    size = first_layout[:2]
    region = (x, y, width, height)
    first_samples = _sample_plane(first, *(first_layout + size), *region, rows, columns)
    second_samples = _sample_plane(second, *(second_layout + size), *region, rows, columns)
    third_samples = _sample_plane(third, *(third_layout + size), *region, rows, columns)
    output = np.zeros(rows * columns, np.uint16)
    for channel in range(3):
        first_weight, second_weight, third_weight, offset = to_rgb[channel]
        for index in range(output.size):
            value = np.float32(load_scalar(first_samples, index)) * first_weight
            value += np.float32(load_scalar(second_samples, index)) * second_weight
            value += np.float32(load_scalar(third_samples, index)) * third_weight + offset + np.float32(0.5)
            level = np.int32(min(max(value, np.float32(0)), np.float32(255))) >> 3
            output[index] |= np.uint16(level << (5 * channel))
    return output.reshape(rows, columns)
