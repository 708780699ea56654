import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.core.numeric.fft import (
    FFT_LENGTHS,
    blend_in_place,
    compute_cross_spectrum,
    compute_fft,
    compute_inverse_fft,
    compute_inverse_map_fft,
    compute_map_fft,
    compute_power_spectrum,
    dot,
    recentre_spectrum,
)

lengths = st.sampled_from([length for length in FFT_LENGTHS if length <= 54])
shapes = st.tuples(lengths, lengths | st.just(1), st.sampled_from([16, 48]))
fast_settings = settings(max_examples=25, derandomize=True, deadline=None)


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def compute_spectrum(features):
    return compute_fft(features, np.ones(features.shape[:2], np.float32))


@fast_settings
@given(shapes)
def test_transforms_match_numpy_and_round_trip(shape):
    features = make_noise(shape)
    window = make_noise(shape[:2], 1)
    windowed = features * window[..., None]
    spectrum = compute_fft(features, window)
    assert np.allclose(
        spectrum.view(np.complex64), np.fft.fft2(windowed.view(np.complex64), axes=(0, 1)), atol=1e-3
    )
    assert np.allclose(
        compute_power_spectrum(spectrum), compute_cross_spectrum(spectrum, spectrum), rtol=1e-4
    )
    assert np.allclose(compute_inverse_fft(spectrum), windowed, atol=1e-4)
    assert np.allclose(compute_map_fft(window), np.fft.fft2(window), atol=1e-3)
    assert np.allclose(compute_inverse_map_fft(compute_map_fft(window)), window, atol=1e-4)


def test_paired_channels_correlate_like_separate_ones():
    model = make_noise((6, 8, 32))
    sample = make_noise((6, 8, 32), 1)
    expected = [[np.sum(model * np.roll(sample, (-y, -x), (0, 1))) for x in range(8)] for y in range(6)]
    spectrum = compute_cross_spectrum(compute_spectrum(model), compute_spectrum(sample))
    assert np.allclose(compute_inverse_map_fft(spectrum), expected, atol=1e-3)


@fast_settings
@given(shapes, st.integers(-5, 5), st.integers(-5, 5))
def test_integer_recentring_equals_a_cyclic_shift(shape, dy, dx):
    features = make_noise(shape)
    spectrum = compute_spectrum(features)
    recentre_spectrum(spectrum, dy, dx)
    assert np.allclose(spectrum, compute_spectrum(np.roll(features, (-dy, -dx), (0, 1))), atol=1e-2)


def test_fractional_recentring_does_not_mix_paired_channels():
    features = make_noise((8, 6, 16))
    features[..., 1::2] = 0
    spectrum = compute_spectrum(features)
    recentre_spectrum(spectrum, 0.3, -0.6)
    features = compute_inverse_fft(spectrum)
    assert np.abs(features[..., 1::2]).max() < 1e-5 < np.abs(features[..., ::2]).max()


def test_dot_and_blend_match_numpy():
    model = make_noise((3, 2, 32))
    sample = make_noise((3, 2, 32), 1)
    assert np.isclose(dot(model, sample), np.sum(model * sample), atol=1e-4)
    expected = 0.75 * model + 0.25 * sample
    blend_in_place(model, sample, 0.25)
    assert np.allclose(model, expected, rtol=2**-16, atol=1e-6)
    assert not (model.view(np.uint32) & 0xFF).any()
