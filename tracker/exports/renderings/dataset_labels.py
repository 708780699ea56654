"""Writers for the label files in a data set's zip."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tracker.exports.result import format_number, get_class_name
from tracker.plan import Plan
from tracker.prompts import Polygon
from tracker.shapes import Box
from tracker.video.info import VideoInfo

_MAX_SPOOLED_BYTES = 2**20


class Annotation(NamedTuple):
    """One object in one image. Coordinates are in pixels, inside the image. Both indices count from 0."""

    target: int | None  # None if the track may have swapped with another of the same class.
    class_index: int
    box: Box
    polygons: Sequence[Polygon] = ()  # The outline of its mask, if it has one.


class YoloWriter:
    """Writes Ultralytics' layout to `archive`: a text file in `labels/` for each image, and `data.yaml`."""

    image_directory = "images"

    def __init__(self, archive: ZipFile, class_names: list[str], info: VideoInfo) -> None:
        self._archive = archive
        self._class_names = class_names
        self._image_size = info.width, info.height

    def add_labels(self, name: str, frame: int, annotations: list[Annotation]) -> None:
        """Write a line per annotation of the image `name`: class, then normalized box or mask."""
        from tracker.deep.polygons import merge_polygons  # Loads OpenCV, which the batch command avoids.

        lines = []
        for annotation in annotations:
            x, y, width, height = annotation.box
            points = [(x + width / 2, y + height / 2), (width, height)]
            if annotation.polygons:
                points = merge_polygons(annotation.polygons)
            values = (
                value / side for point in points for value, side in zip(point, self._image_size, strict=True)
            )
            lines.append(f"{annotation.class_index} {' '.join(map(format_number, values))}\n")
        add_file(self._archive, f"labels/{name}.txt", "".join(lines).encode())

    def finish(self, metadata: dict[str, object]) -> None:
        """Write `data.yaml`, with `metadata` under a key that trainers ignore."""
        text = (
            "# Frames of one clip are too similar for validation: set val to other footage.\n"
            "train: images\n"
            "val: images\n"
            f"{format_yolo_classes(self._class_names)}"
            "keepsight:\n"
        )
        text += "".join(f"  {key}: {_format_yaml_scalar(value)}\n" for key, value in metadata.items())
        add_file(self._archive, "data.yaml", text.encode())

    def close(self) -> None:
        """Do nothing: no temporary file is used."""


class CocoWriter:
    """Writes COCO's layout to `archive`, with one subset. Its two lists are spooled until `finish`."""

    image_directory = "images/default"

    def __init__(self, archive: ZipFile, class_names: list[str], info: VideoInfo) -> None:
        self._archive = archive
        self._class_names = class_names
        self._info = info
        self._spools = {
            key: tempfile.SpooledTemporaryFile(_MAX_SPOOLED_BYTES)  # noqa: SIM115
            for key in ("images", "annotations")
        }
        self._counts = dict.fromkeys(self._spools, 0)

    def add_labels(self, name: str, frame: int, annotations: list[Annotation]) -> None:
        """List the image `name`, which shows `frame`, and its `annotations`. Ids count from 1."""
        size = {"width": self._info.width, "height": self._info.height}
        self._append_item("images", {"file_name": f"{name}.jpg", **size, "frame": frame})
        for annotation in annotations:
            item = {
                "image_id": self._counts["images"],
                "category_id": annotation.class_index + 1,
                "bbox": [round(value, 2) for value in annotation.box],
                "area": round(sum(map(_compute_area, annotation.polygons)) or annotation.box.area, 2),
                "segmentation": [list(chain(*polygon)) for polygon in annotation.polygons],
                "iscrowd": 0,
                "track_id": annotation.target,
            }
            self._append_item("annotations", item)

    def finish(self, metadata: dict[str, object]) -> None:
        """Write the annotations file, with `metadata` as its `info`."""
        categories = [{"id": index, "name": name} for index, name in enumerate(self._class_names, 1)]
        header = json.dumps({"info": metadata, "licenses": [], "categories": categories})
        zip_info = create_zip_entry("annotations/instances_default.json")
        zip_info.compress_type = ZIP_DEFLATED
        with self._archive.open(zip_info, "w", force_zip64=True) as file:
            file.write(header.removesuffix("}").encode())
            for key, spool in self._spools.items():
                file.write(f',\n"{key}": ['.encode())
                spool.seek(0)
                shutil.copyfileobj(spool, file)
                file.write(b"\n]")
            file.write(b"}\n")

    def close(self) -> None:
        """Remove the temporary files."""
        for spool in self._spools.values():
            spool.close()

    def _append_item(self, key: str, item: dict[str, object]) -> None:
        separator = ",\n" if self._counts[key] else "\n"
        self._counts[key] += 1
        self._spools[key].write((separator + json.dumps({"id": self._counts[key], **item})).encode())


def list_class_names(plan: Plan) -> list[str]:
    """Return the distinct class names of the targets of `plan`, in the order that its data sets use."""
    return list(dict.fromkeys(map(get_class_name, plan.targets)))


def format_yolo_classes(class_names: Sequence[str]) -> str:
    """Return the `nc` and `names` entries of a `data.yaml` for `class_names`."""
    entries = (f"  {index}: {_format_yaml_scalar(name)}\n" for index, name in enumerate(class_names))
    return f"nc: {len(class_names)}\nnames:\n{''.join(entries)}"


def add_file(archive: ZipFile, name: str, content: bytes) -> None:
    """Store `content` in `archive` as the file `name`, uncompressed."""
    archive.writestr(create_zip_entry(name), content)


def create_zip_entry(name: str) -> ZipInfo:
    """Return a world-readable zip entry for `name`, with a fixed date so that the zip is reproducible."""
    zip_info = ZipInfo(name)
    zip_info.external_attr = 0o100644 << 16
    return zip_info


def _compute_area(polygon: Polygon) -> float:
    return abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in pairwise([*polygon, polygon[0]]))) / 2


def _format_yaml_scalar(value: object) -> str:
    """Format a number, None or a string. JSON's surrogate pairs are invalid in YAML, so strings differ."""
    if not isinstance(value, str):
        return json.dumps(value)
    characters = (
        character if character.isprintable() and character not in '"\\' else f"\\U{ord(character):08x}"
        for character in value
    )
    return f'"{"".join(characters)}"'
