from service.cli.reports import describe_rendering, describe_result
from tracker.exports.renderings import RenderProgress, VideoOptions
from tracker.exports.renderings.progress import TargetSpan
from tracker.plan import parse_plan
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.summary import TargetSummary

BOX = Box(1, 2, 30, 40)


def test_review_spans_are_listed_by_reason_up_to_a_limit():
    spans = [
        {"start_frame": start, "end_frame": start + 1, "reason": "low_confidence"}
        for start in range(0, 120, 10)
    ]
    spans.append({"start_frame": 200, "end_frame": 300, "reason": "target_overlap"})
    summaries = [
        TargetSummary(target=0, label=None),
        TargetSummary(target=1, label="a\nb", review_spans=spans),
    ]
    damage_note, review_note = describe_result(summaries, damaged_packet_count=3)
    assert damage_note == "Damaged packets skipped: 3."
    assert review_note.startswith("Review target 1 ('a\\nb'): low_confidence on frames 0-1, 10-11, ")
    assert review_note.endswith(", 90-91 and 2 more spans; target_overlap on frames 200-300.")


def test_not_here_is_suggested_only_for_fully_blurred_frames_without_a_detection():
    states = {"k": State.KEYFRAME, "t": State.TRACKED, "o": State.OCCLUDED, "l": State.LOST}
    rows = [Row(frame, None, 0, BOX, None, 0.5, states[letter]) for frame, letter in enumerate("kottolltllt")]
    plan = parse_plan({"targets": [{"keyframes": [{"box": BOX}]}]})
    report = RenderProgress(fully_blurred_spans=[TargetSpan(target=0, start_frame=3, end_frame=10)])
    (note,) = describe_rendering(VideoOptions(style="blur"), report, plan, rows, "--not-here {}-{}".format)
    assert "entire frame on frames 3-10, where target 0" in note
    assert note.endswith(": --not-here 4-6, --not-here 8-9.")
