"""`keepsight batch`: send a CSV of videos and boxes to a running service."""

import argparse
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

import orjson
from tqdm import tqdm

from keepsight_client import Client
from service.api.keys import is_loopback, read_generated_key
from service.cli.batch.combined import COMBINED_CSV, write_combined_csv, write_combined_datasets
from service.cli.batch.executor import BatchOptions, VideoOutcome
from service.cli.batch.manifest import RowProblem, read_manifest
from service.cli.batch.outputs import ExportOptions
from service.cli.batch.runner import create_executors, run_batch
from service.cli.commands.options import add_hindsight_option
from service.cli.rendering_options import add_rendering_options, parse_rendering_options
from service.errors import ManifestError
from tracker.errors import InvalidExportError, KeepsightError
from tracker.exports import FORMATS
from tracker.exports.renderings.options import DatasetFormat, Style
from tracker.plan import Direction
from tracker.shapes import ProfileName
from worker.settings import Settings

_DEFAULT_VAL_FRACTION = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.epilog = "If the service needs a key, set KEEPSIGHT_API_KEY."
    parser.add_argument(
        "manifest",
        type=Path,
        nargs="?",
        default=Path("manifest.csv"),
        metavar="MANIFEST",
        help="a CSV of video,x,y,width,height and optional columns, one box a row (default: %(default)s)",
    )
    parser.add_argument(
        "--url",
        default=os.environ.get("KEEPSIGHT_URL") or "http://localhost:8000",
        help="the service (default: KEEPSIGHT_URL, or http://localhost:8000)",
    )
    group = parser.add_argument_group("tracking")
    group.add_argument(
        "--profile", choices=get_args(ProfileName), default="standard", help="default: standard"
    )
    group.add_argument("--direction", choices=get_args(Direction), default="forward", help="default: forward")
    add_hindsight_option(group)
    group.add_argument(
        "--metadata", type=_parse_json_object, metavar="JSON", help="an object to put on each new job"
    )

    group = parser.add_argument_group(
        "results", "Each video gets a JSON file, and all share one CSV. The next three are repeatable."
    )
    group.add_argument("--format", action="append", default=[], choices=FORMATS, help="an export")
    group.add_argument("--overlay", action="append", default=[], choices=get_args(Style), help="an MP4")
    group.add_argument(
        "--dataset", action="append", default=[], choices=get_args(DatasetFormat), help="a zip for training"
    )
    add_rendering_options(group)
    group.add_argument(
        "--val-fraction",
        type=float,
        metavar="FRACTION",
        help=f"of the videos, for the val split of the combined data set (default: {_DEFAULT_VAL_FRACTION})",
    )
    group.add_argument("--output", type=Path, metavar="DIR", help="default: results, beside the manifest")
    group.add_argument(
        "--clean", action="store_true", help="delete each job and its upload from the service once saved"
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the batch. Returns the exit status: 1 if any row or video had a problem."""
    options = _parse_batch_options(arguments)
    manifest = read_manifest(arguments.manifest)
    if manifest.unused_columns:
        _print_note(f"{arguments.manifest}: columns that are not used: {'; '.join(manifest.unused_columns)}")
    for line in manifest.total_lines:
        _print_note(f"{arguments.manifest}, line {line}: skipped, since it is a total and not a video.")
    executors = create_executors(manifest, options)
    problems = list(manifest.problems)
    options.output_directory.mkdir(parents=True, exist_ok=True)
    api_key = _find_api_key(arguments.url)
    service_error = _probe_service(arguments.url, api_key)
    outcome_counts: Counter[VideoOutcome | None] = Counter()
    try:
        with (
            Client(arguments.url, api_key) as client,
            tqdm(total=len(executors), unit=" videos", leave=False, disable=None) as progress_bar,
        ):
            for video in run_batch(client, executors, find_corrections=service_error is None):
                name = video.files.name
                outcome_counts[video.outcome] += 1
                problems += [RowProblem(line, f"{name}: {cause}") for line, cause in video.problems]
                progress_bar.update()
                replaces_bar = progress_bar.disable and video.outcome is VideoOutcome.TRACKED
                if replaces_bar or video.outcome is VideoOutcome.FAILED:
                    _print_note(f"[{outcome_counts.total()}/{len(executors)}] {name} {video.outcome}")
                for note in video.notes:
                    _print_note(f"{name}: {note}")
        write_combined_csv(executors, options.output_directory)
        val_fraction = _DEFAULT_VAL_FRACTION if arguments.val_fraction is None else arguments.val_fraction
        for note in write_combined_datasets(executors, options, val_fraction):
            _print_note(note)
        if service_error and outcome_counts[VideoOutcome.UNCHANGED]:
            _print_note(f"Could not check for corrections made on the page. {service_error}")
    finally:
        for problem in sorted(problems, key=lambda problem: problem.line):
            _print_note(f"{arguments.manifest}, {problem}")
    totals = ", ".join(f"{outcome_counts[outcome]} {outcome}" for outcome in VideoOutcome)
    print(f"Videos: {totals}. Problems: {len(problems)}. Results are in {options.output_directory}")
    return 1 if problems else 0


def _parse_batch_options(arguments: argparse.Namespace) -> BatchOptions:
    output_directory = arguments.output or arguments.manifest.parent / "results"
    if arguments.manifest.resolve() == (output_directory / COMBINED_CSV).resolve():
        raise ManifestError(
            f"The combined CSV would overwrite {arguments.manifest}. Choose another --output."
        )
    if arguments.val_fraction is not None and not arguments.dataset:
        raise InvalidExportError("--val-fraction is for a data set. Request one with --dataset.")
    if not 0 <= (arguments.val_fraction or 0) < 1:
        raise InvalidExportError(
            f"--val-fraction is {arguments.val_fraction:g}; expected at least 0 and below 1."
        )
    exports = [ExportOptions(name) for name in arguments.format if name != "json"]
    renderings = parse_rendering_options(arguments, arguments.overlay, arguments.dataset)
    return BatchOptions(
        output_directory=output_directory,
        plan_defaults={name: getattr(arguments, name) for name in ("profile", "direction", "hindsight")},
        outputs=list({output.suffix: output for output in (*exports, *renderings)}.values()),
        metadata=arguments.metadata,
        clean=arguments.clean,
    )


def _find_api_key(url: str) -> str | None:
    """Return the key for `url`. A remote host gets the generated key only if KEEPSIGHT_DATA_DIR is set."""
    if api_key := os.environ.get("KEEPSIGHT_API_KEY"):
        return api_key
    settings = Settings.load()
    host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
    if is_loopback(host) or "data_dir" in settings.model_fields_set:
        return read_generated_key(settings)
    return None


def _probe_service(url: str, api_key: str | None) -> KeepsightError | None:
    """Send one request and return its error, if any. A rerun with nothing to track needs no service."""
    with Client(url, api_key, retry_seconds=0) as client:
        try:
            client.profiles()
        except KeepsightError as error:
            return error
    return None


def _parse_json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := orjson.loads(text), dict):
            return value
    raise argparse.ArgumentTypeError('expected a JSON object, such as {"study": 7}')


def _print_note(text: str) -> None:
    tqdm.write(text, file=sys.stderr)
