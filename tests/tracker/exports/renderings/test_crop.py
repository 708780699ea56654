from fractions import Fraction

import cv2
import numpy as np
import pytest

from tests import footage
from tests.tracker.exports.renderings.helpers import decode_video, make_plan, make_row, make_rows, render_file
from tracker.errors import InvalidExportError
from tracker.exports.renderings import VideoOptions
from tracker.shapes import Box, State
from tracker.video import probe_video


def locate_windows(tmp_path, scene, rows, plan=None, encoding=None, **options):
    """Render a crop, and return the window of each frame, located by template matching."""
    source = scene.write(tmp_path / "clip.mp4", **encoding or {})
    render_file(
        source, rows, plan or make_plan(), VideoOptions(style="crop", **options), tmp_path / "crop.mp4"
    )
    windows = []
    for source_image, cropped_image in zip(
        scene.render_frames(), decode_video(tmp_path / "crop.mp4")[1], strict=True
    ):
        errors = cv2.matchTemplate(source_image, cropped_image.astype(np.uint8), cv2.TM_SQDIFF)
        assert errors.min() < 0.2 * cropped_image.var() * cropped_image.size
        windows.append(Box(*cv2.minMaxLoc(errors)[2], *cropped_image.shape[1::-1]))
    return windows


def contains_box(window, box):
    inside = box.intersection(Box(0, 0, *footage.SIZE))
    return window.intersection(inside).area > 0.95 * inside.area


@pytest.mark.parametrize("encoding", [{}, {"rotation": 90, "mirror": True}], ids=str)
def test_crop_follows_its_target_smoothly_at_a_fixed_size(tmp_path, encoding):
    scene = footage.make_two_target_scene(60)
    random = np.random.default_rng(0)
    jittered_boxes = [
        Box(x + random.uniform(-4, 4), y + random.uniform(-4, 4), *size) for x, y, *size in scene.tracks[1]
    ]
    windows = locate_windows(
        tmp_path, scene, make_rows(scene.boxes, jittered_boxes), make_plan({}, {}), encoding, target=1
    )
    assert {window[2:] for window in windows} == {(80, 88)}
    assert all(map(contains_box, windows, scene.tracks[1]))
    assert np.abs(np.diff(windows, n=2, axis=0)).max() <= 2


def test_fast_target_stays_in_the_window_and_the_window_in_the_frame(tmp_path):
    outward_boxes = footage.interpolate_boxes((-10, 200, 40, 40), (290, 30, 40, 40), 8)
    scene = footage.Scene((outward_boxes + outward_boxes[::-1] + outward_boxes,))
    assert all(
        map(contains_box, locate_windows(tmp_path, scene, make_rows(scene.boxes), padding=0.25), scene.boxes)
    )


def test_window_is_interpolated_across_hidden_frames_and_held_at_the_ends(tmp_path):
    scene = footage.make_moving_scene(60)
    wrong_box = Box(0, 200, 150, 150)
    rows = [
        make_row(frame, wrong_box, State.LOST) if 20 <= frame < 40 else make_row(frame, scene.boxes[frame])
        for frame in range(5, 55)
    ]
    windows = locate_windows(tmp_path, scene, [*rows, make_row(55, None)], make_plan(frame=5))
    assert windows[0][2:] == (96, 80)
    assert all(map(contains_box, windows, scene.boxes))


def test_window_fits_the_largest_box_within_the_frame(tmp_path):
    scene = footage.make_scaling_scene(10)
    assert locate_windows(tmp_path, scene, make_rows(scene.boxes), padding=0)[0][2:] == (72, 72)
    assert locate_windows(tmp_path, scene, make_rows(scene.boxes), padding=4)[0] == (0, 0, 320, 240)


def test_target_without_rows_is_rejected(tmp_path):
    with pytest.raises(InvalidExportError, match="no box to follow"):
        locate_windows(tmp_path, footage.make_static_scene(2), [])


@pytest.mark.parametrize("size", [(320, 240), (40, 30)])
def test_crop_is_at_least_48_pixels_on_each_side(tmp_path, size):
    source = footage.write_video(tmp_path / "clip.mp4", [np.zeros((*size[::-1], 3), np.uint8)] * 2)
    rows = make_rows([Box(5, 5, 19, 4)] * 2)
    render_file(source, rows, make_plan(), VideoOptions(style="crop"), tmp_path / "crop.mp4")
    info = probe_video(tmp_path / "crop.mp4")
    assert (info.width, info.height) == ((48, 48) if size == (320, 240) else (80, 60))


@pytest.mark.parametrize(
    ("options", "expected_size"),
    [
        ({"aspect": "9:16"}, (136, 240)),
        ({"aspect": "2.39:1"}, (320, 134)),
        ({"aspect": "1:1", "padding": 0.25}, (72, 72)),
    ],
    ids=str,
)
def test_reframed_window_has_the_aspect_ratio_and_contains_the_target(tmp_path, options, expected_size):
    scene = footage.make_moving_scene(20)
    windows = locate_windows(tmp_path, scene, make_rows(scene.boxes), **options)
    assert {window[2:] for window in windows} == {expected_size}
    assert all(map(contains_box, windows, scene.boxes))


@pytest.mark.parametrize(
    ("options", "pixel_aspect", "expected_size", "scale"),
    [
        ({"aspect": "9:16", "height": 480}, 1, (270, 480), 2),
        ({"aspect": "9:16", "height": 120}, 1, (68, 120), 0.5),
        ({"aspect": "1:1"}, 2, (240, 240), 1),
        ({"height": 160}, 2, (320, 160), 2),
    ],
    ids=str,
)
def test_reframing_scales_without_distortion(tmp_path, options, pixel_aspect, expected_size, scale):
    image = np.zeros((240, 320, 3), np.uint8)
    image[100:140, 140:180] = 255
    source = footage.write_video(tmp_path / "clip.mp4", [image] * 2, pixel_aspect=Fraction(pixel_aspect))
    rows = make_rows([Box(140, 100, 40, 40)] * 2)
    render_file(source, rows, make_plan(), VideoOptions(style="crop", **options), tmp_path / "crop.mp4")
    info = probe_video(tmp_path / "crop.mp4")
    assert (info.width, info.height, info.pixel_aspect) == (*expected_size, 1)
    luma = decode_video(tmp_path / "crop.mp4", "gray")[1][0]
    x, y, width, height = cv2.boundingRect((luma > 128).astype(np.uint8))
    assert (width, height) == pytest.approx((40 * scale * pixel_aspect, 40 * scale), abs=1)
    assert (x + width / 2, y + height / 2) == pytest.approx((info.width / 2, info.height / 2), abs=1)
