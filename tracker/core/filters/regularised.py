"""A linear correlation filter with spatial and temporal regularization.

The spatial term limits the filter's support to the target, so the rest of a wide window provides real
background samples. The filter `f` minimizes

    |mean * f - label|^2 + variance |f|^2 + |weight f|^2

where `mean` and `variance` are running statistics of the samples at each frequency. The first two terms are
the error over all past samples, which suppresses features with a high variance. `weight` increases with the
distance from the target. Each update runs ADMM iterations from the previous filter.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.core.features.grid import Grid
from tracker.core.numeric.fft import (
    apply_frequency_filter,
    blend_in_place,
    compute_cross_spectrum,
    compute_fft,
    compute_inverse_fft,
    compute_map_fft,
    compute_power_spectrum,
    correlate_cell,
    multiply_complex,
)
from tracker.core.numeric.jit import ComplexArray, FloatArray, allocate_zeros, inline, jit
from tracker.core.numeric.simd import LANES, load, store
from tracker.core.state import StateDict, Stateful

_INITIAL_ITERATION_COUNT = 8


@dataclass(frozen=True)
class RegularisedConfig:
    """The parameters of a `RegularisedFilter`."""

    support: float = 1.3  # The filter's size over the target's. Higher includes more background.
    penalty: float = 0.2  # The ADMM penalty. Higher stays closer to the previous filter.
    iteration_count: int = 1  # ADMM iterations for each sample. Each costs two FFTs.
    aligned: bool = True  # Centre the response to the mean sample, so that a static target does not drift.

    def build_filter(self, grid: Grid, feature_count: int) -> "RegularisedFilter":
        """Return an untrained translation filter for `grid`. It does not depend on `feature_count`."""
        return RegularisedFilter(grid, self)


class RegularisedFilter(Stateful):
    """A spatially regularized linear filter. A sample is a spectrum from `compute_fft`, in `grid`'s shape."""

    STATE_ATTRIBUTES = ("_relaxed_filter", "_mean_sample", "_sample_power", "_phase_alignment")

    def __init__(self, grid: Grid, config: RegularisedConfig) -> None:
        self._config = config
        self._penalty = config.penalty * grid.label.size
        self._label_spectrum = np.abs(compute_map_fft(grid.label))

        row_indices, column_indices = np.ogrid[: grid.rows, : grid.columns]
        # Multiplying a spectrum by this checkerboard shifts the map's origin to the centre cell.
        self._centring_signs = (1 - 2 * ((row_indices + column_indices) % 2)).astype(np.float32)
        normalized_y = (2 * row_indices + 1 - grid.rows) / max(grid.target_rows, 2)
        normalized_x = (2 * column_indices + 1 - grid.columns) / max(grid.target_columns, 2)
        weight = (normalized_y**4 + normalized_x**4) / config.support**4
        self._spatial_mask = (1 / (1 + weight**2)).astype(np.float32)

        shape = (grid.rows, grid.columns, grid.channels)
        self._filter = allocate_zeros(*shape)
        self._relaxed_filter = allocate_zeros(*shape)
        self._mean_sample = allocate_zeros(*shape)
        self._sample_power = allocate_zeros(grid.rows, grid.columns)
        self._phase_alignment = self._centring_signs.astype(np.complex64)

    def load_state(self, prefix: str, state: StateDict) -> None:
        """Load the `state` exported under `prefix`, and recompute the filter from it."""
        super().load_state(prefix, state)
        self._apply_spatial_mask()

    def compute_response(self, sample: FloatArray) -> FloatArray:
        """Return the (rows, columns) response to each shift of `sample`."""
        return _compute_response(self._filter, sample, self._phase_alignment)

    def update_model(self, sample: FloatArray, learning_rate: float) -> None:
        """Train on a `sample` that is centred on the target. A `learning_rate` of 1 replaces the model."""
        blend_in_place(self._mean_sample, sample, learning_rate)
        self._sample_power += learning_rate * (_compute_power(sample) - self._sample_power)
        mean_power = _compute_power(self._mean_sample)
        for _ in range(_INITIAL_ITERATION_COUNT if learning_rate == 1 else self._config.iteration_count):
            _solve_data_term(
                self._mean_sample,
                mean_power,
                self._sample_power,
                self._label_spectrum,
                self._penalty,
                self._filter,
                self._relaxed_filter,
            )
            self._apply_spatial_mask()
        if self._config.aligned:
            mean_response = compute_cross_spectrum(self._filter, self._mean_sample)
            _compute_phase_alignment(mean_response, self._centring_signs, self._phase_alignment)

    def _apply_spatial_mask(self) -> None:
        self._filter = compute_fft(compute_inverse_fft(self._relaxed_filter), self._spatial_mask)


@inline
def _extract_hermitian_part(sums: NDArray[Any]) -> NDArray[Any]:
    """Convert per-frequency `sums` over complex channel pairs to the same sums over the real channels."""
    output = np.empty_like(sums)
    for row in range(sums.shape[0]):
        for column in range(sums.shape[1]):
            output[row, column] = (sums[row, column] + np.conj(sums[-row, -column])) * np.float32(0.5)
    return output


@jit("void(complex64[:,::1], float32[:,::1], complex64[:,::1])")
def _compute_phase_alignment(
    mean_response: ComplexArray, centring_signs: FloatArray, output: ComplexArray
) -> None:
    """Fill `output` with the phases that make `mean_response` symmetric about the centre cell."""
    response = _extract_hermitian_part(mean_response)
    for row in range(output.shape[0]):
        for column in range(output.shape[1]):
            value = response[row, column] + np.float32(1e-6)
            magnitude = np.sqrt(value.real**2 + value.imag**2) + np.float32(1e-12)
            output[row, column] = np.conj(value) * (centring_signs[row, column] / magnitude)


@jit("float32[:,::1](float32[:,:,::1])")
def _compute_power(spectrum: FloatArray) -> FloatArray:
    return _extract_hermitian_part(compute_power_spectrum(spectrum))


@jit("float32[:,::1](float32[:,:,::1], float32[:,:,::1], complex64[:,::1])")
def _compute_response(weights: FloatArray, sample: FloatArray, phase_alignment: ComplexArray) -> FloatArray:
    return apply_frequency_filter(compute_cross_spectrum(weights, sample), phase_alignment)


@jit(
    "void(float32[:,:,::1], float32[:,::1], float32[:,::1], float32[:,::1], float32,"
    " float32[:,:,::1], float32[:,:,::1])"
)
def _solve_data_term(
    mean_sample: FloatArray,
    mean_power: FloatArray,
    sample_power: FloatArray,
    label_spectrum: FloatArray,
    penalty: float,
    masked_filter: FloatArray,
    relaxed_filter: FloatArray,
) -> None:
    """Solve the data subproblem of one ADMM iteration, by the Sherman-Morrison formula at each frequency.

    Updates `relaxed_filter`, which is the unmasked filter plus the scaled Lagrange multiplier. Applying the
    spatial mask to it gives the next filter. Overwrites `masked_filter` as scratch space.
    """
    rows, columns, channels = mean_sample.shape
    prediction = np.empty((rows, columns), np.complex64)
    for row in range(rows):
        for column in range(columns):
            variance = max(sample_power[row, column] - mean_power[row, column], np.float32(0))
            shrinkage = penalty / (variance + penalty)
            start = (row * columns + column) * channels
            for offset in range(start, start + channels, LANES):
                multiplier = load(relaxed_filter, offset) - load(masked_filter, offset)
                prior = (load(masked_filter, offset) - multiplier) * shrinkage
                store(masked_filter, offset, prior)
                store(relaxed_filter, offset, multiplier + prior)
            prediction[row, column] = correlate_cell(mean_sample, masked_filter, start)
    prediction = _extract_hermitian_part(prediction)
    for row in range(rows):
        for column in range(columns):
            scale = np.float32(1) / (max(sample_power[row, column], mean_power[row, column]) + penalty)
            step = (label_spectrum[row, column] - prediction[row, column]) * scale
            start = (row * columns + column) * channels
            for offset in range(start, start + channels, LANES):
                correction = multiply_complex(load(mean_sample, offset), step)
                store(relaxed_filter, offset, load(relaxed_filter, offset) + correction)
