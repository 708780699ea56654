import json
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

from service.cli.main import main
from tests import footage


def write_boxes(path, boxes, origin=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{x + origin},{y + origin},{width},{height}\n" for x, y, width, height in boxes))


@pytest.fixture
def run_evaluate(tmp_path, capsys):
    def run_evaluate(*arguments):
        status = main(
            ["evaluate", str(tmp_path / "set"), "--output", str(tmp_path / "out"), *map(str, arguments)]
        )
        captured = capsys.readouterr()
        return (
            json.loads((tmp_path / "out/report.json").read_text())["protocols"]
            if status == 0
            else captured.err
        )

    return run_evaluate


@pytest.fixture
def scene(tmp_path):
    scene = footage.make_moving_scene(40)
    write_boxes(tmp_path / "set/glide/groundtruth_rect.txt", scene.boxes, origin=1)
    scene.write(tmp_path / "set/glide/video.mp4")
    return scene


@pytest.mark.slow
def test_profiles_protocols_and_processes(tmp_path, run_evaluate, scene):
    arguments = ["--profile", "paper", "standard", "--protocol", "ope", "tre", "sre", "vot"]
    report = run_evaluate(*arguments, "--workers", 2)
    assert list(report["ope"]) == ["paper", "standard + hindsight"]
    assert report["ope"]["paper"]["auc"] > report["sre"]["paper"]["auc"] > 0.5
    assert report["tre"]["paper"]["auc"] > 0.7
    assert sum(band["rows"] for band in report["sre"]["paper"]["confidence"]) == 12 * 39
    assert (report["vot"]["paper"]["failures"], report["vot"]["paper"]["eao"] > 0.7) == (0, True)
    assert len(list((tmp_path / "out").glob("*.svg"))) == 7
    serial_report = run_evaluate("--profile", "paper", "--protocol", "tre", "--workers", 1)
    assert serial_report["tre"]["paper"]["success_curve"] == report["tre"]["paper"]["success_curve"]


def test_the_hindsight_switch(run_evaluate, scene):
    assert list(run_evaluate("--no-hindsight")["ope"]) == ["standard"]


def test_a_range_of_images(tmp_path, run_evaluate):
    scene = footage.make_moving_scene(40)
    directory = tmp_path / "set/Kite"
    write_boxes(directory / "Kite_gt.txt", scene.boxes[20:35], origin=1)
    (directory / "Kite_frames.txt").write_text("21,35")
    (directory / "img").mkdir()
    for number, frame in enumerate(scene.render_frames(), 1):
        Image.fromarray(frame).save(directory / f"img/{number}.jpg")
    assert run_evaluate()["ope"]["standard + hindsight"]["auc"] > 0.7


def test_a_failure_restarts_the_tracker_five_frames_later(tmp_path, run_evaluate):
    scene = footage.make_two_target_scene(40)
    write_boxes(tmp_path / "set/swap/groundtruth.txt", scene.tracks[0][:15] + scene.tracks[1][15:])
    scene.write(tmp_path / "set/swap/video.mp4")
    scores = run_evaluate("--protocol", "vot", "--profile", "paper")["vot"]["paper"]
    assert (scores["failures"], scores["robustness"]) == (1, 2.5)
    curve = scores["expected_overlap_curve"]
    assert curve[20] < curve[19] - 0.05  # The second run has 20 frames.


@pytest.mark.parametrize("lines", [39, 41])
def test_a_video_of_another_length_is_rejected(tmp_path, run_evaluate, scene, lines):
    write_boxes(tmp_path / "set/glide/groundtruth_rect.txt", (scene.boxes * 2)[:lines])
    assert f"has 40 frames but {tmp_path}/set/glide/groundtruth_rect.txt has {lines} lines" in run_evaluate()


def test_result_files_need_no_footage_and_their_names_stay_text(tmp_path, run_evaluate):
    write_boxes(tmp_path / "set/Jogging/groundtruth_rect.1.txt", [(0, 0, 10, 10)] * 4)
    write_boxes(
        tmp_path / "<b>&$x$猫/jogging_1.txt",
        [(9, 9, 9, 9), (90, 0, 10, 10), [float("nan")] * 4, (0, 0, 10, 10)],
    )
    scores = run_evaluate("--results", tmp_path / "<b>&$x$猫")["ope"]["<b>&$x$猫"]
    assert (scores["precision"], scores["silent_misses"]) == (0.5, 0.25)
    assert "0.476 <b>&$x$猫" in ElementTree.parse(tmp_path / "out/ope-success.svg").getroot().itertext()
    assert "has 1 result files for Jogging-1, but sre makes 12" in run_evaluate(
        "--results", tmp_path / "<b>&$x$猫", "--protocol", "sre"
    )
    assert "no video and no directory of images" in run_evaluate()


def test_without_matplotlib_the_report_is_written_and_the_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.chdir(tmp_path)
    for path in ("set/ball/groundtruth.txt", "peer/ball.txt"):
        write_boxes(tmp_path / path, [(0, 0, 10, 10)] * 3)
    assert main(["evaluate", "set", "--results", "peer"]) == 0
    assert "`plots` extra" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.glob("evaluation/*")) == ["report.json", "report.md"]


def test_vot_result_files(tmp_path, run_evaluate):
    write_boxes(tmp_path / "set/ball/groundtruth.txt", [(0, 0, 10, 10)] * 20)
    runs = tmp_path / "peer/baseline/ball"
    runs.mkdir(parents=True)
    (runs / "ball_001.txt").write_text("1\n0,0,10,10\n2\n" + "0\n" * 4 + "1\n" + "0,0,5,10\n" * 12)
    (runs / "ball_002.txt").write_text("1\n" + "0,0,10,10\n" * 19)
    (runs / "ball_time.txt").write_text("0.1\n" * 20)
    scores = run_evaluate("--results", tmp_path / "peer", "--protocol", "vot", "--eao-range", "3-3")["vot"][
        "peer"
    ]
    assert (scores["accuracy"], scores["failures"]) == (0.75, 0.5)
    assert scores["eao"] == pytest.approx((0.5 + 0.5 + 1) / 3)


def test_missing_and_short_result_files_are_reported(tmp_path, run_evaluate):
    write_boxes(tmp_path / "set/ball/groundtruth.txt", [(0, 0, 10, 10)] * 3)
    (tmp_path / "peer").mkdir()
    assert "has no ball.txt" in run_evaluate("--results", tmp_path / "peer")
    write_boxes(tmp_path / "peer/ball.txt", [(0, 0, 10, 10)] * 2)
    assert "ball.txt has 2 lines" in run_evaluate("--results", tmp_path / "peer")


@pytest.mark.parametrize("lines", [25, 30])
def test_results_on_tiger1_may_start_where_the_otb_toolkit_does(tmp_path, run_evaluate, lines):
    boxes = [(30 * frame, 0, 10, 10) for frame in range(30)]
    write_boxes(tmp_path / "set/Tiger1/groundtruth_rect.txt", boxes)
    write_boxes(tmp_path / "peer/Tiger1.txt", boxes[-lines:])
    scores = run_evaluate("--results", tmp_path / "peer")["ope"]["peer"]
    assert (scores["precision"], scores["right_rows"]) == (1, lines)


def test_a_directory_name_matches_only_a_clip_with_one_target(tmp_path, run_evaluate):
    write_boxes(tmp_path / "set/Human4/groundtruth_rect.1.txt", [])
    for path in ("set/Human4/groundtruth_rect.2.txt", "peer/Human4.txt"):
        write_boxes(tmp_path / path, [(0, 0, 10, 10)] * 3)
    assert run_evaluate("--results", tmp_path / "peer")["ope"]["peer"]["precision"] == 1
    write_boxes(tmp_path / "set/Human4/groundtruth_rect.1.txt", [(50, 0, 10, 10)] * 3)
    assert "has no Human4-1.txt" in run_evaluate("--results", tmp_path / "peer")
