"""The input and the progress report that all renderings share."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from keepsight_client.models import TargetSpan as TargetSpan
from tracker.rows import Row

RowSource = Callable[[], Iterable[Row]]
"""Returns a new, independent iterable of all rows, sorted by frame and then target."""


class RenderProgress(NamedTuple):
    """The progress of a rendering. The last one that is yielded is its final report.

    Attributes:
        frames_done: Frames processed, counted from the start of the plan's range.
        images: Sampled frames written to a data set.
        frames_left_out: Sampled frames omitted from a data set.
        frames_fully_blurred: Frames that a blur covered entirely.
        fully_blurred_spans: Those frames, by the target whose position was unknown. Set in the final
            report of a blur, and otherwise None.
        unblurred_spans: The frames on which a blur did not cover a target. Set likewise.
    """

    frames_done: int = 0
    images: int = 0
    frames_left_out: int = 0
    frames_fully_blurred: int = 0
    fully_blurred_spans: Sequence[TargetSpan] | None = None
    unblurred_spans: Sequence[TargetSpan] | None = None

    def to_record_fields(self) -> dict[str, int | str]:
        """Return the fields that are set, with each list of spans encoded as JSON."""
        return {
            name: value if isinstance(value, int) else json.dumps([span.model_dump() for span in value])
            for name, value in self._asdict().items()
            if value is not None
        }


class SpanCollector:
    """Merges the consecutive frames of each target into spans."""

    def __init__(self) -> None:
        self.spans: list[TargetSpan] = []
        self._last_spans: dict[int, TargetSpan] = {}

    def add_frame(self, target: int, frame: int) -> None:
        """Extend the last span of `target` to `frame`, or start a new one. Frames must not decrease."""
        span = self._last_spans.get(target)
        if span and span.end_frame >= frame - 1:
            span.end_frame = frame
        else:
            self._last_spans[target] = TargetSpan(target=target, start_frame=frame, end_frame=frame)
            self.spans.append(self._last_spans[target])


class RowsByFrame:
    """Groups rows that are sorted by frame, for a caller that iterates over frames."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows = iter(rows)
        self._next_row = next(self._rows, None)

    def pop_rows(self, frame: int) -> list[Row]:
        """Return the rows of `frame` and discard those of earlier frames. Frames must be ascending."""
        rows = []
        while self._next_row and self._next_row.frame <= frame:
            if self._next_row.frame == frame:
                rows.append(self._next_row)
            self._next_row = next(self._rows, None)
        return rows
