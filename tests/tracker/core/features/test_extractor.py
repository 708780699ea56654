from itertools import product

import numpy as np
import pytest

from tests.footage import SHARED, needs_shared
from tracker.core.features.colour_names import compute_name_probabilities
from tracker.core.features.extractor import FeatureConfig, FeatureExtractor, is_gray
from tracker.core.features.hog import HogExtractor
from tracker.core.region import Region
from tracker.image import PlanarImage

NAMES = ["black", "blue", "brown", "grey", "green", "orange", "pink", "purple", "red", "white", "yellow"]


def compute_reference_hog(patch, rows, columns, noise_floor):
    """Compute Felzenszwalb's features with scalar loops."""
    histograms = np.zeros((rows, columns, 18))
    for y, x in product(range(1, patch.shape[0] - 1), range(1, patch.shape[1] - 1)):
        dx = patch[y, x + 1] - patch[y, x - 1]
        dy = patch[y + 1, x] - patch[y - 1, x]
        slope = round(32 * dy / (abs(dx) + abs(dy))) / 32  # One of 128 pseudo-angles.
        orientation, fraction = divmod(
            np.arctan2(slope, np.copysign(1 - abs(slope), dx)) / (2 * np.pi) * 18, 1
        )
        for row, column in product(range(rows), range(columns)):
            weight = max(1 - abs(y - 4.5 - 4 * row) / 4, 0) * max(1 - abs(x - 4.5 - 4 * column) / 4, 0)
            histograms[row, column, int(orientation) % 18] += weight * np.hypot(dx, dy) * (1 - fraction)
            histograms[row, column, int(orientation + 1) % 18] += weight * np.hypot(dx, dy) * fraction
    unsigned = histograms[..., :9] + histograms[..., 9:]
    energy = np.pad((unsigned**2).sum(axis=2), 1, mode="edge")
    features = np.zeros((rows, columns, 32))
    for row, column, corner in product(range(rows), range(columns), range(4)):
        top = row + corner // 2
        left = column + corner % 2
        norm = np.sqrt(energy[top : top + 2, left : left + 2].sum() + 4 * (16 * noise_floor) ** 2)
        clipped = np.minimum(np.r_[histograms[row, column], unsigned[row, column]] / norm, 0.2)
        features[row, column, :27] += clipped / 2
        features[row, column, 27 + corner] = clipped[:18].sum() / np.sqrt(18)
    return features


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 5), (6, 2)])
def test_hog_matches_the_reference_implementation(rows, columns):
    hog = HogExtractor(rows, columns, noise_floor=0.5)
    patches = np.random.default_rng(rows).uniform(0, 255, (2, *hog.patch_shape)).astype(np.float32)
    for patch, features in zip(patches, np.split(hog.compute_features(patches), 2), strict=True):
        assert np.allclose(
            features, compute_reference_hog(patch.astype(float), rows, columns, 0.5), atol=1e-4
        )


def test_uniform_window_has_zero_hog_and_the_expected_colour_channels():
    red, green, blue = 200, 40, 32
    image = PlanarImage.from_array(np.full((40, 60, 3), (blue, green, red), np.uint8))
    features, _ = FeatureExtractor(4, 6, FeatureConfig()).extract_features(image, Region(30, 20, 50, 30))
    names = compute_name_probabilities()[red // 8 + 32 * (green // 8) + 1024 * (blue // 8)]
    assert np.abs(features[..., :32]).max() < 1e-3
    assert np.allclose(features[..., 32], (0.299 * red + 0.587 * green + 0.114 * blue) / 255 - 0.5, atol=0.02)
    assert np.allclose(
        np.linalg.norm(features[..., 33:43], axis=2), np.linalg.norm(names - 1 / 11), atol=1e-4
    )


@pytest.mark.parametrize(
    ("rgb", "name"),
    [((5, 5, 5), "black"), ((30, 60, 220), "blue"), ((230, 20, 30), "red"), ((250, 240, 30), "yellow")],
)
def test_basic_colours_map_to_their_names(rgb, name):
    assert NAMES[compute_name_probabilities()[np.dot(np.array(rgb) // 8, (1, 32, 1024))].argmax()] == name


@needs_shared
def test_colour_names_correlate_with_the_van_de_weijer_table():
    reference = np.load(SHARED / "colour-names/reference.npy")
    actual = compute_name_probabilities()
    assert np.mean(actual.argmax(axis=1) == reference.argmax(axis=1)) > 0.78
    assert np.corrcoef(actual.ravel(), reference.ravel())[0, 1] > 0.88


def test_is_gray_distinguishes_gray_from_colour_frames():
    gray = np.random.default_rng(0).integers(0, 255, (90, 120), np.uint8)
    bgr = np.dstack([gray] * 3)
    assert is_gray(PlanarImage.from_array(gray))
    assert is_gray(PlanarImage.from_array(bgr))
    bgr[20:30, 20:30] = (0, 0, 255)
    assert not is_gray(PlanarImage.from_array(bgr))
