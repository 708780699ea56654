import numpy as np
import pytest

from tracker.core.features.sampling import sample_rgb
from tracker.core.region import Region
from tracker.image import PlanarImage, Plane
from tracker.shapes import Box

RANDOM = np.random.default_rng(0)


def make_plane(width, height):
    return Plane(RANDOM.integers(0, 100, 64 * height, np.uint8), width, height, 64)


IMAGES = {
    "gray": PlanarImage.from_array(RANDOM.integers(0, 100, (30, 40), np.uint8)),
    "BGR with padded rows": PlanarImage.from_array(RANDOM.integers(0, 100, (30, 50, 3), np.uint8)[:, :40]),
    "YUV 4:2:0": PlanarImage.from_yuv(
        (make_plane(40, 30), make_plane(20, 15), make_plane(20, 15)), full_range=True
    ),
}


def to_rgb(image):
    return sample_rgb(image, Region.from_frame(image), (30, 40))


@pytest.mark.parametrize("image", IMAGES.values(), ids=IMAGES)
def test_mask_box_grays_the_part_inside_the_frame_in_a_copy(image):
    before = to_rgb(image)
    expected = before.copy()
    expected[10:, :12] = 128
    assert to_rgb(image.mask_box(Box(-6, 10, 18, 50))) == pytest.approx(expected, abs=0.01)
    assert (to_rgb(image) == before).all()
