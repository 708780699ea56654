"""Reading a data set's clips from the directory layouts of OTB, Temple Color and VOT."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path

import numpy as np

from tracker.errors import DatasetError
from tracker.evaluation.regions import BoolArray, FloatArray, convert_to_boxes, read_regions
from tracker.evaluation.text import read_numbers, read_text, split_cells
from tracker.video.info import IMAGE_SUFFIXES, TIFF_SUFFIXES

GROUND_TRUTH_PATTERN = re.compile(
    r"groundtruth(?:_rect)?(?:[._](?P<target>\d+))?\.txt|[^.].*_gt\.txt", re.IGNORECASE
)
IMAGE_SUBDIRECTORIES = ("img", "color", "ir", ".")
VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}

# OTB ships these with more images than boxes; its site gives the number of the first image that has one.
OTB_FIRST_IMAGES = {"David": 300, "Diving": 1, "Football1": 1, "Freeman3": 1, "Freeman4": 1}

# An occlusion tag says that something is in front of the target, but not how much of it.
TAGGED_OCCLUDED_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class Clip:
    """One target in one video. Its arrays have an entry for each annotated frame."""

    name: str
    ground_truth_path: Path
    footage: Path | None
    """A video or a directory of images. Result files can be scored without it."""
    first_frame: int | None
    """The index of the first annotated frame in the footage; None if every frame is annotated."""
    origin: int
    """The coordinate that the data set's files give to the first pixel."""
    regions: FloatArray
    occluded_fraction: FloatArray
    """The fraction of the target that is occluded; 1 where it is absent."""
    attributes: frozenset[str]

    def __len__(self) -> int:
        return len(self.regions)

    @property
    def boxes(self) -> FloatArray:
        """The ground truth as 0-based x, y, width, height, (frames, 4); NaN where the target is absent."""
        return convert_to_boxes(self.regions)

    @property
    def present(self) -> BoolArray:
        """A mask of the frames that have a ground-truth box."""
        return ~np.isnan(self.regions[:, 0, 0])

    def require_footage(self) -> Path:
        """Return the footage, or raise `DatasetError` if the clip has none."""
        if self.footage is None:
            raise DatasetError(
                f"There is no video and no directory of images beside {self.ground_truth_path}."
            )
        return self.footage


def read_dataset(root: Path, patterns: Sequence[str] = ()) -> list[Clip]:
    """Read every clip at or under `root`, or those whose name matches one of the shell-style `patterns`."""
    if not root.is_dir():
        raise DatasetError(f"{root} is not a directory.")
    files = _find_ground_truth_files(root)
    if not files:
        raise DatasetError(
            f"{root} contains no clip: each needs a directory with groundtruth_rect.txt (OTB), "
            "NAME_gt.txt (Temple Color) or groundtruth.txt (VOT)."
        )
    selected_names = set() if patterns else set(files)
    for pattern in patterns:
        matches = {name for name in files if fnmatchcase(name.lower(), pattern.lower())}
        if not matches:
            raise DatasetError(f"No clip in {root} matches {pattern!r}; names look like {min(files)!r}.")
        selected_names |= matches
    return [_read_clip(name, files[name]) for name in sorted(selected_names)]


def _find_ground_truth_files(root: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        for match in filter(None, map(GROUND_TRUTH_PATTERN.fullmatch, sorted(names))):
            subdirectories.clear()
            path = Path(directory, match[0])
            if match["target"] and not read_text(path).strip():  # OTB's Human4 has an empty file.
                continue
            name = path.parent.relative_to(root).as_posix() if path.parent != root else root.resolve().name
            name += f"-{match['target']}" if match["target"] else ""
            if files.setdefault(name, path) != path:
                raise DatasetError(f"Both {files[name]} and {path} look like ground truth: keep one.")
    return files


def _read_clip(name: str, ground_truth_path: Path) -> Clip:
    directory = (
        ground_truth_path.resolve().parent
        if ground_truth_path.parent.name in ("", "..")
        else ground_truth_path.parent
    )
    origin = 1 if re.search(r"_rect|_gt", ground_truth_path.name.lower()) else 0
    regions, _ = read_regions(ground_truth_path, origin)
    absent = np.isnan(regions[:, 0, 0])
    if absent.all():
        raise DatasetError(f"{ground_truth_path} contains no box: each line should be x,y,width,height.")
    tags = {
        path.stem: _read_frame_values(path, len(regions)) > 0
        for pattern in ("*.tag", "*.label", "occlusion.txt")
        for path in directory.glob(pattern)
    }
    occluded_fraction = np.where(tags.get("occlusion", np.zeros_like(absent)), TAGGED_OCCLUDED_FRACTION, 0.0)
    if (directory / "cover.txt").exists():
        occluded_fraction = _read_frame_values(directory / "cover.txt", len(regions))
    attributes = {tag for tag, frames in tags.items() if frames.any()} | _read_attributes(directory, name)
    footage, images = _find_footage(directory)
    first_frame = _find_first_frame(directory, images, len(regions))
    occluded_fraction[absent] = 1
    return Clip(
        name,
        ground_truth_path,
        footage,
        first_frame,
        origin,
        regions,
        occluded_fraction,
        frozenset(attributes),
    )


def _read_frame_values(path: Path, frame_count: int) -> FloatArray:
    """Read one number per line, padded to `frame_count`, since VOT omits trailing zeros."""
    values = [numbers[0] for numbers in read_numbers(path).values()][:frame_count]
    return np.pad(np.array(values, float), (0, frame_count - len(values)))


def _read_attributes(directory: Path, name: str) -> set[str]:
    """Read attributes from a list in the clip's directory, or from a table of 0s and 1s beside it."""
    list_paths = [*directory.glob("*_att.txt"), *directory.glob("attrs.txt")]
    attributes = {word for path in list_paths for word in re.findall(r"[A-Za-z][\w-]*", read_text(path))}
    table = directory.parent / "attributes.tsv"
    if table.exists():
        attributes_by_clip = _read_attribute_table(table)
        attributes |= attributes_by_clip.get(directory.name, set()) | attributes_by_clip.get(
            name.rpartition("/")[2], set()
        )
    return attributes


def _read_attribute_table(path: Path) -> dict[str, set[str]]:
    """Read each clip's attributes. The header is the line above the first row, so a title may come before."""
    header: list[str] = []
    attributes_by_clip = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        name, *cells = split_cells(line) or [""]
        try:
            flags = [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            flags = []
        if flags and len(flags) == len(header) and set(flags) <= {0, 1}:
            attributes_by_clip[name] = set(compress(header, flags))
        elif cells and (attributes_by_clip or flags or {"0", "1"} & set(cells)):
            raise DatasetError(
                f"{path}, line {line_number}: expected a clip's name, then a 0 or 1 in each column."
            )
        elif cells:
            header = cells
    if not attributes_by_clip:
        raise DatasetError(f"{path} needs a header, then rows of a clip's name and a 0 or 1 in each column.")
    return attributes_by_clip


def _find_footage(directory: Path) -> tuple[Path | None, list[Path]]:
    """Find the video or the directory of images, and the images in it."""
    videos = _list_files(directory, VIDEO_SUFFIXES)
    for subdirectory in IMAGE_SUBDIRECTORIES:
        images = _list_files(directory / subdirectory, IMAGE_SUFFIXES)
        if len(images) == 1 and not videos and images[0].suffix.lower() in TIFF_SUFFIXES:
            return images[0], []  # A multi-page TIFF.
        if len(images) > bool(videos):  # A single image next to a video is its thumbnail.
            return directory / subdirectory, images
    if len(videos) > 1:
        raise DatasetError(
            f"{directory} contains {len(videos)} videos: keep the one that the boxes belong to."
        )
    return (videos[0] if videos else None), []


def _list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in directory.glob("[!.]*") if path.suffix.lower() in suffixes]


def _find_first_frame(directory: Path, images: list[Path], frame_count: int) -> int | None:
    """Return the index of the first of `frame_count` annotated frames, or None if there are no others."""
    if len(images) == frame_count:
        return None
    ranges = [numbers for path in directory.glob("*_frames.txt") for numbers in read_numbers(path).values()]
    first_number = int(ranges[0][0]) if ranges else OTB_FIRST_IMAGES.get(directory.name)
    if not images:
        return first_number - 1 if first_number and ranges else None
    skipped_count = sum(int(image.stem) < (first_number or 0) for image in images if image.stem.isdecimal())
    if first_number is None or skipped_count + frame_count > len(images):
        raise DatasetError(
            f"{directory} has {len(images)} images but {frame_count} lines of ground truth. "
            "If only some are annotated, put the first and last image numbers "
            f"in {directory.name}_frames.txt, as in 300,770."
        )
    return skipped_count
