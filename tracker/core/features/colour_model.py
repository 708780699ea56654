"""Colour histograms of the target and its surroundings. Unlike HOG, they are invariant to deformation."""

from typing import NamedTuple

import numpy as np

from tracker.core.features.extractor import COLOUR_SAMPLES_PER_CELL
from tracker.core.features.grid import Grid
from tracker.core.features.sampling import ColourIndices
from tracker.core.filters.response import Peak
from tracker.core.numeric.jit import FloatArray, allocate_zeros, inline, jit
from tracker.core.numeric.simd import load_scalar
from tracker.core.state import StateDict, Stateful

_BIN_COUNT = 16**3
# Additive smoothing: a colour that is in neither histogram has the prior likelihood.
_PRIOR_WEIGHT = 1e-4
_PRIOR_LIKELIHOOD = 0.3


class ColourMatch(NamedTuple):
    """The Bhattacharyya coefficient with the model, and the mean likelihood, inside and around a box."""

    target_similarity: float
    target_likelihood: float
    surround_likelihood: float
    surround_similarity: float


class ColourModel(Stateful):
    """Histograms of the target and of a ring around it, which give each colour's foreground likelihood.

    `surround_weight` is the ring's weight in that likelihood, relative to the target's. The methods'
    `colours` are the colour indices of a window of `grid`, unless another shape is stated.
    """

    STATE_ATTRIBUTES = ("_histograms",)

    def __init__(self, grid: Grid, surround_weight: float) -> None:
        self._surround_weight = surround_weight
        self._histograms = allocate_zeros(2, _BIN_COUNT)
        self._likelihoods = allocate_zeros(_BIN_COUNT)
        self._pixel_weights = _compute_pixel_weights(grid)
        self._x_kernel = _create_box_kernel(grid.target_columns)
        self._y_kernel = _create_box_kernel(grid.target_rows)

    def load_state(self, prefix: str, state: StateDict) -> None:
        """Load the `state` exported under `prefix`, and recompute the likelihoods from it."""
        super().load_state(prefix, state)
        self.update_model(self._histograms, 0.0)

    def compute_histograms(self, colours: ColourIndices, peak: Peak) -> FloatArray:
        """Return the (2, bins) histograms of `colours` on a target at `peak` and on the ring around it."""
        dy = round(peak.dy * COLOUR_SAMPLES_PER_CELL)
        dx = round(peak.dx * COLOUR_SAMPLES_PER_CELL)
        return _compute_histograms(colours, self._pixel_weights, dy, dx)

    def update_model(self, histograms: FloatArray, learning_rate: float) -> None:
        """Blend `histograms` from `compute_histograms` into the model, with the weight `learning_rate`."""
        _update_model(self._histograms, histograms, learning_rate, self._surround_weight, self._likelihoods)

    def compare_histograms(self, histograms: FloatArray) -> ColourMatch:
        """Compare `histograms` from `compute_histograms` with the model."""
        return ColourMatch(*_compare_histograms(self._histograms, histograms))

    def back_project(self, colours: ColourIndices) -> FloatArray:
        """Return the mean foreground likelihood of `colours` in each cell, in the shape (rows, columns)."""
        return _back_project(colours, self._likelihoods)

    def get_likelihoods(self, colours: ColourIndices) -> FloatArray:
        """Return the foreground likelihood of each element of `colours`, which may have any 2D shape."""
        return _get_likelihoods(colours, self._likelihoods)

    def compute_response(self, likelihood: FloatArray) -> FloatArray:
        """Return the mean of the (rows, columns) `likelihood` in the target's box, at each displacement."""
        return _apply_box_filter(likelihood, self._x_kernel, self._y_kernel)


def _create_box_kernel(cell_count: float) -> FloatArray:
    """Return a normalized 1D box kernel that covers the central 90% of `cell_count` cells."""
    extent = 0.9 * cell_count / 2 + 0.5
    radius = int(extent)
    kernel = np.clip(extent - abs(np.arange(-radius, radius + 1)), 0, 1)
    return np.asarray(kernel / kernel.sum(), np.float32)


def _compute_pixel_weights(grid: Grid) -> FloatArray:
    """Return histogram weights: a positive Epanechnikov kernel on the target, and negative on the ring."""
    rows = grid.rows * COLOUR_SAMPLES_PER_CELL
    columns = grid.columns * COLOUR_SAMPLES_PER_CELL
    dy = np.abs(np.arange(rows) + 0.5 - rows / 2)[:, None] / COLOUR_SAMPLES_PER_CELL
    dx = np.abs(np.arange(columns) + 0.5 - columns / 2) / COLOUR_SAMPLES_PER_CELL
    half_height = max(grid.target_rows / 2, 0.5)
    half_width = max(grid.target_columns / 2, 0.5)
    ring_width = (half_height * half_width) ** 0.5
    box_distance = np.maximum(dy / half_height, dx / half_width)
    squared_distance = (dy / half_height) ** 2 + (dx / half_width) ** 2
    target = np.maximum(1 - squared_distance / 1.2, 0) * (box_distance < 1)
    ring = (box_distance > 1.05) & (dy < half_height + ring_width) & (dx < half_width + ring_width)
    return np.asarray(target / target.sum() - ring / ring.sum(), np.float32)


@inline
def _get_bin_index(colour: int) -> int:
    """Reduce the index `colour` from five bits per channel to four."""
    return (colour >> 1 & 0xF) | (colour >> 2 & 0xF0) | (colour >> 3 & 0xF00)


@jit("float32[:,::1](float32[:,::1], float32[::1], float32[::1])")
def _apply_box_filter(values: FloatArray, x_kernel: FloatArray, y_kernel: FloatArray) -> FloatArray:
    """Convolve the flattened, zero-padded `values`. At this size it is several times faster than OpenCV."""
    size = values.size
    output = values.reshape(-1)
    for kernel, stride in ((x_kernel, 1), (y_kernel, values.shape[1])):
        source = output
        output = np.zeros(size, np.float32)
        for tap, weight in enumerate(kernel):
            shift = (tap - len(kernel) // 2) * stride
            for index in range(max(-shift, 0), min(size - shift, size)):
                output[np.uint64(index)] += weight * load_scalar(source, index + shift)
    return output.reshape(values.shape)


@jit("float32[:,::1](uint16[:,::1], float32[:,::1], intp, intp)")
def _compute_histograms(colours: ColourIndices, weights: FloatArray, dy: int, dx: int) -> FloatArray:
    rows, columns = colours.shape
    histograms = np.zeros((2, _BIN_COUNT), np.float32)
    for row in range(rows):
        row_start = min(max(row + dy, 0), rows - 1) * columns
        for column in range(columns):
            weight = load_scalar(weights, row * columns + column)
            if weight != 0:
                colour = load_scalar(colours, row_start + min(max(column + dx, 0), columns - 1))
                histograms[int(weight < 0), _get_bin_index(colour)] += abs(weight)
    return histograms


@jit("void(float32[:,::1], float32[:,::1], float32, float32, float32[::1])")
def _update_model(
    model: FloatArray,
    observed: FloatArray,
    learning_rate: float,
    surround_weight: float,
    likelihoods: FloatArray,
) -> None:
    prior_weight = np.float32(_PRIOR_WEIGHT)
    for index in range(_BIN_COUNT):
        target = model[0, index] + learning_rate * (observed[0, index] - model[0, index])
        model[0, index] = target
        surround = model[1, index] + learning_rate * (observed[1, index] - model[1, index])
        model[1, index] = surround
        smoothed_target = target + prior_weight * np.float32(_PRIOR_LIKELIHOOD)
        likelihoods[index] = smoothed_target / (target + surround_weight * surround + prior_weight)


@jit("UniTuple(float64, 4)(float32[:,::1], float32[:,::1])")
def _compare_histograms(model: FloatArray, observed: FloatArray) -> tuple[float, float, float, float]:
    target_similarity = surround_similarity = target_likelihood = surround_likelihood = 0.0
    for index in range(_BIN_COUNT):
        if observed[0, index] + observed[1, index] > 0:
            smoothed_target = model[0, index] + _PRIOR_WEIGHT * _PRIOR_LIKELIHOOD
            likelihood = smoothed_target / (model[0, index] + model[1, index] + _PRIOR_WEIGHT)
            target_similarity += np.sqrt(model[0, index] * observed[0, index])
            surround_similarity += np.sqrt(model[1, index] * observed[1, index])
            target_likelihood += likelihood * observed[0, index]
            surround_likelihood += likelihood * observed[1, index]
    return target_similarity, target_likelihood, surround_likelihood, surround_similarity


@jit("float32[:,::1](uint16[:,::1], float32[::1])")
def _get_likelihoods(colours: ColourIndices, likelihoods: FloatArray) -> FloatArray:
    output = np.empty(colours.size, np.float32)
    for index in range(colours.size):
        output[index] = load_scalar(likelihoods, _get_bin_index(load_scalar(colours, index)))
    return output.reshape(colours.shape)


@jit("float32[:,::1](uint16[:,::1], float32[::1])")
def _back_project(colours: ColourIndices, likelihoods: FloatArray) -> FloatArray:
    height, width = colours.shape
    output = np.empty((height // COLOUR_SAMPLES_PER_CELL, width // COLOUR_SAMPLES_PER_CELL), np.float32)
    for row in range(output.shape[0]):
        for column in range(output.shape[1]):
            start = COLOUR_SAMPLES_PER_CELL * (row * width + column)
            likelihood_sum = np.float32(0)
            for offset in (start, start + 1, start + width, start + width + 1):
                likelihood_sum += load_scalar(likelihoods, _get_bin_index(load_scalar(colours, offset)))
            output[row, column] = likelihood_sum * np.float32(0.25)
    return output
