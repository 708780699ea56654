"""A summary of each target's rows: where it was hidden, and which frames need review."""

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from keepsight_client.enums import ReviewReason as ReviewReason
from keepsight_client.models import ReviewSpan as ReviewSpan
from keepsight_client.models import Span as Span
from keepsight_client.models import TargetSummary as TargetSummary
from tracker.overlap import OverlapDetector
from tracker.plan import Plan
from tracker.rows import Row

# Review spans with at most this many frames between them are merged. A higher value gives fewer spans, with
# more correct rows inside them.
MAX_REVIEW_GAP_FRAMES = 5

_SpanType = TypeVar("_SpanType", bound=Span)

_get_start_frame = attrgetter("start_frame")


def merge_review_spans(
    keyframe_frames: Iterable[int], spans: Iterable[Span], hidden_spans: Iterable[Span]
) -> list[Span]:
    """Merge sorted, disjoint `spans` that are at most `MAX_REVIEW_GAP_FRAMES` apart.

    Spans are not merged across one of `keyframe_frames` or `hidden_spans`.
    """
    barriers = sorted([*keyframe_frames, *map(_get_start_frame, hidden_spans)])
    merged: list[Span] = []
    for span in spans:
        if (
            merged
            and span.start_frame - merged[-1].end_frame - 1 <= MAX_REVIEW_GAP_FRAMES
            and bisect(barriers, merged[-1].end_frame) == bisect(barriers, span.start_frame)
        ):
            merged[-1].end_frame = span.end_frame
        else:
            merged.append(span.model_copy())
    return merged


def summarize_target(
    index: int,
    label: str | None,
    keyframe_frames: Iterable[int],
    frame_count: int,
    hidden_spans: list[Span],
    low_confidence_spans: Sequence[Span],
    *,
    disagreement_spans: Sequence[Span] = (),
    overlap_spans: Sequence[Span] = (),
) -> TargetSummary:
    """Summarize the target at `index`, which has `frame_count` rows. Each list of spans is sorted.

    The spans cover the rows with `state.hidden`, with `needs_review` and with `passes_disagree`, and the
    result of `find_overlap_spans`. No review span of the summary covers a keyframe or a hidden row.
    """
    keyframe_frames = list(keyframe_frames)
    by_priority: dict[ReviewReason, Sequence[Span]] = {
        "target_overlap": overlap_spans,
        "pass_disagreement": disagreement_spans,
        "low_confidence": low_confidence_spans,
    }
    excluded = [*hidden_spans, *(Span(start_frame=frame, end_frame=frame) for frame in keyframe_frames)]
    review_spans: list[ReviewSpan] = []
    for reason, spans in by_priority.items():
        if spans:
            merged = merge_review_spans(keyframe_frames, spans, hidden_spans)
            review_spans += [
                ReviewSpan(start_frame=start, end_frame=end, reason=reason)
                for start, end in _subtract_spans(merged, [*excluded, *review_spans])
            ]
    return TargetSummary(
        target=index,
        label=label,
        frames=frame_count,
        hidden_frames=sum(span.end_frame - span.start_frame + 1 for span in hidden_spans),
        hidden_spans=hidden_spans,
        review_spans=sorted(review_spans, key=_get_start_frame),
    )


class Summarizer:
    """Summarizes the targets of `plan` from a stream of rows."""

    def __init__(self, plan: Plan) -> None:
        self._targets = plan.targets
        self._row_counts = [0] * len(plan.targets)
        self._hidden_spans: list[list[Span]] = [[] for _ in plan.targets]
        self._low_confidence_spans: list[list[Span]] = [[] for _ in plan.targets]
        self._disagreement_spans: list[list[Span]] = [[] for _ in plan.targets]
        self._overlap_detector = OverlapDetector(len(plan.targets))

    def add_row(self, row: Row) -> None:
        """Add the next row. Rows must be added in order of frame."""
        self._row_counts[row.target] += 1
        self._overlap_detector.add_row(row)
        if row.state.hidden:
            _append_frames(self._hidden_spans[row.target], row.frame, row.frame)
        if row.needs_review:
            _append_frames(self._low_confidence_spans[row.target], row.frame, row.frame)
        if row.passes_disagree:
            _append_frames(self._disagreement_spans[row.target], row.frame, row.frame)

    def get_summaries(self) -> list[TargetSummary]:
        """Return each target's summary, after the last row."""
        overlap_spans = collect_overlap_spans(self._overlap_detector)
        return [
            summarize_target(
                index,
                target.label,
                target.boxes,
                self._row_counts[index],
                self._hidden_spans[index],
                self._low_confidence_spans[index],
                disagreement_spans=self._disagreement_spans[index],
                overlap_spans=overlap_spans[index],
            )
            for index, target in enumerate(self._targets)
        ]


def summarize(plan: Plan, rows: Iterable[Row]) -> list[TargetSummary]:
    """Summarize every target of `plan` in one pass over `rows`, which must be in order of frame."""
    summarizer = Summarizer(plan)
    for row in rows:
        summarizer.add_row(row)
    return summarizer.get_summaries()


def find_overlap_spans(rows: Iterable[Row], target_count: int) -> list[list[Span]]:
    """Return, for each target, the sorted spans in which it coincides with a target that it was apart from.

    `rows` must be in order of frame, with targets numbered below `target_count`.
    """
    detector = OverlapDetector(target_count)
    for row in rows:
        detector.add_row(row)
    return collect_overlap_spans(detector)


def is_in_spans(frame: int, spans: deque[_SpanType]) -> bool:
    """Return whether `frame` is in the sorted `spans`, and drop those that end before it."""
    while spans and spans[0].end_frame < frame:
        spans.popleft()
    return bool(spans) and spans[0].start_frame <= frame


def collect_overlap_spans(detector: OverlapDetector) -> list[list[Span]]:
    """Return each target's sorted overlap spans, after the last row has been added to `detector`."""
    spans_by_target = []
    for ranges in detector.get_frame_ranges():
        spans: list[Span] = []
        for frames in sorted(ranges, key=attrgetter("start")):
            _append_frames(spans, frames.start, frames.stop - 1)
        spans_by_target.append(spans)
    return spans_by_target


def _append_frames(spans: list[Span], start_frame: int, end_frame: int) -> None:
    """Add a range of frames that starts no earlier than the last of `spans`, extending that if they touch."""
    if spans and start_frame <= spans[-1].end_frame + 1:
        spans[-1].end_frame = max(spans[-1].end_frame, end_frame)
    else:
        spans.append(Span(start_frame=start_frame, end_frame=end_frame))


def _subtract_spans(spans: Iterable[Span], excluded: Iterable[Span]) -> Iterator[tuple[int, int]]:
    """Yield the first and last frame of each part of the sorted `spans` that is outside `excluded`."""
    remaining = sorted(excluded, key=_get_start_frame, reverse=True)
    start = 0
    for span in spans:
        start = max(start, span.start_frame)
        while remaining and remaining[-1].start_frame <= span.end_frame:
            exclusion = remaining.pop()
            if start < exclusion.start_frame:
                yield start, exclusion.start_frame - 1
            start = max(start, exclusion.end_frame + 1)
        if start <= span.end_frame:
            yield start, span.end_frame
