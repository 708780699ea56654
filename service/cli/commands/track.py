"""`keepsight track`: one video, tracked in this process."""

import argparse
import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, get_args

from tqdm import tqdm

from service.cli.clicks import check_click_score, describe_click
from service.cli.plan_options import add_plan_options, build_plan
from service.cli.rendering_options import add_rendering_options, parse_rendering_options
from service.cli.reports import describe_rendering, describe_result, describe_truncation
from service.files import replace_atomically
from tracker.allocator import configure_allocator
from tracker.cpus import count_available_cpus
from tracker.deep.model import check_model
from tracker.errors import InvalidExportError, VideoTruncatedError
from tracker.exports import FORMATS, ExportName, export_rows
from tracker.exports.renderings import RenderOptions, check_rendering, write_rendering
from tracker.exports.renderings.options import DatasetFormat, Style
from tracker.plan import Plan
from tracker.prompts import PromptPoint
from tracker.requirements import PROFILE_REQUIREMENTS
from tracker.rows import Row, pack_rows, unpack_rows
from tracker.shapes import Box
from tracker.summary import summarize
from tracker.video import open_video
from worker.settings import Settings

if TYPE_CHECKING:
    from tracker.video.reader import VideoReader

_FORMAT_BY_SUFFIX: dict[str, ExportName] = {".csv": "csv", ".xml": "cvat"}
_REDRAW_INTERVAL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("video", type=Path, metavar="VIDEO", help="a video file, or a directory of images")
    parser.add_argument("--fps", type=float, help="the frame rate of a directory of images or a TIFF stack")
    add_plan_options(parser)

    group = parser.add_argument_group("results")
    group.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    group.add_argument(
        "--format", choices=FORMATS, help="default: csv for FILE.csv, cvat for FILE.xml, else json"
    )
    group.add_argument("--target", type=int, metavar="N", help="export or crop only this target, from 0")
    group.add_argument("--overlay", type=Path, metavar="FILE", help="also write an MP4")
    group.add_argument("--style", choices=get_args(Style), help="of that MP4 (default: boxes)")
    group.add_argument(
        "--blur-target", type=int, action="append", metavar="N", help="blur only this target; repeatable"
    )
    group.add_argument("--dataset", type=Path, metavar="FILE", help="also write a zip of images and labels")
    group.add_argument("--dataset-format", choices=get_args(DatasetFormat), help="default: yolo")
    add_rendering_options(group)


def run_command(arguments: argparse.Namespace) -> int:
    """Validate `arguments`, track, and write the result and the renderings. Returns the exit status."""
    renderings = _parse_renderings(arguments)
    output = arguments.output
    source_name = arguments.video.absolute().name
    _check_destinations([output, *renderings], sources=[arguments.video, arguments.plan])
    format_name = arguments.format or _FORMAT_BY_SUFFIX.get(output.suffix.lower() if output else "", "json")
    with (
        open_video(arguments.video, max_pixels=Settings.load().max_pixels, fps=arguments.fps) as video,
        closing(_RowSorter()) as rows,
    ):
        plan = build_plan(arguments, video.find_frame_at_time, partial(_segment_click, video))
        plan.check_against(video.info)
        renders_masks = any(options.requires_model for options in renderings.values())
        if renders_masks or PROFILE_REQUIREMENTS[plan.profile].requires_model:
            check_model()
        encode_rows = partial(
            export_rows,
            format_name,
            target=arguments.target,
            source=source_name,
            frame_names=video.frame_names,
        )
        encode_rows((), plan, video.info)  # Validates the format and the target before any tracking.
        for options in renderings.values():
            check_rendering(options, plan, video.info)

        truncation_error = _track_plan(video, plan, rows)
        try:
            _print_notes(describe_result(summarize(plan, rows), video.damaged_packets))
            with output.open("wb") if output else nullcontext(sys.stdout.buffer) as file:
                file.writelines(encode_rows(rows, plan, video.info))
            for path, options in renderings.items():
                _render_file(video, rows, plan, options, path, source_name)
        finally:
            _print_notes([str(truncation_error)] if truncation_error else describe_truncation(video.info))
    return 1 if truncation_error else 0


class _RowSorter:
    """Accepts rows in any order and yields them by frame, then target. SQLite keeps them out of memory."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE rows (frame, target, packed, PRIMARY KEY (frame, target)) WITHOUT ROWID"
        )

    def add_rows(self, rows: Iterable[Row]) -> None:
        records = ((row.frame, row.target, pack_rows([row])) for row in rows)
        self._database.executemany("INSERT INTO rows VALUES (?, ?, ?)", records)

    def __iter__(self) -> Iterator[Row]:
        for (packed,) in self._database.execute("SELECT packed FROM rows ORDER BY frame, target"):
            yield from unpack_rows(packed)

    def close(self) -> None:
        self._database.close()


def _segment_click(video: "VideoReader", frame: int, points: Sequence[PromptPoint]) -> Box:
    """Return the box of the object that `points` select on `frame` of `video`, and print it."""
    from tracker.deep.points import PointSegmenter  # Loads ONNX Runtime.
    from tracker.image import PlanarImage

    mask = PointSegmenter().segment_points(PlanarImage.from_array(video.read_array(frame)), points)
    check_click_score(mask.score, points[0], frame)
    _print_notes([describe_click(points[0], frame, mask.box)])
    return mask.box


def _track_plan(video: "VideoReader", plan: Plan, rows: _RowSorter) -> VideoTruncatedError | None:
    """Fill `rows`. A truncated video keeps the rows before the cut, so its error is returned, not raised."""
    from tracker.run import Run  # Loads the kernels, which `--help` and validation do not need.

    configure_allocator()
    run = Run(video, plan, cores=count_available_cpus())
    next_redraw_time = 0.0
    with _create_progress_bar("tracking", run.frames_total) as progress_bar:
        try:
            for final_rows in run:
                rows.add_rows(final_rows)
                if monotonic() > next_redraw_time:
                    next_redraw_time = monotonic() + _REDRAW_INTERVAL_SECONDS
                    progress_bar.total = run.frames_total
                    progress_bar.update(run.frames_done - progress_bar.n)
        except VideoTruncatedError as error:
            return error
        progress_bar.total = progress_bar.n = run.frames_done
    return None


def _render_file(
    video: "VideoReader", rows: _RowSorter, plan: Plan, options: RenderOptions, path: Path, source_name: str
) -> None:
    """Write the rendering with `options` to `path`, and print its report."""
    with (
        replace_atomically(path) as temporary_path,
        _create_progress_bar(path.name, plan.count_frames_in_range(video.info)) as progress_bar,
    ):
        for progress in write_rendering(
            video, rows.__iter__, plan, options, temporary_path, source=source_name
        ):
            progress_bar.update(progress.frames_done - progress_bar.n)
    _print_notes(describe_rendering(options, progress, plan, rows, "--not-here {}-{}".format))


def _parse_renderings(arguments: argparse.Namespace) -> dict[Path, RenderOptions]:
    """Return the options of each file to render, by its path."""
    if arguments.style and not arguments.overlay:
        raise InvalidExportError("--style is for a video. Name its file with --overlay FILE.")
    if arguments.dataset_format and not arguments.dataset:
        raise InvalidExportError("--dataset-format is for a data set. Name its file with --dataset FILE.")
    if arguments.overlay and arguments.overlay == arguments.dataset:
        raise InvalidExportError(f"--overlay and --dataset would both write {arguments.overlay}.")
    styles = [arguments.style or "boxes"] if arguments.overlay else []
    dataset_formats = [arguments.dataset_format or "yolo"] if arguments.dataset else []
    targets = arguments.blur_target
    if targets and arguments.style != "blur":
        raise InvalidExportError("--blur-target is for a blur. Request one with --overlay FILE --style blur.")
    if arguments.style == "crop" and arguments.target is not None:
        targets = [arguments.target]
    options = parse_rendering_options(arguments, styles, dataset_formats, targets)
    return dict(zip(filter(None, (arguments.overlay, arguments.dataset)), options, strict=True))


def _check_destinations(destinations: list[Path | None], sources: list[Path | None]) -> None:
    """Raise InvalidExportError if a destination is not writable, or is a source or another destination."""
    used_paths = {path.resolve() for path in sources if path}
    for path in filter(None, destinations):
        if path.resolve() in used_paths:
            raise InvalidExportError(f"Writing {path} would overwrite another of this command's files.")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InvalidExportError(
                f"Cannot write {path}. Name a file in a directory that exists and is writable."
            )
        used_paths.add(path.resolve())


def _create_progress_bar(title: str, total: int | None) -> "tqdm[Any]":
    return tqdm(desc=title, total=total, unit=" frames", disable=None)


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"keepsight track: {note}", file=sys.stderr)
