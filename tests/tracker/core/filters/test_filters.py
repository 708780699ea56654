"""Each filter is compared with the closed-form solution of its optimization problem."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tracker.core.filters.kcf import KcfConfig, KernelizedFilter
from tracker.core.filters.regularised import RegularisedConfig, RegularisedFilter
from tracker.core.filters.response import create_gaussian_label, find_local_maximum, find_peak
from tracker.core.numeric.fft import compute_fft

ROWS = 6
COLUMNS = 8
CHANNELS = 48
LABEL = create_gaussian_label(ROWS, COLUMNS, 0.8)
GRID = SimpleNamespace(
    rows=ROWS,
    columns=COLUMNS,
    target_rows=3,
    target_columns=4,
    label=LABEL,
    channels=CHANNELS,
)


def make_features(seed):
    return np.random.default_rng(seed).normal(0, 0.3, (ROWS, COLUMNS, CHANNELS)).astype(np.float32)


def compute_spectrum(sample):
    return compute_fft(sample, np.ones_like(LABEL))


def build_shift_matrix(sample):
    """Return the circulant data matrix of `sample`: one flattened cyclic shift for each response cell."""
    cells = product(range(ROWS), range(COLUMNS))
    return np.array(
        [np.roll(sample, (ROWS // 2 - y, COLUMNS // 2 - x), (0, 1)).ravel() for y, x in cells], float
    )


def test_kcf_equals_kernel_ridge_regression_on_all_cyclic_shifts():
    def compute_gram_matrix(left, column_indices):
        return np.exp(-((left[:, None] - column_indices) ** 2).mean(axis=2) / 0.5**2)

    first = make_features(0)
    second = np.roll(make_features(0), (1, -2), (0, 1)) + 0.3 * make_features(1)
    alpha = np.linalg.solve(
        compute_gram_matrix(build_shift_matrix(first), build_shift_matrix(first)) + 1e-4 * np.eye(LABEL.size),
        LABEL.ravel(),
    )
    correlation_filter = KernelizedFilter(LABEL, CHANNELS, first.size, KcfConfig())
    correlation_filter.update_model(compute_spectrum(first), 1.0)
    response = correlation_filter.compute_response(compute_spectrum(second))
    assert np.allclose(
        response.ravel(),
        compute_gram_matrix(build_shift_matrix(second), build_shift_matrix(first)) @ alpha,
        atol=1e-4,
    )
    assert find_peak(response)[:2] == pytest.approx((1, -2), abs=0.1)


def test_the_regularised_filter_converges_to_weighted_ridge_regression():
    config = RegularisedConfig(support=1.0, penalty=2.0, iteration_count=400, aligned=False)
    row_indices, column_indices = np.ogrid[:ROWS, :COLUMNS]
    weight = ((2 * row_indices + 1 - ROWS) / 3) ** 4 + ((2 * column_indices + 1 - COLUMNS) / 4) ** 4
    cost = np.repeat(config.penalty * LABEL.size * weight.ravel() ** 2, CHANNELS)
    data = build_shift_matrix(make_features(0))
    solution = (data / cost).T @ np.linalg.solve((data / cost) @ data.T + np.eye(LABEL.size), LABEL.ravel())
    correlation_filter = RegularisedFilter(GRID, config)
    correlation_filter.update_model(compute_spectrum(make_features(0)), 1.0)
    correlation_filter.update_model(compute_spectrum(make_features(0)), 0.5)
    for sample in (make_features(0), make_features(1)):
        assert np.allclose(
            correlation_filter.compute_response(compute_spectrum(sample)).ravel(),
            build_shift_matrix(sample) @ solution,
            atol=0.01,
        )


def test_aligned_filter_gives_zero_displacement_for_its_training_sample():
    correlation_filter = RegularisedFilter(GRID, RegularisedConfig())
    correlation_filter.update_model(compute_spectrum(make_features(0)), 1.0)
    assert find_peak(correlation_filter.compute_response(compute_spectrum(make_features(0))))[
        :2
    ] == pytest.approx((0, 0), abs=1e-3)


@pytest.mark.parametrize("peak", [(0, 0), (11, 15), (23, 2)])
def test_psr_is_equation_8_with_a_sidelobe_that_wraps(peak):
    response = np.random.default_rng(0).normal(0, 0.05, (24, 32)).astype(np.float32)
    response[peak] = 1
    centred = np.roll(response, (4 - peak[0], 6 - peak[1]), (0, 1))
    sidelobe = np.r_[centred[9:].ravel(), centred[:9, 13:].ravel()]
    assert 1 - sidelobe.size / response.size == pytest.approx(0.15, abs=0.01)
    assert find_peak(response).psr == pytest.approx((1 - sidelobe.mean()) / sidelobe.std(), rel=1e-4)
    assert find_local_maximum(response, peak[0] - 12, peak[1] - 16) == 1


def test_flat_response_gives_zero_displacement_and_zero_psr():
    assert find_peak(np.full((12, 16), 0.25, np.float32)) == (0, 0, 0.25, 0)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e-5, 1e-5), min_size=4, max_size=4))
@example([-8.001e-6, 8e-6, 0, 0])
def test_peak_stays_within_one_cell_of_a_centre_that_is_not_a_local_maximum(neighbours):
    response = np.full((12, 16), -1, np.float32)
    response[6, 8] = 0
    response[[5, 7, 6, 6], [8, 8, 7, 9]] = neighbours
    peak = find_peak(response)
    assert max(abs(peak.dy), abs(peak.dx)) < 1
