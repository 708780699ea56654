"""Conversion between logits, polygons and bitmaps. These tests do not need the model."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.deep.polygons import merge_polygons, rasterize_polygons, trace_mask
from tracker.prompts import ObjectMask
from tracker.shapes import Box

CROP = Box(100, 50, 224, 112)
seeds = st.integers(0, 2**32 - 1)
fast_settings = settings(max_examples=25, derandomize=True, deadline=None)


def make_smooth_logits(seed):
    noise = np.random.default_rng(seed).normal(-0.5, 1, (6, 6)).astype(np.float32)
    return cv2.resize(noise, (112, 112), interpolation=cv2.INTER_CUBIC)


def compute_area(polygon):
    return cv2.contourArea(np.array(polygon, np.float32))


def test_tracing_maps_to_frame_pixels_fills_holes_and_drops_small_components():
    logits = np.full((112, 112), -9, np.float32)
    logits[10:30, 60:70] = logits[40:80, 10:50] = logits[100:102, 100:102] = 9
    logits[50:60, 20:30] = -9
    mask = trace_mask(logits, CROP, 0.5, min_area_fraction=0.02)
    assert mask.box == pytest.approx(Box(120, 60, 120, 70), abs=0.5)
    assert list(map(compute_area, mask.polygons)) == pytest.approx([80 * 40, 20 * 20], rel=0.05)


@pytest.mark.parametrize("positive_rows", [0, 1])
def test_empty_or_untrackably_thin_mask_gives_none(positive_rows):
    logits = np.full((112, 112), -9, np.float32)
    logits[50 : 50 + positive_rows] = 9
    assert trace_mask(logits, CROP, 0.5, 0) is None


@fast_settings
@given(seeds)
def test_polygons_stay_in_the_crop_and_cover_the_positive_logits(seed):
    logits = make_smooth_logits(seed)
    mask = trace_mask(logits, CROP, 0.5, 0)
    assert mask.box.intersection(CROP) == pytest.approx(mask.box)
    assert min(map(len, mask.polygons)) >= 3
    actual = rasterize_polygons(mask.polygons, 324, 162)[50:, 100:]
    expected = cv2.resize(logits, (224, 112)) > 0
    assert actual[expected].mean() > 0.97
    assert actual.sum() < 1.25 * expected.sum()


@fast_settings
@given(seeds)
def test_merged_polygon_has_every_vertex_and_the_total_area(seed):
    polygons = trace_mask(make_smooth_logits(seed), CROP, 0.5, 0).polygons
    merged = merge_polygons(polygons)
    assert set(merged) == {vertex for polygon in polygons for vertex in polygon}
    assert compute_area(merged) == pytest.approx(sum(map(compute_area, polygons)), rel=1e-4)


def test_overlapping_polygons_rasterize_to_their_union():
    polygons = [ObjectMask.from_box(Box(x, 2.5, 4, 3)).polygons[0] for x in (1.5, 3.5)]
    expected = np.zeros((8, 10), bool)
    expected[2:6, 1:8] = True
    assert np.array_equal(rasterize_polygons(polygons, 10, 8), expected)
