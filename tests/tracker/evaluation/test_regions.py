import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.errors import DatasetError
from tracker.evaluation.regions import compute_center_errors, compute_ious, convert_to_boxes, read_regions
from tracker.shapes import Box

boxes = st.builds(Box, *[st.floats(-50, 50)] * 2, *[st.floats(1, 80)] * 2)


def make_region(box):
    x, y, width, height = box
    return np.array([[(x, y), (x + width, y), (x + width, y + height), (x, y + height)]])


@pytest.fixture
def parse_boxes(tmp_path):
    def parse_boxes(text):
        (tmp_path / "truth.txt").write_bytes(text.encode())
        return convert_to_boxes(read_regions(tmp_path / "truth.txt", 1)[0])

    return parse_boxes


@pytest.mark.parametrize(
    "text",
    [
        "11.5,21,30,40\n",
        "11.5\t21\t30\t40\r\n\r\n",
        "  11.5  21 30 40 ",
        "\ufeff11.5, 21, 30, 40",
        "11,5;21;30;40",
        "# Exported 2024\nx,y,w,h\n11.5,21,30,40",
        "11,5\t21,0\t30,0\t40,0",
        '"11.5","21","30","40"',
        "11.5,21,30,40,,\n,,,,\n",
        "1.15e+01 2.1e+01 3e1 4e1",
        "11.5,21,41.5,21,41.5,61,11.5,61",
        "m11.5,21,30,40,0,1200",
    ],
)
def test_every_format_gives_the_same_box(parse_boxes, text):
    assert parse_boxes(text).tolist() == [[10.5, 20, 30, 40]]


@pytest.mark.parametrize(
    "line", ["NaN,NaN,NaN,NaN", "nan nan nan nan", "0,0,0,0", "-1,-1,-1,-1", "0", "0," * 8]
)
def test_absent_frames(parse_boxes, line):
    assert np.isnan(parse_boxes(f"1,1,5,5\n{line}\n1,1,5,5")).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize(("line", "cause"), [("1,2,3", "3 numbers"), ("x,y,w,h", "expected numbers")])
def test_the_error_names_the_invalid_line(parse_boxes, line, cause):
    with pytest.raises(DatasetError, match=f"line 3: {cause}"):
        parse_boxes(f"1,1,5,5\n\n{line}")


def test_a_rotated_polygon_gives_a_box_of_its_area(parse_boxes):
    side = 200**0.5
    assert parse_boxes("11,1,21,11,11,21,1,11")[0] == pytest.approx(
        [10 - side / 2, 10 - side / 2, side, side]
    )


@settings(derandomize=True, deadline=None)
@given(boxes, boxes)
def test_iou_of_boxes_is_the_plain_formula(truth, box):
    assert compute_ious(make_region(truth), np.array([box]))[0] == pytest.approx(
        truth.compute_iou(box), abs=1e-8
    )


@pytest.mark.parametrize("seed", range(10))
def test_iou_with_a_polygon_matches_counting_points(seed):
    random = np.random.default_rng(seed)
    angles = (np.arange(5) + random.random(5) * 0.8) * 2 * np.pi / 5
    polygon = 20 * np.column_stack([np.cos(angles), np.sin(angles)]) + random.uniform(5, 35, 2)
    box = np.array([*random.uniform(-5, 20, 2), *random.uniform(10, 40, 2)])
    x, y = np.mgrid[0.05:40:0.1, 0.05:40:0.1]
    edges = zip(polygon, np.roll(polygon, -1, axis=0), strict=True)
    in_polygon = np.all([(b[0] - a[0]) * (y - a[1]) > (b[1] - a[1]) * (x - a[0]) for a, b in edges], axis=0)
    in_box = (x > box[0]) & (x < box[0] + box[2]) & (y > box[1]) & (y < box[1] + box[3])
    counted = (in_polygon & in_box).sum() / (in_polygon | in_box).sum()
    for winding in (polygon, polygon[::-1]):
        assert compute_ious(winding[None], box[None], (40, 40))[0] == pytest.approx(counted, abs=0.005)


def test_disjoint_regions_have_an_iou_of_exactly_zero():
    diamond = np.array([[(10.1, 0.3), (20.7, 10.2), (10.9, 20.3), (0.2, 10.6)]])
    assert compute_ious(diamond, np.array([[3.3, -9.1, 11.7, 7.7]]))[0] == 0


def test_center_error():
    assert compute_center_errors(make_region((0, 0, 10, 10)), np.array([[2, 3, 12, 12]]))[0] == 5
