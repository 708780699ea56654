"""The scale filter (section 3.4 of the paper): a one-dimensional correlation filter over a scale pyramid."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from tracker.core.features.hog import HOG_CHANNELS, HogExtractor
from tracker.core.features.resampling import sample_centre_crops, sample_luma
from tracker.core.filters.kcf import KcfConfig, KernelizedFilter
from tracker.core.filters.response import create_gaussian_label, find_peak
from tracker.core.numeric.fft import FFT_LENGTHS, compute_fft, recentre_spectrum
from tracker.core.numeric.jit import FloatArray, allocate_zeros
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage


@dataclass(frozen=True)
class ScaleConfig:
    """The parameters of a `ScaleFilter`. The defaults are the paper's."""

    scale_count: int = 33  # Pyramid levels. Higher follows a faster change, at proportional cost.
    scale_step: float = 1.02  # The ratio between adjacent levels. Higher widens the range, less precisely.
    cells_per_side: float = 5.0  # HOG cells along a patch's side. Time grows with its square.
    context: float = 1.0  # A patch's size over the box's. Higher includes the contour, and more background.
    label_sigma: float = 1.44  # In levels. Higher is more stable and less precise.
    filter: KcfConfig = KcfConfig()
    learning_rate: float = 0.025  # Higher adapts sooner, also to a wrong size.
    update_threshold: float = 0.2  # The paper's T2: the minimum peak value for a model update.
    skip_threshold: float = 0.0  # After a smaller |log(factor)|, the next frame is skipped. Higher lags.
    gain: float = 1.0  # The fraction of a measured change that is applied. Higher lags less, jitters more.


class ScaleMatch(NamedTuple):
    """A scale estimate: the size `factor`, the same in pyramid levels, and the pyramid's `spectrum`."""

    factor: float
    peak_value: float
    level_offset: float
    spectrum: FloatArray


class ScaleFilter(Stateful):
    """Estimates size changes of a target shaped like `target`. `noise_floor` is that of `HogExtractor`."""

    STATE_ATTRIBUTES = ("_filter",)

    def __init__(self, target: Region, config: ScaleConfig, noise_floor: float) -> None:
        self._config = config
        stretch = min(max(target.width / target.height, 1 / 4), 4) ** 0.5
        rows = round(config.cells_per_side / stretch)
        columns = round(config.cells_per_side * stretch)
        self._hog = HogExtractor(rows, columns, noise_floor)

        factors = config.scale_step ** (np.arange(config.scale_count) - config.scale_count // 2)
        # All levels are cropped from one patch, in which the smallest keeps about its own resolution.
        height, width = (ceil(side * factors[-1] * 1.2) for side in self._hog.patch_shape)
        self._patch_shape = (height, width)
        self._level_sizes = np.outer(factors / factors[-1], (width, height))
        self._patch_ratios = [float(ratio * factors[-1] * config.context) for ratio in self._hog.patch_ratios]

        # The pyramid is zero-padded to a supported FFT length.
        fft_length = next(length for length in FFT_LENGTHS if length > config.scale_count)
        first_level = fft_length // 2 - config.scale_count // 2
        self._level_slice = slice(first_level, first_level + config.scale_count)
        self._window = allocate_zeros(fft_length, 1)
        self._window[self._level_slice, 0] = np.hanning(config.scale_count + 2)[1:-1]
        channels = rows * columns * HOG_CHANNELS
        label = create_gaussian_label(fft_length, 1, config.label_sigma)
        self._filter = KernelizedFilter(label, channels, config.scale_count * channels, config.filter)

    def train_on_region(self, image: PlanarImage, target: Region, learning_rate: float) -> None:
        """Train on `target` in `image`, whose size is known. A `learning_rate` of 1 replaces the model."""
        self._filter.update_model(self._sample_pyramid(image, target), learning_rate)

    def estimate_scale(self, image: PlanarImage, target: Region) -> ScaleMatch:
        """Estimate the object's size in `image` relative to `target` (equation 12)."""
        spectrum = self._sample_pyramid(image, target)
        peak = find_peak(self._filter.compute_response(spectrum))
        level_offset = peak.dy * self._config.gain
        return ScaleMatch(self._config.scale_step**level_offset, peak.value, level_offset, spectrum)

    def update_model(self, match: ScaleMatch) -> None:
        """Train on `match.spectrum`, which is shifted in place to the estimated size (equation 13)."""
        recentre_spectrum(match.spectrum, match.level_offset, 0)
        self._filter.update_model(match.spectrum, self._config.learning_rate)

    def _sample_pyramid(self, image: PlanarImage, target: Region) -> FloatArray:
        patch = sample_luma(image, target.scale_size(*self._patch_ratios), self._patch_shape)
        crops = sample_centre_crops(patch, self._level_sizes, *self._hog.patch_shape)
        features = self._hog.compute_features(crops).reshape(len(crops), 1, -1)
        pyramid = np.zeros((len(self._window), 1, features.shape[2]), np.float32)
        pyramid[self._level_slice] = features
        return compute_fft(pyramid, self._window)
