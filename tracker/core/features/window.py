"""The filters' input for one search window: features, colour likelihood and spectrum."""

from typing import NamedTuple

import numpy as np

from tracker.core.features.colour_model import ColourModel
from tracker.core.features.extractor import LIKELIHOOD_CHANNEL, FeatureConfig, FeatureExtractor
from tracker.core.features.grid import Grid
from tracker.core.features.projection import Projection
from tracker.core.features.sampling import ColourIndices
from tracker.core.numeric.fft import compute_fft
from tracker.core.numeric.jit import FloatArray, jit
from tracker.core.region import Region
from tracker.image import PlanarImage


class Window(NamedTuple):
    """The features of one search window."""

    features: FloatArray  # (rows, columns, 48)
    colours: ColourIndices  # (2 * rows, 2 * columns)
    likelihood: FloatArray  # (rows, columns): each cell's foreground likelihood.
    spectrum: FloatArray  # (rows, columns, `Grid.channels`): the filters' input.


class WindowReader:
    """Extracts the `Window`s of one `grid`.

    Without a `colour_model` the likelihood channel is 0. Without a `projection` all channels are kept.
    """

    def __init__(
        self,
        grid: Grid,
        config: FeatureConfig,
        colour_model: ColourModel | None,
        projection: Projection | None,
    ) -> None:
        self._grid = grid
        self._config = config
        self._colour_model = colour_model
        self._projection = projection
        self._uniform_taper = np.ones_like(grid.taper)
        self._extractor = FeatureExtractor(grid.rows, grid.columns, config)

    def read_window(self, image: PlanarImage, target: Region, tapered: bool = True) -> Window:
        """Extract the search window around `target` in `image`. If `tapered`, apply `Grid.taper`."""
        features, colours = self._extractor.extract_features(image, self._grid.get_search_window(target))
        return self.transform_features(features, colours, tapered)

    def transform_features(
        self, features: FloatArray, colours: ColourIndices, tapered: bool = True
    ) -> Window:
        """Build a `Window` from `features` and `colours`, with the current colour model and projection.

        Overwrites the likelihood channel of `features`. If `tapered`, the spectrum is of the tapered map.
        """
        if self._colour_model:
            likelihood = self._colour_model.back_project(colours)
            _set_likelihood(features, likelihood, self._config.likelihood_weight)
        else:
            likelihood = features[..., LIKELIHOOD_CHANNEL]
        channels = self._projection.apply(features) if self._projection else features
        spectrum = compute_fft(channels, self._grid.taper if tapered else self._uniform_taper)
        return Window(features, colours, likelihood, spectrum)


@jit("void(float32[:,:,::1], float32[:,::1], float32)")
def _set_likelihood(features: FloatArray, likelihood: FloatArray, weight: float) -> None:
    for row in range(features.shape[0]):
        for column in range(features.shape[1]):
            features[row, column, LIKELIHOOD_CHANNEL] = likelihood[row, column] * weight
