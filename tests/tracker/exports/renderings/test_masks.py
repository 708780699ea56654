"""Masks in data sets and blurs, from the real SAM 2.1 model."""

import json
import zipfile

import cv2
import numpy as np
import pytest

from tests import footage
from tests.deep_model import needs_model
from tests.tracker.exports.consumers import DATUMARO, run_consumer
from tests.tracker.exports.renderings.helpers import decode_video, make_plan, make_row, make_rows, render_file
from tracker.deep.boxes import BoxSegmenter
from tracker.exports.renderings import DatasetOptions, VideoOptions
from tracker.prompts import ObjectMask
from tracker.shapes import Box, State

pytestmark = [needs_model, pytest.mark.slow]

TRIANGLE = np.array([(60, 190), (180, 190), (60, 70)], np.int32)
TRIANGLE_BOX = Box(60, 70, 121, 121)
TRIANGLE_MASK = cv2.fillPoly(np.zeros((240, 320), np.uint8), [TRIANGLE], 1).astype(bool)
EMPTY_CORNER = np.s_[75:90, 160:175]  # Inside the box, and far from the triangle.
MASK_BLUR = VideoOptions(style="blur", shape="mask", fill="solid")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    image = np.full((240, 320, 3), 230, np.uint8)
    image[TRIANGLE_MASK] = 40, 60, 220
    return footage.write_video(tmp_path_factory.mktemp("masks") / "clip.mp4", [image] * 3, rotation=90)


@pytest.fixture(scope="module")
def datasets(clip):
    """The directory of each format's data set, in which the target is on frame 0 and then absent."""
    directories = {name: clip.parent / name for name in ("yolo", "coco")}
    for name, directory in directories.items():
        path = directory.with_suffix(".zip")
        options = DatasetOptions(format=name, masks=True)
        render_file(clip, make_rows([TRIANGLE_BOX, None]), make_plan(), options, path)
        with zipfile.ZipFile(path) as archive:
            archive.extractall(directory)
    return directories


def compute_mask_iou(mask):
    mask = np.asarray(mask, bool)
    return (mask & TRIANGLE_MASK).sum() / (mask | TRIANGLE_MASK).sum()


def compute_polygon_iou(vertices):
    polygon = np.rint(np.reshape(vertices, (-1, 2)) - 0.5).astype(np.int32)
    return compute_mask_iou(cv2.fillPoly(np.zeros((240, 320), np.uint8), [polygon], 1))


def test_yolo_label_is_a_normalized_polygon(datasets):
    class_index, *values = (datasets["yolo"] / "labels/video_000000.txt").read_text().split()
    assert class_index == "0"
    assert compute_polygon_iou(np.array(values, float).reshape(-1, 2) * (320, 240)) > 0.95
    assert (datasets["yolo"] / "labels/video_000001.txt").read_text() == ""


def test_coco_annotation_has_the_mask_and_its_area_and_bounds(datasets):
    coco = json.loads((datasets["coco"] / "annotations/instances_default.json").read_text())
    (annotation,) = coco["annotations"]
    (polygon,) = annotation["segmentation"]
    assert compute_polygon_iou(polygon) > 0.95
    assert annotation["area"] == pytest.approx(TRIANGLE_MASK.sum(), rel=0.05)
    assert annotation["bbox"][:2] == [min(polygon[::2]), min(polygon[1::2])]


@pytest.mark.installs
@pytest.mark.parametrize(
    ("requirement", "name", "code"),
    [
        (
            "pycocotools==2.0.11",
            "coco",
            """from pycocotools.coco import COCO
coco = COCO(f"{path}/annotations/instances_default.json")
result = [coco.annToMask(annotation).tolist() for annotation in coco.anns.values()]""",
        ),
        (
            DATUMARO,
            "coco",
            """import datumaro
dataset = datumaro.Dataset.import_from(path, "coco").transform("polygons_to_masks")
masks = [mask for item in dataset for mask in item.annotations if isinstance(mask, datumaro.Mask)]
result = [mask.image.tolist() for mask in masks]""",
        ),
        (
            "supervision==0.31.2",
            "yolo",
            """import supervision
data = supervision.DetectionDataset.from_yolo(f"{path}/images", f"{path}/labels", f"{path}/data.yaml")
result = [mask.tolist() for labels in data.annotations.values() if len(labels) for mask in labels.mask]""",
        ),
    ],
    ids=["pycocotools", "datumaro", "supervision"],
)
def test_third_party_reader_gets_the_mask(datasets, requirement, name, code):
    (mask,) = run_consumer(requirement, datasets[name], code)
    assert compute_mask_iou(mask) > 0.93


def test_mask_blur_follows_the_outline_only_on_reliable_rows(clip, tmp_path):
    rows = [
        make_row(0, TRIANGLE_BOX, State.KEYFRAME),
        make_row(1, TRIANGLE_BOX, confidence=0.5),
        make_row(2, None),
    ]
    render_file(clip, rows, make_plan(), MASK_BLUR, tmp_path / "blur.mp4")
    reliable, uncertain, _ = decode_video(tmp_path / "blur.mp4", "gray")[1]
    assert max(reliable[TRIANGLE_MASK].max(), uncertain[TRIANGLE_MASK].max()) < 10
    assert reliable[EMPTY_CORNER].min() > 200
    assert uncertain[EMPTY_CORNER].max() < 10


def test_partial_mask_falls_back_to_the_rectangle(clip, tmp_path, monkeypatch):
    partial_mask = ObjectMask.from_box(Box(60, 160, 30, 30))._replace(score=0.9)
    monkeypatch.setattr(BoxSegmenter, "segment_box", lambda *_: partial_mask)
    render_file(clip, make_rows([TRIANGLE_BOX] * 3), make_plan(), MASK_BLUR, tmp_path / "blur.mp4")
    assert decode_video(tmp_path / "blur.mp4", "gray")[1][0][TRIANGLE_MASK].max() < 10


def test_masks_have_the_parts_of_the_nearest_keyframe_at_any_sampling_interval(tmp_path):
    image = np.full((240, 320, 3), 230, np.uint8)
    cv2.ellipse(image, (160, 150), (70, 50), 0, 0, 360, (40, 60, 220), -1)
    cv2.circle(image, (160, 85), 25, (160, 90, 30), -1)
    path = footage.write_video(tmp_path / "clip.mp4", [image] * 6)
    whole_box = Box(90, 60, 141, 141)
    body_box = Box(90, 100, 141, 101)
    rows = [make_row(frame, Box(90, 85, 141, 116)) for frame in range(6)]
    rows[0] = make_row(0, whole_box, State.KEYFRAME)
    rows[5] = make_row(5, body_box, State.KEYFRAME)

    def render_boxes(every):
        options = DatasetOptions(format="coco", masks=True, every=every)
        render_file(path, rows, make_plan(), options, tmp_path / "set.zip")
        with zipfile.ZipFile(tmp_path / "set.zip") as archive:
            coco = json.loads(archive.read("annotations/instances_default.json"))
        return [annotation["bbox"] for annotation in coco["annotations"]]

    boxes = render_boxes(1)
    np.testing.assert_allclose(boxes, [whole_box] * 3 + [body_box] * 3, atol=4)
    assert render_boxes(4) == boxes[::4]


def test_frame_on_which_the_model_finds_no_object_is_omitted(clip, tmp_path):
    rows = make_rows([TRIANGLE_BOX, Box(319, 239, 1, 1), None])
    report = render_file(
        clip, rows, make_plan(), DatasetOptions(format="coco", masks=True), tmp_path / "set.zip"
    )
    assert (report.images, report.frames_left_out) == (2, 1)
