import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.core.features.resampling import sample_centre_crops, sample_luma
from tracker.core.features.sampling import sample_colours
from tracker.core.region import Region
from tracker.image import PlanarImage, Plane

IMAGE = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
regions = st.builds(
    Region, st.floats(-80, 130), st.floats(-80, 130), st.floats(0.1, 400), st.floats(0.1, 400)
)


def compute_reference_weights(centre, size, count, pixel_count):
    """Return the matrix that resamples a line of `pixel_count` pixels to `count` samples."""
    step = size / count
    positions = centre - size / 2 + (np.arange(count) + 0.5) * step - 0.5
    offsets = (-step / 4, step / 4) if step > 1.25 else (0,)
    points = [np.clip(positions + offset, 0, pixel_count - 1)[:, None] for offset in offsets]
    if step > 4.5:
        points = [np.floor(point + 0.5) for point in points]
    return np.mean([np.maximum(1 - np.abs(point - np.arange(pixel_count)), 0) for point in points], axis=0)


def compute_reference_samples(channel, region, rows, columns):
    row_weights = compute_reference_weights(region.y, region.height, rows, channel.shape[0])
    return (
        row_weights @ channel @ compute_reference_weights(region.x, region.width, columns, channel.shape[1]).T
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(regions, st.sampled_from([(10, 14), (35, 17), (1, 40)]))
def test_sample_luma_matches_the_reference_for_any_region(region, shape):
    luma = IMAGE @ (0.114, 0.587, 0.299)
    with_alpha = np.dstack([IMAGE, IMAGE[..., 0]])
    for image, expected in [
        (IMAGE, luma),
        (IMAGE[..., 1], IMAGE[..., 1]),
        (with_alpha, luma),
        (IMAGE[3:30, 5:41], luma[3:30, 5:41]),
        (IMAGE[::-1, ::2], luma[::-1, ::2]),
    ]:
        samples = sample_luma(PlanarImage.from_array(image), region, shape)
        assert np.allclose(samples, compute_reference_samples(expected, region, *shape), atol=0.01)


def test_centre_crops_match_the_reference():
    patch = IMAGE[..., 0].astype(np.float32)
    sizes = np.array([[8.0, 5.0], [53.0, 37.0]])
    samples = sample_centre_crops(patch, sizes, 6, 9)
    for crop, size in zip(samples, sizes, strict=True):
        assert np.allclose(crop, compute_reference_samples(patch, Region(26.5, 18.5, *size), 6, 9), atol=0.01)


@pytest.mark.parametrize("bgr", [(20, 100, 220), (236, 236, 12), (4, 4, 4)])
def test_decoder_planes_and_bgr_give_the_same_colours(bgr):
    image = np.zeros((32, 48, 3), np.uint8)
    image[:, 24:] = bgr
    frame = av.VideoFrame.from_ndarray(image, "bgr24").reformat(format="yuv420p", threads=1)
    planes = tuple(
        Plane(np.frombuffer(plane, np.uint8), plane.width, plane.height, plane.line_size)
        for plane in frame.planes
    )
    for planar_image in (PlanarImage.from_array(image), PlanarImage.from_yuv(planes, full_range=False)):
        samples = sample_colours(planar_image, Region(38, 16, 12, 12), (4, 4))
        assert set(samples.flat) == {np.dot(np.array(bgr) // 8, (1024, 32, 1))}
