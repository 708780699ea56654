"""The feature map of a window: HOG, gray level and colour names for each cell (section 3.2 of the paper)."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tracker.core.features.colour_names import compute_name_probabilities, create_colour_palette
from tracker.core.features.hog import HOG_CHANNELS, HogExtractor
from tracker.core.features.resampling import sample_luma
from tracker.core.features.sampling import ColourIndices, sample_colours, sample_rgb
from tracker.core.numeric.jit import FloatArray, allocate_zeros, jit
from tracker.core.numeric.simd import LANES, load, load_scalar, store
from tracker.core.region import Region
from tracker.image import PlanarImage

FEATURE_CHANNELS = HOG_CHANNELS + LANES
GRAY_CHANNEL = 32
COLOUR_NAME_CHANNELS = slice(33, 43)
LIKELIHOOD_CHANNEL = 43
COLOUR_SAMPLES_PER_CELL = 2  # Along each side.

_CHROMA_NOISE = 6  # The spread of red, green and blue that compression leaves on gray footage, in levels.


@dataclass(frozen=True)
class FeatureConfig:
    """The parameters of the feature channels. Weights are relative to the HOG channels."""

    gray_weight: float = 1.0  # Higher helps on textureless targets, and is more sensitive to illumination.
    colour_name_weight: float = 1.0  # The same, for the colour names.
    likelihood_weight: float = 2.0  # Of the colour model. Higher is more sensitive to similar colours nearby.
    hog_components: int = 0  # If positive, PCA keeps this many HOG components among 16 channels.
    noise_floor: float = 0.1  # Of HOG, in gray levels. Higher suppresses faint texture as well as noise.


class FeatureExtractor:
    """Extracts maps of shape (`rows`, `columns`, 48): 31 HOG channels, gray level and 10 colour names."""

    def __init__(self, rows: int, columns: int, config: FeatureConfig) -> None:
        self._hog = HogExtractor(rows, columns, config.noise_floor)
        self._colour_table = _build_colour_table(config.gray_weight, config.colour_name_weight)
        self._colours_shape = (rows * COLOUR_SAMPLES_PER_CELL, columns * COLOUR_SAMPLES_PER_CELL)

    def extract_features(self, image: PlanarImage, window: Region) -> tuple[FloatArray, ColourIndices]:
        """Return the feature map of `window` in `image`, and its (2 * rows, 2 * columns) colour indices."""
        patch = sample_luma(image, window.scale_size(*self._hog.patch_ratios), self._hog.patch_shape)
        features = self._hog.compute_features(patch[None], FEATURE_CHANNELS)
        colours = sample_colours(image, window, self._colours_shape)
        _fill_colour_channels(colours, self._colour_table, features)
        return features, colours


def is_gray(image: PlanarImage) -> bool:
    """Return whether the chroma of `image` is within compression noise on a grid of 64 x 64 samples."""
    samples = sample_rgb(image, Region.from_frame(image), (64, 64))
    return bool(np.ptp(samples, axis=2).max() < _CHROMA_NOISE)


@cache
def _build_colour_table(gray_weight: float, colour_name_weight: float) -> FloatArray:
    """Return the lookup table from a colour index to the last 16 feature channels."""
    # The 11 probabilities sum to 1, so 10 coordinates in the Helmert basis represent them exactly.
    order = np.arange(1, 11)
    basis = (np.tri(10, 11) - np.eye(10, 11, 1) * order[:, None]) / np.sqrt(order * (order + 1))[:, None]
    luma = np.sum(create_colour_palette() * (0.299, 0.587, 0.114), axis=1)
    table = allocate_zeros(32**3, LANES)
    table[:, 0] = gray_weight * (luma / 255 - 0.5)
    table[:, 1:11] = colour_name_weight * np.einsum("cn,kn->ck", compute_name_probabilities(), basis)
    return table


@jit("void(uint16[:,::1], float32[:,::1], float32[:,:,::1])")
def _fill_colour_channels(colours: ColourIndices, table: FloatArray, features: FloatArray) -> None:
    rows, columns, channels = features.shape
    width = colours.shape[1]
    for row in range(rows):
        for column in range(columns):
            offset = COLOUR_SAMPLES_PER_CELL * (row * width + column)
            top_left = load(table, load_scalar(colours, offset) * LANES)
            top_right = load(table, load_scalar(colours, offset + 1) * LANES)
            bottom_left = load(table, load_scalar(colours, offset + width) * LANES)
            bottom_right = load(table, load_scalar(colours, offset + width + 1) * LANES)
            mean = ((top_left + top_right) + (bottom_left + bottom_right)) * 0.25
            store(features, (row * columns + column) * channels + HOG_CHANNELS, mean)
