import random
from itertools import pairwise

import pytest

from tests.worker.helpers import (
    OWNER,
    create_plan,
    create_row,
    finish_next_task,
    read_stored_rows,
    read_summary,
    submit_job,
)
from tracker.plan import Plan
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.summary import summarize
from worker.errors import JobNotFoundError
from worker.store.leases import Commit, Lease
from worker.store.records import Status
from worker.store.rows import RowPosition

pytestmark = pytest.mark.anyio

BOX = Box(10, 10, 40, 40)


def create_forward_plan(*frames):
    return Plan(targets=[{"keyframes": [{"frame": frame, "box": BOX}]} for frame in frames])


async def read_remaining_rows(backend, job, start, **options):
    """Return the rows that are served from `start`, and the next position."""
    job = await backend.jobs.get(OWNER, job.id)
    rows = []
    while True:
        page = await backend.rows.read_page(job, start=start, **options)
        assert len(page.rows) <= options["limit"]
        rows += page.rows
        start = page.next
        if start is None or not page.rows:
            return rows, start


@pytest.mark.parametrize("seed", range(12))
async def test_a_reader_gets_each_row_once_in_order_for_any_commit_order(backend, seed):
    rng = random.Random(seed)
    first_frames = [rng.choice([0, 3, 130, 500]) for _ in range(rng.randint(1, 4))]
    rows = [
        create_row(frame, target, hidden=(frame // 9 + target) % 3 == 0)._replace(
            confidence=rng.choice([0.5, 0.9, 1])
        )
        for frame in range(640)
        for target, first in enumerate(first_frames)
        if frame >= first
    ]
    order = rng.choice([lambda frame: frame, lambda frame: -frame, lambda frame: abs(frame - 300)])
    pending_rows = sorted(rows, key=lambda row: order(row.frame) + rng.uniform(0, 150))
    target = rng.choice([None, 0, len(first_frames) - 1])
    end_frame = rng.choice([None, 127, 128, 520])
    options = {"limit": rng.choice([7, 128, 1000]), "target": target, "end_frame": end_frame}
    first = start = RowPosition(rng.choice([0, 100, 256]))

    job = await submit_job(backend, plan=create_forward_plan(*first_frames))
    lease = await Lease.claim(backend)
    received_rows = []
    chunks = []
    while pending_rows:
        size = rng.randint(1, 200)
        chunks.append(pending_rows[:size])
        del pending_rows[:size]
        finalized_before = min((row.frame for row in pending_rows), default=640)
        await lease.commit(Commit({"settled_before": finalized_before}, rows=chunks[-1]))
        new_rows, start = await read_remaining_rows(backend, job, start, **options)
        received_rows += new_rows
        assert start is not None
    await lease.commit(Commit(status=Status.SUCCEEDED))

    assert await read_remaining_rows(backend, job, start, **options) == ([], None)
    assert received_rows == [
        row for row in rows if first.frame <= row.frame <= (end_frame or 640) and target in (None, row.target)
    ]
    job = await backend.jobs.get(OWNER, job.id)
    assert await read_stored_rows(backend, job) == rows
    assert [(number, list(chunk)) async for number, chunk in backend.rows.iter_chunks(job, 1)] == list(
        enumerate(chunks, 1)
    )[1:]
    assert await read_summary(backend, job) == summarize(create_forward_plan(*first_frames), rows)
    for summary in await read_summary(backend, job):
        target_rows = [row for row in rows if row.target == summary.target]
        hidden = [row.frame for row in target_rows if row.state.hidden]
        spans = [range(span.start_frame, span.end_frame + 1) for span in summary.hidden_spans]
        assert (summary.frames, summary.hidden_frames) == (len(target_rows), len(hidden))
        assert [frame for span in spans for frame in span] == hidden
        assert all(earlier.stop < later.start for earlier, later in pairwise(spans))


async def test_values_round_trip_exactly(backend):
    rows = [
        Row(0, None, 0, Box(0.1, -1e-9, 1 / 3, 99999.99), None, 1.0, State.KEYFRAME),
        Row(1, 0.5, 0, None, None, 0.0, State.ABSENT),
        Row(2**31 - 1, 1e7 / 3, 0, BOX, 0.0, 0.123456789, State.LOST),
    ]
    await submit_job(backend)
    assert await read_stored_rows(backend, await finish_next_task(backend, rows)) == rows


async def test_any_page_of_a_long_result_reads_only_a_few_chunks(backend, monkeypatch):
    job = await submit_job(backend, plan=create_forward_plan(0, 19_000))
    lease = await Lease.claim(backend)
    for first in range(0, 20_000, 200):
        frames = range(first, first + 200)
        await lease.commit(
            Commit(rows=[create_row(n, target) for n in frames for target in range(1 + (n >= 19_000))])
        )
    await lease.commit(Commit(status=Status.SUCCEEDED))
    job = await backend.jobs.get(OWNER, job.id)
    read = backend.files.read
    reads = []
    monkeypatch.setattr(backend.files, "read", lambda name: reads.append(name) or read(name))
    for start, target, expected in [(0, None, 0), (19_900, None, 19_900), (0, 1, 19_000)]:
        reads.clear()
        page = await backend.rows.read_page(job, 100, RowPosition(start), target=target)
        assert (next(iter(page.rows)).frame, len(page.rows)) == (expected, 100)
        assert 0 < len(reads) <= 3


async def test_reading_a_job_that_was_deleted_concurrently_fails_instead_of_ending_early(backend):
    await submit_job(backend, plan=create_plan())
    job = await finish_next_task(backend, [create_row(0)])
    await backend.jobs.delete(OWNER, job.id)
    with pytest.raises(JobNotFoundError):
        await backend.rows.read_page(job, 10)
    with pytest.raises(JobNotFoundError):
        await anext(backend.rows.iter_chunks(job))
