import pytest
from pydantic import ValidationError

from tracker.errors import FrameOutOfRangeError, InvalidBoxError, InvalidPlanError
from tracker.plan import Plan, parse_box, parse_plan
from tracker.video import VideoInfo

BOX = {"x": 1, "y": 2.5, "width": 30, "height": 40}


def make_plan(frames=(0,), box=BOX, **fields):
    return Plan(targets=[{"keyframes": [{"frame": frame, "box": box} for frame in frames]}], **fields)


@pytest.mark.parametrize(
    "text", ["1,2.5,30,40", "1 2.5 30 40", "[1, 2.5, 30, 40]", "(1, 2.5, 30, 40)", " 1\t2.5\t30\t4e1\n"]
)
def test_a_box_is_parsed_in_common_notations(text):
    assert parse_box(text) == (1, 2.5, 30, 40)


@pytest.mark.parametrize(
    "text",
    ["", "1,2,3", "1,5;2,5;30;40", "1,,2,3,4", "a,b,c,d", "1,2,0,4", "1,2,3,-4", "nan,2,3,4", "1,2,3,1e30"],
)
def test_invalid_box_text_is_rejected(text):
    with pytest.raises(InvalidBoxError):
        parse_box(text)


def test_a_plan_round_trips_through_json_with_its_keyframes_in_order():
    original = make_plan([9, 3], direction="both")
    assert Plan.model_validate_json(original.model_dump_json()) == original
    assert original.model_dump()["targets"][0]["keyframes"] == [{"frame": n, "box": BOX} for n in (3, 9)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"frames": [4, 4]}, "two keyframes on frame 4"),
        ({"start_frame": 5}, "before start_frame"),
        ({"frames": [9], "end_frame": 8}, "after end_frame"),
        ({"start_frame": 5, "end_frame": 4}, "must not be before"),
        ({"box": BOX | {"width": 0}}, "positive width"),
        ({"box": BOX | {"w": 3}}, "Extra inputs"),
        ({"box": None}, 'only "not here"'),
        ({"speed": 2}, "Extra inputs"),
    ],
)
def test_a_plan_that_contradicts_itself_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        make_plan(**fields)


def test_keyframes_must_be_in_the_video_but_the_range_may_pass_its_end():
    video = VideoInfo(width=100, height=100, frame_count=10)
    make_plan([9], end_frame=500).check_against(video)
    with pytest.raises(FrameOutOfRangeError, match="0 to 9"):
        make_plan([10]).check_against(video)
    with pytest.raises(InvalidBoxError, match="100 x 100"):
        make_plan(box=BOX | {"x": 99}).check_against(video)


def get_frame_at_30_fps(seconds):
    return int(seconds * 30)


def test_times_classes_and_absences_round_trip():
    sent = {"label": "a", "class": "car", "keyframes": [{"time": 2.0, "box": None}, {"frame": 9, "box": BOX}]}
    sent["keyframes"].append({"time": 0.1, "box": BOX})
    resolved = Plan(targets=[sent]).resolve(get_frame_at_30_fps)
    assert resolved.model_dump()["targets"] == [
        sent
        | {
            "keyframes": [
                {"frame": 3, "time": 0.1, "box": BOX},
                {"frame": 9, "box": BOX},
                {"frame": 60, "time": 2.0, "box": None},
            ]
        }
    ]
    assert Plan.model_validate_json(resolved.model_dump_json()).resolve(get_frame_at_30_fps) == resolved


def test_a_keyframe_without_the_box_field_is_not_an_absence():
    with pytest.raises(ValidationError, match="box\n  Field required"):
        Plan(targets=[{"keyframes": [{"box": BOX}, {"frame": 5}]}])


@pytest.mark.parametrize(
    ("positions", "fields", "cause"),
    [
        ([{"time": 1}, {"frame": 30}], {}, "two keyframes on frame 30"),
        ([{"time": 1}, {"time": 1.01}], {}, "two keyframes on frame 30"),
        ([{"time": 1, "frame": 0}], {}, "frame 0 and time 1, which is frame 30"),
        ([{"time": 1}], {"end_frame": 20}, "after end_frame"),
        ([{"time": 1}], {"start_frame": 40}, "before start_frame"),
    ],
)
def test_times_are_checked_once_their_frames_are_known(positions, fields, cause):
    unresolved = Plan(targets=[{"keyframes": [position | {"box": BOX} for position in positions]}], **fields)
    with pytest.raises(InvalidPlanError, match=cause):
        unresolved.resolve(get_frame_at_30_fps)


def make_absence(frame, end_frame=None):
    return {"frame": frame, "box": None, "end_frame": end_frame}


@pytest.mark.parametrize(
    ("keyframe", "cause"),
    [
        ({"frame": 5, "box": BOX, "end_frame": 9}, "both a box and end_frame"),
        (make_absence(5, 4), "end_frame 4, which is before its frame, 5"),
        (make_absence(5, 50), "frames 5 to 50 includes the keyframe on frame 50"),
        ({"time": 1, "box": None, "end_frame": 29}, "end_frame 29, which is before its frame, 30"),
        ({"time": 1, "box": None, "end_frame": 60}, "frames 30 to 60 includes the keyframe on frame 50"),
    ],
)
def test_an_invalid_absent_range_is_rejected(keyframe, cause):
    with pytest.raises(InvalidPlanError, match=cause):
        parse_plan({"targets": [{"keyframes": [{"frame": 50, "box": BOX}, keyframe]}]}).resolve(
            get_frame_at_30_fps
        )


@pytest.mark.parametrize(
    ("absences", "direction", "extent", "expected"),
    [
        ([make_absence(43)], "both", (0, 99), [range(43, 56)]),
        ([make_absence(43)], "forward", (43, 99), [range(43, 56)]),
        ([make_absence(10, 20), make_absence(70)], "both", (0, 99), [range(10, 21), range(70, 100)]),
        ([make_absence(60), make_absence(70, 500)], "forward", (56, 99), [range(60, 70), range(70, 100)]),
        ([make_absence(60, 89)], "backward", (0, 89), [range(60, 90)]),
    ],
)
def test_a_target_is_absent_only_from_a_not_here_keyframe_to_its_end(absences, direction, extent, expected):
    keyframes = [{"frame": 56, "box": BOX}, *absences]
    plan = Plan(targets=[{"keyframes": keyframes}], direction=direction, end_frame=99)
    assert (plan.get_extent(0), plan.get_absent_ranges(0)) == (extent, expected)
