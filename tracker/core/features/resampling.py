"""Resampling the luma of a region to a fixed shape, by interpolation."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from tracker.core.features.sampling import BYTE_ARRAY_TYPE, REGION_AND_SHAPE_TYPES
from tracker.core.numeric.jit import CACHE_LINE, FloatArray, allocate_empty, inline, jit
from tracker.core.numeric.simd import (
    BLOCK_SIZE,
    LANES,
    broadcast_pair,
    load,
    load_scalar,
    prefetch,
    store,
    transpose_block,
)
from tracker.core.region import Region
from tracker.image import Pixels, PlanarImage

# Sampling steps, in pixels, above which a sample averages two points, and each point is its nearest pixel.
_ANTIALIASING_STEP = 1.25
_NEAREST_NEIGHBOUR_STEP = 4.5
_PREFETCH_ROWS = 6  # The hardware prefetcher does not predict reads that are rows apart.


def sample_luma(image: PlanarImage, region: Region, shape: tuple[int, int]) -> FloatArray:
    """Return the luma (0 to 255) of `region` in `shape` (rows, columns), replicating `image`'s border."""
    return _sample_luma(*image.planes[0], *region, *shape)


@inline
def _compute_taps(
    centre: float, size: float, sample_count: int, pixel_count: int
) -> tuple[NDArray[np.int32], FloatArray]:
    """Return the pixel indices and weights along one axis, each of shape (`sample_count`, 2 or 4).

    A point interpolates between two pixels. When downsampling, a sample averages two points, which limits
    aliasing at a cost that does not depend on `size`.
    """
    step = size / sample_count
    point_count = 2 if step > _ANTIALIASING_STEP else 1
    point_offset = step / 4 if step > _ANTIALIASING_STEP else 0.0
    taps_per_point = 1 if step > _NEAREST_NEIGHBOUR_STEP else 2
    indices = np.empty((sample_count, point_count * taps_per_point), np.int32)
    weights = np.empty((sample_count, point_count * taps_per_point), np.float32)
    for sample in range(sample_count):
        sample_centre = centre + (sample + 0.5 - sample_count / 2) * step - 0.5
        for point in range(point_count):
            position = min(max(sample_centre + (2 * point - 1) * point_offset, 0.0), pixel_count - 1.0)
            tap = point * taps_per_point
            if taps_per_point == 1:
                indices[sample, tap] = int(position + 0.5)
                weights[sample, tap] = 1 / point_count
            else:
                pixel = int(position)
                indices[sample, tap] = pixel
                indices[sample, tap + 1] = min(pixel + 1, pixel_count - 1)
                weights[sample, tap] = (1 - (position - pixel)) / point_count
                weights[sample, tap + 1] = (position - pixel) / point_count
    return indices, weights


@inline
def _blend_rows(
    data: Pixels | FloatArray,
    starts: NDArray[np.intp],
    weights: FloatArray,
    top: int,
    length: int,
    output: FloatArray,
) -> None:
    """Fill `output` with up to 16 rows from `top` on. Each is a weighted sum of runs of `length` elements."""
    tap_count = starts.shape[1]
    for row in range(min(LANES, len(starts) - top)):
        first_tap = (top + row) * tap_count
        last_tap = first_tap + tap_count - 1
        row_start = row * output.shape[1]
        start_0 = load_scalar(starts, first_tap)
        start_1 = load_scalar(starts, first_tap + 1)
        start_2 = load_scalar(starts, last_tap - 1)
        start_3 = load_scalar(starts, last_tap)
        weight_0 = load_scalar(weights, first_tap)
        weight_1 = load_scalar(weights, first_tap + 1)
        weight_2 = load_scalar(weights, last_tap - 1)
        weight_3 = load_scalar(weights, last_tap)
        prefetch_tap = first_tap + _PREFETCH_ROWS * tap_count
        for tap in range(prefetch_tap, min(prefetch_tap + tap_count, starts.size)):
            for offset in range(0, length + CACHE_LINE - 1, CACHE_LINE):
                prefetch(data, load_scalar(starts, tap) + offset)
        if max(start_1, start_3) + length + LANES > data.size:  # A vector load would be out of bounds.
            for offset in range(length):
                output[row, offset] = 0
                for tap in range(first_tap, last_tap + 1):
                    pixel = load_scalar(data, load_scalar(starts, tap) + offset)
                    output[row, offset] += pixel * load_scalar(weights, tap)
        elif tap_count == 2:
            for offset in range(0, length, LANES):
                total = load(data, start_0 + offset) * weight_0 + load(data, start_1 + offset) * weight_1
                store(output, row_start + offset, total)
        else:
            for offset in range(0, length, LANES):
                total = load(data, start_0 + offset) * weight_0 + load(data, start_1 + offset) * weight_1
                total += load(data, start_2 + offset) * weight_2
                total += load(data, start_3 + offset) * weight_3
                store(output, row_start + offset, total)


@inline
def _convert_bgr_to_luma(pixels: FloatArray, pixel_stride: int, output: FloatArray) -> None:
    luma = output.reshape(-1)
    for index in range(luma.size):
        blue = load_scalar(pixels, pixel_stride * index)
        green = load_scalar(pixels, pixel_stride * index + 1)
        red = load_scalar(pixels, pixel_stride * index + 2)
        luma[index] = blue * np.float32(0.114) + green * np.float32(0.587) + red * np.float32(0.299)


@inline
def _resample_region(
    data: Pixels | FloatArray,
    width: int,
    height: int,
    row_step: int,
    column_step: int,
    x: float,
    y: float,
    region_width: float,
    region_height: float,
    output: FloatArray,
) -> None:
    """Resample 16 rows at a time: vertically, then horizontally on the transpose, where a column is a vector.

    A `column_step` above 1 means interleaved BGR pixels.
    """
    rows, columns = output.shape
    y_indices, y_weights = _compute_taps(y, region_height, rows, height)
    x_indices, x_weights = _compute_taps(x, region_width, columns, width)
    left = x_indices[0, 0]
    tap_count = x_indices.shape[1]
    span = x_indices[-1, -1] - left + 1
    stride = -(-span // LANES) * LANES
    output_stride = -(-columns // LANES) * LANES
    starts = y_indices * row_step + left * column_step
    luma_rows = np.zeros((LANES, stride), np.float32)
    luma_columns = allocate_empty(1, stride, LANES)
    pixels = luma_rows if column_step == 1 else np.zeros((LANES, stride * column_step), np.float32)
    output_columns = np.zeros((output_stride, LANES), np.float32)
    output_rows = allocate_empty(1, LANES, output_stride)
    flat_output = output.reshape(-1)
    for top in range(0, rows, LANES):
        row_count = min(LANES, rows - top)
        _blend_rows(data, starts, y_weights, top, (span - 1) * column_step + min(column_step, 3), pixels)
        if column_step == 3:  # A constant stride lets LLVM vectorize the loop.
            _convert_bgr_to_luma(pixels, 3, luma_rows)
        elif column_step > 1:
            _convert_bgr_to_luma(pixels, column_step, luma_rows)
        for row in range(0, LANES, BLOCK_SIZE):
            for column in range(0, span, BLOCK_SIZE):
                source = row * stride + column
                transpose_block(luma_rows, source, stride, luma_columns, column * LANES + row, LANES)
        for column in range(columns):
            total = broadcast_pair(0, 0)
            for tap in range(column * tap_count, (column + 1) * tap_count, 2):
                first = load(luma_columns, (load_scalar(x_indices, tap) - left) * LANES)
                total += first * load_scalar(x_weights, tap)
                second = load(luma_columns, (load_scalar(x_indices, tap + 1) - left) * LANES)
                total += second * load_scalar(x_weights, tap + 1)
            store(output_columns, column * LANES, total)
        for row in range(0, row_count, BLOCK_SIZE):
            for column in range(0, columns, BLOCK_SIZE):
                target = row * output_stride + column
                transpose_block(
                    output_columns, column * LANES + row, LANES, output_rows, target, output_stride
                )
        for row in range(row_count):
            source = row * output_stride
            target = (top + row) * columns
            if target + output_stride <= flat_output.size:  # The next row overwrites the excess lanes.
                for offset in range(0, columns, LANES):
                    store(flat_output, target + offset, load(output_rows, source + offset))
            else:
                for offset in range(columns):
                    flat_output[target + offset] = load_scalar(output_rows, source + offset)


@jit(types.float32[:, ::1](BYTE_ARRAY_TYPE, *[types.intp] * 4, *REGION_AND_SHAPE_TYPES))
def _sample_luma(
    data: Pixels,
    width: int,
    height: int,
    row_step: int,
    column_step: int,
    x: float,
    y: float,
    region_width: float,
    region_height: float,
    rows: int,
    columns: int,
) -> FloatArray:
    output = np.empty((rows, columns), np.float32)
    _resample_region(data, width, height, row_step, column_step, x, y, region_width, region_height, output)
    return output


@jit("float32[:,:,::1](float32[:,::1], float64[:,::1], intp, intp)")
def sample_centre_crops(patch: FloatArray, sizes: NDArray[np.float64], rows: int, columns: int) -> FloatArray:
    """Resample centre crops of `patch`, of (width, height) `sizes[n]`, to (len(sizes), `rows`, `columns`)."""
    height, width = patch.shape
    padded = np.zeros(patch.size + 2 * LANES, np.float32)
    for offset in range(patch.size):
        padded[offset] = load_scalar(patch, offset)
    crops = np.empty((len(sizes), rows, columns), np.float32)
    for index in range(len(sizes)):
        crop_width = sizes[index, 0]
        crop_height = sizes[index, 1]
        _resample_region(
            padded, width, height, width, 1, width / 2, height / 2, crop_width, crop_height, crops[index]
        )
    return crops
