"""Giving the data sets of a batch's videos one class list and unique image names, and merging them."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import orjson

from service.files import replace_atomically
from tracker.exports.renderings.dataset_labels import add_file, create_zip_entry, format_yolo_classes
from tracker.exports.renderings.options import DatasetFormat

_MAX_NAME_LENGTH = 60
_YOLO_CLASSES = re.compile(r"^nc: .*\nnames:\n(?:  .*\n)*", re.MULTILINE)


class VideoDataset(NamedTuple):
    """The zip at `path`, made from the video `video_name`, whose labels index `class_names`."""

    path: Path
    video_name: str
    class_names: Sequence[str]

    @property
    def name_digest(self) -> str:
        """A hash of `video_name`, in hexadecimal."""
        return hashlib.sha256(self.video_name.encode()).hexdigest()[:10]

    def map_classes(self, class_names: Sequence[str]) -> dict[int, int]:
        """Map the zip's class indices to those in `class_names`, which has all that its labels use."""
        indices = {name: index for index, name in enumerate(class_names)}
        return {index: indices[name] for index, name in enumerate(self.class_names) if name in indices}

    def rename_member(self, member: str) -> str:
        """Return a file name that is unique in the batch for `member`, which ends in `_FRAME.EXTENSION`."""
        stem = str(PurePosixPath(self.video_name).with_suffix(""))
        prefix = re.sub(r"[^A-Za-z0-9]+", "_", stem)[-_MAX_NAME_LENGTH:]
        return f"{prefix}_{self.name_digest}_{member.rpartition('_')[2]}".lstrip("_")


def split_datasets(datasets: Sequence[VideoDataset], val_fraction: float) -> dict[str, list[VideoDataset]]:
    """Assign whole videos to `train` and `val`, by the hash of their names and not by their order.

    `train` gets at least one video, and so does `val` if `val_fraction` is positive and there are several.
    """
    val_count = max(math.floor(val_fraction * len(datasets) + 0.5), 1 if val_fraction else 0)
    val_count = min(val_count, len(datasets) - 1)
    shuffled = sorted(datasets, key=lambda dataset: dataset.name_digest)
    return {"train": shuffled[val_count:], "val": shuffled[:val_count]}


def relabel_dataset(dataset: VideoDataset, format: DatasetFormat, class_names: Sequence[str]) -> None:
    """Replace the zip of `dataset` by one whose labels index `class_names`, with unique image names."""
    with replace_atomically(dataset.path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        if format == "coco":
            _copy_coco_split([dataset], archive, "default", class_names, _read_coco(dataset)["info"])
            return
        _copy_yolo_files(dataset, archive, "", class_names)
        with ZipFile(dataset.path) as source:
            config = source.read("data.yaml").decode()
        config = _YOLO_CLASSES.sub(lambda _: format_yolo_classes(class_names), config, count=1)
        add_file(archive, "data.yaml", config.encode())


def merge_datasets(
    splits: Mapping[str, Sequence[VideoDataset]],
    format: DatasetFormat,
    class_names: Sequence[str],
    path: Path,
) -> None:
    """Write one zip to `path` with the images and labels of the `train` and `val` entries of `splits`."""
    with replace_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        for split, datasets in splits.items():
            if format == "yolo":
                for dataset in datasets:
                    _copy_yolo_files(dataset, archive, f"{split}/", class_names)
            elif datasets:
                info = {"videos": [dataset.video_name for dataset in datasets]}
                _copy_coco_split(datasets, archive, split, class_names, info)
        if format == "yolo":
            val_split = "val" if splits["val"] else "train"  # Ultralytics requires validation images.
            config = f"train: images/train\nval: images/{val_split}\n{format_yolo_classes(class_names)}"
            add_file(archive, "data.yaml", config.encode())


def _copy_images(dataset: VideoDataset, archive: ZipFile, subdirectory: str) -> None:
    with ZipFile(dataset.path) as source:
        for member in source.namelist():
            if member.startswith("images/"):
                add_file(
                    archive, f"images/{subdirectory}{dataset.rename_member(member)}", source.read(member)
                )


def _copy_yolo_files(
    dataset: VideoDataset, archive: ZipFile, subdirectory: str, class_names: Sequence[str]
) -> None:
    _copy_images(dataset, archive, subdirectory)
    class_indices = dataset.map_classes(class_names)
    with ZipFile(dataset.path) as source:
        for member in source.namelist():
            if member.startswith("labels/"):
                lines = (line.split(b" ", 1) for line in source.read(member).splitlines())
                labels = b"".join(b"%d %s\n" % (class_indices[int(index)], shape) for index, shape in lines)
                add_file(archive, f"labels/{subdirectory}{dataset.rename_member(member)}", labels)


def _read_coco(dataset: VideoDataset) -> Any:
    with ZipFile(dataset.path) as source:
        member = next(name for name in source.namelist() if name.endswith(".json"))
        return orjson.loads(source.read(member))


def _copy_coco_split(
    datasets: Sequence[VideoDataset],
    archive: ZipFile,
    split: str,
    class_names: Sequence[str],
    info: Mapping[str, object],
) -> None:
    """Write the images of `datasets` and their annotation file, reading one video's labels at a time."""
    for dataset in datasets:
        _copy_images(dataset, archive, f"{split}/")
    categories = [{"id": index, "name": name} for index, name in enumerate(class_names, 1)]
    header = orjson.dumps({"info": info, "licenses": [], "categories": categories})
    entry = create_zip_entry(f"annotations/instances_{split}.json")
    entry.compress_type = ZIP_DEFLATED
    images: list[Any] = []
    with archive.open(entry, "w", force_zip64=True) as file:
        file.write(header.removesuffix(b"}") + b',\n"annotations": [')
        for index, annotation in enumerate(_renumber_annotations(datasets, class_names, images)):
            file.write((b",\n" if index else b"\n") + orjson.dumps(annotation | {"id": index + 1}))
        file.write(b'\n],\n"images": ' + orjson.dumps(images) + b"}\n")


def _renumber_annotations(
    datasets: Sequence[VideoDataset], class_names: Sequence[str], images: list[Any]
) -> Iterator[dict[str, Any]]:
    """Yield the annotations of `datasets` with image and track ids that are unique, and fill `images`."""
    track_offset = 0
    for dataset in datasets:
        coco = _read_coco(dataset)
        image_ids = {image["id"]: index for index, image in enumerate(coco["images"], len(images) + 1)}
        for image in coco["images"]:
            file_name = dataset.rename_member(image["file_name"])
            images.append(
                image | {"id": image_ids[image["id"]], "file_name": file_name, "video": dataset.video_name}
            )
        class_indices = dataset.map_classes(class_names)
        for annotation in coco["annotations"]:
            yield {
                "segmentation": [],
                **annotation,
                "image_id": image_ids[annotation["image_id"]],
                "category_id": class_indices[annotation["category_id"] - 1] + 1,
                "track_id": None if annotation["track_id"] is None else track_offset + annotation["track_id"],
            }
        track_ids = {annotation["track_id"] for annotation in coco["annotations"]} - {None}
        track_offset += max(track_ids, default=-1) + 1
