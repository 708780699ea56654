import csv
import io
import json
import tracemalloc
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tracker.exports.example import INFO, LABELS, ROWS, export_example, make_row
from tracker.errors import InvalidExportError
from tracker.exports import FORMATS, export_rows
from tracker.exports.result import Result
from tracker.plan import Keyframe, Plan, Target
from tracker.shapes import Box, State


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def parse_regions(text):
    return json.loads(text)[0]["predictions"][0]["result"]


def export_cvat_flags(states, **options):
    """Return item CVAT box as its frame, `occluded` and `outside`."""
    rows = [make_row(frame, 0, State(state)) for frame, state in enumerate(states.split())]
    (track,) = ElementTree.fromstring(export_example("cvat", rows, **options)).findall("track")
    return " ".join(box.get("frame") + box.get("occluded") + box.get("outside") for box in track)


def test_json_has_the_api_rows_and_metadata():
    result = json.loads(export_example("json", classes=["car", None], source="clip.mp4", job_id="j1"))
    assert result["frames"] == [item.to_json() for item in ROWS]
    assert (result["job_id"], result["video"]) == ("j1", {"name": "clip.mp4", **INFO.model_dump()})
    assert result["targets"] == [
        {"target": 0, "label": LABELS[0], "class": "car"},
        {"target": 1, "label": LABELS[1], "class": LABELS[1]},
    ]
    assert result["summary"][0]["hidden_spans"] == [{"start_frame": 3, "end_frame": 4}]
    (summary,) = json.loads(export_example("json", target=1))["summary"]
    review_span = {"start_frame": 7, "end_frame": 7, "reason": "low_confidence"}
    assert (summary["target"], summary["review_spans"]) == (1, [review_span])


def test_rows_of_an_image_directory_name_their_files():
    names = ["1.jpg", "2.jpg", "=4,a.jpg", "not-utf-8-\udce9.jpg", *"5678"]
    assert [item["file"] for item in parse_csv(export_example("csv", frame_names=names))[:2]] == [
        "2.jpg",
        "'=4,a.jpg",
    ]
    frames = json.loads(export_example("json", frame_names=names))["frames"]
    assert [item["file"] for item in frames[:3]] == ["2.jpg", "=4,a.jpg", "not-utf-8-?.jpg"]


def test_absent_row_has_no_box_in_any_format():
    rows = [make_row(frame, 0, State.ABSENT if frame in (0, 2, 3) else State.TRACKED) for frame in range(5)]
    has_box = [False, True, False, False, True]
    assert [bool(item["box"]) for item in json.loads(export_example("json", rows))["frames"]] == has_box
    assert [item["x"] + item["height"] != "" for item in parse_csv(export_example("csv", rows))] == has_box
    assert ["NaN" not in line for line in export_example("otb", rows, target=0).split()] == has_box
    assert [line[0] for line in export_example("mot", rows).split()] == ["2", "5"]
    sequence = parse_regions(export_example("label-studio", rows))[0]["value"]["sequence"]
    assert [(box["frame"], box["enabled"]) for box in sequence] == [(2, False), (5, False)]
    assert export_cvat_flags("absent tracked absent absent tracked absent") == "100 201 400 501"


def test_class_takes_precedence_over_label():
    options = {"labels": ["Ann", None], "classes": ["person", None]}
    tracks = ElementTree.fromstring(export_example("cvat", **options)).findall("track")
    assert [track.get("label") for track in tracks] == ["person", "object"]
    assert [item["value"]["labels"] for item in parse_regions(export_example("label-studio", **options))] == [
        ["person"],
        ["object"],
    ]


@pytest.mark.parametrize(
    ("states", "flags"),
    [
        ("tracked occluded occluded tracked", "000 110 210 300 401"),
        ("tracked occluded occluded", "000 111 211"),
        ("tracked occluded absent", "000 111"),
        ("occluded occluded keyframe", "011 111 200 301"),
    ],
)
def test_cvat_occluded_target_is_inside_only_between_visible_rows(states, flags):
    assert export_cvat_flags(states) == flags


def test_cvat_closes_no_track_past_the_declared_duration():
    uncounted = INFO.model_copy(update={"frame_count": None, "duration": 0.2})
    assert export_cvat_flags("tracked tracked", info=uncounted) == "000 100"


@pytest.mark.parametrize(
    ("fps", "rate", "frames"), [(0.5, 1, [1, 3, 5]), (0.3, 1.2, [1, 5, 9]), (None, 25, [1, 2, 3])]
)
def test_label_studio_fps_is_at_least_one_and_defaults_for_images(fps, rate, frames):
    rows = [make_row(frame, 0)._replace(time=fps and frame / fps) for frame in range(3)]
    text = export_example("label-studio", rows, info=INFO.model_copy(update={"fps": fps}))
    assert json.loads(text)[0]["data"]["fps"] == rate
    assert [box["frame"] for box in parse_regions(text)[0]["value"]["sequence"]] == frames


def test_csv_columns_and_quoting():
    text = export_example("csv", classes=["car", None], source="=clip.mp4", job_id="j1")
    metadata_cells = [
        "class,video,frame_width,frame_height,fps,job_id,file",
        *["car,'=clip.mp4,200,100,10.0,j1,"] * 3,
    ]
    rows = [
        "frame,time,target,label,x,y,width,height,psr,confidence,occluded,state",
        '1,0.1,0,"<b>""car"" & co",11.1,20.0,40.0,25.5,,1.0,false,keyframe',
        '2,0.2,0,"<b>""car"" & co",12.1,20.0,40.0,25.5,12.5,0.75,false,tracked',
        '3,0.3,0,"<b>""car"" & co",13.1,20.0,40.0,25.5,12.5,0.75,true,occluded',
    ]
    assert text.split("\r\n")[:4] == [
        f"{first},{last}" for first, last in zip(rows, metadata_cells, strict=True)
    ]


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("a;+cmd", "a;'+cmd"),
        ("left-hand car", "left-hand car"),
        (None, ""),
    ],
)
def test_csv_label_is_never_a_spreadsheet_formula(label, cell):
    assert parse_csv(export_example("csv", labels=[label, label]))[0]["label"] == cell


def test_otb_counts_pixels_from_one_and_has_a_line_for_every_frame():
    assert export_example("otb", target=0).split() == ["NaN,NaN,NaN,NaN"] + [
        f"{12.1 + n},21,40,25.5" for n in range(5)
    ]
    with pytest.raises(InvalidExportError, match="one target"):
        export_example("otb")
    with pytest.raises(InvalidExportError, match="no target 2"):
        export_example("otb", target=2)


def test_mot_is_one_based_and_omits_hidden_targets():
    assert export_example("mot").split() == [
        "2,1,12.1,21,40,25.5,1.0,-1,-1,-1",
        "3,1,13.1,21,40,25.5,0.75,-1,-1,-1",
        "6,1,16.1,21,40,25.5,0.75,-1,-1,-1",
        "7,2,17.1,51,40,25.5,1.0,-1,-1,-1",
        "8,2,181,-9,40,30,0.75,-1,-1,-1",
    ]


def test_cvat_marks_hidden_boxes_and_closes_each_track():
    tracks = ElementTree.fromstring(export_example("cvat")).findall("track")
    assert [track.get("label") for track in tracks] == LABELS
    flags = [
        [box.get("frame") + box.get("occluded") + box.get("outside") for box in track] for track in tracks
    ]
    assert flags == [["100", "200", "311", "411", "500", "601"], ["600", "700"]]
    assert [tracks[0][0].get(name) for name in ("xtl", "ytl", "xbr", "ybr")] == ["11.1", "20", "51.1", "45.5"]
    assert {box.get("keyframe") for track in tracks for box in track} == {"1"}


def test_label_studio_uses_percentages_and_closes_each_visible_span():
    text = export_example("label-studio", source="clip.mp4")
    assert json.loads(text)[0]["data"] == {"video": "clip.mp4", "fps": 10}
    first, second = (region["value"] for region in parse_regions(text))
    assert (first["labels"], first["framesCount"], first["duration"]) == (LABELS[:1], 8, 0.8)
    assert [(box["frame"], box["enabled"]) for box in first["sequence"]] == [
        (2, True),
        (3, False),
        (6, False),
    ]
    assert [second["sequence"][1][name] for name in ("x", "y", "width", "height")] == [90, 0, 10, 20]


def test_label_studio_frames_come_from_times():
    rows = [make_row(frame, 0, time=time) for frame, time in enumerate([0, 0.01, 0.02, 0.5, 2.0])]
    value = parse_regions(export_example("label-studio", rows))[0]["value"]
    assert [(box["frame"], box["enabled"]) for box in value["sequence"]] == [
        (1, True),
        (6, True),
        (21, False),
    ]
    assert value["framesCount"] == 21


@settings(max_examples=60, derandomize=True)
@given(st.text(min_size=1, max_size=20))
def test_any_label_gives_well_formed_output(label):
    labels = [label, None]
    assert [item["state"] for item in parse_csv(export_example("csv", labels=labels))] == [
        item.state for item in ROWS
    ]
    assert parse_regions(export_example("label-studio", labels=labels))[0]["value"]["labels"] == [label]
    written = ElementTree.fromstring(export_example("cvat", labels=labels)).find("track").get("label")
    assert written == label if label.isprintable() else len(written) == len(label)


def test_empty_result_is_well_formed():
    assert json.loads(export_example("json", []))["frames"] == []
    assert parse_regions(export_example("label-studio", [])) == []
    assert ElementTree.fromstring(export_example("cvat", [])).find("track") is None


def test_rows_are_regrouped_by_target_unchanged():
    rows = [make_row(frame, target, list(State)[frame % 5]) for frame in range(700) for target in range(3)]
    regrouped = Result(iter(rows), None, dict.fromkeys(range(3)), INFO, "").iter_rows_by_target()
    assert list(regrouped) == sorted(rows, key=lambda item: item.target)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_exports_are_streamed(name):
    plan = Plan(targets=[Target(keyframes=[Keyframe(box=ROWS[0].box)])])
    tracemalloc.start()
    size = sum(
        map(
            len,
            export_rows(name, (make_row(frame, 0, box=ROWS[0].box) for frame in range(30_000)), plan, INFO),
        )
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 350_000 < size


def test_json_of_one_target_keeps_the_review_spans_that_depend_on_another():
    box = Box(10, 10, 30, 30)
    rows = [
        make_row(frame, target, box=box._replace(x=150) if target and frame < 5 else box)._replace(
            confidence=1
        )
        for frame in range(30)
        for target in range(2)
    ]
    (summary,) = json.loads(export_example("json", rows, target=0))["summary"]
    assert [span["reason"] for span in summary["review_spans"]] == ["target_overlap"]
