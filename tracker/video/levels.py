"""Conversion of arrays of any bit depth, with or without alpha, to opaque 8-bit gray or BGR."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.image import Pixels

Samples = NDArray[Any]
"""(height, width) gray, (height, width, 3) BGR or (height, width, 4) BGRA, of any real dtype."""

SAMPLED_FRAME_COUNT = 9

_BACKGROUND_LEVEL = 128  # Contrasts with both black and white foregrounds.
_STANDARD_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_MIN_RANGE_FRACTION = 0.25  # Values that span less of a standard range are stretched to the full 8 bits.


class LevelMapper:
    """One linear map from a video's high-bit-depth or float values to 8 bits.

    Thermal cameras and microscopes use a small part of their 16-bit range, so a bit shift would lose the
    contrast. The map depends only on the frames that `sample_frames` returns, and not on the access order.
    """

    def __init__(self, sample_frames: Callable[[], Iterable[Samples]]) -> None:
        self._sample_frames = sample_frames

    def to_8_bits(self, pixels: Samples) -> Pixels:
        """Convert `pixels` to gray or BGR, compositing any alpha channel over mid-gray."""
        colour = _drop_alpha(pixels)
        if colour.dtype != np.uint8:
            black_level, white_level = self._level_range or (0, get_full_scale(colour))
            colour = _rescale_levels(colour, black_level, white_level)
        if colour.shape != pixels.shape and pixels[..., 3].min() < get_full_scale(pixels):
            opacity = pixels[..., 3].astype(np.float32) / get_full_scale(pixels)
            colour = cv2.blendLinear(colour, np.full_like(colour, _BACKGROUND_LEVEL), opacity, 1 - opacity)
        return np.ascontiguousarray(colour)

    @cached_property
    def _level_range(self) -> tuple[float, float] | None:
        """The values that map to black and white, or None if the sampled frames are constant."""
        frames = (frame for frame in self._sample_frames() if frame.dtype != np.uint8)
        extrema = [value for frame in frames for value in _find_robust_extrema(frame)]
        low = min(extrema, default=0.0)
        high = max(extrema, default=0.0)
        if low == high:
            return None
        white_level = next((level for level in _STANDARD_WHITE_LEVELS if high <= level), None)
        if white_level and low >= 0 and high - low >= white_level * _MIN_RANGE_FRACTION:
            return 0, white_level
        return low, high


def get_full_scale(pixels: Samples) -> int:
    """Return the maximum of the integer dtype of `pixels`, or 1 for any other dtype."""
    return int(np.iinfo(pixels.dtype).max) if pixels.dtype.kind in "iu" else 1


def _rescale_levels(values: Samples, black_level: float, white_level: float) -> Pixels:
    """Map `black_level` to 0 and `white_level` to 255, with clipping. NaN maps to 0."""
    gain = 255 / (white_level - black_level)
    if values.dtype == np.uint16:  # The common case, in one pass with no float array.
        offset = -black_level * gain
        return np.asarray(cv2.addWeighted(values, gain, values, 0, offset, dtype=cv2.CV_8U), np.uint8)
    clipped = values.astype(np.result_type(values, np.float32))
    np.fmax(clipped, black_level, out=clipped)
    np.fmin(clipped, white_level, out=clipped)
    clipped -= black_level
    return np.asarray(cv2.convertScaleAbs(clipped, alpha=gain), np.uint8)


def _drop_alpha(pixels: Samples) -> Samples:
    if pixels.shape[2:] != (4,):
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR) if pixels.dtype == np.uint8 else pixels[..., :3]


def _find_robust_extrema(pixels: Samples) -> tuple[float, ...]:
    """Return the minimum and maximum finite values, ignoring hot and dead pixels and single bad rows."""
    values: Samples = _drop_alpha(pixels).astype(np.uint16 if pixels.dtype == np.uint16 else np.float32)
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return ()
    if not is_finite.all():
        values[~is_finite] = np.median(values[is_finite])
    filtered = cv2.medianBlur(values, 3)
    if min(filtered.shape[:2]) > 2:
        filtered = filtered[1:-1, 1:-1]  # The filter replicates the border, so a bad edge row survives it.
    return float(filtered.min()), float(filtered.max())
