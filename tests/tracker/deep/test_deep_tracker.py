"""The `deep` profile with the real model."""

import cv2
import numpy as np
import pytest

from tests import footage
from tests.deep_model import needs_model
from tests.tracker.run.helpers import compute_min_iou, make_plan, track_video
from tracker import Tracker
from tracker.deep.network import Network
from tracker.rows import REVIEW_CONFIDENCE_THRESHOLD
from tracker.run import Run
from tracker.shapes import Box, State
from tracker.video import open_video

pytestmark = needs_model

EMPTY_FRAME = footage.Scene(([Box(-99, -99, 9, 9)],)).render_frame(0)


def track_frames(frames, box):
    """Initialize on `box` in the first of `frames`, and return the estimates of the others."""
    first_frame, *later_frames = frames
    return list(map(Tracker(first_frame, box, "deep").update, later_frames))


def render_rotating_ellipse(count=40):
    """Return `count` frames and boxes of an ellipse that rotates from horizontal to vertical."""
    frames = []
    boxes = []
    for number in range(count):
        mask = np.zeros(EMPTY_FRAME.shape[:2], np.uint8)
        angle = 90 * number / (count - 1)
        cv2.ellipse(mask, (110 + 2 * number, 130), (46, 14), angle, 0, 360, 1, -1)
        frames.append(np.where(mask[..., None], np.uint8([30, 130, 240]), EMPTY_FRAME))
        boxes.append(Box(*cv2.boundingRect(mask)))
    return frames, boxes


@pytest.fixture
def inferences(monkeypatch):
    """A list with one entry for each crop that the network has encoded."""
    calls = []
    encode_image = Network.encode_image

    def record_and_encode(*arguments):
        calls.append(None)
        return encode_image(*arguments)

    monkeypatch.setattr(Network, "encode_image", record_and_encode)
    return calls


def test_the_box_follows_a_change_of_shape():
    frames, boxes = render_rotating_ellipse()
    estimates = track_frames(frames, boxes[0])
    ious = [estimate.box.compute_iou(box) for estimate, box in zip(estimates, boxes[1:], strict=True)]
    assert min(ious) > 0.5
    assert ious[-1] > 0.7
    assert not any(estimate.occluded for estimate in estimates)


@pytest.mark.slow
def test_hindsight_interpolates_each_correction_over_earlier_frames(tmp_path):
    frames, boxes = render_rotating_ellipse()
    path = footage.write_video(tmp_path / "ellipse.mp4", frames)
    scene = footage.Scene((boxes,))

    def compute_mean_iou(hindsight):
        rows = track_video(path, make_plan(scene, [0], profile="deep", hindsight=hindsight))
        return np.mean([row.box.compute_iou(boxes[row.frame]) for row in rows])

    assert compute_mean_iou(hindsight=True) > compute_mean_iou(hindsight=False) + 0.01


def test_a_static_target_does_not_drift_and_needs_few_inferences_and_no_review(inferences):
    scene = footage.make_static_scene()
    estimates = track_frames([scene.render_frame(0)] * 150, scene.boxes[0])
    assert np.abs(np.array([estimate.box for estimate in estimates]) - scene.boxes[0]).max() < 0.5
    assert min(estimate.confidence for estimate in estimates) >= REVIEW_CONFIDENCE_THRESHOLD
    assert len(inferences) <= 10


def test_an_occluded_target_is_flagged_and_redetected():
    scene = footage.make_occlusion_scene(70)
    estimates = [None, *track_frames(scene.render_frames(), scene.boxes[0])]
    assert all(estimates[number].occluded for number in scene.occluded_frames[1:])
    assert max(estimates[number].confidence for number in scene.occluded_frames) < REVIEW_CONFIDENCE_THRESHOLD
    for number in (
        *range(1, scene.occluded_frames.start),
        *range(scene.occluded_frames.stop + 6, len(scene)),
    ):
        assert estimates[number].state is State.TRACKED
        assert estimates[number].box.compute_iou(scene.boxes[number]) > 0.7


def test_a_distractor_that_was_visible_before_the_occlusion_is_rejected():
    tracks = [Box(90, 100, 40, 36)] * 50, [Box(165, 100, 40, 36)] * 50
    scene = footage.Scene(tracks, occluded_frames=range(12, 40), identical_targets=True)
    estimates = [None, *track_frames(scene.render_frames(), scene.boxes[0])]
    assert all(estimates[number].occluded for number in scene.occluded_frames[1:])
    assert not estimates[-1].occluded
    assert estimates[-1].box.compute_iou(scene.boxes[-1]) > 0.7


def test_a_fast_target_at_constant_velocity_needs_no_inference_on_some_frames(inferences):
    scene = footage.Scene(
        (footage.interpolate_boxes((10, 100, 20, 20), (790, 120, 20, 20), 40),), size=(840, 240)
    )
    assert track_frames(scene.render_frames(), scene.boxes[0])[-1].box.compute_iou(scene.boxes[-1]) > 0.6
    assert len(inferences) < 30


@pytest.mark.slow
def test_inference_backs_off_and_the_state_does_not_grow_while_the_target_is_absent(inferences):
    scene = footage.make_static_scene()
    tracker = Tracker(scene.render_frame(0), scene.boxes[0], "deep")
    for number in range(5):
        tracker.update(scene.render_frame(number))
    state_bytes = sum(array.nbytes for array in tracker.export_state().values())
    estimates = [tracker.update(EMPTY_FRAME) for _ in range(200)]
    assert all(estimate.occluded for estimate in estimates[1:])
    assert estimates[-1].state is State.LOST
    assert len(inferences) < 50
    assert sum(array.nbytes for array in tracker.export_state().values()) == state_bytes


def test_a_cut_loses_the_target():
    scene = footage.make_moving_scene(30)
    other_shot = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)
    other_shot = cv2.resize(other_shot, footage.SIZE, interpolation=cv2.INTER_CUBIC)
    estimates = track_frames([*map(scene.render_frame, range(10)), *[other_shot] * 10], scene.boxes[0])
    assert [estimate.state for estimate in estimates] == [State.TRACKED] * 9 + [State.LOST] * 10


@pytest.mark.parametrize(
    "box", [(0, 0, 320, 240), (-30, -20, 40, 30), (318, 238, 50, 50), (150, 60, 2, 2), (5, 100, 310, 2)]
)
def test_extreme_boxes_on_gray_frames_give_finite_boxes(box):
    frames = [frame[..., 1] for frame in footage.make_moving_scene(6).render_frames()]
    for estimate in track_frames(frames, box):
        estimate.box.check()
        assert 0 <= estimate.confidence <= 1


@pytest.mark.slow
def test_two_targets_in_both_directions_give_the_same_rows_after_a_resume(tmp_path):
    scene = footage.Scene(footage.make_two_target_scene(44).tracks, occluded_frames=range(14, 20))
    path = scene.write(tmp_path / "clip.mp4")
    plan = make_plan(scene, [4], [30], profile="deep", direction="both")
    rows = []
    checkpoints = []
    with open_video(path) as video:
        run = Run(video, plan)
        for batch in run:
            rows += batch
            checkpoints.append((len(rows), run.checkpoint()))
    assert len(rows) == 2 * len(scene)
    assert compute_min_iou([row for row in rows if not row.state.hidden], scene) > 0.5
    row_count, checkpoint = checkpoints[len(checkpoints) // 3]
    with open_video(path, threads=1) as video:
        assert [row for batch in Run(video, plan, checkpoint) for row in batch] == rows[row_count:]


def test_a_restored_tracker_resumes_bit_for_bit_from_any_frame():
    scene = footage.make_occlusion_scene(30, occluded_frames=range(10, 16))
    tracker = Tracker(scene.render_frame(0), scene.boxes[0], "deep")
    restored = Tracker.from_state(tracker.export_state())
    for frame in scene.render_frames():
        assert restored.update(frame) == tracker.update(frame)
        restored = Tracker.from_state(restored.export_state())
