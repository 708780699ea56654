"""Masks from point and box prompts, with the real model."""

import cv2
import numpy as np
import pytest

from tests.deep_model import needs_model
from tracker.deep.boxes import BoxSegmenter
from tracker.deep.model import MODEL_DIR_VARIABLE, ModelUnavailableError
from tracker.deep.network import Network
from tracker.deep.points import PointSegmenter
from tracker.deep.polygons import rasterize_polygons
from tracker.image import PlanarImage
from tracker.prompts import MAX_POINT_COUNT, InvalidPointsError, PromptPoint, check_points
from tracker.shapes import Box
from tracker.video import open_video
from tracker.video.sample import get_sample_box, write_sample

ORANGE = (30, 130, 240)
WHITE = (240, 240, 240)


def render_ellipses(width, height, *ellipses):
    """Return an image of `ellipses`, each a box and a BGR colour, and the bitmap of each."""
    noise = np.random.default_rng(0).integers((120, 80, 20), (200, 140, 60), (8, 8, 3), np.uint8)
    pixels = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    y, x = np.ogrid[:height, :width]
    bitmaps = []
    for box, colour in ellipses:
        bitmap = np.hypot((x + 0.5 - box.x) / box.width - 0.5, (y + 0.5 - box.y) / box.height - 0.5) < 0.5
        pixels[bitmap] = colour
        bitmaps.append(bitmap)
    return PlanarImage.from_array(pixels), bitmaps


def compute_mask_iou(mask, expected):
    actual = rasterize_polygons(mask.polygons, *expected.shape[::-1])
    return (actual & expected).sum() / (actual | expected).sum()


def make_centre_point(box, positive=True):
    return PromptPoint(x=box.x + box.width / 2, y=box.y + box.height / 2, positive=positive)


@needs_model
@pytest.mark.parametrize("box", [Box(300, 200, 700, 500), Box(1500, 300, 18, 14), Box(1890, 1050, 24, 24)])
def test_one_click_selects_a_large_or_small_object_in_an_hd_frame(box):
    image, (expected,) = render_ellipses(1920, 1080, (box, ORANGE))
    mask = PointSegmenter().segment_points(image, [make_centre_point(box)])
    assert mask.box.compute_iou(box) > 0.8
    assert compute_mask_iou(mask, expected) > 0.8
    assert 0.5 < mask.score <= 1


@pytest.fixture(scope="module")
def sample_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "sample.mp4"
    write_sample(path)
    return path


@needs_model
@pytest.mark.slow
@pytest.mark.parametrize("frame", [0, 40, 180])
def test_one_click_on_any_part_of_the_sample_balloon_gives_its_box(sample_path, frame):
    with open_video(sample_path) as video:
        image = next(video.read_frames(frame, frame)).image
    box = get_sample_box(frame)
    segmenter = PointSegmenter()
    # As fractions of the box: the centre, red and yellow stripes, the band's two colours, and the taper.
    for x, y in [(0.5, 0.5), (0.5, 0.12), (0.28, 0.25), (0.85, 0.33), (0.28, 0.47), (0.55, 0.7)]:
        point = PromptPoint(x=box.x + x * box.width, y=box.y + y * box.height)
        assert segmenter.segment_points(image, [point]).box.compute_iou(box) > 0.9, point


@needs_model
def test_one_click_selects_one_of_several_identical_objects():
    boxes = [Box(x, 120, 40, 32) for x in (150, 200, 250)]
    image, _ = render_ellipses(960, 540, *[(box, ORANGE) for box in boxes])
    mask = PointSegmenter().segment_points(image, [make_centre_point(boxes[0])])
    assert mask.box.compute_iou(boxes[0]) > 0.9


@needs_model
def test_further_clicks_add_and_remove_a_part_without_encoding_again(monkeypatch):
    body = Box(100, 100, 220, 160)
    head = Box(290, 110, 130, 130)
    image, (body_bitmap, head_bitmap) = render_ellipses(640, 360, (body, ORANGE), (head, WHITE))
    segmenter = PointSegmenter()
    first_mask = segmenter.segment_points(image, [make_centre_point(body)])
    monkeypatch.delattr(Network, "encode_image")
    both = segmenter.segment_points(image, [make_centre_point(body), make_centre_point(head)])
    assert compute_mask_iou(both, body_bitmap | head_bitmap) > 0.9
    body_only = segmenter.segment_points(image, [make_centre_point(head, False), make_centre_point(body)])
    assert compute_mask_iou(body_only, body_bitmap & ~head_bitmap) > 0.9
    assert segmenter.segment_points(image, [make_centre_point(body)]) == first_mask


@needs_model
def test_negative_click_in_a_filled_hole_leaves_the_mask_unchanged():
    ring = Box(200, 60, 240, 240)
    _, (outer, inner) = render_ellipses(640, 360, (ring, ORANGE), (Box(270, 130, 100, 100), ORANGE))
    pixels = np.full((360, 640, 3), 90, np.uint8)
    pixels[outer & ~inner] = ORANGE
    image = PlanarImage.from_array(pixels)
    segmenter = PointSegmenter()
    points = [PromptPoint(x=230, y=180), make_centre_point(ring, False)]
    mask = segmenter.segment_points(image, points[:1])
    assert mask.box.compute_iou(ring) > 0.9
    assert segmenter.segment_points(image, points) == mask


@needs_model
@pytest.mark.slow
def test_negative_clicks_at_the_outline_keep_the_whole_object(sample_path):
    with open_video(sample_path) as video:
        image = next(video.read_frames()).image
    box = get_sample_box(0)
    segmenter = PointSegmenter()
    first_point = make_centre_point(box)
    (outline,) = segmenter.segment_points(image, [first_point]).polygons
    centre = np.array([first_point.x, first_point.y])
    for vertex in outline[:: len(outline) // 8]:
        x, y = centre + 0.97 * (vertex - centre)
        points = [first_point, PromptPoint(x=x, y=y, positive=False)]
        mask = segmenter.segment_points(image, points)
        assert mask.box.compute_iou(box) > 0.7, points
    assert PointSegmenter().segment_points(image, points) == mask


@needs_model
def test_cached_encodings_are_not_used_for_another_frame():
    segmenter = PointSegmenter()
    for box in (Box(100, 100, 220, 160), Box(180, 60, 120, 260)):
        image, _ = render_ellipses(640, 360, (box, ORANGE))
        assert segmenter.segment_points(image, [PromptPoint(x=230, y=180)]).box.compute_iou(box) > 0.9


@needs_model
@pytest.mark.slow
@pytest.mark.parametrize(("width", "height"), [(2, 2), (3, 201), (161, 121)])
def test_featureless_frames_give_a_valid_box_inside_the_frame(width, height):
    image = PlanarImage.from_array(np.full((height, width), 77, np.uint8))
    for mask in (
        PointSegmenter().segment_points(image, [PromptPoint(x=width, y=height)]),
        BoxSegmenter().segment_box(image, Box(-50, -50, 52, 52)),
    ):
        mask.box.check_inside(width, height)
        assert mask.box.intersection(image.box) == pytest.approx(mask.box)
        assert min(map(len, mask.polygons)) >= 3


@needs_model
@pytest.mark.parametrize("box", [Box(200, 100, 160, 120), Box(-40, 100, 160, 120)])
def test_inexact_box_gives_the_mask_of_its_object_and_not_of_a_neighbour(box):
    neighbour = box._replace(x=box.x + 180)
    image, (expected, _) = render_ellipses(640, 360, (box, ORANGE), (neighbour, ORANGE))
    mask = BoxSegmenter().segment_box(image, box._replace(x=box.x + 10, height=135))
    assert compute_mask_iou(mask, expected) > 0.93


@pytest.fixture(scope="module")
def ellipse_memory():
    """The keyframe memory of an orange ellipse of 120 x 90 pixels."""
    box = Box(100, 80, 120, 90)
    image, _ = render_ellipses(640, 360, (box, ORANGE))
    return BoxSegmenter().encode_keyframe(image, box)


@needs_model
@pytest.mark.slow
def test_keyframe_memory_keeps_a_part_that_the_box_omits():
    body = Box(100, 140, 200, 140)
    head = Box(175, 96, 50, 50)
    whole_box = Box(100, 96, 200, 184)
    keyframe, _ = render_ellipses(640, 360, (body, ORANGE), (head, WHITE))
    segmenter = BoxSegmenter()
    memory = segmenter.encode_keyframe(keyframe, whole_box)
    body = body._replace(x=300)
    whole_box = whole_box._replace(x=300)
    image, _ = render_ellipses(640, 360, (body, ORANGE), (head._replace(x=385), WHITE))
    assert segmenter.segment_box(image, body).box.compute_iou(whole_box) < 0.8
    assert segmenter.segment_box(image, body, memory).box.compute_iou(whole_box) > 0.95


@needs_model
@pytest.mark.slow
@pytest.mark.parametrize("colour", [ORANGE, WHITE])
@pytest.mark.parametrize("offset", [-122, 140])
def test_keyframe_memory_does_not_move_the_mask_to_a_distractor(ellipse_memory, colour, offset):
    box = Box(260, 140, 120, 90)
    image, (expected, _) = render_ellipses(640, 360, (box, colour), (box._replace(x=box.x + offset), ORANGE))
    assert compute_mask_iou(BoxSegmenter().segment_box(image, box, ellipse_memory), expected) > 0.93


@needs_model
@pytest.mark.slow
def test_object_that_differs_from_its_keyframe_gets_the_mask_of_its_box(ellipse_memory, sample_path):
    with open_video(sample_path) as video:
        image = next(video.read_frames()).image
    box = get_sample_box(0)
    assert BoxSegmenter().segment_box(image, box, ellipse_memory).box.compute_iou(box) > 0.9


@needs_model
def test_box_outside_the_frame_gives_an_empty_box_with_zero_score():
    image, _ = render_ellipses(64, 48)
    mask = BoxSegmenter().segment_box(image, Box(100, 10, 20, 20))
    assert (mask.box.area, mask.score) == (0, 0)
    assert BoxSegmenter().encode_keyframe(image, Box(100, 10, 20, 20)) is None


@pytest.mark.parametrize("segmenter_class", [PointSegmenter, BoxSegmenter])
def test_missing_model_error_names_the_setup_command(segmenter_class, tmp_path, monkeypatch):
    monkeypatch.setenv(MODEL_DIR_VARIABLE, str(tmp_path))
    with pytest.raises(ModelUnavailableError, match="keepsight model"):
        segmenter_class()


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([], "at least one positive"),
        ([PromptPoint(x=1, y=1, positive=False)], "at least one positive"),
        ([PromptPoint(x=1, y=1), PromptPoint(x=1, y=48.5)], r"points\[1\].*outside the 64 x 48 frame"),
        ([PromptPoint(x=1, y=1)] * (MAX_POINT_COUNT + 1), "the maximum is 32"),
    ],
)
def test_invalid_points_raise_an_error_that_names_the_cause(points, cause):
    with pytest.raises(InvalidPointsError, match=cause):
        check_points(points, 64, 48)
