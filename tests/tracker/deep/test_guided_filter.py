"""Refinement of mask logits by the image's edges. These tests do not need the model."""

import numpy as np

from tracker.deep.guided_filter import refine_logits

RAMP = np.tile(np.arange(16, dtype=np.float32) - 7.5, (12, 1))  # Crosses 0 at x = 32 of 64 pixels.


def test_boundary_moves_to_a_nearby_colour_edge():
    pixels = np.full((48, 64, 3), (200, 40, 40), np.uint8)
    pixels[:, 33:] = (40, 40, 200)
    bitmap = refine_logits(RAMP, pixels) > 0
    assert np.array_equal(bitmap, pixels[..., 2] == 200)


def test_boundary_is_unchanged_on_a_uniform_image():
    bitmap = refine_logits(RAMP, np.full((48, 64, 3), 255, np.uint8)) > 0
    assert np.array_equal(bitmap, np.tile(np.arange(64) >= 32, (48, 1)))
