import csv
import json
import os
import re
import shlex
import subprocess
import sys
import termios
import zipfile

import av
import numpy as np
import pytest
from PIL import Image

from service.cli.main import main
from tests import footage
from tests.deep_model import needs_model
from tests.services import ROOT
from tests.tracker.run.helpers import make_plan, track_video
from tracker.shapes import Box
from tracker.video import probe_video
from tracker.video.sample import write_sample

SCENE = footage.make_two_target_scene(30)
FIRST_BOXES, SECOND_BOXES = SCENE.tracks


def format_box(box):
    return ",".join(map(str, box))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return SCENE.write(tmp_path_factory.mktemp("track") / "pair.mkv", options={"g": "10"})


@pytest.fixture
def run_track(clip, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEEPSIGHT_MODEL_DIR", str(tmp_path))

    def run_track(*arguments, video=clip):
        status = main(["track", str(video), *map(str, arguments)])
        return status, *capsys.readouterr()

    return run_track


def test_json_goes_to_standard_output_and_nothing_to_standard_error(run_track, clip):
    status, output, errors = run_track("--box", format_box(FIRST_BOXES[0]))
    assert (status, errors) == (0, "")
    assert json.loads(output)["frames"] == [row.to_json() for row in track_video(clip, make_plan(SCENE, [0]))]


def test_options_and_a_plan_file_are_equivalent(run_track, clip, tmp_path):
    fields = {
        "direction": "both",
        "start_frame": 2,
        "end_frame": 27,
        "hindsight": False,
        "profile": "accurate",
    }
    plan = make_plan(SCENE, [5, 20], [9], **fields)
    (tmp_path / "job.json").write_text(
        json.dumps(plan.model_dump() | {"video_id": "1", "metadata": {}}), "utf-8-sig"
    )
    arguments = f"""--frame 5 --box {format_box(FIRST_BOXES[5])} --keyframe 20:{format_box(FIRST_BOXES[20])}
        --box {format_box(SECOND_BOXES[9])} --frame 9
        --direction both --start-frame 2 --end-frame 27 --no-hindsight --profile accurate"""
    output = run_track(*arguments.split())[1]
    assert output == run_track("--plan", "job.json")[1]
    assert json.loads(output)["frames"] == [row.to_json() for row in track_video(clip, plan)]


def test_times_a_class_and_not_here(run_track):
    arguments = f"--time 0.1 --box {format_box(FIRST_BOXES[3])} --class car --not-here 6"
    arguments += f" --keyframe 0.3s:{format_box(FIRST_BOXES[9])}"
    arguments += f" --not-here .35s --box {format_box(SECOND_BOXES[10])} --frame 10 --end-frame 11"
    result = json.loads(run_track(*arguments.split())[1])
    states = [
        "".join(row["state"][0] for row in result["frames"] if row["target"] == index) for index in (0, 1)
    ]
    assert (states, result["targets"][0]["class"]) == (["kttaaakaa", "kt"], "car")
    assert [(summary["hidden_frames"], summary["review_spans"]) for summary in result["summary"]] == [
        (5, []),
        (0, []),
    ]


@pytest.mark.parametrize(
    ("frame_range", "absent_frames"),
    [("6-8", [6, 7, 8]), ("0.2s - 0.27s", [6, 7, 8]), ("7-7", [7]), ("0.9s-60s", [27, 28, 29])],
)
def test_not_here_with_an_end_leaves_the_other_frames_tracked(run_track, frame_range, absent_frames):
    rows = json.loads(run_track("--box", format_box(FIRST_BOXES[0]), "--not-here", frame_range)[1])["frames"]
    assert len(rows) == 30
    assert [row["frame"] for row in rows if row["state"] == "absent"] == absent_frames


def test_following_a_blurs_advice_on_a_cutaway_leaves_only_the_cutaway_unblurred(run_track, tmp_path):
    scene = footage.make_static_scene(40)
    frames = list(scene.render_frames())
    frames[15:25] = [np.full_like(frames[0], 30)] * 10
    footage.write_video(tmp_path / "cutaway.mp4", frames)
    arguments = ["--box", format_box(scene.boxes[0]), "--overlay", "blur.mp4", "--style", "blur"]
    advice = re.findall(r"(--not-here) (\d+-\d+)", run_track(*arguments, video="cutaway.mp4")[2])
    assert advice == [("--not-here", "15-24")]
    status, _, errors = run_track(*arguments, *advice[0], video="cutaway.mp4")
    assert status == 0
    assert "The blur does not cover target 0 on frames 15-24, which" in errors


@needs_model
@pytest.mark.slow
def test_a_click_selects_a_box_and_a_data_set_has_masks(clip, tmp_path, capsys):
    box = Box(*FIRST_BOXES[3])
    arguments = f"--click {box.x + box.width / 2},{box.y + box.height / 2} --exclude 300,5 --time 0.1"
    arguments += f" --end-frame 3 --dataset {tmp_path}/set.zip --masks"
    assert main(["track", str(clip), *arguments.split()]) == 0
    output, errors = capsys.readouterr()
    (row,) = json.loads(output)["frames"]
    assert row["frame"] == 3
    assert Box(**row["box"]).compute_iou(box) > 0.7
    assert f"on frame 3 selected the box {Box(**row['box'])}" in errors
    with zipfile.ZipFile(tmp_path / "set.zip") as archive:
        assert len(archive.read("labels/pair_000003.txt").split()) >= 1 + 2 * 4


def test_a_crop_and_a_data_set(run_track, tmp_path):
    arguments = f"--box {format_box(FIRST_BOXES[0])} --box {format_box(SECOND_BOXES[10])} --frame 10"
    arguments += " --target 1 -o rows.csv --overlay crop.mp4 --style crop --padding 0.2"
    arguments += " --dataset set.zip --dataset-format coco --every 5"
    status, _, errors = run_track(*arguments.split())
    assert (
        status,
        "has 4 images; frames left out as hidden, ambiguous or in need of review: 2" in errors,
    ) == (0, True)
    assert probe_video(tmp_path / "crop.mp4").width < 320
    with zipfile.ZipFile(tmp_path / "set.zip") as archive:
        assert sum(name.endswith(".jpg") for name in archive.namelist()) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["crop.mp4", "rows.csv", "set.zip"]


@pytest.mark.parametrize(("option", "is_first_covered"), [("--target", True), ("--blur-target", False)])
def test_only_blur_target_leaves_a_target_out_of_a_blur(run_track, tmp_path, option, is_first_covered):
    boxes = (FIRST_BOXES[0], SECOND_BOXES[0])
    arguments = f"--box {format_box(boxes[0])} --box {format_box(boxes[1])} --end-frame 2 {option} 1"
    arguments += " --overlay blur.mp4 --style blur --shape ellipse --fill solid"
    status, _, errors = run_track(*arguments.split())
    assert status == 0
    with av.open(tmp_path / "blur.mp4") as container:
        image = next(container.decode(video=0)).to_ndarray(format="gray")
    regions = [image[int(y) : int(y + height), int(x) : int(x + width)] for x, y, width, height in boxes]
    assert [region.std() < 2 for region in regions] == [is_first_covered, True]
    assert ("target 0 on frames 0-2, since it was not selected" not in errors) == is_first_covered


def test_the_file_name_selects_the_format_and_an_overlay_is_written(run_track, tmp_path):
    boxes = ["--box", "-5,40,44,40", "--label", "edge", "--box", f"[{format_box(SECOND_BOXES[0])}]"]
    assert run_track(*boxes, "--output", "rows.csv", "--overlay", "overlay.mp4")[:2] == (0, "")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["label"], rows[0]["x"], rows[1]["label"]) == (60, "edge", "-5.0", "")
    assert probe_video(tmp_path / "overlay.mp4").frame_count == 30
    assert run_track(*boxes, "--format", "otb", "--target", 1)[1].startswith("241,171,40,44\n")


def test_two_targets_that_converge_are_reported(run_track):
    arguments = f"--box {format_box(FIRST_BOXES[0])} --label first --box {format_box(SECOND_BOXES[0])}"
    status, _, errors = run_track(*arguments.split(), "--keyframe", f"10:{format_box(FIRST_BOXES[10])}")
    assert status == 0
    assert re.search(r"Review target 0 \('first'\): target_overlap on frames \d+-29", errors)
    assert re.search(r"Review target 1: .*target_overlap on frames .*11-29", errors)


def test_a_directory_names_each_frames_file_and_has_times_only_with_a_rate(run_track, tmp_path):
    names = ["1.jpg", "2.jpg", "4.jpg", "10.jpg"]
    for number, name in enumerate(names):
        Image.fromarray(SCENE.render_frame(number)).save(tmp_path / name)

    def read_files_and_times(*arguments):
        output = run_track(
            "--box", format_box(FIRST_BOXES[1]), "--format", "csv", *arguments, video=tmp_path
        )[1]
        return [(row["file"], row["time"]) for row in csv.DictReader(output.splitlines())]

    assert read_files_and_times("--frame", 1) == [("2.jpg", ""), ("4.jpg", ""), ("10.jpg", "")]
    assert read_files_and_times("--fps", 4, "--time", 0.3) == [
        ("2.jpg", "0.25"),
        ("4.jpg", "0.5"),
        ("10.jpg", "0.75"),
    ]
    assert "--fps" in run_track("--box", format_box(FIRST_BOXES[1]), "--time", 1, video=tmp_path)[2]


def test_a_truncated_video_keeps_its_rows_and_fails(run_track, clip, tmp_path):
    (tmp_path / "cut.mkv").write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    status, output, errors = run_track(
        "--box", format_box(FIRST_BOXES[0]), "--overlay", "overlay.mp4", video="cut.mkv"
    )
    count = len(json.loads(output)["frames"])
    assert (status, count) == (1, probe_video(tmp_path / "overlay.mp4").frame_count)
    assert f"after frame {count - 1}" in errors

    status, output, errors = run_track("--box", format_box(FIRST_BOXES[0]), "--end-frame", 2, video="cut.mkv")
    assert (status, len(json.loads(output)["frames"])) == (0, 3)
    assert "The video file is truncated" in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Specify a target"),
        ("--label car", "Give one with --box"),
        ("--box 1,2,3", "four numbers"),
        ("--box 400,2,30,40", "320 x 240 frame"),
        ("--box 1,2,30,40 --frame 30", "frames are 0 to 29"),
        ("--box 1,2,30,40 --frame -1", "frame: Input should be greater than or equal to 0"),
        ("--box 1,2,30,40 --start-frame 4", "before start_frame"),
        ("--box 1,2,30,40 --keyframe 1,2,3,4", "N:X,Y,W,H"),
        ("--box 1,2,30,40 --box 5,6,30,40 --format otb", "one target"),
        ("--box 1,2,30,40 --overlay missing/overlay.mp4", "Cannot write"),
        ("--box 1,2,30,40 --overlay {clip}", "would overwrite"),
        ("--box 1,2,30,40 --not-here 0:05", "such as 60-89 or 2s-2.9s"),
        ("--box 1,2,30,40 --not-here 2-3s", "such as 60-89 or 2s-2.9s"),
        ("--box 1,2,30,40 --not-here 9-5", "end_frame"),
        ("--box 1,2,30,40 --time 0.5 --frame 2", "which is frame 15"),
        ("--box 1,2,30,40 --style blur", "--overlay FILE"),
        ("--box 1,2,30,40 --frame 9 --overlay o.mp4 --style blur", "frames 0 to 8"),
        ("--box 1,2,30,40 --overlay o.mp4 --style blur --padding -1", "--padding: Input should be"),
        ("--box 1,2,30,40 --box 5,6,30,40 --overlay o.mp4 --style crop", "follows one target"),
        ("--box 1,2,30,40 --overlay o.mp4 --fill solid", "--fill is for a video in the style blur"),
        ("--box 1,2,30,40 --overlay o.mp4 --style crop --aspect 1:20", ": `aspect` must be from 1:10"),
        ("--box 1,2,30,40 --overlay o.mp4 --style crop --height 97", "--height: Input should be"),
        ("--box 1,2,30,40 --overlay o.mp4 --blur-target 0", "--style blur"),
        ("--box 1,2,30,40 --overlay o.mp4 --style blur --blur-target 1", "no target 1"),
        ("--click 20,20", "run.py model"),
        ("--click 20", "--click takes two numbers"),
        ("--click 20,20 --frame -1", "frame: Input should be greater than or equal to 0"),
        ("--box 1,2,30,40 --exclude 5,5", "after --click"),
        ("--box 1,2,30,40 --masks", "--masks is for a data set"),
        ("--box 1,2,30,40 --dataset set.zip --masks", "run.py model"),
        ("--box 1,2,30,40 --every 2", "--dataset"),
        ("--box 1,2,30,40 --profile deep", "run.py model"),
        ("--plan {clip}", "is not JSON"),
    ],
)
def test_invalid_arguments_are_reported_and_change_no_file(run_track, clip, tmp_path, arguments, cause):
    (tmp_path / "kept.json").write_text("an earlier result")
    status, output, errors = run_track(*arguments.format(clip=clip).split(), "--output", "kept.json")
    assert (status, output) == (1, "")
    assert cause in errors and errors.count("\n") == 1
    assert (tmp_path / "kept.json").read_text() == "an earlier result"


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(clip):
    controller, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    arguments = [sys.executable, "-m", "service", "track", clip, "--box", format_box(FIRST_BOXES[0])]
    output = subprocess.check_output(arguments, stderr=terminal)
    terminal_output = os.read(controller, 100_000).decode()
    os.close(controller)
    os.close(terminal)
    assert len(json.loads(output)["frames"]) == 30
    assert "100%" in terminal_output and "30/30" in terminal_output


@pytest.mark.slow
def test_the_manuals_examples_print_the_documented_output_apart_from_decimals(run_track, tmp_path):
    write_sample(tmp_path / "clip.mp4")
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("track.md", "exports.md"))
    examples = re.findall(r"^\$ keepsight track (.*)\n([^`]*)```", manual.replace("\\\n", ""), re.MULTILINE)
    assert len(examples) == manual.count("$ keepsight")
    for line, expected_output in examples:
        video, *arguments = shlex.split(line)
        status, output, _ = run_track(*arguments, video=video)
        assert status == 0
        assert re.sub(r"\d+\.\d+", "0", output).split() == re.sub(r"\d+\.\d+", "0", expected_output).split()
