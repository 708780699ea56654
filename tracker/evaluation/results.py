"""Other trackers' results, read from the text files that the benchmarks' toolkits write."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from tracker.errors import DatasetError
from tracker.evaluation.dataset import Clip
from tracker.evaluation.protocols import ProtocolName, Start, list_starts
from tracker.evaluation.regions import FloatArray, compute_ious, convert_to_boxes, read_regions
from tracker.evaluation.resets import Segment
from tracker.evaluation.scores import Trajectory
from tracker.evaluation.text import read_numbers, read_text
from tracker.video import probe_video

# VOT's status codes.
START_CODE = 1
FAILURE_CODE = 2
SUBDIRECTORIES: dict[ProtocolName, tuple[str, ...]] = {
    "ope": ("ope", "unsupervised"),
    "tre": ("tre",),
    "sre": ("sre",),
    "vot": ("vot", "baseline"),
}

# The OTB toolkit starts this clip after its first frames, though they have ground truth.
OTB_SKIPPED_FRAMES = {"tiger1": 5}


class ResultDirectory:
    """One tracker's files for one protocol: `CLIP.txt`, or `CLIP_001.txt` and so on for several runs."""

    def __init__(self, directory: Path, protocol: ProtocolName) -> None:
        if not directory.is_dir():
            raise DatasetError(f"{directory} is not a directory of results.")
        self._protocol = protocol
        self._directory = next(
            (directory / name for name in SUBDIRECTORIES[protocol] if (directory / name).is_dir()), directory
        )
        self._paths_by_name = defaultdict(list)
        for path in sorted(self._directory.rglob("*.txt")):
            self._paths_by_name[_normalize_name(path.stem)].append(path)
            if match := re.fullmatch(r"(.+)_\d{3}", path.stem):
                self._paths_by_name[_normalize_name(match[1])].append(path)

    def read_trajectories(self, clip: Clip) -> list[Trajectory]:
        """Read a trajectory for each of the protocol's starts on `clip`."""
        paths = self._find_paths(clip)
        skipped_count = OTB_SKIPPED_FRAMES.get(clip.ground_truth_path.parent.name.lower(), 0)
        uses_toolkit_start = skipped_count and len(read_numbers(paths[0])) == len(clip) - skipped_count
        starts = list_starts(clip, self._protocol, skipped_count if uses_toolkit_start else 0)
        if len(paths) != len(starts):
            raise DatasetError(
                f"{self._directory} has {len(paths)} result files for {clip.name}, "
                f"but {self._protocol} makes {len(starts)}."
            )
        return [_read_trajectory(path, clip, start) for path, start in zip(paths, starts, strict=True)]

    def read_repetitions(self, clip: Clip) -> list[list[Segment]]:
        """Read the segments of each repeated run with resets on `clip`."""
        info = probe_video(clip.footage) if clip.footage else None
        size = (info.width, info.height) if info else None
        return [_read_segments(path, clip, size) for path in self._find_paths(clip)]

    def _find_paths(self, clip: Clip) -> list[Path]:
        name = clip.name.rpartition("/")[2]
        directory = clip.ground_truth_path.parent
        paths = self._paths_by_name.get(_normalize_name(name))
        if not paths and _count_targets(directory) == 1:
            paths = self._paths_by_name.get(
                _normalize_name(directory.name)
            )  # OTB's Human4-2 is also named Human4.
        if not paths:
            raise DatasetError(
                f"{self._directory} has no {name}.txt. To score only some clips, name them with --clips."
            )
        return paths


def _count_targets(directory: Path) -> int:
    return sum(bool(read_text(path).strip()) for path in directory.glob("groundtruth*.txt"))


def _normalize_name(name: str) -> str:
    """Normalize a clip's `name`: toolkits differ on Jogging-1, Jogging.1 and jogging_1."""
    return re.sub(r"[._]", "-", name.lower())


def _read_boxes(path: Path, clip: Clip, first_frame: int) -> tuple[FloatArray, FloatArray]:
    """Read the boxes and codes from `first_frame` on. The file may begin there, or on frame 0."""
    regions, codes = read_regions(path, clip.origin)
    frame_count = len(clip) - first_frame
    if len(regions) not in (frame_count, len(clip)):
        raise DatasetError(
            f"{path} has {len(regions)} lines, but its run on {clip.name} has {frame_count} frames."
        )
    return convert_to_boxes(regions[-frame_count:]), codes[-frame_count:]


def _read_trajectory(path: Path, clip: Clip, start: Start) -> Trajectory:
    """Read one run. A line with no box counts as flagged, and repeats the last box."""
    boxes, codes = _read_boxes(path, clip, start.frame)
    if (codes[1:] == START_CODE).any():
        raise DatasetError(f"{path} comes from a run with resets: score it with --protocol vot.")
    boxes[0] = start.box
    flagged = np.isnan(boxes[:, 0])
    last_box_indices = np.maximum.accumulate(np.where(flagged, 0, np.arange(len(boxes))))
    return Trajectory(start.frame, boxes[last_box_indices], flagged)


def _read_segments(path: Path, clip: Clip, frame_size: tuple[int, int] | None) -> list[Segment]:
    boxes, codes = _read_boxes(path, clip, 0)
    if START_CODE not in codes:
        raise DatasetError(f"{path} does not come from a run with resets: no line is 1, which marks a start.")
    ious = compute_ious(clip.regions, np.nan_to_num(boxes), frame_size)
    segments = []
    for start in np.flatnonzero(codes == START_CODE):
        failures = start + np.flatnonzero(codes[start:] == FAILURE_CODE)
        end = failures[0] + 1 if failures.size else len(clip)
        segments.append(Segment(ious[start:end], failed=bool(failures.size)))
    return segments
