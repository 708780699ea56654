"""PCA projection of a feature map from 48 channels to 16, which cuts FFT and model sizes to a third."""

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.core.features.extractor import (
    COLOUR_NAME_CHANNELS,
    FEATURE_CHANNELS,
    GRAY_CHANNEL,
    LIKELIHOOD_CHANNEL,
)
from tracker.core.features.hog import HOG_CHANNELS
from tracker.core.numeric.jit import FloatArray, allocate_empty, allocate_zeros, jit
from tracker.core.numeric.simd import LANES, load, load_scalar, store
from tracker.core.state import Stateful


class Projection(Stateful):
    """Keeps gray level and likelihood, and the principal components of HOG and of the colour names."""

    STATE_ATTRIBUTES = ("_matrix",)

    def __init__(self, hog_components: int) -> None:
        self._hog_components = hog_components
        self._matrix = allocate_zeros(FEATURE_CHANNELS + 1, LANES)  # The last row is the bias.

    def fit(self, features: FloatArray, weights: FloatArray) -> None:
        """Fit the PCA to `features` (rows, columns, 48), whose cells have the (rows, columns) `weights`."""
        cell_weights = weights.ravel().astype(np.float64) / weights.sum()
        cells = features.reshape(-1, FEATURE_CHANNELS).astype(np.float64)
        mean = np.einsum("n,ni->i", cell_weights, cells)
        cells -= mean
        covariance = np.einsum("ni,nj->ij", cells * cell_weights[:, None], cells)
        hog_channels = slice(HOG_CHANNELS)
        count = self._hog_components
        matrix = self._matrix[:-1]
        matrix[:] = 0
        matrix[hog_channels, :count] = _compute_principal_components(
            covariance[hog_channels, hog_channels], count
        )
        matrix[COLOUR_NAME_CHANNELS, count:-2] = _compute_principal_components(
            covariance[COLOUR_NAME_CHANNELS, COLOUR_NAME_CHANNELS], LANES - count - 2
        )
        matrix[GRAY_CHANNEL, -2] = matrix[LIKELIHOOD_CHANNEL, -1] = 1
        self._matrix[-1] = -np.einsum("i,ij->j", mean, matrix)

    def apply(self, features: FloatArray) -> FloatArray:
        """Project `features` from the shape (rows, columns, 48) to (rows, columns, 16)."""
        return _project_features(features, self._matrix)


def _compute_principal_components(covariance: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Return the first `count` eigenvectors as columns. NumPy's solver would start BLAS threads."""
    return np.asarray(cv2.eigen(covariance)[2][:count].T, np.float64)


@jit("float32[:,:,::1](float32[:,:,::1], float32[:,::1])")
def _project_features(features: FloatArray, matrix: FloatArray) -> FloatArray:
    """Project four cells for each load of a `matrix` row. The cell count is a multiple of 4."""
    output = allocate_empty(features.shape[0], features.shape[1], LANES)
    for cell in range(0, output.size // LANES, 4):
        first = second = third = fourth = load(matrix, FEATURE_CHANNELS * LANES)
        offset = cell * FEATURE_CHANNELS
        for channel in range(LIKELIHOOD_CHANNEL + 1):
            row = load(matrix, channel * LANES)
            first += row * load_scalar(features, offset + channel)
            second += row * load_scalar(features, offset + channel + FEATURE_CHANNELS)
            third += row * load_scalar(features, offset + channel + 2 * FEATURE_CHANNELS)
            fourth += row * load_scalar(features, offset + channel + 3 * FEATURE_CHANNELS)
        store(output, cell * LANES, first)
        store(output, (cell + 1) * LANES, second)
        store(output, (cell + 2) * LANES, third)
        store(output, (cell + 3) * LANES, fourth)
    return output
