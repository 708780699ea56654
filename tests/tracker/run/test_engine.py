import io
import math
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import footage
from tests.footage import read_frame_number
from tests.tracker.run.helpers import compute_min_iou, limit_scratch, make_plan, sort_rows, track_video
from tests.tracker.video.pixels import get_planes
from tracker.errors import FrameOutOfRangeError, TooManyPixelsError, VideoTruncatedError
from tracker.plan import Keyframe, Plan, Target
from tracker.profiles import FILTER_PROFILES
from tracker.run import Run, schedule
from tracker.run.hindsight import HindsightTracker
from tracker.shapes import Box, State
from tracker.video import file, open_video

SCENE = footage.make_two_target_scene(48)
SHORT_GOP = {"g": "10"}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return SCENE.write(tmp_path_factory.mktemp("run") / "pair.mp4", options=SHORT_GOP)


def get_frame_number(image):
    return read_frame_number(get_planes(image)[0])


@st.composite
def generate_plan(draw):
    start = draw(st.sampled_from([0, 0, 7]))
    end = draw(st.sampled_from([None, None, 30, 47, 900]))
    directions = st.sampled_from(["forward", "backward", "both"])
    targets = []
    for boxes in SCENE.tracks[: draw(st.integers(1, 2))]:
        frames = draw(st.lists(st.integers(start, min(end or 47, 47)), min_size=1, max_size=4, unique=True))
        keyframes = [Keyframe(frame=frames[0], box=boxes[frames[0]])]
        for frame in frames[1:]:
            next_frame = min((other for other in frames if other > frame), default=60)
            absence = st.builds(
                Keyframe,
                frame=st.just(frame),
                box=st.none(),
                end_frame=st.none() | st.integers(frame, next_frame - 1),
            )
            keyframes.append(draw(st.just(Keyframe(frame=frame, box=boxes[frame])) | absence))
        targets.append(
            Target(
                keyframes=keyframes,
                direction=draw(st.none() | directions),
                start_frame=draw(st.none() | st.integers(0, min(frames))),
                end_frame=draw(st.none() | st.integers(max(frames), 60)),
            )
        )
    return Plan(targets=targets, direction=draw(directions), start_frame=start, end_frame=end)


def get_expected_frames(plan, target):
    direction = target.direction or plan.direction
    first = (
        target.keyframes[0].frame
        if direction == "forward"
        else max(plan.start_frame, target.start_frame or 0)
    )
    ends = [plan.end_frame, target.end_frame, 47]
    if direction == "backward":
        ends.append(target.keyframes[-1].end_frame or target.keyframes[-1].frame)
    return range(first, min(end for end in ends if end is not None) + 1)


def is_absent(plan, row):
    earlier = [keyframe for keyframe in plan.targets[row.target].keyframes if keyframe.frame <= row.frame]
    if not earlier or earlier[-1].box:
        return False
    return earlier[-1].end_frame is None or row.frame <= earlier[-1].end_frame


def is_connected_to_a_box(plan, row):
    """Return whether no absence separates `row` from a keyframe with a box."""
    for frame, box in plan.targets[row.target].boxes.items():
        between = range(min(frame, row.frame), max(frame, row.frame) + 1)
        if box and not any(is_absent(plan, row._replace(frame=other)) for other in between):
            return True
    return False


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(generate_plan(), st.sampled_from([(9000, 600), (6, 4), (15, 0)]), st.floats(0, 1))
def test_any_plan_yields_each_row_once_on_target_and_resumes_exactly(clip, plan, limits, checkpoint_fraction):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "MAX_MERGED_FRAMES", limits[0])
        patch.setattr(schedule, "_BACKWARD_PASS_WINDOW", limits[1])
        rows = []
        checkpoint = None
        finalized_before = frames_done = 0
        with open_video(clip, threads=1) as video:
            run = Run(video, plan)
            for new_rows in run:
                assert all(row.frame >= finalized_before for row in new_rows)
                assert finalized_before <= run.finalized_before
                assert frames_done <= run.frames_done <= run.frames_total
                finalized_before = run.finalized_before
                frames_done = run.frames_done
                rows += new_rows
                if checkpoint is None and frames_done >= checkpoint_fraction * run.frames_total:
                    checkpoint = run.checkpoint()
                    checkpoint_row_count = len(rows)

        ranges = [get_expected_frames(plan, target) for target in plan.targets]
        assert sorted((row.target, row.frame) for row in rows) == [
            (target, frame) for target, frames in enumerate(ranges) for frame in frames
        ]
        frame_count = max(frames.stop for frames in ranges) - min(frames.start for frames in ranges)
        assert frames_done == run.frames_total == frame_count
        assert all(is_absent(plan, row) == (row.box is None) == (row.state is State.ABSENT) for row in rows)
        assert compute_min_iou([row for row in rows if is_connected_to_a_box(plan, row)], SCENE) > 0.75
        assert all(row.time == round(row.frame / footage.FPS, 6) for row in rows)
        assert {(row.target, row.frame, row.box, row.psr) for row in rows if row.is_keyframe} == {
            (index, keyframe.frame, keyframe.box, None)
            for index, target in enumerate(plan.targets)
            for keyframe in target.keyframes
            if keyframe.box
        }

        assert track_video(clip, plan, checkpoint, threads=3) == sort_rows(rows[checkpoint_row_count:])
        last_target = len(plan.targets) - 1
        single_target_rows = track_video(clip, plan.model_copy(update={"targets": plan.targets[-1:]}))
        assert single_target_rows == [
            row._replace(target=0) for row in sort_rows(rows) if row.target == last_target
        ]


@pytest.fixture(scope="module", params=[("mp4", [0]), ("h264", [69]), ("mkv", [5, 60])], ids=str)
def occlusion_case(request, tmp_path_factory):
    suffix, keyframes = request.param
    scene = footage.make_occlusion_scene(70, range(25, 38))
    path = tmp_path_factory.mktemp("run") / f"occlusion.{suffix}"
    return scene, scene.write(path, options=SHORT_GOP, rotation=90 * (suffix == "mp4")), keyframes


@pytest.mark.slow
@pytest.mark.parametrize("profile", FILTER_PROFILES)
def test_every_profile_resumes_exactly_through_an_occlusion(occlusion_case, profile):
    scene, path, keyframes = occlusion_case
    plan = make_plan(scene, keyframes, direction="both", profile=profile)
    rows = []
    checkpoints = []
    with open_video(path) as video:
        run = Run(video, plan)
        for index, new_rows in enumerate(run):
            rows += new_rows
            if index % 13 == 0 or run.frames_done == run.frames_total:
                checkpoints.append((len(rows), run.checkpoint()))
    for row_count, checkpoint in checkpoints:
        assert track_video(path, plan, checkpoint) == sort_rows(rows[row_count:])


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_boxes_are_on_the_frame_as_displayed(tmp_path, rotation, mirror):
    scene = footage.make_moving_scene(30)
    rows = track_video(
        scene.write(tmp_path / "rotated.mp4", rotation=rotation, mirror=mirror), make_plan(scene, [0])
    )
    assert len(rows) == 30
    assert compute_min_iou(rows, scene) > 0.8


@pytest.mark.parametrize("scratch_bytes", [0, 1_000_000, 50_000_000])
@pytest.mark.parametrize("memory_bytes", [0, 400_000, 50_000_000])
@pytest.mark.parametrize("keyframe", [0, 47])
def test_a_tracker_can_read_earlier_frames_again(clip, monkeypatch, keyframe, memory_bytes, scratch_bytes):
    earlier_frames = {}
    track_frame = HindsightTracker.track_frame

    def read_history_and_track(tracker, image, read_history):
        if get_frame_number(image) == 22:
            next(read_history(5))
            earlier_frames[22] = list(map(get_frame_number, read_history(21)))
        return track_frame(tracker, image, read_history)

    plan = make_plan(SCENE, [keyframe], direction="both", profile="paper")
    expected = track_video(clip, plan)
    monkeypatch.setattr(HindsightTracker, "track_frame", read_history_and_track)
    monkeypatch.setattr(HindsightTracker, "history_frame_count", 21)
    monkeypatch.setattr("tracker.run.pool._MAX_BATCH_UPDATES", 4)
    monkeypatch.setattr("tracker.run.group._CACHE_MEMORY_BYTES", memory_bytes)
    limit_scratch(monkeypatch, scratch_bytes)
    assert track_video(clip, plan) == expected
    assert earlier_frames == {22: list(range(23, 44) if keyframe else range(21, 0, -1))}


def test_reading_cached_frames_counts_as_progress(clip, monkeypatch):
    on_progress = Mock()
    counts = set()
    track_frame = HindsightTracker.track_frame

    def read_history_and_track(tracker, image, read_history):
        if get_frame_number(image) == 22:
            on_progress.reset_mock()
            counts.add((len(list(read_history(15))), on_progress.call_count))
        return track_frame(tracker, image, read_history)

    monkeypatch.setattr(HindsightTracker, "track_frame", read_history_and_track)
    monkeypatch.setattr(HindsightTracker, "history_frame_count", 15)
    monkeypatch.setattr("tracker.run.pool._MAX_BATCH_UPDATES", 1)
    with open_video(clip, threads=1, on_progress=on_progress) as video:
        list(Run(video, make_plan(SCENE, [0], profile="paper")))
    assert counts == {(15, 15)}


@pytest.mark.parametrize(("keyframe", "direction"), [(1190, "forward"), (1199, "backward")])
def test_a_long_seek_yields_regularly(tmp_path, keyframe, direction):
    images = [np.full((32, 32, 3), 90, np.uint8)] * 1200
    path = footage.write_video(tmp_path / "one-gop.mp4", images, options={"g": "9999", "sc_threshold": "0"})
    target = Target(keyframes=[Keyframe(frame=keyframe, box=Box(8, 8, 16, 16))])
    plan = Plan(targets=[target], direction=direction, start_frame=600, profile="paper")
    on_progress = Mock()
    with open_video(path, threads=1, on_progress=on_progress) as video:
        run = Run(video, plan)
        on_progress.reset_mock()
        for _ in run:
            assert on_progress.call_count < 300, "Too many packets were read in one iteration."
            on_progress.reset_mock()
    assert run.frames_done == run.frames_total


@pytest.mark.parametrize("profile", FILTER_PROFILES)
@pytest.mark.parametrize(
    "box",
    [
        (-90, 100, 500, 10),
        (100, -130, 10, 500),
        (50, 50, 2, 2),
        (50.123456789, 60.987654321, 3.3, 2.7),
        (0, 0, 320, 240),
        (-200, -200, 203, 203),
        (317, 237, 400, 400),
        (-5000, -5000, 10000, 10000),
    ],
    ids=str,
)
def test_extreme_boxes_give_a_finite_row_on_every_frame(clip, profile, box):
    target = Target(keyframes=[Keyframe(frame=10, box=Box(*box))])
    rows = track_video(clip, Plan(profile=profile, direction="both", end_frame=20, targets=[target]))
    assert [row.frame for row in rows] == list(range(21))
    assert rows.pop(10).box == box
    for row in rows:
        assert all(map(math.isfinite, [*row.box, row.psr]))
        assert row.box.area > 0 and 0 <= row.confidence <= 1


@pytest.mark.parametrize("profile", FILTER_PROFILES)
def test_a_flat_video_and_a_target_that_leaves_give_finite_rows(tmp_path, profile):
    leaving = footage.Scene((footage.interpolate_boxes((240, 100, 40, 40), (440, 100, 40, 40), 40),))
    flat = footage.write_video(tmp_path / "flat.mp4", [np.full((240, 320, 3), 90, np.uint8)] * 40)
    for path in (flat, leaving.write(tmp_path / "leaving.mp4")):
        rows = track_video(path, make_plan(leaving, [0], profile=profile))
        assert len(rows) == 40
        assert all(math.isfinite(value) for row in rows[1:] for value in (*row.box, row.psr))


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_a_one_frame_video_gives_its_keyframe(tmp_path, direction):
    scene = footage.make_static_scene(1)
    (row,) = track_video(scene.write(tmp_path / "one.mp4"), make_plan(scene, [0], direction=direction))
    assert (row.frame, row.time, row.box, row.state) == (0, 0, scene.boxes[0], State.KEYFRAME)


def test_a_truncated_video_yields_its_rows_and_then_fails_even_after_resuming(tmp_path):
    content = SCENE.write(tmp_path / "pair.mkv", options=SHORT_GOP).read_bytes()
    truncated = io.BytesIO(content[: len(content) * 2 // 3])
    plan = make_plan(SCENE, [3, 12], direction="both")
    rows = []
    with open_video(truncated) as video, pytest.raises(VideoTruncatedError):
        run = Run(video, plan)
        for new_rows in run:
            rows += new_rows
            checkpoint = run.checkpoint()
    assert sorted(row.frame for row in rows) == list(range(run.info.frame_count))
    assert len(rows) > 20
    with pytest.raises(VideoTruncatedError):
        track_video(truncated, plan, checkpoint)


def test_the_frames_before_one_that_is_too_large_have_their_rows(tmp_path):
    for number in range(10):
        Image.fromarray(SCENE.render_frame(number)).save(tmp_path / f"{number}.png")
    Image.new("RGB", (400, 400)).save(tmp_path / "10.png")
    rows = []
    with open_video(tmp_path, max_pixels=100_000) as video, pytest.raises(TooManyPixelsError):
        for new_rows in Run(video, make_plan(SCENE, [0])):
            rows += new_rows
    assert [row.frame for row in rows] == list(range(10))


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("earlier", [[], [5]])
def test_a_keyframe_past_the_end_fails_where_the_count_was_unknown(tmp_path, direction, earlier):
    path = footage.make_static_scene(20).write(tmp_path / "short.h264")
    with pytest.raises(FrameOutOfRangeError, match=r"no frame 30: .* 0 to 19"):
        track_video(path, make_plan(footage.make_static_scene(), [*earlier, 30], direction=direction))


def test_a_large_file_starts_on_an_estimate_and_ends_on_the_count(clip, monkeypatch):
    monkeypatch.setattr(file, "_MAX_EAGER_SCAN_BYTES", 0)
    with open_video(clip) as video:
        run = Run(video, make_plan(SCENE, [15]))
        assert (run.info.frame_count, run.frames_total) == (None, 33)
        assert sum(map(len, run)) == run.frames_done == run.frames_total == 33
        assert run.info.frame_count == 48


def test_resuming_an_irregular_file_does_not_count_its_frames_again(tmp_path):
    path = SCENE.write(tmp_path / "pair.h264", options=SHORT_GOP)
    plan = make_plan(SCENE, [0])
    with open_video(path) as video:
        run = Run(video, plan)
        checkpoint = next(run.checkpoint() for _ in run if run.frames_done == 42)
    with open_video(path) as video:
        assert len(list(Run(video, plan, checkpoint))) < 12


def test_plans_and_exports_load_neither_the_decoder_nor_the_kernels():
    code = (
        "import sys, tracker.plan, tracker.video, tracker.exports; print({'av', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_keyframes_by_time_give_the_rows_of_their_frames(clip):
    keyframes = [Keyframe(time=1.02, box=SCENE.boxes[30]), Keyframe(time=0.333, box=SCENE.boxes[10])]
    assert track_video(clip, Plan(targets=[Target(keyframes=keyframes)])) == track_video(
        clip, make_plan(SCENE, [10, 30])
    )
