"""Training data: a zip of the reliable frames as JPEGs, with labels in YOLO or COCO format."""

import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path, PurePath
from zipfile import ZipFile

from tracker.errors import InvalidExportError, VideoTruncatedError
from tracker.exports.renderings.dataset_labels import (
    Annotation,
    CocoWriter,
    YoloWriter,
    add_file,
    list_class_names,
)
from tracker.exports.renderings.masks import TargetMaskFinder
from tracker.exports.renderings.options import DatasetOptions
from tracker.exports.renderings.progress import RenderProgress, RowSource
from tracker.exports.result import get_class_name
from tracker.identity import IdentityTimeline
from tracker.image import Pixels, PlanarImage
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import Box
from tracker.summary import TargetSummary, find_overlap_spans, is_in_spans, summarize
from tracker.video.reader import VideoReader, encode_jpeg

_JPEG_QUALITY = 95
_MAX_PREFIX_LENGTH = 60


def write_dataset(
    video: VideoReader,
    rows: RowSource,
    plan: Plan,
    options: DatasetOptions,
    path: Path,
    source: str,
    job_id: str | None,
) -> Generator[RenderProgress]:
    """Write to `path` each sampled frame on which all targets' rows are reliable.

    Image names start with the stem of `source`, which is recorded in the zip with `job_id`.
    """
    info = video.info
    summaries = summarize(plan, rows())
    target_count = len(plan.targets)
    overlap_spans = find_overlap_spans(rows() if target_count > 1 else (), target_count)
    identities = IdentityTimeline(plan, rows(), overlap_spans)
    class_names = list_class_names(plan)
    class_indices = [class_names.index(get_class_name(target)) for target in plan.targets]
    frame_box = Box(0, 0, info.width, info.height)
    prefix = re.sub(r"[^A-Za-z0-9-]+", "_", PurePath(source).stem).strip("_-")[:_MAX_PREFIX_LENGTH] or "frame"
    writer_class = YoloWriter if options.format == "yolo" else CocoWriter
    mask_finder = TargetMaskFinder(video, rows()) if options.masks else None
    image_count = 0
    frames_done = 0

    def get_progress() -> RenderProgress:
        sampled_count = len(range(0, frames_done, options.every))
        return RenderProgress(frames_done, image_count, sampled_count - image_count)

    def has_reliable_classes(frame_rows: list[Row]) -> bool:
        swaps = _list_possible_swaps(frame_rows, identities)
        return all(class_indices[target] == class_indices[track] for target, track in swaps)

    def make_annotations(frame_rows: list[Row], pixels: Pixels) -> list[Annotation] | None:
        ambiguous_tracks = {track for _, track in _list_possible_swaps(frame_rows, identities)}
        boxes = ((row.target, row.box.intersection(frame_box)) for row in frame_rows if row.box)
        annotations = [
            Annotation(None if target in ambiguous_tracks else target, class_indices[target], box)
            for target, box in boxes
            if box.area
        ]
        return _add_masks(annotations, pixels, mask_finder) if mask_finder else annotations

    with ZipFile(path, "w") as archive, closing(writer_class(archive, class_names, info)) as writer:
        with suppress(VideoTruncatedError):
            for number, frame_rows in _group_reliable_rows(rows(), summaries):
                is_sampled = (number - plan.start_frame) % options.every == 0
                if frame_rows and is_sampled and has_reliable_classes(frame_rows):
                    for _ in mask_finder.load_keyframes(frame_rows) if mask_finder else ():
                        yield get_progress()
                    for _ in video.seek_incrementally(number):
                        yield get_progress()
                    for frame in video.decode_frames(number, number):
                        pixels = video.to_array(frame.image)
                        annotations = make_annotations(frame_rows, pixels)
                        if annotations is not None:
                            name = f"{prefix}_{number:06}"
                            jpeg = encode_jpeg(pixels, _JPEG_QUALITY)
                            add_file(archive, f"{writer.image_directory}/{name}.jpg", jpeg)
                            writer.add_labels(name, number, annotations)
                            image_count += 1
                frames_done = number - plan.start_frame + 1
                yield get_progress()
        frames_done = max(frames_done, plan.count_frames_in_range(video.info) or 0)
        if not image_count:
            raise InvalidExportError(
                "No frame is left for a data set: on each sampled frame, a target is hidden, needs review, "
                "has no row or mask, or has had no keyframe since it overlapped a target of another class. "
                "Correct the job, or lower `every`."
            )
        writer.finish({"video": source, "job_id": job_id, "frames_left_out": get_progress().frames_left_out})
    yield get_progress()


def _list_possible_swaps(frame_rows: list[Row], identities: IdentityTimeline) -> list[tuple[int, int]]:
    """Return (target, track) for each of one frame's tracks that may be on another target in view."""
    present_targets = {row.target for row in frame_rows if row.box}
    return [
        (row.target, track)
        for row in frame_rows
        if row.box
        for track in identities.get_candidate_tracks(row.target, row.frame) & present_targets
        if track != row.target
    ]


def _add_masks(
    annotations: list[Annotation], pixels: Pixels, mask_finder: TargetMaskFinder
) -> list[Annotation] | None:
    """Return `annotations` with their masks in `pixels` and tight boxes, or None if a mask is missing."""
    image = PlanarImage.from_array(pixels)
    segmented = []
    for annotation in annotations:
        mask = mask_finder.find_target_mask(image, annotation.box, annotation.target)
        if mask is None:
            return None
        segmented.append(annotation._replace(box=mask.box, polygons=mask.polygons))
    return segmented


def _group_reliable_rows(
    rows: Iterable[Row], summaries: list[TargetSummary]
) -> Iterator[tuple[int, list[Row]]]:
    """Yield each frame number with its rows, or with none if a box may be missing or wrong."""
    remaining_spans = [deque(summary.review_spans) for summary in summaries]

    def is_reliable(row: Row) -> bool:
        is_absent = row.box is None
        return is_absent or not (row.state.hidden or is_in_spans(row.frame, remaining_spans[row.target]))

    for number, frame_rows in groupby(rows, key=lambda row: row.frame):
        reliable_rows = list(filter(is_reliable, frame_rows))
        yield number, reliable_rows if len(reliable_rows) == len(summaries) else []
