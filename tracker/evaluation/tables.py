"""A report as Markdown tables, which also read well in a terminal."""

import math
from collections.abc import Iterator, Sequence

from tracker.evaluation.evaluate import Report
from tracker.evaluation.protocols import TITLES, ProtocolName
from tracker.evaluation.scores import Scores

COLUMNS = {
    "auc": ("AUC", ".3f"),
    "precision": ("precision", ".3f"),
    "silent_misses": ("silent misses", ".3f"),
    "false_alarms": ("false alarms", ".3f"),
    "hidden_flagged": ("hidden flagged", ".3f"),
    "recovered": ("recovered", ".3f"),
    "handled": ("handled", ".3f"),
    "wrong_marked": ("wrong marked", ".3f"),
    "right_marked": ("right marked", ".3f"),
    "confident_right": ("confident: right", ".3f"),
    "right_confident": ("right: confident", ".3f"),
    "eao": ("EAO", ".3f"),
    "accuracy": ("accuracy", ".3f"),
    "robustness": ("failures per 100 frames", ".3f"),
    "failures": ("failures", "g"),
    "frames_per_cpu_second": ("frames/s", ",.0f"),
}


def format_tables(report: Report, *, by_clip: bool) -> str:
    """Format `report`'s scores overall, by attribute, by confidence and, if `by_clip`, for each clip."""
    parts = [f"{report['clips']} clips, {report['frames']:,} frames"]
    for protocol, scores_by_tracker in report["protocols"].items():
        parts += _format_section(protocol, scores_by_tracker, by_clip)
    return "\n\n".join(parts) + "\n"


def _format_section(
    protocol: ProtocolName, scores_by_tracker: dict[str, Scores], by_clip: bool
) -> Iterator[str]:
    first_scores = next(iter(scores_by_tracker.values()))
    yield f"## {TITLES[protocol]}"
    yield _format_scores("tracker", scores_by_tracker)
    if protocol == "vot":
        yield "EAO is over runs of {} to {} frames.".format(*first_scores["eao_range"])
    for score in ("accuracy", "robustness") if protocol == "vot" else ("auc", "precision"):
        if first_scores["attributes"]:
            yield _format_by_attribute(score, scores_by_tracker)
    for name, scores in scores_by_tracker.items():
        if scores.get("confidence"):
            yield _format_by_confidence(name, scores["confidence"])
        if by_clip:
            yield _format_scores(f"{name}, by clip", scores["clips"])


def _format_scores(title: str, rows: dict[str, Scores]) -> str:
    keys = [key for key in COLUMNS if any(not math.isnan(row.get(key, math.nan)) for row in rows.values())]
    return _format_table(
        [title, *(COLUMNS[key][0] for key in keys)],
        [
            [name, *(_format_cell(row.get(key, math.nan), COLUMNS[key][1]) for key in keys)]
            for name, row in rows.items()
        ],
    )


def _format_by_attribute(score: str, scores_by_tracker: dict[str, Scores]) -> str:
    groups = [scores["attributes"] for scores in scores_by_tracker.values()]
    return _format_table(
        [f"{COLUMNS[score][0]} by attribute", "clips", *scores_by_tracker],
        [
            [name, str(scores["clips"]), *(_format_cell(group[name][score]) for group in groups)]
            for name, scores in groups[0].items()
        ],
    )


def _format_by_confidence(name: str, bins: list[Scores]) -> str:
    return _format_table(
        [f"{name}, by confidence", "rows", "overlap > 0.5", "overlap > 0"],
        [
            [
                f"{bin_scores['from']:.1f} to {bin_scores['to']:.1f}",
                f"{bin_scores['rows']:,}",
                _format_cell(bin_scores["right"]),
                _format_cell(bin_scores["touching"]),
            ]
            for bin_scores in bins
        ],
    )


def _format_cell(value: float, format_spec: str = ".3f") -> str:
    return "" if math.isnan(value) else format(value, format_spec)


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    name_width, *value_widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    separator = ["-" * name_width, *("-" * (width - 1) + ":" for width in value_widths)]
    lines = []
    for name, *values in (header, separator, *rows):
        cells = [name.ljust(name_width), *map(str.rjust, values, value_widths)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
