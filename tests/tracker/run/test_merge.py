import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.corrections import find_correct_rows
from benchmarks.keyframes import METHODS, compute_auc
from tests import footage
from tests.footage import SHARED, interpolate_boxes, needs_shared
from tests.tracker.run.helpers import compute_min_iou, make_plan, track_video
from tracker.estimate import Estimate
from tracker.evaluation.dataset import read_dataset
from tracker.plan import Keyframe, Plan, Target
from tracker.run.merge import merge_tracks
from tracker.shapes import Box, State

TRUTH = footage.make_curved_trajectory(61)
FRAME_BOX = Box(0, 0, *footage.SIZE)


def merge(forward, backward):
    return [estimate for estimate, _ in merge_tracks(forward, backward, FRAME_BOX)]


def make_estimates(boxes, confidence=0.9, state=State.TRACKED):
    return [Estimate(box, 10.0, confidence, state) for box in boxes]


def make_static_estimates(box, count, state=State.TRACKED):
    return make_estimates([box] * count, 0.4, state)


def compute_max_step(merged):
    return np.abs(np.diff([estimate.box for estimate in merged], axis=0)).max()


def compute_ious(merged):
    return [estimate.box.compute_iou(box) for estimate, box in zip(merged, TRUTH, strict=True)]


def test_drift_is_removed_with_no_jump_at_either_keyframe():
    def add_drift(fractions):
        return [
            Box(x + 14 * s, y - 9 * s, w + 10 * s, h)
            for (x, y, w, h), s in zip(TRUTH, fractions, strict=True)
        ]

    progress = np.linspace(0, 1, 61)
    forward, backward = make_estimates(add_drift(progress)), make_estimates(add_drift(progress[::-1]))
    merged = merge(forward, backward)
    assert min(compute_ious(merged)) > 0.7 > 0.5 > min(compute_ious(forward))
    assert min(compute_ious(merged)[n] for n in (1, -2)) > 0.97
    assert {estimate.state for estimate in merged} == {State.TRACKED}


@pytest.mark.parametrize("step", [1, -1])
def test_a_track_that_reaches_the_other_keyframe_wins_over_a_confident_one_that_does_not(step):
    right = make_estimates(TRUTH, confidence=0.7)[::step]
    wrong = make_estimates(TRUTH[::step][-5:-4] * 56 + TRUTH[::step][-5:])
    merged = merge(right, wrong) if step == 1 else merge(wrong[::-1], right[::-1])
    assert min(compute_ious(merged)) > 0.5
    assert min(compute_ious(merged)[::step][:30]) > 0.99


def test_where_both_lose_the_target_the_gap_is_filled_and_flagged():
    forward = make_estimates(TRUTH[:25]) + make_static_estimates(TRUTH[24], 36, State.OCCLUDED)
    backward = make_static_estimates(TRUTH[36], 36, State.LOST) + make_estimates(TRUTH[36:])
    merged = merge(forward, backward)
    assert [n for n, estimate in enumerate(merged) if estimate.state is State.OCCLUDED] == list(range(25, 36))
    assert min(compute_ious(merged)) > 0.8


def test_tracks_that_never_meet_are_connected_by_occluded_rows():
    first, second = Box(0, 0, 40, 40), Box(200, 0, 40, 40)
    merged = merge(make_static_estimates(first, 61), make_static_estimates(second, 61))
    assert compute_max_step(merged) < 20
    for estimate in merged:
        assert estimate.occluded == (
            max(estimate.box.compute_iou(first), estimate.box.compute_iou(second)) < 0.999
        )


def test_the_shortest_merge_is_one_frame():
    boxes = interpolate_boxes((0, 0, 40, 40), (300, 0, 40, 40), 3)
    assert merge(make_static_estimates(boxes[0], 3), make_static_estimates(boxes[2], 3))[
        1
    ].box == pytest.approx(boxes[1])


def test_a_correction_repairs_a_track_that_jumped_away(tmp_path):
    before, after = (
        interpolate_boxes((30, 40, 40, 40), (60, 50, 40, 40), 30),
        interpolate_boxes((230, 170, 40, 40), (200, 150, 40, 40), 30),
    )
    scene = footage.Scene((before + after,))
    rows = track_video(scene.write(tmp_path / "cut.mp4"), make_plan(scene, [0, 59], profile="paper"))
    assert compute_min_iou([row for row in rows if not row.state.hidden], scene) > 0.7
    assert compute_min_iou(rows[:20] + rows[40:], scene) > 0.7


def test_frames_on_which_visible_tracks_differ_are_flagged_with_a_low_confidence():
    forward = make_estimates(TRUTH, confidence=0.99)
    backward = make_estimates(TRUTH, confidence=0.99)
    for index in range(20, 40):
        elsewhere = TRUTH[index]._replace(x=TRUTH[index].x + 100)
        backward[index] = Estimate(elsewhere, 10.0, 0.99, State.TRACKED if index < 30 else State.OCCLUDED)
    merged = merge_tracks(forward, backward, FRAME_BOX)
    assert [index for index, result in enumerate(merged) if result.passes_disagree] == list(range(20, 30))
    assert all((estimate.confidence < 0.8) == passes_disagree for estimate, passes_disagree in merged)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("end", [(-45, 100), (305, 100), (130, -45), (130, 225)])
def test_a_truncated_keyframe_does_not_spread_its_size(end, step):
    whole_boxes = interpolate_boxes((130, 100, 60, 60), (*end, 60, 60), 41)
    keyframe_box = whole_boxes[-1].intersection(FRAME_BOX)
    part_boxes = [
        keyframe_box._replace(x=keyframe_box.x + box.x - end[0], y=keyframe_box.y + box.y - end[1])
        for box in whole_boxes
    ]
    tracks = [make_estimates(boxes)[::step] for boxes in (whole_boxes, part_boxes)]
    merged = merge_tracks(*tracks[::step], FRAME_BOX)[::step]
    for (estimate, passes_disagree), box in zip(merged, whole_boxes, strict=True):
        assert estimate.box == pytest.approx(box.intersection(FRAME_BOX))
        assert not (passes_disagree or estimate.occluded)


BOXES = st.builds(
    Box,
    *[st.integers(-3, 17).map(lambda value: value * 20.0)] * 2,
    *[st.sampled_from([2.0, 40.0, 320.0])] * 2,
)
ESTIMATES = st.builds(
    Estimate, BOXES, st.just(9.0), st.floats(0, 1), st.sampled_from([State.TRACKED, State.LOST])
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(ESTIMATES, ESTIMATES), min_size=3, max_size=6))
def test_any_two_tracks_merge_into_valid_boxes(pairs):
    merged = merge_tracks(*zip(*pairs, strict=True), FRAME_BOX)
    assert len(merged) == len(pairs)
    for estimate, passes_disagree in merged:
        estimate.box.check()
        assert not (passes_disagree and estimate.occluded)


@needs_shared
def test_a_correction_at_the_border_leaves_no_correct_row_wrong_and_unmarked():
    path = SHARED / "sequences/validation/davis-bmx-bumps/video.mp4"
    keyframes = [Keyframe(frame=0, box=Box(515, 164, 218, 235)), Keyframe(frame=35, box=Box(0, 249, 63, 109))]
    (clip,) = read_dataset(SHARED / "sequences/validation", ["davis-bmx-bumps"])
    before, after = (
        track_video(path, Plan(targets=[Target(keyframes=keyframes[:count])], end_frame=35))
        for count in (1, 2)
    )
    spoiled = find_correct_rows(clip.boxes[:36], before) & ~find_correct_rows(clip.boxes[:36], after)
    assert all(after[frame].needs_review or after[frame].state.hidden for frame in np.flatnonzero(spoiled))


@pytest.mark.slow
@needs_shared
def test_on_real_footage_merging_beats_interpolating_and_restarting():
    clips = read_dataset(SHARED / "sequences/otb", ["Couple", "Skiing", "DragonBaby", "Ironman"])
    interpolated, restarted, merged = (
        np.mean([compute_auc(clip, method) for clip in clips]) for method in METHODS.values()
    )
    assert merged > max(interpolated, restarted)
