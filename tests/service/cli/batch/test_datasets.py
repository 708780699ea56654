import json
from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.cli.batch.datasets import VideoDataset, merge_datasets, relabel_dataset, split_datasets
from service.cli.main import main
from tests import footage
from tests.tracker.exports.consumers import DATUMARO, run_consumer

CLASS_NAMES = ['bus: "1" \\1', "car"]
# The split, class and box of each annotation in `merge_example`.
EXPECTED_BOXES = [["train", "car", 130, 100, 48, 40], ["val", CLASS_NAMES[0], 10, 20, 30, 40]]


@settings(derandomize=True, deadline=None)
@given(
    stems=st.lists(st.text("aA_/é猫.", max_size=3), min_size=1, max_size=12, unique=True),
    val_fraction=st.floats(0, 1, exclude_max=True),
)
def test_names_are_unique_and_each_video_is_in_one_split(stems, val_fraction):
    datasets = [VideoDataset(Path(), f"{stem}v.mp4", []) for stem in stems]
    names = {dataset.rename_member("images/v_000012.jpg") for dataset in datasets}
    assert len({name.lower() for name in names}) == len(datasets)
    assert all(name.isascii() and "/" not in name and name.endswith("_000012.jpg") for name in names)
    splits = split_datasets(datasets, val_fraction)
    assert splits == split_datasets(datasets[::-1], val_fraction)
    assert sorted(splits["train"] + splits["val"]) == sorted(datasets)
    assert splits["train"]
    assert bool(splits["val"]) == (val_fraction > 0 and len(datasets) > 1)
    assert abs(len(splits["val"]) - val_fraction * len(datasets)) <= 1


def test_a_coco_zip_of_format_version_2_is_converted(tmp_path):
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "track_id": 0}
    coco = {
        "info": {"job_id": "1"},
        "images": [{"id": 1, "file_name": "v_000007.jpg"}],
        "annotations": [annotation],
    }
    with ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("images/v_000007.jpg", b"pixels")
        archive.writestr("annotations.json", json.dumps(coco))
    relabel_dataset(VideoDataset(tmp_path / "v.zip", "a/v.mp4", ["car"]), "coco", CLASS_NAMES)
    with ZipFile(tmp_path / "v.zip") as archive:
        converted = json.loads(archive.read("annotations/instances_default.json"))
        assert archive.read(f"images/default/{converted['images'][0]['file_name']}") == b"pixels"
    assert converted["info"] == coco["info"]
    assert converted["annotations"] == [annotation | {"category_id": 2, "segmentation": []}]


def test_merging_offsets_track_ids_and_keeps_null_ones(tmp_path):
    datasets = []
    for name in ("a", "b"):
        annotations = [
            {"id": index + 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "track_id": track_id}
            for index, track_id in enumerate([0, None])
        ]
        coco = {"info": {}, "images": [{"id": 1, "file_name": "v_000007.jpg"}], "annotations": annotations}
        with ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("images/default/v_000007.jpg", b"pixels")
            archive.writestr("annotations/instances_default.json", json.dumps(coco))
        datasets.append(VideoDataset(tmp_path / f"{name}.zip", f"{name}/v.mp4", CLASS_NAMES))
    merge_datasets({"train": datasets}, "coco", CLASS_NAMES, tmp_path / "merged.zip")
    with ZipFile(tmp_path / "merged.zip") as archive:
        merged = json.loads(archive.read("annotations/instances_train.json"))
    assert [annotation["track_id"] for annotation in merged["annotations"]] == [0, None, 1, None]


def merge_example(directory, format_name):
    """Merge the data sets of two one-frame results, and return the directory that the zip is extracted to."""
    clip = footage.make_static_scene(2).write(directory / "clip.mp4")
    splits = {}
    for split, class_name, *box in EXPECTED_BOXES:
        path = directory / f"{split}.zip"
        arguments = ["--box", ",".join(map(str, box)), "--class", class_name, "--end-frame", "0"]
        assert (
            main(["track", str(clip), *arguments, "--dataset", str(path), "--dataset-format", format_name])
            == 0
        )
        dataset = VideoDataset(path, f"{split}/clip.mp4", [class_name])
        relabel_dataset(dataset, format_name, CLASS_NAMES)
        splits[split] = [dataset._replace(class_names=CLASS_NAMES)]
    merge_datasets(splits, format_name, CLASS_NAMES, directory / "merged.zip")
    with ZipFile(directory / "merged.zip") as archive:
        archive.extractall(directory / "merged")
    return directory / "merged"


@pytest.mark.installs
def test_datumaro_reads_the_merged_coco_zip(tmp_path):
    code = """import datumaro
dataset = datumaro.Dataset.import_from(path, "coco")
names = dataset.categories()[datumaro.AnnotationType.label]
result = sorted(
    [item.subset, names[box.label].name, *map(float, box.get_bbox())]
    for item in dataset for box in item.annotations if item.media.data.shape == (240, 320, 3)
)"""
    assert run_consumer(DATUMARO, merge_example(tmp_path, "coco"), code) == EXPECTED_BOXES


@pytest.mark.installs
def test_supervision_reads_the_merged_yolo_zip(tmp_path):
    code = """import supervision, yaml
result = []
for split in ("train", "val"):
    images = yaml.safe_load(open(f"{path}/data.yaml"))[split]
    labels = images.replace("images", "labels")
    data = supervision.DetectionDataset.from_yolo(f"{path}/{images}", f"{path}/{labels}", f"{path}/data.yaml")
    for boxes in data.annotations.values():
        for (left, top, right, bottom), index in zip(boxes.xyxy.tolist(), boxes.class_id):
            box = map(round, (left, top, right - left, bottom - top))
            result.append([split, data.classes[index], *box])"""
    assert run_consumer("supervision==0.31.2", merge_example(tmp_path, "yolo"), code) == EXPECTED_BOXES
