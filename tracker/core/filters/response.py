"""Labels, window functions and peak detection. A response map's centre cell is zero displacement."""

from typing import NamedTuple

import numpy as np

from tracker.core.numeric.jit import FloatArray, inline, jit

_PEAK_AREA_FRACTION = 0.15
_FLAT_TOLERANCE = 1e-5  # Smaller differences between responses are rounding error.


class Peak(NamedTuple):
    """A response maximum: its displacement in cells, its value and its peak-to-sidelobe ratio."""

    dy: float
    dx: float
    value: float
    psr: float

    def interpolate(self, other: "Peak", weight: float) -> "Peak":
        """Return this peak with its displacement interpolated toward that of `other` by `weight`."""
        dy = self.dy + weight * (other.dy - self.dy)
        dx = self.dx + weight * (other.dx - self.dx)
        return Peak(dy, dx, self.value, self.psr)


CENTRE_PEAK = Peak(0.0, 0.0, 0.0, 0.0)


def create_gaussian_label(rows: int, columns: int, sigma: float) -> FloatArray:
    """Return the (`rows`, `columns`) regression target: a Gaussian of `sigma` cells on the centre cell."""
    row_indices, column_indices = np.ogrid[:rows, :columns]
    squared_distance = (row_indices - rows // 2) ** 2 + (column_indices - columns // 2) ** 2
    label: FloatArray = np.exp(-squared_distance / (2 * sigma**2)).astype(np.float32)
    return label


def create_hann_window(rows: int, columns: int) -> FloatArray:
    """Return a Hann window of shape (`rows`, `columns`), without its zero border."""
    return np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1]).astype(np.float32)


def find_peak(response: FloatArray) -> Peak:
    """Return the maximum of the (rows, columns) `response`, with sub-cell precision."""
    return Peak(*_find_peak(response))


@inline
def _fit_parabola(before: float, centre: float, after: float) -> float:
    """Return the offset from `centre` of the maximum of the parabola through three equally spaced values.

    Returns 0 if there is no maximum between `before` and `after`, as on a plateau or a slope.
    """
    curvature = 2.0 * centre - before - after
    offset = (after - before) / (2 * curvature) if curvature > 0 else 0.0
    return offset if abs(offset) < 1 else 0.0


@inline
def _compute_cyclic_distance(first: int, second: int, length: int) -> int:
    distance = abs(first - second)
    return min(distance, length - distance)


@jit("UniTuple(float64, 4)(float32[:,::1])")
def _find_peak(response: FloatArray) -> tuple[float, float, float, float]:
    rows, columns = response.shape
    peak_row = rows // 2
    peak_column = columns // 2
    # Rounding error must not move the peak of a flat response off the centre.
    peak_value = response[peak_row, peak_column] + _FLAT_TOLERANCE
    for row in range(rows):
        for column in range(columns):
            if response[row, column] > peak_value:
                peak_value = response[row, column]
                peak_row = row
                peak_column = column
    peak_value = response[peak_row, peak_column]

    # Equation 8: the sidelobe is the map without a rectangle around the peak, which wraps at the borders.
    row_radius = int(rows * _PEAK_AREA_FRACTION**0.5 / 2)
    column_radius = int(columns * _PEAK_AREA_FRACTION**0.5 / 2)
    sidelobe_count = 0
    gap_sum = squared_gap_sum = 0.0
    for row in range(rows):
        is_sidelobe_row = _compute_cyclic_distance(row, peak_row, rows) > row_radius
        for column in range(columns):
            if is_sidelobe_row or _compute_cyclic_distance(column, peak_column, columns) > column_radius:
                gap = np.float64(peak_value - response[row, column])
                sidelobe_count += 1
                gap_sum += gap
                squared_gap_sum += gap**2
    mean_gap = gap_sum / sidelobe_count
    if mean_gap < _FLAT_TOLERANCE:
        return 0.0, 0.0, peak_value, 0.0
    deviation = np.sqrt(max(squared_gap_sum / sidelobe_count - mean_gap**2, 0.0))
    psr = mean_gap / max(deviation, 1e-3 * mean_gap)

    row_offset = _fit_parabola(
        response[peak_row - 1, peak_column], peak_value, response[(peak_row + 1) % rows, peak_column]
    )
    column_offset = _fit_parabola(
        response[peak_row, peak_column - 1], peak_value, response[peak_row, (peak_column + 1) % columns]
    )
    return peak_row - rows // 2 + row_offset, peak_column - columns // 2 + column_offset, peak_value, psr


@jit("float64(float32[:,::1], intp, intp)")
def find_local_maximum(response: FloatArray, dy: int, dx: int) -> float:
    """Return the maximum of `response` within one cell of the displacement (`dy`, `dx`), and at least 0."""
    row = response.shape[0] // 2 + dy
    column = response.shape[1] // 2 + dx
    neighbourhood = response[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    return max(float(neighbourhood.max()), 0.0)
