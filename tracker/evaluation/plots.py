"""A report's curves as SVG plots. Requires the `plots` extra."""

import io
import warnings
from collections.abc import Iterator
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from tracker.evaluation.evaluate import Report
from tracker.evaluation.protocols import TITLES
from tracker.evaluation.scores import Scores

# Okabe and Ito's palette, which is safe for color-blind readers.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
LINE_STYLES = ("solid", "dashed", "dotted")


class PlotSpec(NamedTuple):
    """The report keys of a plot's curve and of the score that ranks its legend, and its labels."""

    curve_key: str
    score_key: str
    x_step: float
    """The horizontal distance between consecutive points of the curve."""
    title: str
    x_label: str
    y_label: str = "Fraction of frames"


PLOT_SPECS = {
    "success": PlotSpec("success_curve", "auc", 0.05, "success, ranked by AUC", "IoU threshold"),
    "precision": PlotSpec(
        "precision_curve", "precision", 1, "precision, ranked at 20 px", "Center error threshold (px)"
    ),
    "expected-overlap": PlotSpec(
        "expected_overlap_curve", "eao", 1, "ranked by EAO", "Frames after a start", "Expected overlap"
    ),
}


def render_plots(report: Report) -> Iterator[tuple[str, str]]:
    """Yield the file name and SVG text of each plot that `report` has curves for."""
    for protocol, scores_by_tracker in report["protocols"].items():
        for name, spec in PLOT_SPECS.items():
            if all(spec.curve_key in scores for scores in scores_by_tracker.values()):
                figure = _draw_figure(f"{TITLES[protocol]}: {spec.title}", spec, scores_by_tracker)
                yield f"{protocol}-{name}.svg", _encode_svg(figure)


def _draw_figure(title: str, spec: PlotSpec, scores_by_tracker: dict[str, Scores]) -> Figure:
    figure = Figure(figsize=(6, 4.5))
    axes = figure.add_subplot(title=title, xlabel=spec.x_label, ylabel=spec.y_label, ylim=(0, 1), xmargin=0)
    axes.grid(color="0.9")
    # Styles follow the report's order, so that a tracker looks the same in every plot.
    styles = dict(zip(scores_by_tracker, cycle(product(LINE_STYLES, COLORS)), strict=False))
    for name, scores in sorted(scores_by_tracker.items(), key=lambda item: -item[1][spec.score_key]):
        line_style, color = styles[name]
        curve = scores[spec.curve_key]
        label = f"{scores[spec.score_key]:.3f} {name}"
        axes.plot(np.arange(len(curve)) * spec.x_step, curve, color=color, linestyle=line_style, label=label)
    legend = axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A tracker's name can contain `$`.
    return figure


def _encode_svg(figure: Figure) -> str:
    """Return `figure` as reproducible SVG. Text stays text, so the viewer supplies any missing glyph."""
    output = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "keepsight"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(output, format="svg", bbox_inches="tight", metadata={"Date": None})
    return output.getvalue()
