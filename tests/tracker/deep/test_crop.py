"""Crop extraction and mask post-processing. These tests do not need the model."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import footage
from tracker.deep.crop import compute_crop_box, extract_crop, is_truncated_by_crop, project_onto_trajectory
from tracker.deep.masks import Mask
from tracker.deep.model import CROP_SIZE
from tracker.image import PlanarImage
from tracker.shapes import Box
from tracker.video import open_video

coordinates = st.floats(-500, 900)
sides = st.floats(0.01, 2000)


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 301), st.integers(2, 301), st.builds(Box, coordinates, coordinates, sides, sides))
def test_any_box_gives_a_crop_inside_the_image(width, height, box):
    image = PlanarImage.from_array(np.full((height, width), 77, np.uint8))
    crop = compute_crop_box(image, box, 1.5)
    assert crop.area > 0
    assert crop.intersection(Box(0, 0, width, height)) == crop
    assert np.array_equal(extract_crop(image, crop), np.full((CROP_SIZE, CROP_SIZE, 3), 77))


@pytest.mark.parametrize("crop", [Box(30, 50, 100, 80), Box(0, 20, 320, 220)])
def test_yuv_planes_and_bgr_array_give_the_same_rgb_crop(tmp_path, crop):
    scene = footage.make_moving_scene(2)
    x, y, width, height = crop
    expected = cv2.resize(scene.render_frame(0)[y : y + height, x : x + width, ::-1], (CROP_SIZE, CROP_SIZE))
    with open_video(scene.write(tmp_path / "clip.mp4")) as video:
        for image in (next(video.read_frames()).image, PlanarImage.from_array(scene.render_frame(0))):
            assert np.abs(extract_crop(image, crop).astype(int) - expected).mean() < 5


def test_only_crop_edges_inside_the_image_truncate_a_box():
    image = PlanarImage.from_array(np.zeros((101, 201), np.uint8))
    crop = Box(0, 40, 80, 60)
    assert not is_truncated_by_crop(image, crop, Box(0, 60, 30, 40))
    assert is_truncated_by_crop(image, crop, Box(50, 60, 30, 20))
    assert is_truncated_by_crop(image, crop, Box(20, 40, 30, 20))


def test_mask_excludes_small_and_distant_components():
    logits = np.full((40, 40), -9, np.float32)
    logits[10:20, 10:14] = logits[10:20, 16:20] = logits[22, 12] = logits[28:36, 30:36] = 9
    mask = Mask.from_logits(logits, Box(100, 200, 80, 160), prior_box=Box(118, 236, 24, 44))
    assert mask.box == pytest.approx(Box(120, 240, 20, 40))
    assert mask.area == pytest.approx(2 * 8 * 40, rel=0.02)


def test_projection_is_clamped_to_the_extended_trajectory():
    start = Box(0, 0, 10, 10)
    end = Box(100, 0, 10, 10)
    lefts = [project_onto_trajectory(Box(x, 30, 10, 10), start, end).x for x in (-50, 60, 500)]
    assert lefts == pytest.approx([0, 60, 130])
    assert project_onto_trajectory(end, start, start) == start
