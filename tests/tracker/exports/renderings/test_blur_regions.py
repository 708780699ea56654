"""The regions that a blur covers, and their temporal smoothing."""

from itertools import chain, islice, repeat

import numpy as np
import pytest

from tests.tracker.exports.renderings.helpers import make_row
from tracker.exports.renderings.blur_regions import UNBOUNDED_REGION, compute_blur_regions
from tracker.exports.renderings.blur_smoothing import smooth_regions
from tracker.shapes import Box, State

BOX = Box(140, 100, 40, 40)


def list_regions(rows):
    return [regions[0] for regions in islice(compute_blur_regions(lambda: rows, 0.5, 0), len(rows))]


def smooth_boxes(boxes):
    frames = chain(({0: box} for box in boxes), repeat({}))
    return [regions[0] for regions in islice(smooth_regions(frames, 1), len(boxes))]


def compute_margins(letters):
    """Return each region's margin beyond the padding, above a box that moves right at 4 px per frame."""
    row_types = {
        "k": (State.KEYFRAME, 1.0),
        "S": (State.TRACKED, 1.0),
        "s": (State.TRACKED, 0.9),
        "d": (State.TRACKED, 0.7),
        "o": (State.OCCLUDED, 0.0),
    }
    rows = [
        make_row(frame, BOX._replace(x=4 * frame), row_types[letter][0], confidence=row_types[letter][1])
        for frame, letter in enumerate(letters)
    ]
    return [80 - region.y for region in list_regions(rows)]


def test_occlusion_margin_grows_with_the_time_from_a_visible_row():
    margins = compute_margins("k" + "s" * 9 + "o" * 30 + "s" * 10)
    assert 0 == margins[5] < margins[11] < margins[25] < 300


def test_region_covers_the_target_after_a_low_confidence_drift():
    # The target stays at x = 0, while the box drifts off it and stops on the background.
    boxes = [BOX._replace(x=8 * min(frame, 15)) for frame in range(60)]
    rows = [
        make_row(frame, box, confidence=0.7 if 0 < frame <= 15 else 0.85) for frame, box in enumerate(boxes)
    ]
    assert all(region.intersection(boxes[0]) == boxes[0] for region in list_regions(rows))


def test_drift_decays_faster_at_higher_confidence():
    moderate_confidence, full_confidence = (compute_margins("k" + "d" * 10 + letter * 900) for letter in "sS")
    assert full_confidence[70] < 1 < 40 < moderate_confidence[70]
    assert moderate_confidence[-1] < 1


@pytest.mark.parametrize(
    ("parts", "widened"),
    [
        ("ksdss", [False, True]),  # Tracked forward.
        ("ssdsk", [True, False]),  # Tracked backward.
        ("ksdsk", [False, False]),  # Each side is bounded from its own keyframe.
        ("kdkss", [True, False]),
    ],
)
def test_low_confidence_widens_only_rows_that_it_separates_from_a_keyframe(parts, widened):
    letters = "".join(letter if letter == "k" else letter * 20 for letter in parts)
    margins = compute_margins(letters)
    assert [margins[10] > 0, margins[-10] > 0] == widened


@pytest.mark.parametrize(
    ("states", "expected_unbounded"),
    [("too", [1, 2]), ("oot", [0, 1]), ("toat", [1]), ("tdodd", [2, 3, 4]), ("todlt", [3]), ("tdd", [])],
)
def test_region_is_unbounded_unless_the_target_is_visible_on_both_sides(states, expected_unbounded):
    state = {"o": State.OCCLUDED, "l": State.LOST}
    rows = [
        make_row(
            frame,
            None if letter == "a" else BOX,
            state.get(letter, State.TRACKED),
            confidence=float(letter != "d"),
        )
        for frame, letter in enumerate(states)
    ]
    assert [
        frame for frame, region in enumerate(list_regions(rows)) if region == UNBOUNDED_REGION
    ] == expected_unbounded


@pytest.mark.parametrize(("state", "expected_unbounded"), [(State.TRACKED, 10), (State.KEYFRAME, 4)])
def test_brief_detection_ends_an_occlusion_only_if_it_is_a_keyframe(state, expected_unbounded):
    states = [State.KEYFRAME] + [State.OCCLUDED] * 4 + [state] * 2 + [State.OCCLUDED] * 4
    assert (
        list_regions([make_row(frame, BOX, each) for frame, each in enumerate(states)]).count(
            UNBOUNDED_REGION
        )
        == expected_unbounded
    )


def test_smoothing_removes_jitter_and_contains_every_region():
    random = np.random.default_rng(0)
    boxes = [Box(*(BOX + random.uniform(-5, 5, 4)).tolist()) for _ in range(200)]
    smoothed = smooth_boxes(boxes)
    for box, region in zip(boxes, smoothed, strict=True):
        assert region.intersection(box) == pytest.approx(box)
    original_jitter, smoothed_jitter = (np.abs(np.diff(each, 2, axis=0)).mean() for each in (boxes, smoothed))
    assert smoothed_jitter < original_jitter / 5


def test_smoothing_keeps_uniform_motion_and_absent_and_unbounded_regions():
    boxes = [BOX._replace(x=7 * frame) for frame in range(40)] + [None, UNBOUNDED_REGION, BOX]
    smoothed = smooth_boxes(boxes)
    assert smoothed[20] == pytest.approx(boxes[20])
    assert smoothed[40:42] == [None, UNBOUNDED_REGION]
    assert smoothed[42].intersection(BOX) == pytest.approx(BOX)
