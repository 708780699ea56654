"""The box regressor: a few convolutions from cue maps to a correction of each edge."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracker.core.numeric.jit import FloatArray, allocate_empty, allocate_zeros, jit
from tracker.core.numeric.simd import LANES, load, load_scalar, maximum, store
from tracker.core.refinement.edges import Edges

WEIGHTS = Path(__file__).with_name("weights.npz")
# Each layer's kernel size, stride and channels. None is padded, so the fifth leaves one cell.
LAYERS = ((4, 2, 16), (3, 1, 32), (3, 2, 32), (3, 1, 32), (4, 1, 64), (1, 1, 16))
EDGE_UNIT = 0.2


class Assessment(NamedTuple):
    """How good a box is, besides its correction."""

    spread: float  # The logarithm of the error that is expected to remain in an edge.
    fit: float  # The expected IoU, as log odds.
    presence: float  # The log odds that the box is on the target at all.


def predict(maps: FloatArray, weights: Path) -> tuple[Edges, Assessment]:
    """Run the network on `CueMaps.describe`'s maps."""
    out = _run(maps, _load(weights)).tolist()
    return Edges(*[EDGE_UNIT * edge for edge in out[:4]]), Assessment(sum(out[4:8]) / 4, *out[8:10])


@cache
def _load(path: Path) -> FloatArray:
    """Each layer's kernel, as (groups of 16 outputs, rows, columns x inputs, 16), and bias, end to end."""
    parts = []
    with np.load(path) as saved:
        for index, (size, _, channels) in enumerate(LAYERS):
            grouped = saved[f"kernel{index}"].reshape(channels // LANES, LANES, -1, size, size)
            parts += [grouped.transpose(0, 3, 4, 2, 1).ravel(), saved[f"bias{index}"]]
    return np.concatenate(parts, out=allocate_zeros(sum(part.size for part in parts)))


@jit("float32[:,:,::1](float32[:,:,::1], float32[:,:,:,::1], float32[::1], intp, float32)")
def _convolve(
    values: FloatArray, kernel: FloatArray, bias: FloatArray, stride: int, floor: float
) -> FloatArray:
    """Convolve a square (rows, columns, channels) map, four cells at a time, and raise it to `floor`."""
    groups, size, run, _ = kernel.shape
    width, inputs = values.shape[1:]
    side = (width - size) // stride + 1
    cells, out = side * side, allocate_empty(side, side, groups * LANES)
    starts = np.empty(cells + 3, np.intp)
    for cell in range(cells + 3):
        row, column = divmod(min(cell, cells - 1), side)
        starts[cell] = (row * width + column) * stride * inputs
    for group in range(groups):
        for cell in range(0, cells, 4):
            a, b, c, d = starts[cell], starts[cell + 1], starts[cell + 2], starts[cell + 3]
            first = second = third = fourth = load(bias, group * LANES)
            for row in range(size):
                shift = ((group * size + row) * run - row * width * inputs) * LANES
                for at in range(row * width * inputs, row * width * inputs + run):
                    weights = load(kernel, shift + at * LANES)
                    first += weights * load_scalar(values, a + at)
                    second += weights * load_scalar(values, b + at)
                    third += weights * load_scalar(values, c + at)
                    fourth += weights * load_scalar(values, d + at)
            for index, sums in enumerate((first, second, third, fourth)):
                store(out, (min(cell + index, cells - 1) * groups + group) * LANES, maximum(sums, floor))
    return out


@jit("float32[::1](float32[:,:,::1], float32[::1])")
def _run(maps: FloatArray, weights: FloatArray) -> FloatArray:
    """All layers in one call, since a call from Python costs as much as a small layer."""
    cues, side, _ = maps.shape
    values, start = allocate_empty(side, side, cues), 0
    flat = values.reshape(-1)
    for cell in range(side * side):
        for cue in range(cues):
            flat[np.uint64(cell * cues + cue)] = load_scalar(maps, cue * side * side + cell)
    for index, (size, stride, channels) in enumerate(LAYERS):
        end = start + size * size * values.shape[2] * channels
        kernel = weights[start:end].reshape(channels // LANES, size, -1, LANES)
        floor = 0.0 if index < len(LAYERS) - 1 else -np.inf
        values, start = (
            _convolve(values, kernel, weights[end : end + channels], stride, floor),
            end + channels,
        )
    return values.reshape(-1)
