import numpy as np

from tracker.core.features.extractor import COLOUR_NAME_CHANNELS, GRAY_CHANNEL, LIKELIHOOD_CHANNEL
from tracker.core.features.projection import Projection


def test_projection_preserves_distances_between_low_rank_features():
    rng = np.random.default_rng(0)
    features = np.zeros((6, 8, 48), np.float32)
    features[..., :31] = rng.normal(size=(6, 8, 9)) @ rng.normal(size=(9, 31)) + 1
    features[..., COLOUR_NAME_CHANNELS] = rng.normal(size=(6, 8, 5)) @ rng.normal(size=(5, 10))
    features[..., [GRAY_CHANNEL, LIKELIHOOD_CHANNEL]] = rng.normal(size=(6, 8, 2))
    projection = Projection(hog_components=9)
    projection.fit(features, np.ones((6, 8), np.float32))
    projected = projection.apply(features)
    expected_distances, distances = (
        np.linalg.norm(feature_map - feature_map[0, 0], axis=2) for feature_map in (features, projected)
    )
    assert np.allclose(distances, expected_distances, atol=1e-3)
    assert np.abs(projected.mean(axis=(0, 1))).max() < 1e-4
