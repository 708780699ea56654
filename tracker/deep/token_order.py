"""The order of the network's tokens.

Tokens are in nested order: the crop's attention windows in row-major order, then each window's cells of
32 x 32 pixels in row-major order, then Z-order within each cell. An attention window is then a contiguous
range of tokens, and pooling or upsampling by 2 is a reshape, so no layer has to permute tokens.
"""

import numpy as np
from numpy.typing import NDArray

CELL_SIZE = 32
WINDOW_SIZE = 224  # In pixels: the attention window of the backbone's last two stages.
TOKEN_STRIDE = 16


def count_windows_per_side(size: int) -> int:
    """Return the number of attention windows along the side of a crop of `size` x `size` pixels."""
    return max(size // WINDOW_SIZE, 1)


def compute_nested_order(size: int, stride: int) -> NDArray[np.intp]:
    """Return each token's row-major index, for tokens `stride` pixels apart in a crop of `size` x `size`."""
    window_count = count_windows_per_side(size)
    level_count = (CELL_SIZE // stride).bit_length() - 1
    radices = (window_count, size // window_count // CELL_SIZE, *[2] * level_count)
    indices = np.arange((size // stride) ** 2).reshape(radices * 2)
    interleaved_axes = np.arange(2 * len(radices)).reshape(2, -1).T.ravel()
    return indices.transpose(interleaved_axes).ravel()
