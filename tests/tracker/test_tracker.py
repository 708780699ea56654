import io
from dataclasses import replace
from math import isfinite
from statistics import mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import footage
from tracker import Tracker
from tracker.errors import InvalidBoxError, InvalidFrameError, UnknownProfileError
from tracker.image import PlanarImage
from tracker.profiles import FILTER_PROFILES, STANDARD
from tracker.shapes import Box, State

every_profile = pytest.mark.parametrize("profile", FILTER_PROFILES)
redetecting_profiles = pytest.mark.parametrize("profile", ["standard", "accurate"])


def track_scene(scene, profile):
    """Return an estimate for each frame of `scene`, including the initial frame."""
    return list(map(Tracker(scene.render_frame(0), scene.boxes[0], profile).update, scene.render_frames()))


def compute_ious(estimates, boxes):
    return [estimate.box.compute_iou(box) for estimate, box in zip(estimates, boxes, strict=True)]


@every_profile
def test_gray_frames_are_tracked(profile):
    scene = footage.make_moving_scene(30)
    frames = [frame[..., 1] for frame in scene.render_frames()]
    assert (
        min(compute_ious(map(Tracker(frames[0], scene.boxes[0], profile).update, frames), scene.boxes)) > 0.7
    )


@every_profile
@pytest.mark.parametrize("noise", [0, 3])
def test_static_target_drifts_less_than_half_a_pixel(profile, noise):
    scene = footage.make_static_scene()
    rng = np.random.default_rng(0)
    frames = [
        (scene.render_frame(0) + rng.normal(0, noise, (240, 320, 3))).clip(0, 255).astype("u1")
        for _ in range(7)
    ]
    tracker = Tracker(frames[0], scene.boxes[0], profile)
    estimates = [tracker.update(frames[number % 7]) for number in range(300)]
    assert np.abs(np.array([estimate.box for estimate in estimates]) - scene.boxes[0]).max() < 0.5
    assert {estimate.state for estimate in estimates} == {State.TRACKED}


@every_profile
def test_translation_filter_is_not_updated_during_an_occlusion(profile):
    def export_filter_state():
        return {name: array for name, array in tracker.export_state().items() if "appearance.filter" in name}

    scene = footage.make_moving_scene(10)
    rng = np.random.default_rng(0)
    tracker = Tracker(scene.render_frame(0), scene.boxes[0], profile)
    initial_state = export_filter_state()
    visible_psrs = [tracker.update(frame).psr for frame in scene.render_frames()]
    trained_state = export_filter_state()
    occluded_estimates = [tracker.update(rng.integers(100, 104, (240, 320, 3), np.uint8)) for _ in range(3)]
    assert all(estimate.occluded and estimate.psr < min(visible_psrs) / 2 for estimate in occluded_estimates)
    assert all(np.array_equal(array, trained_state[name]) for name, array in export_filter_state().items())
    assert not all(np.array_equal(array, initial_state[name]) for name, array in trained_state.items())


@redetecting_profiles
def test_target_that_exits_is_lost_then_redetected_at_the_opposite_border(profile):
    leaving = footage.interpolate_boxes((80, 100, 48, 40), (-70, 100, 48, 40), 40)
    returning = footage.interpolate_boxes((640, 380, 48, 40), (520, 380, 48, 40), 30)
    boxes = leaving + leaving[-1:] * 40 + returning + returning[-1:] * 70
    estimates = track_scene(footage.Scene((boxes,), (640, 480)), profile)
    assert {(estimate.state, estimate.box) for estimate in estimates[40:80]} == {
        (State.LOST, estimates[40].box)
    }
    assert max(estimate.confidence for estimate in estimates[40:80]) < 0.5
    assert {estimate.state for estimate in estimates[-20:]} == {State.TRACKED}
    assert min(compute_ious(estimates[-20:], boxes[-20:])) > 0.6


@redetecting_profiles
def test_long_occlusion_changes_the_state_from_occluded_to_lost(profile):
    scene = footage.Scene(([Box(130, 100, 48, 40)] * 170,), occluded_frames=range(20, 170))
    states = [estimate.state for estimate in track_scene(scene, profile)]
    assert (set(states[22:135]), set(states[145:])) == ({State.OCCLUDED}, {State.LOST})


@redetecting_profiles
def test_abrupt_displacement_is_tracked(profile):
    boxes = [Box(60, 100, 40, 40)] * 20 + [Box(150, 110, 40, 40)] * 20
    assert mean(compute_ious(track_scene(footage.Scene((boxes,)), profile)[26:], boxes[26:])) > 0.8


@every_profile
@pytest.mark.parametrize("export_frame", [0, 20, 36, 44, 51])
def test_restored_tracker_resumes_bit_for_bit(profile, export_frame):
    scene = footage.make_occlusion_scene(60)
    frames = list(scene.render_frames())
    tracker = Tracker(frames[0], scene.boxes[0], profile)
    for frame in frames[:export_frame]:
        tracker.update(frame)
    np.savez(file := io.BytesIO(), **tracker.export_state())
    restored = Tracker.from_state(dict(np.load(io.BytesIO(file.getvalue()))))
    assert list(map(restored.update, frames[export_frame:])) == list(
        map(tracker.update, frames[export_frame:])
    )


sides = st.sampled_from([2, 2.5, 5, 30, 500, 99_000])


@every_profile
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    sides, sides, st.floats(0, 1), st.sampled_from([(2, 2), (3, 200), (121, 161)]), st.sampled_from([1, 256])
)
def test_any_box_on_any_frame_gives_finite_estimates(profile, width, height, outside, size, levels):
    rng = np.random.default_rng(0)
    frames = [rng.integers(0, levels, (*size, 3), np.uint8) for _ in range(8)]
    tracker = Tracker(
        frames[0], (int((2 - width) * outside), int((2 - height) * outside), width, height), profile
    )
    for box, psr, confidence, *_ in map(tracker.update, frames):
        assert all(map(isfinite, (*box, psr)))
        assert min(box.width, box.height) > 0
        assert 0 <= confidence <= 1


def test_fortran_ordered_and_read_only_frames_give_the_same_estimates():
    scene = footage.make_moving_scene(5)
    frames = [np.asfortranarray(frame) for frame in scene.render_frames()]
    read_only = [np.frombuffer(frame.tobytes(), np.uint8).reshape(frame.shape) for frame in frames]
    for variant in (frames, read_only):
        assert list(map(Tracker(variant[0], np.array(scene.boxes[0])).update, variant)) == track_scene(
            scene, "standard"
        )


FRAME = np.zeros((40, 60, 3), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((None, (1, 1, 9, 9)), InvalidFrameError, "not NoneType"),
        ((FRAME.astype(float), (1, 1, 9, 9)), InvalidFrameError, "float64"),
        ((FRAME[..., :2], (1, 1, 9, 9)), InvalidFrameError, "shape"),
        ((FRAME, (1, 1, 9)), InvalidBoxError, "four numbers"),
        ((FRAME, "1199"), InvalidBoxError, "four numbers"),
        ((FRAME, (1, 1, 0, 9)), InvalidBoxError, "positive"),
        ((FRAME, (1, 1, float("nan"), 9)), InvalidBoxError, "finite"),
        ((FRAME, (59, 1, 9, 9)), InvalidBoxError, "60 x 40 frame"),
        ((FRAME, (1, 1, 9, 9), "fast"), UnknownProfileError, "paper, standard, accurate"),
    ],
)
def test_invalid_arguments_raise_errors_that_name_the_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Tracker(*arguments)


def test_frame_of_another_size_is_rejected():
    with pytest.raises(InvalidFrameError, match="30 x 40; expected 60 x 40"):
        Tracker(FRAME, (1, 1, 9, 9)).update(FRAME[:, :30])


@redetecting_profiles
def test_skipped_frames_are_not_detected_as_a_cut(profile):
    scene = footage.make_static_scene()
    other_shot = PlanarImage.from_array(
        footage.Scene(([Box(-99, -99, 9, 9)],), background_seed=1).render_frame(0)
    )
    tracker = Tracker(scene.render_frame(0), scene.boxes[0], profile)
    skipping_tracker = tracker.copy_with_state(tracker.export_state())
    skipping_tracker.skip_to_frame(other_shot)
    assert tracker.update(other_shot).cut
    assert not skipping_tracker.update(other_shot).cut


def test_low_confidence_marks_a_visible_target_as_occluded():
    scene = footage.make_moving_scene()
    strict_profile = replace(STANDARD, min_confidence=1.0)
    default_estimates = track_scene(scene, STANDARD)[1:]
    strict_estimates = track_scene(scene, strict_profile)[1:]
    assert {estimate.state for estimate in default_estimates} == {State.TRACKED}
    assert strict_estimates == [estimate._replace(state=State.OCCLUDED) for estimate in default_estimates]
