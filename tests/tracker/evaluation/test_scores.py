import subprocess
import sys

import numpy as np
import pytest

from tests.footage import SHARED, needs_shared
from tracker.evaluation.dataset import read_dataset
from tracker.evaluation.evaluate import evaluate
from tracker.evaluation.protocols import list_starts
from tracker.evaluation.resets import (
    Segment,
    compute_expected_overlaps,
    estimate_eao_range,
    pool_reset_scores,
    score_resets,
)
from tracker.evaluation.scores import Trajectory, average_scores, score_clip, score_confidence_bins

PUBLISHED = {
    "KCF": (0.414, 0.628),
    "SAMF": (0.510, 0.714),
    "Staple": (0.549, 0.737),
    "MUSTer": (0.553, 0.755),
    "ECO-HC": (0.613, 0.813),
    "LADCF-HC": (0.637, 0.830),
    "ECO": (0.676, 0.896),
}
# Boxes with an IoU of 1, 0.5 and 0 against the ground truth.
EXACT = (0, 0, 10, 10)
HALF = (0, 0, 5, 10)
MISS = (50, 0, 10, 10)


@pytest.fixture
def make_clip(tmp_path):
    def make_clip(length, absent=(), occluded_fraction=None):
        lines = ["NaN,NaN,NaN,NaN" if frame in absent else "0,0,10,10" for frame in range(length)]
        (tmp_path / "groundtruth.txt").write_text("\n".join(lines))
        if occluded_fraction:
            (tmp_path / "cover.txt").write_text("\n".join(map(str, occluded_fraction)))
        return read_dataset(tmp_path)[0]

    return make_clip


def make_trajectory(boxes, flagged=(), start=0, confidence=None):
    return Trajectory(start, np.array(boxes, float), np.isin(np.arange(len(boxes)), flagged), confidence)


@needs_shared
def test_published_trackers_get_their_known_scores():
    directories = [SHARED / "published" / name for name in PUBLISHED]
    report = evaluate(read_dataset(SHARED / "sequences/otb"), result_directories=directories)
    for name, scores in report["protocols"]["ope"].items():
        assert (scores["auc"], scores["precision"]) == pytest.approx(PUBLISHED[name], abs=0.001)
        assert len(scores["attributes"]) == 11


def test_curves_leave_out_absent_frames(make_clip):
    scores = score_clip(make_clip(5, absent=[4]), [make_trajectory([MISS, EXACT, HALF, MISS, EXACT])])
    assert scores["auc"] == pytest.approx((20 + 20 + 10 + 0) / 21 / 4)
    assert scores["precision"] == 3 / 4
    assert scores["silent_misses"] == 2 / 5


def test_flag_scores(make_clip):
    occluded_clip = make_clip(8, occluded_fraction=[0, 0, 0, 0.5, 0.9, 1, 1, 0])
    scores = score_clip(
        occluded_clip,
        [make_trajectory([EXACT, EXACT, EXACT, EXACT, EXACT, MISS, MISS, HALF], flagged=[2, 3, 4, 5, 7])],
    )
    assert (scores["false_alarms"], scores["hidden_flagged"], scores["silent_misses"]) == (
        1 / 3,
        2 / 3,
        1 / 8,
    )


@pytest.mark.parametrize(("found", "recovered"), [(2, 1), (1, 0)])
def test_recovery_is_judged_from_ten_frames_after_the_occlusion(make_clip, found, recovered):
    boxes = [EXACT] * 11 + [MISS] * (4 - found) + [HALF] * found
    assert (
        score_clip(make_clip(15, occluded_fraction=[0, 0.1]), [make_trajectory(boxes)])["recovered"]
        == recovered
    )


def test_starts_are_pooled_by_frame_and_clips_are_averaged(make_clip):
    pooled = score_clip(make_clip(6), [make_trajectory([EXACT] * 6), make_trajectory([EXACT, MISS], start=4)])
    hidden = score_clip(make_clip(2, occluded_fraction=[0, 1]), [make_trajectory([EXACT, MISS], flagged=[1])])
    assert pooled["precision"] == 7 / 8
    assert average_scores([pooled, hidden])["precision"] == (7 / 8 + 1 / 2) / 2
    assert average_scores([pooled, hidden])["hidden_flagged"] == 1


@pytest.mark.parametrize(
    ("misses", "flagged", "handled"),
    [(2, range(18, 29), 1), (3, range(20, 30), 0), (0, range(17, 30), 0), (0, range(20, 28), 0)],
    ids=["at each limit", "often off", "often flagged", "absence unflagged"],
)
def test_handled(make_clip, misses, flagged, handled):
    run = make_trajectory([EXACT] * (20 - misses) + [MISS] * (10 + misses), flagged)
    assert score_clip(make_clip(30, absent=range(20, 30)), [run])["handled"] == handled


def test_a_small_target_is_handled_at_a_lower_iou(make_clip):
    first_boxes = EXACT, (0, 0, 20, 10)
    assert [
        score_clip(make_clip(9), [make_trajectory([first] + [HALF] * 8)])["handled"] for first in first_boxes
    ] == [1, 0]


def test_marks_are_flags_and_merged_review_spans_and_are_pooled_over_frames(make_clip):
    confidence = np.array([1, 0.5, 0.9, 0.5, 0.9, 0.9, 0.1, 0.8])
    run = make_trajectory(
        [EXACT, MISS, EXACT, MISS, EXACT, MISS, EXACT, HALF], flagged=[6], confidence=confidence
    )
    assert np.flatnonzero(run.marked).tolist() == [1, 2, 3, 6]
    first = score_clip(make_clip(8, absent=[6]), [run])
    second = score_clip(make_clip(2), [make_trajectory([EXACT, MISS], confidence=np.ones(2))])
    names = "wrong_marked", "right_marked", "confident_right", "right_confident"
    assert [first[name] for name in names] == [3 / 4, 1 / 4, 4 / 5, 1]
    assert [average_scores([first, second])[name] for name in names] == pytest.approx(
        [3 / 5, 1 / 5, 5 / 7, 1]
    )


def test_confidence_bins(make_clip):
    run = make_trajectory([EXACT, EXACT, HALF, EXACT, MISS], confidence=np.array([1, 1, 0.8, 0.1, 0]))
    low, *middle, high = score_confidence_bins([(make_clip(5, absent=[3]), run)])
    assert (low["rows"], low["right"], high["rows"], high["right"], high["touching"]) == (2, 0, 2, 0.5, 1)
    assert [scores["rows"] for scores in middle] == [0, 0, 0]


def test_temporal_starts_are_the_otb_toolkits(make_clip):
    last = 350 - 19
    expected = [*np.floor(np.arange(1, last, last / 19)), last]
    assert [start.frame + 1 for start in list_starts(make_clip(350), "tre")] == expected


def test_no_start_is_on_an_absent_frame(make_clip):
    clip_with_gaps = make_clip(60, absent=[0, *range(10, 30)])
    assert list_starts(clip_with_gaps, "ope")[0].frame == 1
    assert all(clip_with_gaps.present[start.frame] for start in list_starts(clip_with_gaps, "tre"))


def test_spatial_starts_shift_and_scale_by_tenths(make_clip):
    boxes = [start.box for start in list_starts(make_clip(3), "sre")]
    assert len(set(boxes)) == 12
    assert (boxes[0], boxes[4], boxes[8], boxes[11]) == (
        (-1, 0, 10, 10),
        (-1, -1, 11, 11),
        (1, 1, 8, 8),
        (-1, -1, 12, 12),
    )


def test_accuracy_skips_the_burn_in_and_weighs_clips_by_length():
    first = score_resets(
        40, [[Segment(np.array([1.0] * 10 + [0.6, 0.6, 0]), True), Segment(np.ones(5), False)]]
    )
    second = score_resets(120, [[Segment(np.full(120, 0.8), False)]])
    assert (first["accuracy"], first["failures"]) == (pytest.approx(0.4), 1)
    assert pool_reset_scores([first, second]) == pytest.approx(
        {"accuracy": 0.7, "failures": 1, "robustness": 0.625}
    )


def test_a_failure_counts_as_zeros_and_a_finished_run_drops_out():
    failed, finished = Segment(np.array([1, 0.8, 0]), True), Segment(np.array([1, 0.6, 0.4, 0.5]), False)
    curve = compute_expected_overlaps([[[failed]], [[finished]]], 5)
    assert curve == pytest.approx([1, (0.8 + 0.6) / 2, (0.4 + 0.5) / 2, (0.8 / 3 + 0.5) / 2, 0.2])


def test_the_eao_range_holds_about_half_of_the_clips():
    lengths = np.random.default_rng(0).lognormal(5.5, 0.6, 400).astype(int).tolist()
    low, high = estimate_eao_range(lengths)
    assert np.mean([low <= length <= high for length in lengths]) == pytest.approx(0.5, abs=0.07)
    assert estimate_eao_range([1]) == (1, 1)


def test_scoring_result_files_does_not_wait_for_the_tracker_to_load():
    code = "import sys, tracker.evaluation.evaluate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tracker.evaluation.scores" in modules and "numba" not in modules
