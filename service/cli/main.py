"""The `keepsight` command.

The command NAME lives in `commands/NAME.py`, which is imported only when that command is named and
provides `add_arguments(parser) -> None` and `run_command(arguments) -> int | None`, the exit status.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from tracker.errors import KeepsightError

COMMANDS = {
    "serve": "start the API, the web page, workers and Redis",
    "track": "track an object through one video, with no server",
    "batch": "send a CSV of videos and boxes to a running service",
    "evaluate": "score tracking on a data set with ground truth",
    "model": "download and prepare the deep profile's model",
    "api": "start the API only, for Compose and clusters",
    "worker": "start a worker only, for Compose and clusters",
    "key": "print the API key that was generated in the data directory",
}
INTERRUPTED_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names and return the exit status. A KeepsightError prints one line."""
    argv = sys.argv[1:] if argv is None else argv
    parser = _build_parser(command_name=argv[0] if argv else None)
    arguments = parser.parse_args(argv or ["--help"])
    try:
        return arguments.run_command(arguments) or 0
    except (KeepsightError, OSError) as error:
        print(f"keepsight {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS


def _build_parser(command_name: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keepsight",
        description="Track an object through a video.",
        epilog="`keepsight COMMAND --help` describes one command.",
    )
    parser.add_argument(
        "--version", action="version", version=_get_version() if command_name == "--version" else ""
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == command_name:
            module = import_module(f"service.cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run_command)
    return parser


def _get_version() -> str:
    from importlib.metadata import version  # Slower to import than all the rest of `--help`.

    return f"keepsight {version('keepsight')}"
