"""Felzenszwalb's histograms of oriented gradients (HOG): 31 channels for each cell of 4 x 4 pixels.

Channels 0-17 are signed orientations, 18-26 are unsigned orientations, and 27-30 are the gradient energy
under each of the cell's four block normalizations. Channel 31 is zero.
"""

import numpy as np
from numpy.typing import NDArray

from tracker.core.numeric.jit import FloatArray, allocate_empty, allocate_zeros, inline, jit
from tracker.core.numeric.simd import (
    LANES,
    Lanes,
    broadcast_pair,
    load,
    load_scalar,
    minimum,
    reduce_sum,
    store,
    zero_upper_half,
)

HOG_CHANNELS = 2 * LANES

_CELL_SIZE = 4
_BORDER = _CELL_SIZE // 2 + 1  # Half a cell for pooling, and one pixel for the central difference.
_ORIENTATION_COUNT = 18
_STEPS_PER_QUADRANT = 32
_CLIP = 0.2
_TEXTURE_WEIGHT = _ORIENTATION_COUNT**-0.5


class HogExtractor:
    """Computes HOG features for patches of `rows` x `columns` cells.

    A patch has `patch_shape`. With its border, its (width, height) is `patch_ratios` times that of its cells.
    `noise_floor` is the gradient, in gray levels, below which normalization stops amplifying a flat area.
    """

    def __init__(self, rows: int, columns: int, noise_floor: float) -> None:
        height = rows * _CELL_SIZE
        width = columns * _CELL_SIZE
        self.patch_shape = (height + 2 * _BORDER, width + 2 * _BORDER)
        self.patch_ratios = (1 + 2 * _BORDER / width, 1 + 2 * _BORDER / height)
        self._energy_floor = 4 * (_CELL_SIZE * _CELL_SIZE * noise_floor) ** 2

    def compute_features(self, patches: FloatArray, channels: int = HOG_CHANNELS) -> FloatArray:
        """Map `patches` (count, *patch_shape) to (count * rows, columns, `channels`). Sets channels 0-31."""
        return _compute_features(patches, self._energy_floor, _VOTE_TABLE, _CHANNEL_MASKS, channels)


def _build_vote_table() -> FloatArray:
    """Return a unit gradient's vote for each orientation, at each quantized pseudo-angle.

    The pseudo-angle is the position along the diamond |x| + |y| = 1, which needs no arctangent.
    """
    pseudo_angles = np.arange(4 * _STEPS_PER_QUADRANT + 1) / _STEPS_PER_QUADRANT - 1
    dy = np.where(pseudo_angles <= 1, pseudo_angles, 2 - pseudo_angles)
    dx = np.where(pseudo_angles <= 1, 1, -1) * (1 - np.abs(dy))
    angles = np.arctan2(dy, dx)
    bin_distances = angles[:, None] * _ORIENTATION_COUNT / (2 * np.pi) - np.arange(_ORIENTATION_COUNT)
    votes = allocate_zeros(len(pseudo_angles), HOG_CHANNELS)
    votes[:, :_ORIENTATION_COUNT] = np.maximum(1 - np.abs((bin_distances + 9) % _ORIENTATION_COUNT - 9), 0)
    return votes


def _build_channel_masks() -> FloatArray:
    """Return lane masks for channels 16-31: signed orientations, unsigned ones, and each energy channel."""
    masks = allocate_zeros(6, LANES)
    masks[0, :2] = masks[1, 2:11] = 1
    masks[2:, 11:15] = 2 * np.eye(4) * _TEXTURE_WEIGHT
    return masks


_VOTE_TABLE = _build_vote_table()
_CHANNEL_MASKS = _build_channel_masks()


@inline
def _compute_gradients(
    patch: FloatArray, top: int, magnitudes: FloatArray, vote_offsets: NDArray[np.int32]
) -> None:
    """Fill `magnitudes` and `vote_offsets` for four rows of `patch`, from the pixel (`top` + 1, 1) on."""
    width = patch.shape[1]
    for index in range(_CELL_SIZE * width - 2):
        pixel = index + (top + 1) * width + 1
        dx = load_scalar(patch, pixel + 1) - load_scalar(patch, pixel - 1)
        dy = load_scalar(patch, pixel + width) - load_scalar(patch, pixel - width)
        magnitudes[index] = np.sqrt(dx * dx + dy * dy)
        slope = dy / (abs(dx) + abs(dy) + np.float32(1e-9))
        pseudo_angle = np.float32(1) + slope if dx >= 0 else np.float32(3) - slope
        step = np.int32(pseudo_angle * np.float32(_STEPS_PER_QUADRANT) + np.float32(0.5))
        vote_offsets[index] = np.int32(step * HOG_CHANNELS)


@inline
def _distribute_votes(
    magnitudes: FloatArray,
    vote_offsets: NDArray[np.int32],
    start: int,
    width: int,
    votes: FloatArray,
    lane: int,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the bilinear votes of the 4 x 4 pixels at `start` for the four cells at their corners.

    The order is top left, top right, bottom left, bottom right. A prefix sum of prefix sums weights its
    terms by 4, 3, 2 and 1 without multiplication.
    """
    total = left = top = top_left = broadcast_pair(-0.0, -0.0)
    for y in range(_CELL_SIZE):
        row_sum = ramp_sum = broadcast_pair(-0.0, -0.0)
        for x in range(_CELL_SIZE):
            offset = start + y * width + x
            row_sum += load(votes, load_scalar(vote_offsets, offset) + lane) * load_scalar(magnitudes, offset)
            ramp_sum += row_sum
        total += row_sum
        left += ramp_sum - row_sum * 0.5
        top += total
        top_left += left
    top = (top - total * 0.5) * (1 / _CELL_SIZE)
    top_left = (top_left - left * 0.5) * (1 / _CELL_SIZE**2)
    bottom_left = left * (1 / _CELL_SIZE) - top_left
    return top_left, top - top_left, bottom_left, total - top - bottom_left


@inline
def _accumulate_votes(
    magnitudes: FloatArray,
    vote_offsets: NDArray[np.int32],
    width: int,
    votes: FloatArray,
    histograms: FloatArray,
) -> None:
    """Add the votes of four pixel rows to the cells of `histograms[0]`, and initialize `histograms[1]`."""
    row_stride = histograms.shape[1] * HOG_CHANNELS
    # Orientations 0-15 and 16-17 are separate passes, so that the sums fit in narrow processors' registers.
    for lane in (0, LANES):
        top_carry = bottom_carry = broadcast_pair(0, 0)
        for column in range(histograms.shape[1] - 1):
            start = column * _CELL_SIZE
            if lane:
                top_left, top_right, bottom_left, bottom_right = _distribute_votes(
                    magnitudes, vote_offsets, start, width, votes, LANES
                )
                top_left = zero_upper_half(top_left)
                top_right = zero_upper_half(top_right)
                bottom_left = zero_upper_half(bottom_left)
                bottom_right = zero_upper_half(bottom_right)
            else:
                top_left, top_right, bottom_left, bottom_right = _distribute_votes(
                    magnitudes, vote_offsets, start, width, votes, 0
                )
            offset = column * HOG_CHANNELS + lane
            store(histograms, offset, load(histograms, offset) + top_carry + top_left)
            store(histograms, offset + row_stride, bottom_carry + bottom_left)
            top_carry = top_right
            bottom_carry = bottom_right


@inline
def _normalize_histograms(
    histograms: FloatArray, energy_floor: float, masks: FloatArray, energies: FloatArray, output: FloatArray
) -> None:
    """Add the unsigned orientations, normalize by each 2 x 2 block around a cell, clip, and sum to `output`.

    `energies` is scratch space: the cells' energies, followed by the blocks' scale factors.
    """
    rows, columns, channels = output.shape
    stride = columns + 2
    signed_mask = load(masks, 0)
    unsigned_mask = load(masks, LANES)
    for row in range(rows):
        start = (row + 1) * stride + 1
        for cell in range(start + columns - 1, start - 1, -1):  # Backward, to avoid store-forwarding stalls.
            offset = cell * HOG_CHANNELS
            unsigned = (load(histograms, offset - 2) + load(histograms, offset + 7)) * unsigned_mask
            store(histograms, offset + LANES, load(histograms, offset + LANES) + unsigned)
            energies[cell] = reduce_sum(unsigned * unsigned)
        energies[start - 1] = energies[start]
        energies[start + columns] = energies[start + columns - 1]
    for cell in range(stride):
        energies[cell] = energies[stride + cell]
        energies[(rows + 1) * stride + cell] = energies[rows * stride + cell]
    scales_start = (rows + 2) * stride
    for cell in range((rows + 1) * stride - 1):
        block_energy = load_scalar(energies, cell) + load_scalar(energies, cell + 1)
        block_energy += load_scalar(energies, cell + stride) + load_scalar(energies, cell + stride + 1)
        energies[np.uint64(scales_start + cell)] = np.float32(1) / np.sqrt(block_energy + energy_floor)
    for row in range(rows):
        for column in range(columns):
            cell = row * stride + column
            offset = (cell + stride + 1) * HOG_CHANNELS
            low = load(histograms, offset)
            high = load(histograms, offset + LANES)
            output_low = output_high = broadcast_pair(0, 0)
            for corner in range(4):
                scale = load_scalar(energies, scales_start + cell + corner // 2 * stride + corner % 2)
                clipped_low = minimum(low * scale, _CLIP)
                clipped_high = minimum(high * scale, _CLIP)
                texture = reduce_sum(clipped_low + clipped_high * signed_mask)
                output_low += clipped_low
                output_high += clipped_high + load(masks, (2 + corner) * LANES) * texture
            offset = (row * columns + column) * channels
            store(output, offset, output_low * 0.5)
            store(output, offset + LANES, output_high * 0.5)


@jit("float32[:,:,::1](float32[:,:,::1], float32, float32[:,::1], float32[:,::1], intp)")
def _compute_features(
    patches: FloatArray, energy_floor: float, votes: FloatArray, masks: FloatArray, channels: int
) -> FloatArray:
    patch_count, height, width = patches.shape
    rows = (height - 2 * _BORDER) // _CELL_SIZE
    columns = (width - 2 * _BORDER) // _CELL_SIZE
    output = allocate_empty(patch_count * rows, columns, channels)
    histograms = allocate_empty(rows + 2, columns + 2, HOG_CHANNELS)
    magnitudes = np.empty(_CELL_SIZE * width, np.float32)
    vote_offsets = np.empty(_CELL_SIZE * width, np.int32)
    energies = np.empty(2 * (rows + 2) * (columns + 2), np.float32)
    for index in range(patch_count):
        histograms[0] = 0
        for row in range(rows + 1):
            _compute_gradients(patches[index], row * _CELL_SIZE, magnitudes, vote_offsets)
            _accumulate_votes(magnitudes, vote_offsets, width, votes, histograms[row : row + 2])
        features = output[index * rows : (index + 1) * rows]
        _normalize_histograms(histograms, energy_floor, masks, energies, features)
    return output
