import numpy as np
import pytest

from tracker.core.features.colour_model import ColourModel
from tracker.core.features.grid import Grid, WindowConfig
from tracker.core.filters.response import CENTRE_PEAK, Peak, find_peak
from tracker.core.region import Region

GRID = Grid(Region(0, 0, 40, 40), WindowConfig(ratio=4, cells_per_side=32))
RED = 31
GREEN = 31 << 5
BLUE = 31 << 10


def make_window(colour, dy=0, dx=0):
    """Return the colour indices of a square of 8 x 8 cells on green, shifted by (`dy`, `dx`) cells."""
    colours = np.full((64, 64), GREEN, np.uint16)
    colours[24:40, 24:40] = colour
    return np.roll(colours, (2 * dy, 2 * dx), (0, 1))


def compare_window(model, colours, peak=CENTRE_PEAK):
    return model.compare_histograms(model.compute_histograms(colours, peak))


@pytest.fixture
def model():
    model = ColourModel(GRID, surround_weight=3)
    model.update_model(model.compute_histograms(make_window(RED), CENTRE_PEAK), 1.0)
    return model


def test_response_peaks_at_the_displacement_of_the_target_colour(model):
    likelihood = model.back_project(make_window(RED, 3, -5))
    assert np.allclose(likelihood, make_window(RED, 3, -5)[::2, ::2] == RED, atol=1e-3)
    assert find_peak(model.compute_response(likelihood))[:2] == pytest.approx((3, -5), abs=0.6)


def test_comparison_gives_bhattacharyya_coefficients_and_mean_likelihoods(model):
    shifted_match = compare_window(model, make_window(RED, 3, -5), Peak(3, -5, 0, 0))
    assert shifted_match == pytest.approx((1, 1, 0, 1), abs=1e-3)
    assert compare_window(model, make_window(BLUE)) == pytest.approx((0, 0.3, 0, 1), abs=1e-3)
    model.update_model(model.compute_histograms(make_window(BLUE), CENTRE_PEAK), 0.25)
    assert compare_window(model, make_window(BLUE)).target_similarity == pytest.approx(0.5, abs=1e-3)
