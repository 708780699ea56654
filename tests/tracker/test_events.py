"""Common events other than occlusions: cuts, illumination changes, zooms, sudden motion and distractors."""

from functools import partial

import cv2
import numpy as np
import pytest

from tests import footage
from tests.footage import Scene, interpolate_boxes
from tests.tracker.run.helpers import read_previous_images
from tracker.image import PlanarImage
from tracker.rows import REVIEW_CONFIDENCE_THRESHOLD
from tracker.run.hindsight import HindsightTracker
from tracker.run.merge import merge_tracks
from tracker.shapes import Box, State

pytestmark = pytest.mark.parametrize("profile", ["standard", "accurate"])

TRAJECTORY = interpolate_boxes((60, 100, 40, 48), (200, 120, 40, 48), 90)
OFF_FRAME_BOX = Box(-99, -99, 9, 9)


def track_frames(frames, box, profile):
    """Return one estimate per frame, with hindsight. The first frame both initializes and is tracked."""
    images = [PlanarImage.from_array(np.ascontiguousarray(frame)) for frame in frames]
    tracker = HindsightTracker(images[0], box, profile)
    estimates = []
    for index, image in enumerate(images):
        estimates += tracker.track_frame(image, partial(read_previous_images, images, index))
    return estimates + tracker.flush()


def track_and_merge(frames, first_box, last_box, profile):
    """Track `frames` forward from `first_box` and backward from `last_box`; return the merged estimates."""
    forward = track_frames(frames, first_box, profile)
    backward = track_frames(frames[::-1], last_box, profile)[::-1]
    return [merged.estimate for merged in merge_tracks(forward, backward, Box(0, 0, *footage.SIZE))]


def compute_success_rate(estimates, boxes, min_iou=0.5):
    """Return the fraction of `estimates` that are not flagged and exceed `min_iou` with `boxes`."""
    pairs = zip(estimates, boxes, strict=True)
    return np.mean([not each.occluded and each.box.compute_iou(box) > min_iou for each, box in pairs])


def render_cutaway(stop_frame):
    """Return frames with another shot from 30 to `stop_frame`, with a distractor on the same trajectory."""
    main_shot = Scene((TRAJECTORY,))
    other_shot = Scene(([OFF_FRAME_BOX] * 90, TRAJECTORY), background_seed=1)
    return [
        (other_shot if 30 <= index < stop_frame else main_shot).render_frame(index) for index in range(90)
    ]


def test_a_cut_loses_the_target_immediately_and_a_distractor_is_rejected(profile):
    estimates = track_frames(render_cutaway(90), TRAJECTORY[0], profile)
    assert compute_success_rate(estimates[:30], TRAJECTORY[:30]) == 1
    assert {estimate.state for estimate in estimates[30:]} == {State.LOST}
    assert [index for index, estimate in enumerate(estimates) if estimate.cut] == [30]


def test_the_target_is_redetected_when_its_shot_returns_and_the_cutaway_is_not_interpolated(profile):
    estimates = track_frames(render_cutaway(60), TRAJECTORY[0], profile)
    assert {(each.state, each.box) for each in estimates[30:60]} == {(State.LOST, estimates[29].box)}
    assert compute_success_rate(estimates[60:], TRAJECTORY[60:]) == 1


def test_keyframes_on_both_sides_of_a_cutaway_leave_it_lost(profile):
    merged = track_and_merge(render_cutaway(60), TRAJECTORY[0], TRAJECTORY[-1], profile)
    assert {estimate.state for estimate in merged[30:60]} == {State.LOST}
    assert compute_success_rate(merged[:30] + merged[60:], TRAJECTORY[:30] + TRAJECTORY[60:]) == 1


def test_a_keyframe_in_the_next_shot_applies_from_that_shots_first_frame(profile):
    first_shot = Scene((TRAJECTORY[:30],))
    second_shot = Scene((interpolate_boxes((240, 40, 60, 70), (200, 60, 60, 70), 30),), background_seed=1)
    frames = [*first_shot.render_frames(), *second_shot.render_frames()]
    boxes = [*first_shot.boxes, *second_shot.boxes]
    assert compute_success_rate(track_and_merge(frames, boxes[0], boxes[-1], profile), boxes, 0.7) == 1


ILLUMINATION_CHANGES = {
    "dark": lambda frame: frame * 0.3,
    "bright": lambda frame: frame * 1.7,
    "gray": lambda frame: frame.mean(axis=2, keepdims=True).repeat(3, axis=2),
    "tinted": lambda frame: frame * (0.4, 0.9, 1.4),
}


@pytest.mark.parametrize("change", ILLUMINATION_CHANGES)
@pytest.mark.parametrize("fade_frame_count", [1, 15])
def test_an_illumination_change_is_not_an_occlusion(profile, change, fade_frame_count):
    frames = []
    for index, frame in enumerate(Scene((TRAJECTORY,)).render_frames()):
        weight = np.clip((index - 29) / fade_frame_count, 0, 1)
        blended = frame + weight * (ILLUMINATION_CHANGES[change](frame) - frame)
        frames.append(blended.clip(0, 255).astype(np.uint8))
    assert compute_success_rate(track_frames(frames, TRAJECTORY[0], profile), TRAJECTORY) == 1


def apply_camera_motion(scene, shifts, zooms):
    """Return the frames and boxes of `scene`, scaled by `zooms` about the centre, then moved by `shifts`."""
    frames = []
    boxes = []
    centre = np.array(scene.size) / 2
    for frame, box, shift, zoom in zip(scene.render_frames(), scene.boxes, shifts, zooms, strict=True):
        offset = centre * (1 - zoom) + shift
        matrix = np.column_stack([np.eye(2) * zoom, offset])
        frames.append(cv2.warpAffine(frame, matrix, scene.size, borderMode=cv2.BORDER_REFLECT))
        boxes.append(Box(*(np.array(box[:2]) * zoom + offset), box.width * zoom, box.height * zoom))
    return frames, boxes


@pytest.mark.parametrize("direction", [1, -1])
def test_the_box_follows_a_zoom(profile, direction):
    zooms = (1.07 ** np.clip(np.arange(50) - 15, 0, 16))[::direction]
    frames, boxes = apply_camera_motion(Scene(([Box(145, 105, 28, 28)] * 50,)), np.zeros((50, 2)), zooms)
    assert compute_success_rate(track_frames(frames, boxes[0], profile), boxes, 0.6) == 1


def test_the_box_follows_a_fast_approach(profile):
    sides = 24 * 1.05 ** np.clip(np.arange(50) - 10, 0, 30)
    boxes = [Box(160 - side / 2, 125 - side / 2, side, side) for side in sides.tolist()]
    estimates = track_frames(Scene((boxes,)).render_frames(), boxes[0], profile)
    assert compute_success_rate(estimates, boxes, 0.6) == 1


def test_the_box_follows_a_change_of_aspect_ratio(profile):
    boxes = interpolate_boxes((130, 100, 44, 44), (120, 106, 64, 32), 60)
    last_box = track_frames(Scene((boxes,)).render_frames(), boxes[0], profile)[-1].box
    assert last_box.width / last_box.height > 1.4
    assert last_box.compute_iou(boxes[-1]) > 0.7


def test_the_box_follows_a_sudden_camera_shift(profile):
    scene = Scene(([Box(300, 260, 18, 18)] * 40,), (640, 480))
    shifts = np.outer(np.arange(40) >= 20, (70, -45))
    frames, boxes = apply_camera_motion(scene, shifts, [1] * 40)
    assert compute_success_rate(track_frames(frames, boxes[0], profile), boxes) == 1


def test_a_small_fast_target_is_tracked_through_its_bounces(profile):
    boxes = []
    for index in range(50):
        x = 580 - abs(560 - 31 * index % 1120)
        y = 440 - abs(400 - 23 * index % 800)
        boxes.append(Box(x, y, 14, 14))
    estimates = track_frames(Scene((boxes,), (640, 480)).render_frames(), boxes[0], profile)
    assert compute_success_rate(estimates, boxes, 0.3) > 0.95


@pytest.mark.parametrize("is_behind", [True, False])
def test_the_target_keeps_its_identity_when_a_distractor_crosses_it(profile, is_behind):
    boxes = interpolate_boxes((20, 100, 36, 60), (260, 100, 36, 60), 110)
    distractor_boxes = boxes[::-1]
    tracks = (boxes, distractor_boxes) if is_behind else (distractor_boxes, boxes)
    estimates = track_frames(Scene(tracks, identical_targets=True).render_frames(), boxes[0], profile)
    assert compute_success_rate(estimates, boxes) > 0.88
    assert compute_success_rate(estimates[75:], boxes[75:]) == 1


def test_confidence_falls_as_the_target_dissolves_into_another_object(profile):
    scene = footage.make_static_scene()
    target_frame = scene.render_frame(0)
    other_frame = Scene(([OFF_FRAME_BOX], scene.boxes)).render_frame(0)
    weights = np.clip((np.arange(200) - 20) / 150, 0, 1)
    frames = [cv2.addWeighted(target_frame, 1 - weight, other_frame, weight, 0) for weight in weights]
    estimates = track_frames(frames, scene.boxes[0], profile)
    assert not estimates[-1].occluded
    assert estimates[-1].confidence < REVIEW_CONFIDENCE_THRESHOLD
    assert min(estimate.confidence for estimate in estimates[:40]) > REVIEW_CONFIDENCE_THRESHOLD
