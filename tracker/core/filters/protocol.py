"""The interface of a translation filter. To add one, implement it in this package and use it in a profile."""

from typing import Protocol

from tracker.core.features.grid import Grid
from tracker.core.numeric.jit import FloatArray


class TranslationFilter(Protocol):
    """A `Stateful` correlation filter. A sample is a spectrum of shape (rows, columns, channels)."""

    def compute_response(self, sample: FloatArray) -> FloatArray:
        """Return the (rows, columns) response to each shift of `sample`. The centre cell is zero shift."""

    def update_model(self, sample: FloatArray, learning_rate: float) -> None:
        """Train on a `sample` that is centred on the target. A `learning_rate` of 1 replaces the model."""


class FilterConfig(Protocol):
    """The parameters of a translation filter."""

    def build_filter(self, grid: Grid, feature_count: int) -> TranslationFilter:
        """Return an untrained filter for `grid`, of whose channels `feature_count` are in use."""
