import pytest

from tests import footage
from tests.footage import SHARED, needs_shared, read_frame_number
from tests.tracker.run.helpers import compute_min_iou, make_plan, track_video
from tests.tracker.video.pixels import get_planes
from tracker.plan import Keyframe, Plan, Target
from tracker.rows import Row
from tracker.run.hindsight import HindsightTracker
from tracker.shapes import Box, State

SCENE = footage.make_moving_scene(60)
CUTAWAY = range(20, 30)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A moving target, with another shot on the frames of CUTAWAY."""
    other_shot = footage.Scene(([Box(-99, -99, 9, 9)] * 60,), background_seed=7)
    images = [(other_shot if frame in CUTAWAY else SCENE).render_frame(frame) for frame in range(60)]
    return footage.write_video(
        tmp_path_factory.mktemp("absence") / "cutaway.mp4", images, options={"g": "10"}
    )


def make_cutaway_plan(box_frames, end_frame=CUTAWAY[-1], **fields):
    keyframes = [Keyframe(frame=frame, box=SCENE.boxes[frame]) for frame in box_frames]
    keyframes.append(Keyframe(frame=CUTAWAY.start, box=None, end_frame=end_frame))
    return Plan(targets=[Target(keyframes=keyframes)], **fields)


@pytest.mark.parametrize(
    ("box_frames", "end_frame"), [([0], 29), ([59], 29), ([0, 59], 29), ([30], None), ([19, 30], None)]
)
def test_the_target_is_found_on_both_sides_of_an_absence(clip, box_frames, end_frame):
    rows = track_video(clip, make_cutaway_plan(box_frames, end_frame, direction="both"))
    assert [row.frame for row in rows] == list(range(60))
    assert [row.frame for row in rows if row.state is State.ABSENT] == list(CUTAWAY)
    assert rows[24] == Row(24, 0.8, 0, None, None, 0, State.ABSENT)
    assert compute_min_iou([row for row in rows if not row.state.hidden], SCENE) > 0.5
    assert not any(row.state.hidden for row in rows[:15] + rows[35:])


def test_an_absence_changes_no_earlier_row_and_its_frames_are_not_tracked(clip, monkeypatch):
    expected = track_video(clip, make_plan(SCENE, [0], end_frame=19))
    tracked_frames = []
    track_frame = HindsightTracker.track_frame

    def record_and_track(tracker, image, read_history):
        tracked_frames.append(read_frame_number(get_planes(image)[0]))
        return track_frame(tracker, image, read_history)

    monkeypatch.setattr(HindsightTracker, "track_frame", record_and_track)
    assert track_video(clip, make_cutaway_plan([0]))[:20] == expected
    assert tracked_frames == [*range(1, 20), *range(30, 60)]


def test_nothing_is_interpolated_across_an_absence(tmp_path):
    scene = footage.make_two_target_scene(48)
    boxes = {5: scene.boxes[5], 15: None, 30: scene.tracks[1][30], 40: None}
    keyframes = [Keyframe(frame=frame, box=box) for frame, box in boxes.items()]
    path = scene.write(tmp_path / "two-targets.mp4")
    rows = track_video(path, Plan(targets=[Target(keyframes=keyframes)]))
    expected = track_video(path, make_plan(scene, [5], end_frame=14))
    assert [row.box for row in rows[:10]] == [row.box for row in expected]


@needs_shared
def test_frames_before_a_first_not_here_keyframe_are_tracked():
    directory = SHARED / "sequences/otb/DragonBaby"
    x, y, width, height = map(float, (directory / "groundtruth_rect.txt").read_text().split()[56].split(","))
    keyframes = [Keyframe(frame=43, box=None), Keyframe(frame=56, box=Box(x - 1, y - 1, width, height))]
    plan = Plan(targets=[Target(keyframes=keyframes)], direction="both", end_frame=60)
    rows = track_video(directory / "video.mp4", plan)
    assert [row.frame for row in rows if row.box is None] == list(range(43, 56))
    assert len(rows) == 61
