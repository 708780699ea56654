import pytest

from service.cli.batch.manifest import read_manifest
from service.cli.batch.plans import build_plan, join_plans, split_plan
from tracker.plan import VIDEO_END
from tracker.video import VideoInfo

VIDEO = VideoInfo(width=100, height=100, frame_count=100)


def find_frame(seconds):
    VIDEO.check_frame(int(10 * seconds))
    return int(10 * seconds)


@pytest.fixture
def read_plan(tmp_path):
    def read_plan(columns, *rows, **options):
        lines = [
            f"video,x,y,width,height,{columns}",
            *(f"a.mp4,{row}" if row.startswith("not here") else f"a.mp4,1,2,30,40,{row}" for row in rows),
        ]
        (tmp_path / "manifest.csv").write_text("\n".join(lines))
        (rows,) = read_manifest(tmp_path / "manifest.csv").videos.values()
        plan, problems = build_plan(rows, VIDEO, find_frame, options)
        return plan, list(map(str, problems))

    return read_plan


def test_only_the_target_column_joins_rows(read_plan):
    plan, problems = read_plan("frame,label,target", "9,car,3", "0,car,", "5,car,", "2,,3.0")
    assert [(target.label, list(target.boxes)) for target in plan.targets] == [
        ("car", [2, 9]),
        ("car", [0]),
        ("car", [5]),
    ]
    assert problems == []


def test_a_range_that_all_rows_share_is_the_plans_and_overrides_the_options(read_plan):
    plan, _ = read_plan(
        "time,start_time,end_time,direction", "2,1,3,both", "2.5,1,3,both", direction="forward"
    )
    assert (plan.start_frame, plan.end_frame, plan.direction) == (10, 30, "both")
    assert plan.model_dump()["targets"][0].keys() == {"label", "keyframes"}


def test_each_target_keeps_its_own_range_and_direction(read_plan):
    plan, _ = read_plan(
        "frame,start_frame,end_time,direction",
        "20,10,3,",
        "50,,,backward",
        "70,,99,forward",
        direction="both",
    )
    assert [plan.get_extent(index) for index in range(3)] == [(10, 30), (0, 50), (70, VIDEO_END)]


@pytest.mark.parametrize(
    ("columns", "rows", "cause"),
    [
        ("frame,target,class", ["1,a,car", "2,a,bus"], "class 'car' on line 3 and 'bus' on line 4"),
        ("target", ["a", "a"], "two keyframes on frame 0"),
        ("Start frame", ["5"], "Say which frame the box was drawn on"),
        ("frame,end_frame", ["9,5"], "after end_frame"),
        ("time", ["10"], "no frame 100"),
        ("start_time", ["10"], "no frame 100"),
        ("frame,time", ["3,1"], "which is frame 10"),
        ("end_frame,end_time", ["3,1"], "both end_frame and end_time"),
    ],
)
def test_conflicting_rows_are_a_problem_and_the_rest_is_planned(read_plan, columns, rows, cause):
    plan, (problem,) = read_plan(columns, "", *rows)
    assert (len(plan.targets), problem[:7], cause in problem) == (1, "line 3:", True)


@pytest.mark.parametrize(
    ("max_targets", "sizes"), [(1, [1] * 7), (3, [2, 2, 3]), (6, [3, 4]), (7, [7]), (32, [7])]
)
def test_a_plan_is_split_evenly_and_joined_again(read_plan, max_targets, sizes):
    plan, _ = read_plan("frame,end_frame", *(f"{frame},50" for frame in range(7)), direction="both")
    parts = split_plan(plan, max_targets)
    assert [len(part.targets) for part in parts] == sizes
    assert join_plans(parts) == plan


def test_joined_targets_keep_the_range_and_direction_of_their_own_plan(read_plan):
    first, second = split_plan(read_plan("frame", "20", "30")[0], 1)
    joined = join_plans(
        [first, second.model_copy(update={"direction": "both", "start_frame": 9, "end_frame": 40})]
    )
    assert [joined.get_extent(index) for index in range(2)] == [(20, VIDEO_END), (9, 40)]


@pytest.mark.parametrize(
    ("box_cells", "absent_cells", "absent_frames", "last_frame"),
    [
        ("0,,", "60,89,", range(60, 90), VIDEO_END),
        ("0,,", "60-89,,", range(60, 90), VIDEO_END),
        ("0,,", "60,,8.9", range(60, 90), VIDEO_END),
        ("0,98,", "60,89,", range(60, 90), 98),
        ("0,98,", "60,98,", range(60, 95), 98),
        ("0,,", "60,,", range(60, 95), VIDEO_END),
    ],
)
def test_the_end_on_a_not_here_row_ends_the_absence_unless_it_repeats_the_targets(
    read_plan, box_cells, absent_cells, absent_frames, last_frame
):
    rows = (f"a,{box_cells}", f"not here,,,,a,{absent_cells}", "a,95")
    plan, problems = read_plan("target,frame,end_frame,end_time", *rows)
    assert problems == []
    assert plan.get_absent_ranges(0) == [absent_frames]
    assert plan.get_extent(0) == (0, last_frame)
