"""Which frames of each target are stored, hidden or marked for review, as the edges of their spans.

An edge is "KIND:TARGET:FRAME", at a span's first frame or one past its last. Adding rows toggles edges, so
adjacent spans merge in whatever order they are stored, and a record grows only with the number of spans.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tracker.rows import Row
from tracker.summary import Span, TargetSummary, summarize_target
from worker.store.details import TargetOutline

STORED = "s"
HIDDEN = "h"
NEEDS_REVIEW = "d"
PASSES_DISAGREE = "p"
TARGET_OVERLAP = "o"


def compute_edges(rows: Iterable[Row]) -> list[str]:
    """Return the edges that storing `rows` toggles."""
    edges: set[tuple[str, int, int]] = set()
    for row in rows:
        kinds = [STORED]
        if row.state.hidden:
            kinds.append(HIDDEN)
        elif row.needs_review:
            kinds.append(NEEDS_REVIEW)
        if row.passes_disagree:
            kinds.append(PASSES_DISAGREE)
        for kind in kinds:
            edges ^= {(kind, row.target, row.frame), (kind, row.target, row.frame + 1)}
    return [f"{kind}:{target}:{frame}" for kind, target, frame in edges]


def compute_overlap_edges(spans_by_target: Sequence[Sequence[Span]]) -> list[str]:
    """Return the edges of `spans_by_target`, the result of `find_overlap_spans`."""
    return [
        f"{TARGET_OVERLAP}:{target}:{frame}"
        for target, spans in enumerate(spans_by_target)
        for span in spans
        for frame in (span.start_frame, span.end_frame + 1)
    ]


class SpanIndex:
    """The spans that a job's `edges` delimit."""

    def __init__(self, edges: Iterable[str]) -> None:
        self._edges: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for edge in edges:
            kind, target, frame = edge.split(":")
            self._edges[kind, int(target)].append(int(frame))
        for frames in self._edges.values():
            frames.sort()

    def __contains__(self, row: Row) -> bool:
        """Return whether a row with the frame and target of `row` is stored."""
        return bisect(self._edges[STORED, row.target], row.frame) % 2 == 1

    def get_spans(self, kind: str, target: int) -> list[Span]:
        """Return the spans of one `kind` for the target with index `target`, in frame order."""
        edges = self._edges[kind, target]
        return [
            Span(start_frame=start, end_frame=stop - 1)
            for start, stop in zip(edges[::2], edges[1::2], strict=True)
        ]

    def summarize(self, targets: Sequence[TargetOutline]) -> list[TargetSummary]:
        """Summarize the stored rows of each of `targets`."""
        return [
            summarize_target(
                index,
                target.label,
                target.keyframe_frames,
                sum(span.end_frame - span.start_frame + 1 for span in self.get_spans(STORED, index)),
                self.get_spans(HIDDEN, index),
                self.get_spans(NEEDS_REVIEW, index),
                disagreement_spans=self.get_spans(PASSES_DISAGREE, index),
                overlap_spans=self.get_spans(TARGET_OVERLAP, index),
            )
            for index, target in enumerate(targets)
        ]
