"""The network's fixed positional encodings.

SAM 2 was trained on images of 1024 x 1024 pixels. A crop gets the encodings of the centre of such a canvas,
so that its token spacing is the same as in training. Encodings that are stretched over the crop give masks
that include background.
"""

import numpy as np
from numpy.typing import NDArray

from tracker.deep.graphs.builder import FloatArray
from tracker.deep.token_order import TOKEN_STRIDE, compute_nested_order

CANVAS_SIZE = 1024
_FREQUENCY_BASE = 10_000.0


def compute_token_coordinates(size: int) -> NDArray[np.intp]:
    """Return the (column, row) of each stride-16 token of a crop of `size`, in nested order."""
    rows, columns = np.divmod(compute_nested_order(size, TOKEN_STRIDE), size // TOKEN_STRIDE)
    return np.column_stack([columns, rows])


def compute_frequencies(count: int) -> FloatArray:
    """Return `count` angular frequencies that decrease geometrically from 1."""
    return _FREQUENCY_BASE ** (-np.arange(count) / count)


def compute_sine_encoding(size: int, channels: int) -> FloatArray:
    """Return (tokens, `channels`) sine and cosine pairs of row and column, for a crop of `size`."""
    positions = 0.5 + ((compute_token_coordinates(size)[:, ::-1] + 1) * TOKEN_STRIDE - size / 2) / CANVAS_SIZE
    angles = 2 * np.pi * positions[..., None] * compute_frequencies(channels // 4)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, channels)


def compute_rotary_angles(size: int, channels: int) -> FloatArray:
    """Return the (tokens, `channels` / 2) rotary embedding angles for a crop of `size`."""
    return (compute_token_coordinates(size)[..., None] * compute_frequencies(channels // 4)).reshape(
        -1, channels // 2
    )
