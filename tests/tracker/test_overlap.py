import tracemalloc
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.footage import SHARED, needs_shared
from tests.tracker.run.helpers import track_video
from tracker import overlap
from tracker.plan import Keyframe, Plan, Target
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.summary import find_overlap_spans, summarize

LEFT = Box(0, 0, 40, 40)
# A track is written with one character for each row. A capital letter is a keyframe.
BOXES = {
    "l": LEFT,
    "r": Box(100, 0, 40, 40),
    "n": Box(4, 4, 32, 32),  # Nested in LEFT, with an IoU of 0.64.
    "s": Box(10, 10, 12, 12),  # Small, and nested in LEFT.
}


def make_rows(tracks):
    """Return the rows of `tracks`, in which "o" is occluded at LEFT and a space has no row."""
    rows = []
    for target, track in enumerate(tracks):
        for frame, kind in enumerate(track):
            state = State.OCCLUDED if kind == "o" else State.KEYFRAME if kind.isupper() else State.TRACKED
            if kind != " ":
                rows.append(Row(frame, None, target, BOXES.get(kind.lower(), LEFT), 9, 0.99, state))
    return sorted(rows)


def find_overlap_frames(tracks):
    return [
        [frame for span in spans for frame in range(span.start_frame, span.end_frame + 1)]
        for spans in find_overlap_spans(make_rows(tracks), len(tracks))
    ]


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        pytest.param(["Lllll", "Rrlll"], [2, 3, 4], id="one track moves onto the other"),
        pytest.param(["Lllll", "Rrlrr"], [2], id="crossing"),
        pytest.param(["llllL", "lllrR"], [0, 1, 2], id="tracked backward"),
        pytest.param(["Lllll", "Nnnnn"], [], id="nested"),
        pytest.param(["llllL", "nnnnN"], [], id="nested and tracked backward"),
        pytest.param(["Lllll", "Nnnrr"], [], id="nested and then apart"),
        pytest.param(["Lllll", "  Nnr"], [], id="nested from a later keyframe"),
        pytest.param(["Lllll", "Rrsss"], [], id="a small target in front of a large one"),
        pytest.param(["Lllll", "Rroor"], [], id="occluded by the other"),
    ],
)
def test_only_tracks_that_were_apart_and_coincide_overlap(tracks, expected):
    assert find_overlap_frames([*tracks, "    S"]) == [expected, expected, []]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("llrrnsoLR ", max_size=10), min_size=2, max_size=4), st.integers(1, 5))
def test_overlaps_depend_only_on_each_pair_and_not_on_the_block_size(tracks, block_frames):
    expected = [set() for _ in tracks]
    for first, second in permutations(range(len(tracks)), 2):
        expected[first].update(find_overlap_frames([tracks[first], tracks[second]])[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlap, "_MAX_BLOCK_FRAMES", block_frames)
        assert find_overlap_frames(tracks) == list(map(sorted, expected))


def test_memory_is_bounded_when_256_targets_coincide():
    def generate_rows():
        for frame in range(60):
            for target in range(256):
                box = Box(50 * target, 0, 40, 40) if frame == 30 else LEFT
                yield Row(frame, None, target, box, 9, 0.99, State.KEYFRAME if frame == 30 else State.TRACKED)

    tracemalloc.start()
    spans = find_overlap_spans(generate_rows(), 256)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {(span.start_frame, span.end_frame) for by_target in spans for span in by_target} == {
        (0, 29),
        (31, 59),
    }
    assert peak_bytes < 20e6


@needs_shared
def test_a_track_that_ends_on_the_other_face_is_marked():
    boxes = [Box(80, 102, 48, 60), Box(216, 100, 48, 60)]
    plan = Plan(targets=[Target(keyframes=[Keyframe(frame=0, box=box)]) for box in boxes])
    rows = track_video(SHARED / "faults/inputs/two-faces.mp4", plan)
    coincident_frames = {
        first.frame
        for first, second in zip(rows[::2], rows[1::2], strict=True)
        if not (first.state.hidden or second.state.hidden) and first.box.compute_iou(second.box) > 0.51
    }
    last_row = rows[-2]
    assert abs(last_row.box.x - 60) < 20 or last_row.state.hidden or last_row.frame in coincident_frames
    for summary in summarize(plan, rows):
        spans = [span for span in summary.review_spans if span.reason == "target_overlap"]
        assert coincident_frames <= {
            frame for span in spans for frame in range(span.start_frame, span.end_frame + 1)
        }
