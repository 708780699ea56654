"""A blur must not expose its target on any frame, so these tests check every frame's pixels."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import footage
from tests.footage import SHARED, needs_shared
from tests.tracker.exports.renderings.helpers import decode_video, make_plan, make_row, make_rows, render_file
from tracker.errors import InvalidExportError
from tracker.evaluation.dataset import read_dataset
from tracker.exports.renderings import TargetSpan, VideoOptions
from tracker.exports.renderings.blur import mark_uncertain_rows
from tracker.exports.renderings.blur_fills import fill_outline
from tracker.exports.renderings.blur_regions import expand_box
from tracker.exports.renderings.blur_shapes import Ellipse, Rectangle
from tracker.plan import Keyframe, Plan, Target
from tracker.run import Run
from tracker.shapes import Box, State
from tracker.video import open_video

BLUR = VideoOptions(style="blur")
BOX = Box(140, 100, 40, 40)


def make_zigzag(step):
    """Return boxes that cross the frame and return, twice, at `step` pixels per frame."""
    outward_boxes = footage.interpolate_boxes((10, 60, 40, 40), (270, 170, 40, 40), 260 // step)
    return (outward_boxes + outward_boxes[::-1]) * 2


SCENES = {
    "behind an occluder": footage.make_occlusion_scene(),
    "fast": footage.Scene((make_zigzag(18),)),
    "too fast to follow": footage.Scene((make_zigzag(65),)),
    "out one side and in at the other": footage.Scene(
        (
            footage.interpolate_boxes((200, 100, 48, 40), (350, 100, 48, 40), 30)
            + footage.interpolate_boxes((-60, 40, 48, 40), (90, 40, 48, 40), 30),
        )
    ),
    "along the edges": footage.Scene(
        (
            footage.interpolate_boxes((0, 150, 48, 40), (-16, 214, 48, 40), 20)
            + footage.interpolate_boxes((-16, 214, 48, 40), (90, 214, 48, 40), 30),
        )
    ),
    "cut to another position": footage.Scene(([Box(30, 40, 48, 40)] * 15 + [Box(240, 170, 48, 40)] * 15,)),
}


def track_and_blur(source, box, path, frame=0):
    plan = Plan(direction="both", targets=[Target(keyframes=[Keyframe(frame=frame, box=box)])])
    with open_video(source) as video:
        rows = sorted(row for batch in Run(video, plan) for row in batch)
    return render_file(source, rows, plan, BLUR, path)


def measure_remaining_detail(source, blurred, boxes):
    """Return, for laplacian frame with a visible target, the most detail left in any quadrant."""
    fractions = []
    for box, *images in zip(
        boxes, decode_video(source, "gray")[1], decode_video(blurred, "gray")[1], strict=True
    ):
        x, y, width, height = map(round, Box(*box).intersection(Box(0, 0, *images[0].shape[::-1])))
        if min(width, height) >= 8:
            patches = (image[y : y + height, x : x + width].astype(np.float32) for image in images)
            before, after = (cv2.Laplacian(cv2.blur(patch, (3, 3)), -1)[2:-2, 2:-2] for patch in patches)
            remaining, original = (
                cv2.resize(before * laplacian, (2, 2), interpolation=cv2.INTER_AREA)
                for laplacian in (after, before)
            )
            fractions.append((remaining / np.maximum(original, original.mean())).max())
    return np.array(fractions)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENES)
def test_tracked_scene_exposes_the_target_on_no_frame(tmp_path, name):
    scene = SCENES[name]
    source = scene.write(tmp_path / "clip.mp4")
    track_and_blur(source, scene.boxes[0], tmp_path / "blur.mp4")
    assert measure_remaining_detail(source, source, scene.boxes).min() > 0.99
    assert (
        np.delete(
            measure_remaining_detail(source, tmp_path / "blur.mp4", scene.boxes), scene.occluded_frames
        ).max()
        < 0.2
    )


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", ["otb/Jumping", "otb/Jogging-1"])
def test_real_footage_with_a_middle_keyframe_exposes_the_target_on_no_frame(tmp_path, name):
    (clip,) = read_dataset(SHARED / "sequences" / name)
    track_and_blur(clip.footage, Box(*clip.boxes[150].tolist()), tmp_path / "blur.mp4", frame=150)
    assert measure_remaining_detail(clip.footage, tmp_path / "blur.mp4", clip.boxes).max() < 0.2


@pytest.mark.parametrize("encoding", [{}, {"rotation": 270, "mirror": True}], ids=str)
def test_every_target_is_blurred_and_absent_frames_stay_sharp(tmp_path, encoding):
    scene = footage.make_two_target_scene(30)
    source = scene.write(tmp_path / "clip.mp4", **encoding)
    path = tmp_path / "blur.mp4"
    report = render_file(
        source, make_rows(scene.boxes, scene.tracks[1][:20] + [None] * 10), make_plan({}, {}), BLUR, path
    )
    upright = scene.write(tmp_path / "upright.mp4")
    second = measure_remaining_detail(upright, path, scene.tracks[1])
    assert max(measure_remaining_detail(upright, path, scene.boxes).max(), second[:20].max()) < 0.2
    assert second[20:].min() > 0.7
    assert report.unblurred_spans == [TargetSpan(target=1, start_frame=20, end_frame=29)]
    assert report.fully_blurred_spans == []
    assert (
        [footage.read_frame_number(image) for image in decode_video(path)[1]],
        report.frames_fully_blurred,
    ) == (
        list(range(30)),
        0,
    )


@pytest.mark.parametrize("fill", ["blur", "mosaic"])
def test_fine_detail_does_not_affect_the_output(tmp_path, fill):
    images = []
    for name, flip in (("a", 1), ("b", -1)):
        image = np.full((240, 320, 3), 128, np.uint8)
        stripes = np.where(np.arange(40) // 2 % 2, 100, -100) * flip + 128
        image[100:140, 140:180] = stripes[:, None]
        source = footage.write_video(tmp_path / f"{name}.mp4", [image] * 2)
        render_file(
            source,
            make_rows([BOX] * 2),
            make_plan(),
            VideoOptions(style="blur", fill=fill),
            tmp_path / "blur.mp4",
        )
        images.append(decode_video(tmp_path / "blur.mp4", "gray")[1][0][100:140, 140:180])
    assert np.abs(images[0] - images[1]).mean() < 5  # The sources differ by 200.


def test_lost_target_blurs_the_entire_frame_and_is_reported(tmp_path):
    source = footage.make_static_scene(9).write(tmp_path / "clip.mp4")
    rows = [make_row(frame, BOX, State.LOST if frame in (4, 5) else State.TRACKED) for frame in range(9)]
    report = render_file(source, rows, make_plan(), BLUR, tmp_path / "blur.mp4")
    assert report.frames_fully_blurred == 2
    assert report.fully_blurred_spans == [TargetSpan(target=0, start_frame=4, end_frame=5)]
    corner = measure_remaining_detail(source, tmp_path / "blur.mp4", [(0, 0, 60, 30)] * 9)
    assert np.flatnonzero(corner < 0.2).tolist() == [4, 5]


def test_frame_without_a_row_raises(tmp_path):
    source = footage.make_static_scene(9).write(tmp_path / "clip.mp4")
    with pytest.raises(InvalidExportError, match="target 1 on frame 6"):
        render_file(source, make_rows([BOX] * 9, [BOX] * 6), make_plan({}, {}), BLUR, tmp_path / "blur.mp4")


def test_unselected_target_stays_sharp_and_is_reported(tmp_path):
    scene = footage.make_two_target_scene(10)
    source = scene.write(tmp_path / "clip.mp4")
    path = tmp_path / "blur.mp4"
    rows = make_rows(scene.boxes[:5], scene.tracks[1])
    report = render_file(source, rows, make_plan({}, {}), VideoOptions(style="blur", target=[1]), path)
    assert measure_remaining_detail(source, path, scene.tracks[1]).max() < 0.2
    assert measure_remaining_detail(source, path, scene.boxes)[0] > 0.7
    assert report.unblurred_spans == [TargetSpan(target=0, start_frame=0, end_frame=9)]


@pytest.mark.parametrize("selection", [None, [0]])
def test_target_whose_box_switches_to_another_target_is_not_exposed(tmp_path, selection):
    scene = footage.make_two_target_scene(30)
    source = scene.write(tmp_path / "clip.mp4")
    path = tmp_path / "blur.mp4"
    rows = make_rows(scene.boxes[:10] + scene.tracks[1][10:], scene.tracks[1])
    report = render_file(source, rows, make_plan({}, {}), VideoOptions(style="blur", target=selection), path)
    assert measure_remaining_detail(source, path, scene.boxes).max() < 0.2
    assert TargetSpan(target=0, start_frame=10, end_frame=29) in report.fully_blurred_spans


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_selected_target_stays_covered_after_a_swap_with_an_unselected_target(tmp_path, direction):
    first = footage.interpolate_boxes((10, 100, 40, 40), (270, 100, 40, 40), 41)
    second = first[::-1]
    source = footage.Scene((first, second)).write(tmp_path / "clip.mp4")
    tracks = [first[:20] + second[20:], second[:20] + first[20:]]
    keyframe = 0 if direction == "forward" else 40
    rows = make_rows(*(tracks if direction == "forward" else tracks[::-1]))
    plan = make_plan({}, {}, frame=keyframe, direction="both")
    path = tmp_path / "blur.mp4"
    report = render_file(source, rows, plan, VideoOptions(style="blur", target=[0]), path)
    assert measure_remaining_detail(source, path, first).max() < 0.2
    assert measure_remaining_detail(source, path, second)[keyframe] > 0.7
    start_frame, end_frame = (0, 18) if direction == "forward" else (22, 40)
    assert report.unblurred_spans == [TargetSpan(target=1, start_frame=start_frame, end_frame=end_frame)]
    assert report.fully_blurred_spans == []


def test_frame_is_fully_blurred_after_the_end_of_a_track_that_may_be_on_the_selected_target(tmp_path):
    source = footage.make_static_scene(9).write(tmp_path / "clip.mp4")
    other_box = BOX._replace(x=BOX.x + 20)
    rows = make_rows([BOX] * 9, [other_box, other_box, BOX, other_box, other_box, other_box])
    options = VideoOptions(style="blur", target=[0])
    report = render_file(source, rows, make_plan({}, {"end_frame": 5}), options, tmp_path / "blur.mp4")
    assert report.fully_blurred_spans == [TargetSpan(target=0, start_frame=6, end_frame=8)]


def test_rows_on_which_the_passes_disagree_count_as_occluded():
    rows = make_rows([BOX] * 3)
    rows[1] = rows[1]._replace(confidence=0.5, passes_disagree=True)
    rows[2] = rows[2]._replace(confidence=0.5)
    marked_rows = mark_uncertain_rows(lambda: rows, [[]])()
    assert [row.state for row in marked_rows] == [State.TRACKED, State.OCCLUDED, State.TRACKED]


@pytest.mark.parametrize("shape", ["rectangle", "ellipse"])
def test_outline_has_its_shape_and_a_feathered_edge(tmp_path, shape):
    source = footage.write_video(tmp_path / "clip.mp4", [np.full((240, 320, 3), 255, np.uint8)] * 2)
    options = VideoOptions(style="blur", shape=shape, fill="solid")
    render_file(source, make_rows([BOX] * 2), make_plan(), options, tmp_path / "blur.mp4")
    luma = decode_video(tmp_path / "blur.mp4", "gray")[1][0]
    assert luma[100:140, 140:180].max() < 10
    assert (luma[81, 121] < 10) == (shape == "rectangle")
    edge_profile = luma[120, 200:216]
    assert edge_profile[0] < 10 and edge_profile[-1] > 245
    assert np.abs(np.diff(edge_profile)).max() < 60


def test_mosaic_has_a_few_uniform_cells():
    planes = [np.tile(np.arange(side, dtype=np.uint8), (side, 1)) for side in (200, 100, 100)]
    fill_outline(planes, Rectangle(Box(40, 40, 120, 120)), "mosaic")
    assert 5 <= len(np.unique(planes[0][40:160, 40:160])) <= 8


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    box=st.builds(Box, *[st.floats(-30, 70)] * 2, *[st.floats(0.5, 90)] * 2),
    padding=st.floats(0, 1),
    is_ellipse=st.booleans(),
)
def test_every_sample_of_the_box_is_replaced(box, padding, is_ellipse):
    planes = [np.full((side, side), 255, np.uint8) for side in (64, 32, 32)]
    region = expand_box(box, padding * box.width, padding * box.height)
    fill_outline(
        planes, Ellipse.from_region(region, box, padding) if is_ellipse else Rectangle(region), "solid"
    )
    x, y, width, height = visible_box = box.intersection(Box(0, 0, 64, 64))
    for plane, step, black in zip(planes, (1, 2, 2), (16, 128, 128), strict=True):
        rows = slice(math.floor(y / step), math.ceil((y + height) / step))
        columns = slice(math.floor(x / step), math.ceil((x + width) / step))
        assert not visible_box.area or (plane[rows, columns] == black).all()
