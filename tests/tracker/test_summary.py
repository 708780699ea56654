import pytest

from tracker.plan import Keyframe, Plan, Target
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.summary import Span, summarize, summarize_target

BOX = Box(0, 0, 9, 9)
# A track is written with one character for each row: its confidence, state and `passes_disagree`.
ROW_FIELDS = {
    "K": (1, State.KEYFRAME),
    ".": (0.8, State.TRACKED),
    "?": (0.79, State.TRACKED),
    "d": (0.5, State.TRACKED, True),
    "o": (0.1, State.OCCLUDED),
    "a": (0, State.ABSENT),
}


def summarize_tracks(*tracks):
    targets = [
        Target(keyframes=[Keyframe(frame=frame, box=BOX) for frame, kind in enumerate(track) if kind == "K"])
        for track in tracks
    ]
    rows = [
        Row(frame, None, target, BOX, None, *ROW_FIELDS[kind])
        for target, track in enumerate(tracks)
        for frame, kind in enumerate(track)
    ]
    return summarize(Plan(targets=targets), sorted(rows))


def to_tuples(spans):
    return [tuple(span.model_dump().values()) for span in spans]


def make_spans(*bounds):
    return [Span(start_frame=start, end_frame=end) for start, end in bounds]


@pytest.mark.parametrize(
    ("track", "expected"),
    [
        ("K...oo.", []),
        ("K??.?.....?", [(1, 10)]),
        ("K?......?", [(1, 1), (8, 8)]),
        ("K?o?.o.?", [(1, 1), (3, 3), (7, 7)]),
        ("K?K?.?aa", [(1, 1), (3, 5)]),
    ],
)
def test_nearby_review_spans_merge_except_across_a_hidden_row_or_a_keyframe(track, expected):
    assert to_tuples(summarize_tracks(track)[0].review_spans) == [
        (*span, "low_confidence") for span in expected
    ]


def test_each_target_is_counted_separately():
    first, second = summarize_tracks("K.ooaa", "K?o")
    assert (first.frames, first.hidden_frames, to_tuples(first.hidden_spans)) == (6, 4, [(2, 5)])
    assert (second.frames, to_tuples(second.hidden_spans)) == (3, [(2, 2)])
    assert to_tuples(second.review_spans) == [(1, 1, "low_confidence")]


def test_pass_disagreement_takes_priority_over_low_confidence():
    assert to_tuples(summarize_tracks("K??d.dd.?K")[0].review_spans) == [
        (1, 2, "low_confidence"),
        (3, 6, "pass_disagreement"),
        (7, 8, "low_confidence"),
    ]


def test_target_overlap_takes_priority_and_covers_no_keyframe_or_hidden_row():
    summary = summarize_target(
        0,
        None,
        [0, 20],
        60,
        make_spans((30, 32)),
        make_spans((5, 14), (38, 45)),
        disagreement_spans=make_spans((8, 14)),
        overlap_spans=make_spans((10, 40)),
    )
    assert to_tuples(summary.review_spans) == [
        (5, 7, "low_confidence"),
        (8, 9, "pass_disagreement"),
        (10, 19, "target_overlap"),
        (21, 29, "target_overlap"),
        (33, 40, "target_overlap"),
        (41, 45, "low_confidence"),
    ]
