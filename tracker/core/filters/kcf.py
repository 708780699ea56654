"""The kernelized correlation filter (KCF, section 3.1 of the paper), for translation or for scale."""

from dataclasses import dataclass

import numpy as np

from tracker.core.features.grid import Grid
from tracker.core.numeric.fft import (
    apply_frequency_filter,
    blend_in_place,
    compute_cross_spectrum,
    compute_inverse_map_fft,
    compute_map_fft,
    compute_power_spectrum,
    dot,
)
from tracker.core.numeric.jit import ComplexArray, FloatArray, allocate_zeros, inline, jit
from tracker.core.state import Stateful


@dataclass(frozen=True)
class KcfConfig:
    """The parameters of a `KernelizedFilter`. The defaults are the paper's."""

    sigma: float = 0.5  # The Gaussian kernel's bandwidth. Higher approaches a linear filter.
    ridge: float = 1e-4  # The regularization weight, lambda. Higher gives a lower, broader peak.

    def build_filter(self, grid: Grid, feature_count: int) -> "KernelizedFilter":
        """Return an untrained translation filter for `grid`, of whose channels `feature_count` are in use."""
        return KernelizedFilter(grid.label, grid.channels, grid.label.size * feature_count, self)


class KernelizedFilter(Stateful):
    """Ridge regression of the (rows, columns) `label` on all cyclic shifts of a sample.

    A sample is a spectrum from `compute_fft`, of shape (rows, columns, `channels`). The Gaussian kernel
    divides the squared distance between samples by `element_count`, the number of elements in use.
    """

    STATE_ATTRIBUTES = ("_model", "_alpha", "_model_energy")

    def __init__(self, label: FloatArray, channels: int, element_count: int, config: KcfConfig) -> None:
        self._label_spectrum = compute_map_fft(label)
        self._gamma = 1 / (config.sigma**2 * element_count)
        self._ridge = config.ridge
        self._model = allocate_zeros(*label.shape, channels)
        self._model_energy = 0.0
        self._alpha = np.zeros_like(self._label_spectrum)

    def compute_response(self, sample: FloatArray) -> FloatArray:
        """Return the (rows, columns) response to each shift of `sample` (equation 6)."""
        return _compute_response(self._model, self._model_energy, self._alpha, sample, self._gamma)

    def update_model(self, sample: FloatArray, learning_rate: float) -> None:
        """Train on a centred `sample` (equations 4 and 11). A `learning_rate` of 1 replaces the model."""
        self._model_energy = _update_model(
            self._model, self._alpha, sample, learning_rate, self._label_spectrum, self._ridge, self._gamma
        )


@inline
def _compute_energy(spectrum: FloatArray) -> float:
    """Return the sum of squares of the feature map that has this `spectrum` (Parseval's theorem)."""
    rows, columns, _ = spectrum.shape
    return float(dot(spectrum, spectrum) / (rows * columns))


@inline
def _approximate_exp(exponent: np.float32) -> np.float32:
    """Return exp(`exponent`) for `exponent` <= 0, by a Taylor series and four squarings, which vectorize."""
    reduced = max(exponent, np.float32(-16)) * np.float32(1 / 16)
    expm1 = np.float32(0)
    for order in range(7, 0, -1):
        expm1 = reduced * np.float32(1 / order) * (np.float32(1) + expm1)
    for _ in range(4):
        expm1 *= np.float32(2) + expm1
    return np.float32(1) + expm1


@inline
def _compute_gaussian_kernel(cross_spectrum: ComplexArray, energy: float, gamma: float) -> ComplexArray:
    """Return the spectrum of equation 7, from two maps' `cross_spectrum` and their summed `energy`."""
    kernel = compute_inverse_map_fft(cross_spectrum)
    values = kernel.reshape(-1)
    for index in range(values.size):
        negative_distance = np.float32(2) * values[index] - np.float32(energy)
        values[index] = _approximate_exp(negative_distance * np.float32(gamma))
    return compute_map_fft(kernel)


@jit("float32[:,::1](float32[:,:,::1], float64, complex64[:,::1], float32[:,:,::1], float64)")
def _compute_response(
    model: FloatArray, model_energy: float, alpha: ComplexArray, sample: FloatArray, gamma: float
) -> FloatArray:
    cross_spectrum = compute_cross_spectrum(model, sample)
    kernel = _compute_gaussian_kernel(cross_spectrum, model_energy + _compute_energy(sample), gamma)
    return apply_frequency_filter(kernel, alpha)


@jit(
    "float64(float32[:,:,::1], complex64[:,::1], float32[:,:,::1], float32, complex64[:,::1],"
    " float32, float64)"
)
def _update_model(
    model: FloatArray,
    alpha: ComplexArray,
    sample: FloatArray,
    learning_rate: float,
    label_spectrum: ComplexArray,
    ridge: float,
    gamma: float,
) -> float:
    """Update `model` and `alpha` in place, and return the energy of `model`."""
    power_spectrum = compute_power_spectrum(sample).astype(np.complex64)
    kernel = _compute_gaussian_kernel(power_spectrum, 2 * _compute_energy(sample), gamma)
    decay = np.float32(1) - learning_rate
    for row in range(alpha.shape[0]):
        for column in range(alpha.shape[1]):
            weight = learning_rate / (abs(kernel[row, column].real) + ridge)
            alpha[row, column] = alpha[row, column] * decay + label_spectrum[row, column] * weight
    blend_in_place(model, sample, learning_rate)
    return _compute_energy(model)
