"""The fast guided filter (He and Sun, 2015), which aligns a coarse mask's boundary with the image's edges."""

import cv2
import numpy as np

from tracker.deep.network import FloatArray
from tracker.image import Pixels

_SUBSAMPLING = 2  # The linear models are fitted at a lower resolution than that of the guide.
_WINDOW_SIDE = 5  # In subsampled pixels.
_REGULARIZATION = 1e-3  # A variance of colours from 0 to 1. Weaker edges are ignored.


def refine_logits(logits: FloatArray, pixels: Pixels) -> FloatArray:
    """Upsample the 2D map `logits` to the size of `pixels`, the RGB image (height, width, 3) that it covers.

    In each window, the result is the linear function of colour that best fits `logits`.
    """
    height, width = pixels.shape[:2]
    subsampled_size = (width // _SUBSAMPLING, height // _SUBSAMPLING)
    guide = pixels.astype(np.float32) / 255
    colours = np.asarray(cv2.resize(guide, subsampled_size, interpolation=cv2.INTER_AREA), np.float32)
    values = np.asarray(cv2.resize(logits, subsampled_size), np.float32)

    mean_colours = _average_windows(colours)
    mean_values = _average_windows(values)
    products = colours[..., :, None] * colours[..., None, :]
    colour_covariances = _average_windows(products) - mean_colours[..., :, None] * mean_colours[..., None, :]
    cross_covariances = _average_windows(colours * values[..., None]) - mean_colours * mean_values[..., None]
    regularized = colour_covariances + _REGULARIZATION * np.eye(3, dtype=np.float32)
    slopes = np.linalg.solve(regularized, cross_covariances[..., None])[..., 0]
    intercepts = mean_values - (slopes * mean_colours).sum(axis=2)

    upsampled_slopes = cv2.resize(_average_windows(slopes), (width, height))
    upsampled_intercepts = cv2.resize(_average_windows(intercepts), (width, height))
    return np.asarray((upsampled_slopes * guide).sum(axis=2) + upsampled_intercepts, np.float32)


def _average_windows(array: FloatArray) -> FloatArray:
    """Apply a box filter to the first two axes of `array`."""
    channels = array.reshape(*array.shape[:2], -1)
    return np.asarray(cv2.blur(channels, (_WINDOW_SIDE, _WINDOW_SIDE)), np.float32).reshape(array.shape)
