import time
from contextlib import closing
from unittest.mock import Mock

import pytest
from PIL import Image

from tests import footage
from tests.tracker.run.helpers import compute_min_iou, sort_rows, track_video
from tracker.errors import ChildProcessKilledError
from tracker.plan import Keyframe, Plan, Target
from tracker.run import Run, pool
from tracker.run.child_process import ChildProcess
from tracker.run.group import TrackerGroup
from tracker.shapes import Box
from tracker.video import open_video

pytestmark = pytest.mark.slow  # Each child process imports the tracker.

SCENE = footage.make_occlusion_scene(70, range(25, 38))


def make_shifted_keyframe(frame, dx):
    box = SCENE.boxes[frame]
    return Keyframe(frame=frame, box=Box(box.x + dx, *box[1:]))


PLAN = Plan(
    targets=[
        *(Target(keyframes=[make_shifted_keyframe(0, dx)]) for dx in range(3)),
        Target(keyframes=[make_shifted_keyframe(2, 0), make_shifted_keyframe(60, 0)]),
        Target(
            keyframes=[
                make_shifted_keyframe(5, 0),
                Keyframe(frame=20, box=None),
                make_shifted_keyframe(45, 0),
            ]
        ),
        Target(keyframes=[make_shifted_keyframe(0, 0), Keyframe(frame=22, box=None, end_frame=40)]),
    ]
)


@pytest.fixture
def delay_children(monkeypatch):
    """Return a function that makes child processes ready at a given batch, and returns a list of them."""
    monkeypatch.setattr(pool, "_MAX_BATCH_UPDATES", 18)
    monkeypatch.setattr(pool, "_MIN_TRACKERS_PER_PROCESS", 1)

    def delay(batch_count):
        poll_counts = {}
        processes = []

        def poll_ready(child):
            poll_counts[child] = poll_counts.get(child, 0) + 1
            if poll_counts[child] == batch_count:
                child.receive_response()
                processes.append(child._process)
            return poll_counts[child] >= batch_count

        monkeypatch.setattr(ChildProcess, "poll_ready", poll_ready)
        return processes

    return delay


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return SCENE.write(tmp_path_factory.mktemp("pool") / "occlusion.mp4", options={"g": "10"})


@pytest.fixture(scope="module")
def expected_rows(clip):
    return track_video(clip, PLAN)


@pytest.mark.parametrize(("source", "cores"), [("video", 3), ("directory", 2)])
def test_rows_and_checkpoints_are_the_same_on_any_number_of_cores(
    clip, expected_rows, tmp_path, delay_children, source, cores
):
    processes = delay_children(3)
    if source == "directory":
        for number in range(70):
            Image.fromarray(SCENE.render_frame(number)).save(tmp_path / f"{number}.bmp")
        clip = tmp_path
        expected_rows = track_video(clip, PLAN)
    rows = []
    checkpoints = []
    with open_video(clip) as video:
        run = Run(video, PLAN, cores=cores)
        for index, new_rows in enumerate(run):
            rows += new_rows
            if index in (17, 30, 44):
                checkpoints.append((len(rows), run.checkpoint()))
    assert sort_rows(rows) == expected_rows
    for row_count, checkpoint in checkpoints:
        assert sort_rows(rows[row_count:]) == track_video(clip, PLAN, checkpoint)
    assert [process.returncode is not None for process in processes] == [True] * (cores - 1)


@pytest.mark.parametrize(("keyframe", "direction"), [(0, "forward"), (109, "backward")])
def test_a_child_reads_earlier_frames_from_its_cache_and_from_the_parent(
    tmp_path, delay_children, keyframe, direction
):
    processes = delay_children(8)  # In the middle of the occlusion, so that its cache lacks the start.
    scene = footage.make_distractor_scene()
    path = scene.write(tmp_path / "distractor.mp4", options={"g": "10"})
    target = Target(keyframes=[Keyframe(frame=keyframe, box=scene.boxes[keyframe])])
    plan = Plan(targets=[target] * 3, direction=direction)
    with open_video(path) as video:
        rows = sort_rows(row for rows in Run(video, plan, cores=2) for row in rows)
    assert processes and rows == track_video(path, plan)
    assert compute_min_iou([row._replace(target=0) for row in rows], scene) > 0.5


def test_the_run_continues_alone_if_no_process_can_be_started(clip, expected_rows, monkeypatch):
    monkeypatch.setattr(pool, "_MIN_TRACKERS_PER_PROCESS", 1)
    monkeypatch.setattr("subprocess.Popen", popen := Mock(side_effect=BlockingIOError))
    with open_video(clip) as video:
        assert sort_rows(row for rows in Run(video, PLAN, cores=2) for row in rows) == expected_rows
    popen.assert_called_once()


def test_a_closed_run_ends_its_children_and_can_still_be_saved(clip, expected_rows, delay_children):
    processes = delay_children(1)
    with open_video(clip) as video:
        run = Run(video, PLAN, cores=2)
        with closing(iter(run)) as iterations:
            rows = [row for _ in range(20) for row in next(iterations)]
        assert [process.returncode is not None for process in processes] == [True]
        assert sort_rows(rows + track_video(clip, PLAN, run.checkpoint())) == expected_rows


def test_a_killed_child_raises_a_retryable_error(clip, delay_children):
    processes = delay_children(1)
    with open_video(clip) as video, pytest.raises(ChildProcessKilledError, match="Signal 9"):
        for index, _ in enumerate(Run(video, PLAN, cores=2)):
            if index == 20:
                processes[0].kill()


def test_an_exception_in_a_child_is_not_taken_for_a_kill(capfd):
    with closing(ChildProcess(1000, Mock(), Mock())) as child:
        assert not child.poll_ready()
        while not child.poll_ready():
            time.sleep(0.05)
        child.send_request(TrackerGroup.export_tracker, 7)
        with pytest.raises(RuntimeError, match="status 1"):
            child.receive_response()
    assert "KeyError: 7" in capfd.readouterr().err
