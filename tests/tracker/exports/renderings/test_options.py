import json
import re
import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from tests.tracker.exports.renderings.helpers import make_plan
from tracker.errors import InvalidExportError
from tracker.exports.renderings import DatasetOptions, RenderOptions, VideoOptions, check_rendering
from tracker.plan import Keyframe
from tracker.shapes import Box
from tracker.video import VideoInfo

INFO = VideoInfo(width=320, height=240, frame_count=100)
BLUR = VideoOptions(style="blur")


def test_validation_loads_no_decoder():
    code = "import sys, tracker.exports.renderings; print({'av', 'cv2', 'numba', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "key", "suffix"),
    [
        (VideoOptions(), "boxes", "-overlay.mp4"),
        (BLUR, "blur-0.5", "-blur.mp4"),
        (VideoOptions(style="blur", padding=0.5), "blur-0.5", "-blur.mp4"),
        (VideoOptions(style="crop", target=1, padding=0), "crop-1-0", "-crop-target-2.mp4"),
        (DatasetOptions(format="coco", every=5), "coco-5", "-coco.zip"),
        (DatasetOptions(format="yolo", masks=True), "yolo-1-masks", "-yolo.zip"),
    ],
)
def test_options_have_stable_keys_and_round_trip(options, key, suffix):
    assert (options.key, options.suffix) == (key, suffix)
    assert TypeAdapter(RenderOptions).validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize(
    "fields",
    [
        {"padding": 1},
        {"target": 0},
        {"style": "crop", "target": [0, 1]},
        {"style": "blur", "target": []},
        {"style": "blur", "target": [-1]},
        {"style": "crop", "shape": "ellipse"},
        {"fill": "solid"},
        {"style": "blur", "aspect": "1:1"},
        {"style": "crop", "aspect": "9x16"},
        {"style": "crop", "aspect": "0:0"},
        {"style": "crop", "aspect": "1:11"},
        {"style": "crop", "height": 1081},
        {"style": "crop", "height": 46},
        {"style": "crop", "aspect": "9:16", "height": 48},
        {"style": "crop", "aspect": "1:1", "height": 8192},
        {"style": "blur", "padding": float("nan")},
        {"every": 2},
    ],
    ids=str,
)
def test_invalid_options_are_rejected(fields):
    with pytest.raises(ValidationError):
        VideoOptions(**fields)


@pytest.mark.parametrize(("target", "message"), [(None, "follows one target"), (2, "no target 2")])
def test_crop_requires_one_valid_target(target, message):
    with pytest.raises(InvalidExportError, match=message):
        check_rendering(VideoOptions(style="crop", target=target), make_plan({}, {}), INFO)


@pytest.mark.parametrize(
    ("plan", "rows_end", "message"),
    [
        (make_plan(frame=30), None, r"target 0 on frames 0 to 29\."),
        (make_plan(frame=30, direction="backward"), None, r"target 0 on frames 31 to 99\."),
        (make_plan({}, {"end_frame": 49}), None, r"target 1 on frames 50 to 99\."),
        (make_plan(), 60, r"target 0 on frames 60 to 99\."),
        (make_plan(frame=30, direction="both"), 0, r"target 0 on frames 0 to 99\."),
    ],
)
def test_blur_with_untracked_frames_is_rejected_with_their_range(plan, rows_end, message):
    with pytest.raises(InvalidExportError, match=message):
        check_rendering(BLUR, plan, INFO, rows_end)


def test_blur_is_accepted_if_every_frame_has_rows():
    late_target = {"keyframes": [Keyframe(box=None), Keyframe(frame=30, box=Box(0, 0, 9, 9))]}
    for plan in (
        make_plan(frame=30, direction="both"),
        make_plan(frame=30, start_frame=30),
        make_plan(late_target),
    ):
        check_rendering(BLUR, plan, INFO.model_copy(update={"frame_count": None}))
        check_rendering(BLUR, plan, INFO, rows_end=100)


def test_only_a_blur_is_rejected_for_frame_size():
    huge = VideoInfo(width=8192, height=8192)
    check_rendering(VideoOptions(), make_plan(), huge)
    with pytest.raises(InvalidExportError, match="8192 x 8192 are too large"):
        check_rendering(BLUR, make_plan(), huge)


def test_keys_are_equal_exactly_for_equivalent_options():
    groups = [
        [{"style": "blur"}, {"style": "blur", "shape": "rectangle", "fill": "blur", "audio": True}],
        [{"style": "blur", "target": [1, 0, 1]}, {"style": "blur", "target": [0, 1]}],
        [{"style": "blur", "target": 0}, {"style": "blur", "target": [0]}],
        [{"style": "blur", "shape": "ellipse"}],
        [{"style": "blur", "fill": "mosaic"}],
        [{"style": "blur", "audio": False}],
        [{"audio": False}],
        [{"style": "crop"}, {"style": "crop", "target": 0}],
        [{"style": "crop", "aspect": "9:16"}, {"style": "crop", "aspect": "1080:1920", "target": 0}],
        [{"style": "crop", "aspect": "9:16", "padding": 0.5}],
        [{"style": "crop", "aspect": "9:16", "height": 1920}],
    ]
    keys = [{VideoOptions(**fields).key for fields in group} for group in groups]
    assert [len(group_keys) for group_keys in keys] == [1] * len(groups)
    assert len(set.union(*keys)) == len(groups)


def test_blur_needs_rows_only_for_the_selected_targets():
    plan = make_plan({}, {"end_frame": 49})
    check_rendering(VideoOptions(style="blur", target=0), plan, INFO)
    with pytest.raises(InvalidExportError, match="no target 2"):
        check_rendering(VideoOptions(style="blur", target=[0, 2]), plan, INFO)


@pytest.mark.parametrize(
    ("direction", "flag", "absent_frames"),
    [("forward", "--not-here 0-29", range(30)), ("backward", "--not-here 31-99", range(31, 100))],
)
def test_following_the_advice_marks_exactly_the_untracked_frames(direction, flag, absent_frames):
    plan = make_plan(frame=30, direction=direction)
    with pytest.raises(InvalidExportError, match=flag) as raised:
        check_rendering(BLUR, plan, INFO)
    keyframe = Keyframe(**json.loads(re.search("{.*}", str(raised.value))[0]))
    corrected_plan = make_plan({"keyframes": [*plan.keyframes, keyframe]}, direction=direction)
    check_rendering(BLUR, corrected_plan, INFO)
    assert corrected_plan.get_absent_ranges(0) == [absent_frames]


def test_stopped_job_is_not_advised_to_mark_the_target_absent():
    with pytest.raises(InvalidExportError, match="Run it to completion") as raised:
        check_rendering(BLUR, make_plan(), INFO, rows_end=60)
    assert "not here" not in str(raised.value)
