"""The overlap spans of a job that ended before its worker computed them, as after a cancellation or crash."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from tracker.overlap import OverlapDetector
from tracker.rows import Row
from tracker.summary import collect_overlap_spans
from worker.errors import NotFoundError
from worker.store.backend import Backend
from worker.store.records import JobRecord
from worker.store.spans import compute_overlap_edges


async def complete_overlap_edges(
    backend: Backend, job: JobRecord, run_in_thread: Callable[..., Awaitable[Any]] = asyncio.to_thread
) -> JobRecord:
    """Return `job` with the edges of its overlap spans. Missing ones are computed from its rows, and stored.

    `run_in_thread(function, *arguments)` does the computation outside the event loop.
    """
    if not job.lacks_overlap_edges:
        return job
    detector = OverlapDetector(job.target_count)
    try:
        async for batch in backend.rows.iter_batches(job):
            await run_in_thread(_add_rows, detector, batch)
        spans_by_target = await run_in_thread(collect_overlap_spans, detector)
        return await backend.transitions.store_overlap_edges(job, compute_overlap_edges(spans_by_target))
    except NotFoundError:  # The job or its rows are gone, so no row is served, and a list must not fail.
        return job


def _add_rows(detector: OverlapDetector, rows: Iterable[Row]) -> None:
    for row in rows:
        detector.add_row(row)
