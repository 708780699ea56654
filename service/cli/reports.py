"""The notes that `track` and `batch` print about a result and its renderings. Each is one line."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from keepsight_client.models import VideoProperties
from tracker.exports.renderings import DatasetOptions, RenderOptions
from tracker.exports.renderings.progress import SpanCollector, TargetSpan
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import State
from tracker.summary import Span, TargetSummary

AbsenceFormatter = Callable[[int, int], str]
"""Returns the command's syntax for "not here" from a start frame to an end frame."""

_MAX_LISTED_REVIEW_SPANS = 10


class RenderReport(Protocol):
    """The final report of a rendering, from this process or from the service."""

    @property
    def images(self) -> int | None: ...
    @property
    def frames_left_out(self) -> int | None: ...
    @property
    def fully_blurred_spans(self) -> Sequence[TargetSpan] | None: ...
    @property
    def unblurred_spans(self) -> Sequence[TargetSpan] | None: ...


def describe_truncation(video: VideoProperties) -> list[str]:
    """Return a note if `video` is truncated, which tracking does not detect on a range before the cut."""
    return ["The video file is truncated: its last frames are missing."] if video.truncated else []


def describe_result(summaries: Iterable[TargetSummary], damaged_packet_count: int) -> list[str]:
    """Return a note on damaged packets, and one with the review spans of each target, by reason."""
    notes = [f"Damaged packets skipped: {damaged_packet_count}."] if damaged_packet_count else []
    for summary in summaries:
        spans_by_reason = defaultdict(list)
        for span in summary.review_spans:
            spans_by_reason[span.reason].append(span)
        clauses = []
        for reason, spans in spans_by_reason.items():
            unlisted_count = len(spans) - _MAX_LISTED_REVIEW_SPANS
            remainder = f" and {unlisted_count} more spans" if unlisted_count > 0 else ""
            clauses.append(f"{reason} on frames {_format_spans(spans[:_MAX_LISTED_REVIEW_SPANS])}{remainder}")
        if clauses:
            notes.append(f"Review {_format_target(summary.target, summary.label)}: {'; '.join(clauses)}.")
    return notes


def describe_rendering(
    options: RenderOptions,
    report: RenderReport,
    plan: Plan,
    rows: Iterable[Row],
    format_absence: AbsenceFormatter,
) -> list[str]:
    """Return notes on what a data set left out, or on what a blur covered entirely and left unblurred.

    `report` is that of the rendering with `options` of the result with `plan` and `rows`.
    """
    if isinstance(options, DatasetOptions):
        return [
            f"The {options.format} data set has {report.images} images; "
            f"frames left out as hidden, ambiguous or in need of review: {report.frames_left_out}."
        ]
    notes = []
    fully_blurred = _group_by_target(report.fully_blurred_spans or ())
    undetected = _find_undetected_spans(fully_blurred, rows) if fully_blurred else {}
    for target, spans in fully_blurred.items():
        note = (
            f"The blur covers the entire frame on frames {_format_spans(spans)}, where "
            f"{_format_target(target, plan.targets[target].label)} could be anywhere. "
            "Watch those frames in the source video, and add a keyframe where it is visible."
        )
        if target in undetected:
            absences = ", ".join(
                format_absence(span.start_frame, span.end_frame) for span in undetected[target]
            )
            note += (
                " Only if it is out of view on every frame of a range, which will then not be blurred, "
                f"add to that target: {absences}."
            )
        notes.append(note)
    for target, spans in _group_by_target(report.unblurred_spans or ()).items():
        is_selected = options.target is None or target in options.target
        cause = 'which are marked "not here"' if is_selected else "since it was not selected"
        notes.append(
            f"The blur does not cover {_format_target(target, plan.targets[target].label)} "
            f"on frames {_format_spans(spans)}, {cause}."
        )
    return notes


def _find_undetected_spans(
    spans_by_target: dict[int, list[TargetSpan]], rows: Iterable[Row]
) -> dict[int, list[TargetSpan]]:
    """Return the parts of the spans in which their target is occluded or lost.

    A blur also covers frames on which the target was tracked, and "not here" is never suggested for those.
    """
    frames_by_target = {
        target: {frame for span in spans for frame in range(span.start_frame, span.end_frame + 1)}
        for target, spans in spans_by_target.items()
    }
    collector = SpanCollector()
    for row in rows:
        if row.state in (State.OCCLUDED, State.LOST) and row.frame in frames_by_target.get(row.target, ()):
            collector.add_frame(row.target, row.frame)
    return _group_by_target(collector.spans)


def _group_by_target(spans: Iterable[TargetSpan]) -> dict[int, list[TargetSpan]]:
    groups: dict[int, list[TargetSpan]] = {}
    for span in sorted(spans, key=lambda span: (span.target, span.start_frame)):
        groups.setdefault(span.target, []).append(span)
    return groups


def _format_spans(spans: Iterable[Span]) -> str:
    return ", ".join(f"{span.start_frame}-{span.end_frame}" for span in spans)


def _format_target(index: int, label: str | None) -> str:
    return f"target {index} ({label!r})" if label else f"target {index}"
