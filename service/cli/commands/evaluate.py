"""`keepsight evaluate`: score tracking on a data set with ground truth."""

import argparse
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

from service.cli.commands.options import add_hindsight_option
from tracker.shapes import ProfileName


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "dataset", type=Path, metavar="DATASET", help="an OTB, Temple Color or VOT-style directory"
    )
    list_option: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument(
        "--profile",
        choices=get_args(ProfileName),
        help="(default: standard, unless --results is given)",
        **list_option,
    )
    add_hindsight_option(parser)
    parser.add_argument(
        "--protocol",
        choices=("ope", "tre", "sre", "vot"),
        help="one pass (the default), 20 later starts, 12 perturbed boxes, or VOT's resets",
        **list_option,
    )
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="other trackers' results, a directory each", **list_option
    )
    parser.add_argument(
        "--clips", metavar="NAME", help="only these clips; * and ? match as in a shell", **list_option
    )
    parser.add_argument("--by-clip", action="store_true", help="also print each clip's scores")
    parser.add_argument(
        "--eao-range",
        type=_parse_length_range,
        metavar="LOW-HIGH",
        help="the run lengths that EAO averages (default: typical ones)",
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="clips in parallel (default: one for each core)"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("evaluation"),
        metavar="DIR",
        help="the directory for the JSON, tables and plots (default: %(default)s)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Print the tables, and write the report and its plots."""
    import orjson

    from tracker.cpus import count_available_cpus
    from tracker.evaluation.dataset import read_dataset
    from tracker.evaluation.evaluate import evaluate
    from tracker.evaluation.tables import format_tables
    from tracker.evaluation.trials import TrackerConfig

    clips = read_dataset(arguments.dataset, arguments.clips)
    profiles = arguments.profile or ([] if arguments.results else ["standard"])
    arguments.output.mkdir(parents=True, exist_ok=True)
    report = evaluate(
        clips,
        [TrackerConfig(profile, arguments.hindsight) for profile in profiles],
        [path for path in arguments.results if not (path.is_file() and len(arguments.results) > 1)],
        arguments.protocol or ["ope"],
        workers=max(arguments.workers or count_available_cpus(), 1),
        eao_range=arguments.eao_range,
    )
    print(format_tables(report, by_clip=arguments.by_clip))
    files = {
        "report.json": orjson.dumps(report).decode(),
        "report.md": format_tables(report, by_clip=True),
    }
    if find_spec("matplotlib"):
        from tracker.evaluation.plots import render_plots

        files.update(render_plots(report))
    else:
        print("Plots require matplotlib: install keepsight with the `plots` extra.", file=sys.stderr)
    for name, text in files.items():
        (arguments.output / name).write_text(text, encoding="utf-8")
    print(f"Wrote {', '.join(files)} to {arguments.output}", file=sys.stderr)


def _parse_length_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)\D+(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} must be two lengths in frames, such as 100-356")
    return int(match[1]), int(match[2])
