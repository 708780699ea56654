"""Proposing places for a hidden target, and keeping its surroundings. None of this needs the model."""

import numpy as np

from tracker.deep.colour_search import ColourSearch
from tracker.deep.crop import extract_crop
from tracker.deep.masks import COLOUR_LEVELS, compute_colour_bins
from tracker.deep.surroundings import Surroundings
from tracker.image import PlanarImage
from tracker.shapes import Box

RED = (250, 10, 10)
TARGET, NEAR, FAR = Box(100, 100, 30, 20), Box(180, 120, 30, 20), Box(560, 400, 30, 20)


def red_at(*boxes):
    frame = np.full((480, 640, 3), 120, np.uint8)
    for x, y, width, height in boxes:
        frame[y : y + height, x : x + width] = RED[::-1]
    return PlanarImage.from_array(frame)


def test_each_blob_of_the_targets_colour_is_proposed_in_turn_from_the_nearest():
    histogram = np.eye(COLOUR_LEVELS**3, dtype=np.float32)[compute_colour_bins(np.uint8([[RED]])).item()]
    search, picture = ColourSearch(), red_at(NEAR, FAR)
    for expected in (NEAR, FAR):
        assert search.propose(picture, histogram, TARGET, frames=20).compute_iou(expected) > 0.5
    search.restart()
    assert search.propose(picture, histogram, TARGET, frames=20).compute_iou(NEAR) > 0.5


def test_the_surroundings_show_a_neighbour_and_not_the_target():
    surroundings, crop = Surroundings(), Box(80, 70, 150, 100)
    surroundings.keep(red_at(TARGET, NEAR), TARGET, TARGET)
    kept, neighbour = (
        pixels[..., 0] > 185 for pixels in (surroundings.pixels(crop), extract_crop(red_at(NEAR), crop))
    )
    assert (kept & neighbour).sum() / (kept | neighbour).sum() > 0.85
