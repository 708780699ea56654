"""Options that several commands share."""

import argparse


def add_hindsight_option(parser: argparse._ActionsContainer) -> None:
    """Add --hindsight and --no-hindsight to `parser`."""
    parser.add_argument(
        "--hindsight",
        action=argparse.BooleanOptionalAction,
        help="let later frames improve earlier rows (default: on, except for paper)",
    )
