import io
import json
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pytest

from tests import footage
from tests.footage import read_frame_number
from tests.tracker.exports.consumers import DATUMARO, run_consumer
from tests.tracker.exports.renderings.helpers import make_plan, make_row, make_rows, render_file
from tracker.errors import InvalidExportError
from tracker.exports.renderings import DatasetOptions
from tracker.shapes import Box, State

SCENE = footage.make_two_target_scene(30)
ESCAPED_LABEL = 'no: "1" \\ 🐕\u2028'
PLAN = make_plan({"label": "Ann", "class": "person"}, {"label": ESCAPED_LABEL})
CLIPPED_BOX = Box(300, -10, 40, 30)
OVERRIDDEN_ROWS = [
    make_row(3, SCENE.boxes[3], State.OCCLUDED),
    make_row(4, SCENE.tracks[1][4], State.LOST, target=1),
    *(make_row(frame, SCENE.boxes[frame], confidence=0.5) for frame in (10, 13)),
    make_row(20, CLIPPED_BOX),
    *(make_row(frame, None, target=1) for frame in range(24, 30)),
    make_row(27, None),
]
MISSING_ROW = 0, 1
ROWS = sorted(
    row
    for key, row in {
        (row.frame, row.target): row for row in make_rows(*SCENE.tracks) + OVERRIDDEN_ROWS
    }.items()
    if key != MISSING_ROW
)
KEPT_FRAMES = [frame for frame in range(1, 30) if frame not in (3, 4, 10, 11, 12, 13)]


@cache
def encode_clip():
    with TemporaryDirectory() as directory:
        return SCENE.write(Path(directory, "clip.mp4"), rotation=90, options={"g": "8"}).read_bytes()


def render_dataset(tmp_path, name, rows=ROWS, plan=PLAN, every=1):
    """Render a data set, extract it to `tmp_path / name`, and return the report."""
    source = io.BytesIO(encode_clip())
    path = tmp_path / "set.zip"
    options = DatasetOptions(format=name, every=every)
    report = render_file(source, rows, plan, options, path, source="../my clip.mp4", job_id="j1")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path / name)
    return report


def read_image_stamps(directory):
    return {
        path.name: read_frame_number(cv2.imread(path)) for path in sorted(directory.glob("images/**/*.jpg"))
    }


def list_expected_boxes():
    return [
        pytest.approx(
            [
                f"my_clip_{item.frame:06}.jpg",
                ("person", ESCAPED_LABEL)[item.target],
                *item.box.intersection(Box(0, 0, 320, 240)),
            ],
            abs=0.01,
        )
        for item in ROWS
        if item.box and item.frame in KEPT_FRAMES
    ]


@pytest.mark.parametrize("name", ["yolo", "coco"])
def test_hidden_uncertain_and_untracked_frames_are_omitted_and_counted(tmp_path, name):
    report = render_dataset(tmp_path, name)
    assert read_image_stamps(tmp_path / name) == {f"my_clip_{frame:06}.jpg": frame for frame in KEPT_FRAMES}
    assert report[:3] == (30, 23, 7)
    assert (
        np.abs(
            cv2.imread(next(tmp_path.rglob("my_clip_000005.jpg"))) - SCENE.render_frame(5).astype(int)
        ).mean()
        < 4
    )


def test_sampling_covers_the_range_from_its_start(tmp_path):
    plan = make_plan({}, {}, frame=1, start_frame=1, end_frame=22)
    report = render_dataset(tmp_path, "yolo", [item for item in ROWS if 1 <= item.frame < 20], plan, every=3)
    assert list(read_image_stamps(tmp_path / "yolo").values()) == [1, 7, 16, 19]
    assert report[:3] == (22, 4, 4)


def test_yolo_labels_are_normalized_and_omit_absent_targets(tmp_path):
    render_dataset(tmp_path, "yolo")
    lines = {n: (tmp_path / f"yolo/labels/my_clip_{n:06}.txt").read_text().splitlines() for n in (20, 26, 27)}
    assert lines[20][0] == "0 0.96875 0.041667 0.0625 0.083333"
    assert [[line[0] for line in item] for item in lines.values()] == [["0", "1"], ["0"], []]


def test_coco_has_metadata_and_one_category_per_class(tmp_path):
    render_dataset(tmp_path, "coco", plan=make_plan({"class": "car"}, {"label": "car"}))
    coco = json.loads((tmp_path / "coco/annotations/instances_default.json").read_text())
    assert coco["info"] == {"video": "../my clip.mp4", "job_id": "j1", "frames_left_out": 7}
    assert coco["categories"] == [{"id": 1, "name": "car"}]
    assert [(item["category_id"], item["track_id"]) for item in coco["annotations"][:2]] == [(1, 0), (1, 1)]


def test_empty_dataset_is_rejected(tmp_path):
    with pytest.raises(InvalidExportError, match="No frame is left"):
        render_dataset(tmp_path, "coco", every=100)


@pytest.mark.installs
def test_pycocotools_reads_coco(tmp_path):
    render_dataset(tmp_path, "coco")
    code = """from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
coco = COCO(path)
boxes = coco.loadAnns(coco.getAnnIds())
named = [[coco.imgs[box["image_id"]]["file_name"], coco.cats[box["category_id"]]["name"], *box["bbox"]]
         for box in boxes]
assert all(box["segmentation"] == [] for box in boxes)
scores = COCOeval(coco, coco.loadRes([box | {"score": 1} for box in boxes]), "bbox")
scores.evaluate(), scores.accumulate(), scores.summarize()
result = named, len(coco.imgs), scores.stats[0]"""
    result = run_consumer("pycocotools==2.0.11", tmp_path / "coco/annotations/instances_default.json", code)
    assert result == [list_expected_boxes(), len(KEPT_FRAMES), pytest.approx(1)]


@pytest.mark.installs
def test_supervision_reads_yolo(tmp_path):
    render_dataset(tmp_path, "yolo")
    code = """import os, supervision
data = supervision.DetectionDataset.from_yolo(f"{path}/images", f"{path}/labels", f"{path}/data.yaml")
result = len(data), [
    [os.path.basename(image), data.classes[index], *map(float, (left, top, right - left, bottom - top))]
    for image, boxes in sorted(data.annotations.items())
    for (left, top, right, bottom), index in zip(boxes.xyxy, boxes.class_id)
]"""
    assert run_consumer("supervision==0.31.2", tmp_path / "yolo", code) == [
        len(KEPT_FRAMES),
        list_expected_boxes(),
    ]


@pytest.mark.installs
def test_datumaro_reads_coco(tmp_path):
    render_dataset(tmp_path, "coco")
    code = """import datumaro
dataset = datumaro.Dataset.import_from(path, "coco")
names = dataset.categories()[datumaro.AnnotationType.label]
result = [item.media.data.shape for item in dataset], [
    [f"{item.id}.jpg", names[box.label].name, *map(float, box.get_bbox())]
    for item in sorted(dataset, key=lambda item: item.id)
    for box in sorted(item.annotations, key=lambda box: box.label)
]"""
    expected_shapes = [[240, 320, 3]] * len(KEPT_FRAMES)
    assert run_consumer(DATUMARO, tmp_path / "coco", code) == [expected_shapes, list_expected_boxes()]


def test_frames_with_overlapping_targets_or_disagreeing_passes_are_omitted(tmp_path):
    rows = make_rows(SCENE.boxes, SCENE.tracks[1][:15] + SCENE.boxes[15:])
    rows[4] = rows[4]._replace(confidence=0.5, passes_disagree=True)
    render_dataset(tmp_path, "yolo", rows)
    assert list(read_image_stamps(tmp_path / "yolo").values()) == [0, 1, *range(3, 15)]


@pytest.mark.parametrize(
    ("second_class", "expected_frames"),
    [("dog", [*range(10), *range(20, 30)]), ("person", [*range(10), *range(12, 30)])],
)
def test_no_label_depends_on_identity_between_an_overlap_and_a_keyframe(
    tmp_path, second_class, expected_frames
):
    first, second = SCENE.tracks
    rows = make_rows(first[:12] + second[12:20] + first[20:], second[:10] + first[10:20] + second[20:])
    keyframes = [{"frame": frame, "box": first[frame]} for frame in (0, 20)]
    plan = make_plan({"class": "person", "keyframes": keyframes}, {"class": second_class})
    render_dataset(tmp_path, "coco", rows, plan)
    document = json.loads((tmp_path / "coco/annotations/instances_default.json").read_text())
    frames = {image["id"]: image["frame"] for image in document["images"]}
    assert list(frames.values()) == expected_frames
    for annotation in document["annotations"]:
        assert (annotation["track_id"] is None) == (12 <= frames[annotation["image_id"]] < 20)
