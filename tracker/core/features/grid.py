"""The fixed geometry of a tracker's search window, in feature cells."""

from dataclasses import dataclass
from itertools import product
from math import log

from tracker.core.features.extractor import FEATURE_CHANNELS
from tracker.core.filters.response import Peak, create_gaussian_label, create_hann_window
from tracker.core.numeric.fft import FFT_LENGTHS
from tracker.core.region import Region

_MIN_SIDE_CELLS = 12
_MAX_SIDE_CELLS = 72
_MIN_WINDOW_RATIO = 1.8


@dataclass(frozen=True)
class WindowConfig:
    """Each side of the search window is `ratio * target_side + margin * sqrt(target_area)`."""

    ratio: float = 2.2  # Higher follows faster motion, and leaves the target fewer cells.
    margin: float = 0.0  # The same, and brings the window's aspect ratio closer to 1.
    cells_per_side: float = 28  # Approximate. Time grows with its square.
    taper: float = 1.0  # The Hann window's exponent. Higher learns less background, with a shorter range.
    label_sigma: float = 0.1  # The label's bandwidth over the target's side. Higher localizes less precisely.


class Grid:
    """The cells to which each search window is resampled, so that cost does not depend on the target's size.

    The initial `target` sets the aspect ratio, and `channels` is the channel count of the filters' input.
    """

    def __init__(self, target: Region, config: WindowConfig, channels: int = FEATURE_CHANNELS) -> None:
        self.channels = channels
        margin = config.margin * target.mean_side
        self._width_ratio = max(config.ratio + margin / target.width, _MIN_WINDOW_RATIO)
        self._height_ratio = max(config.ratio + margin / target.height, _MIN_WINDOW_RATIO)
        window = self.get_search_window(target)
        self.rows, self.columns = _select_grid_shape(config.cells_per_side**2, window.width / window.height)
        self.target_rows = self.rows / self._height_ratio
        self.target_columns = self.columns / self._width_ratio
        # Half of the target's size in whole cells, as (rows, columns).
        self.target_radius = (max(round(self.target_rows / 2), 2), max(round(self.target_columns / 2), 2))
        target_side = (self.target_rows * self.target_columns) ** 0.5
        self.label = create_gaussian_label(self.rows, self.columns, config.label_sigma * target_side)
        self.hann = create_hann_window(self.rows, self.columns)
        self.taper = self.hann**config.taper

    def get_search_window(self, target: Region) -> Region:
        """Return the search window around `target`, in frame pixels."""
        return target.scale_size(self._width_ratio, self._height_ratio)

    def apply_displacement(self, target: Region, peak: Peak) -> Region:
        """Return `target` translated by `peak`, a displacement in cells of its search window."""
        dx = peak.dx * target.width / self.target_columns
        dy = peak.dy * target.height / self.target_rows
        return target.translate(dx, dy)


def _select_grid_shape(cell_count: float, aspect_ratio: float) -> tuple[int, int]:
    """Return the supported (rows, columns) that is closest to `cell_count` and `aspect_ratio`."""
    lengths = [length for length in FFT_LENGTHS if _MIN_SIDE_CELLS <= length <= _MAX_SIDE_CELLS]
    aspect_ratio = min(max(aspect_ratio, 1 / 4), 4)

    def compute_cost(shape: tuple[int, int]) -> float:
        rows, columns = shape
        return 2 * abs(log(rows * columns / cell_count)) + abs(log(columns / rows / aspect_ratio))

    return min(product(lengths, lengths), key=compute_cost)
