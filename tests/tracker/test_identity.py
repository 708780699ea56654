import pytest

from tests.tracker.test_overlap import LEFT, make_rows
from tracker.identity import IdentityTimeline
from tracker.plan import Plan
from tracker.summary import find_overlap_spans


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        pytest.param(["Lllll", "Rrrrr"], "0 0 0 0 0", id="no overlap"),
        pytest.param(["Lllll", "Nnnrr"], "0 0 0 0 0", id="nested"),
        pytest.param(["Lllrr", "Rrlll"], "0 0 01 01 01", id="forward"),
        pytest.param(["rrllL", "lllrR"], "01 01 01 0 0", id="backward"),
        pytest.param(["LlrLl", "Rllrr"], "0 01 01 0 0", id="own keyframe"),
        pytest.param(["Lllll", "RlrRr"], "0 01 01 0 0", id="the other target's keyframe"),
        pytest.param(["LlLll", "Rlllr"], "0 01 01 01 01", id="keyframe inside the overlap"),
        pytest.param(["Lllll", "Rlrsr", "Sssss"], "0 01 01 012 012", id="two swaps in sequence"),
        pytest.param(["Lllll", "Rsrlr", "Sssss"], "0 0 0 01 01", id="an earlier swap of other targets"),
    ],
)
def test_candidate_tracks_of_the_first_target(tracks, expected):
    keyframes = [
        [{"frame": frame, "box": LEFT} for frame, kind in enumerate(track) if kind.isupper()]
        for track in tracks
    ]
    plan = Plan(direction="both", targets=[{"keyframes": entries} for entries in keyframes])
    rows = make_rows(tracks)
    timeline = IdentityTimeline(plan, rows, find_overlap_spans(rows, len(tracks)))
    candidates = [timeline.get_candidate_tracks(0, frame) for frame in range(5)]
    assert candidates == [set(map(int, digits)) for digits in expected.split()]
