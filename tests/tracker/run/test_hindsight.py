from functools import partial
from statistics import mean

import pytest

from tests import footage
from tests.tracker.run.helpers import read_previous_images
from tracker import Tracker
from tracker.evaluation.dataset import read_dataset
from tracker.image import PlanarImage
from tracker.plan import Keyframe, Plan, Target
from tracker.rows import REVIEW_CONFIDENCE_THRESHOLD
from tracker.run import Run
from tracker.run.hindsight import HindsightTracker
from tracker.shapes import Box, State
from tracker.video import open_video
from tracker.video.sample import get_sample_box, write_sample

# The target turns while it is occluded, so that extrapolating its velocity does not find it.
TURN_SCENE = footage.Scene(
    (
        footage.interpolate_boxes((40, 60, 44, 40), (90, 60, 44, 40), 30)
        + footage.interpolate_boxes((90, 60, 44, 40), (200, 170, 44, 40), 30)
        + footage.interpolate_boxes((200, 170, 44, 40), (240, 170, 44, 40), 40),
    ),
    occluded_frames=range(30, 60),
)
DISTRACTOR_SCENE = footage.make_distractor_scene()


def iter_finalized_batches(scene, hindsight, restore_each_frame=False):
    """Yield the estimates that are finalized at each frame of `scene` after the first, then by `flush`."""
    images = [PlanarImage.from_array(frame) for frame in scene.render_frames()]
    tracker = HindsightTracker(images[0], scene.boxes[0], "standard", hindsight)
    for index, image in enumerate(images[1:], 1):
        yield tracker.track_frame(image, partial(read_previous_images, images, index))
        if restore_each_frame:
            tracker = HindsightTracker.from_state(tracker.export_state())
    yield tracker.flush()


def track_scene(scene, hindsight, restore_each_frame=False):
    """Return the estimates of `scene`, indexed by frame number. The keyframe's is None."""
    batches = iter_finalized_batches(scene, hindsight, restore_each_frame)
    return [None] + [estimate for batch in batches for estimate in batch]


def run_job(path, box, profile, **plan_fields):
    """Track `box` from frame 0 of the video at `path`, and return the sorted rows."""
    plan = Plan(profile=profile, targets=[Target(keyframes=[Keyframe(frame=0, box=box)])], **plan_fields)
    with open_video(path) as video:
        return sorted(row for rows in Run(video, plan) for row in rows)


def test_without_hindsight_each_estimate_is_final_immediately_and_unchanged():
    first_frame, *later_frames = TURN_SCENE.render_frames()
    tracker = Tracker(first_frame, TURN_SCENE.boxes[0])
    expected = [[tracker.update(frame)] for frame in later_frames]
    assert list(iter_finalized_batches(TURN_SCENE, hindsight=False)) == [*expected, []]


def test_hindsight_interpolates_the_gap_and_keeps_its_flags_and_psr():
    def compute_gap_iou(estimates):
        return mean(estimates[n].box.compute_iou(TURN_SCENE.boxes[n]) for n in TURN_SCENE.occluded_frames)

    causal = track_scene(TURN_SCENE, hindsight=False)
    revised = track_scene(TURN_SCENE, hindsight=True)
    assert len(revised) == len(TURN_SCENE)
    assert compute_gap_iou(causal) < 0.4
    assert compute_gap_iou(revised) > 0.7
    assert {estimate.state for estimate in revised[31:59]} == {State.OCCLUDED}
    assert [estimate.psr for estimate in revised[31:59]] == [estimate.psr for estimate in causal[31:59]]


def test_hindsight_tracks_backward_to_the_frame_where_the_target_reappeared():
    boxes = [Box(30, 40, 36, 36)] * 30 + footage.interpolate_boxes((560, 400, 36, 36), (500, 400, 36, 36), 90)
    scene = footage.Scene((boxes,), (640, 480), occluded_frames=range(20, 30))

    def find_redetection_frame(hindsight):
        estimates = track_scene(scene, hindsight)
        visible_frames = (n for n in range(30, 120) if not estimates[n].occluded)
        return next(n for n in visible_frames if estimates[n].box.compute_iou(boxes[n]) > 0.5)

    assert find_redetection_frame(hindsight=True) == 30
    assert find_redetection_frame(hindsight=False) > 32


def test_a_distractor_that_was_beside_the_target_is_rejected_and_the_target_is_redetected():
    scene = DISTRACTOR_SCENE
    assert track_scene(scene, hindsight=False)[-1].box.compute_iou(scene.tracks[1][-1]) > 0.7
    estimates = track_scene(scene, hindsight=True)
    assert all(estimate.occluded for estimate in estimates[30:70])
    assert not any(estimate.occluded for estimate in estimates[1:30] + estimates[72:])
    assert min(estimates[n].box.compute_iou(scene.boxes[n]) for n in range(72, len(scene))) > 0.7


@pytest.mark.parametrize("jump_frame", [2, 30])
@pytest.mark.parametrize("dx", [50, 75])
def test_a_target_that_jumps_is_not_rejected_as_a_distractor(jump_frame, dx):
    scene = footage.Scene(([Box(80, 100, 40, 40)] * jump_frame + [Box(80 + dx, 100, 40, 40)] * 50,))
    for estimate in track_scene(scene, hindsight=True)[jump_frame + 2 :]:
        assert not estimate.occluded
        assert estimate.box.compute_iou(scene.boxes[-1]) > 0.7


def test_the_number_of_buffered_estimates_is_bounded():
    scene = footage.Scene(([Box(130, 100, 48, 40)] * 200,), occluded_frames=range(10, 200))
    counts = [len(batch) for batch in iter_finalized_batches(scene, hindsight=True)]
    assert sum(counts) == 199
    assert 0 < counts[-1] <= 150


@pytest.mark.parametrize(
    ("scene", "hindsight"), [(TURN_SCENE, False), (TURN_SCENE, True), (DISTRACTOR_SCENE, True)]
)
def test_the_state_can_be_exported_and_restored_at_any_frame(scene, hindsight):
    assert track_scene(scene, hindsight, restore_each_frame=True) == track_scene(scene, hindsight)


@pytest.mark.parametrize("profile", ["standard", "accurate"])
def test_a_gradual_occlusion_is_flagged_and_the_target_is_recovered(profile, tmp_path):
    path = tmp_path / "sample.mp4"
    write_sample(path)
    rows = run_job(path, get_sample_box(0), profile)
    # Rounding moves the first flag between frames 110 and 113, and the last between 129 and 132.
    assert all(row.state.hidden or row.confidence < REVIEW_CONFIDENCE_THRESHOLD for row in rows[112:114])
    assert all(row.state.hidden for row in rows[114:128])
    assert not any(row.state.hidden for row in rows[:90] + rows[145:])
    assert min(row.box.compute_iou(get_sample_box(row.frame)) for row in rows[145:]) > 0.7


@footage.needs_shared
@pytest.mark.parametrize(
    ("name", "occluded_frame", "visible_frame"),
    [("Jogging-1", 73, 100), ("Jogging-2", 53, 80), ("Girl2", 113, 150), ("Lemming", 345, 400)],
)
def test_natural_occlusions_are_flagged_and_the_target_is_recovered(name, occluded_frame, visible_frame):
    (clip,) = read_dataset(footage.SHARED / "sequences/otb", [name])
    rows = run_job(clip.footage, Box(*clip.boxes[0]), "standard", end_frame=visible_frame)
    assert rows[occluded_frame].state is State.OCCLUDED
    assert rows[visible_frame].state is State.TRACKED
    assert rows[visible_frame].box.compute_iou(Box(*clip.boxes[visible_frame])) > 0.5
