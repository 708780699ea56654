"""The job lifecycle as a state machine: users, workers, fenced workers and sweepers on a real Redis.

Every request is sent twice, as a client does when it loses a response.
"""

import asyncio
import shutil
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.worker.helpers import (
    create_row,
    expire_and_sweep,
    get_metric,
    list_records,
    list_stored_files,
    read_stored_rows,
    submit_job,
)
from worker.errors import JobNotFoundError
from worker.maintenance import metrics
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.leases import Commit, Lease, LeaseLostError
from worker.store.records import Failure, JobRecord, Status

OWNERS = ("studio", "lab:b")
MAX_ATTEMPTS = 2
FAILURE = Failure(code="test_error", detail="")


@dataclass(eq=False)
class ExpectedJob:
    job: JobRecord
    status: Status = Status.QUEUED
    holder: Lease | None = None
    rows: list = field(default_factory=list)
    chunks: int = 0
    checkpoint: bytes | None = None
    checkpoint_frames: int = 0
    failure_counts: Counter = field(default_factory=Counter)

    def set_status(self, status):
        self.status = status
        self.holder = None
        if status.ended:
            self.checkpoint = None

    def count_failure(self, kind, limit):
        self.failure_counts[kind] += 1
        self.set_status(Status.FAILED if self.failure_counts[kind] >= limit else Status.QUEUED)


class JobLifecycle(RuleBasedStateMachine):
    def __init__(self, cluster, backend):
        super().__init__()
        self.call = cluster.run_coroutine
        self.backend = backend
        self.call(backend.database.redis.flushall())
        shutil.rmtree(backend.settings.data_dir / "files")
        (backend.settings.data_dir / "files").mkdir()
        self.jobs = {}
        self.leases = []
        self.deleted_status_counts = Counter()

    def draw_job(self, data):
        return list(self.jobs.values())[data.draw(st.integers(0, len(self.jobs) - 1))]

    def draw_lease(self, data):
        """Return any lease that was ever granted, and its expected job if the lease is current."""
        lease = self.leases[-data.draw(st.integers(1, len(self.leases)))]
        expected = self.jobs.get(lease.job.id)
        return lease, expected if expected and expected.holder is lease else None

    @precondition(lambda self: len(self.jobs) < 4)
    @rule(owner=st.sampled_from(OWNERS))
    def submit(self, owner):
        job = self.call(submit_job(self.backend, owner=owner))
        self.jobs[job.id] = ExpectedJob(job)

    @rule()
    def claim(self):
        lease = self.call(Lease.claim(self.backend))
        assert bool(lease) == any(expected.status is Status.QUEUED for expected in self.jobs.values())
        if lease:
            expected = self.jobs[lease.job.id]
            assert expected.status is Status.QUEUED
            assert all(stored in lease.stored_rows for stored in expected.rows)
            assert create_row(len(expected.rows)) not in lease.stored_rows
            name = lease.job.checkpoint
            assert (name and self.call(self.backend.files.read(name))) == expected.checkpoint
            expected.status = Status.RUNNING
            expected.holder = lease
            self.leases.append(lease)

    @precondition(lambda self: self.leases)
    @rule(
        data=st.data(),
        count=st.integers(0, 2),
        frames_done=st.integers(0, 2),
        checkpoint=st.none() | st.binary(min_size=1, max_size=2),
        status=st.sampled_from([None, None, Status.QUEUED, Status.SUCCEEDED, Status.FAILED]),
    )
    def commit(self, data, count, frames_done, checkpoint, status):
        lease, expected = self.draw_lease(data)
        if data.draw(st.booleans()):  # Otherwise only the commit reveals a lost lease.
            self.call(lease.renew())
            assert lease.is_held == bool(expected)
        first = len(expected.rows) if expected else 0
        rows = [create_row(frame, hidden=frame % 3 > 0) for frame in range(first, first + count)]
        commit = Commit(
            {"settled_before": first + count, "frames_done": frames_done},
            rows=rows,
            checkpoint=checkpoint,
            status=status,
        )
        with nullcontext() if expected else pytest.raises(LeaseLostError):
            self.call(lease.commit(commit))
        if expected:
            expected.rows += rows
            expected.chunks += bool(rows)
            expected.checkpoint = checkpoint or expected.checkpoint
            if rows or (checkpoint and frames_done > expected.checkpoint_frames):
                expected.failure_counts["crash"] = 0
            if checkpoint:
                expected.checkpoint_frames = frames_done
            if rows:
                expected.failure_counts["error"] = 0
            if status:
                expected.set_status(status)

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), drop_checkpoint=st.booleans(), is_crash=st.booleans())
    def release(self, data, drop_checkpoint, is_crash):
        lease, expected = self.draw_lease(data)
        self.call(lease.release(FAILURE, max_tries=2, is_crash=is_crash, drop_checkpoint=drop_checkpoint))
        if expected:
            if drop_checkpoint:
                expected.checkpoint = None
                expected.checkpoint_frames = 0
            expected.count_failure("crash" if is_crash else "error", 2)

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def cancel(self, data):
        expected = self.draw_job(data)
        if not expected.status.ended:
            expected.set_status(Status.CANCELLED)
        assert (
            self.call(self.backend.jobs.cancel(expected.job.owner, expected.job.id)).status is expected.status
        )

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def delete(self, data):
        expected = self.jobs.pop(self.draw_job(data).job.id)
        self.deleted_status_counts[expected.status] += expected.status.ended
        self.call(self.backend.jobs.delete(expected.job.owner, expected.job.id))
        with pytest.raises(JobNotFoundError):
            self.call(self.backend.jobs.get(expected.job.owner, expected.job.id))

    @rule()
    def expire_all_leases(self):
        self.call(expire_and_sweep(self.backend))
        for expected in self.jobs.values():
            if expected.holder:
                expected.count_failure("crash", MAX_ATTEMPTS)
        expected_file_count = sum(
            3 + expected.chunks + bool(expected.checkpoint) for expected in self.jobs.values()
        )
        assert len(list_stored_files(self.backend.settings.data_dir)) == expected_file_count

    @invariant()
    def check_records_lists_and_rows(self):
        async def check_list(owner, status):
            expected_entries = [
                (expected.job.id, expected.status)
                for expected in reversed(self.jobs.values())
                if expected.job.owner == owner and status in (None, expected.status)
            ]
            jobs = await list_records(self.backend.jobs, owner, status=status)
            assert [(job.id, job.status) for job in jobs] == expected_entries

        async def check_rows(expected):
            assert await read_stored_rows(self.backend, expected.job) == expected.rows

        async def check_concurrently():
            list_checks = (check_list(owner, status) for owner in OWNERS for status in (None, *Status))
            await asyncio.gather(*list_checks, *map(check_rows, self.jobs.values()))

        self.call(check_concurrently())

    @invariant()
    def check_each_job_ends_once(self):
        text = self.call(metrics.render_metrics(self.backend)).decode()
        status_counts = Counter(expected.status for expected in self.jobs.values())
        for status in Status:
            assert get_metric(text, "jobs", status=status) == status_counts[status]
            assert (
                get_metric(text, "jobs_ended_total", status=status)
                == self.deleted_status_counts[status] + status_counts[status] * status.ended
            )

    def teardown(self):
        for expected in self.jobs.values():
            self.call(self.backend.jobs.delete(expected.job.owner, expected.job.id))
        self.call(expire_and_sweep(self.backend))
        remaining_keys = {
            key.removeprefix("keepsight:") for key in self.call(self.backend.database.redis.keys())
        }
        assert remaining_keys <= {"metrics", "sequences", "sweep", "wake"}
        assert list_stored_files(self.backend.settings.data_dir) == []


@pytest.mark.slow
@pytest.mark.usefixtures("skip_fsync")
def test_the_job_lifecycle(idle_redis, tmp_path):
    backend = Backend(Settings(**idle_redis.settings | {"data_dir": tmp_path, "max_attempts": MAX_ATTEMPTS}))
    run_transition = backend.database.run_transition

    async def run_transition_twice(name, /, **request):
        response = await run_transition(name, **request)
        await run_transition(name, **request)
        return response

    backend.database.run_transition = run_transition_twice
    hypothesis_settings = settings(
        max_examples=20,
        stateful_step_count=40,
        derandomize=True,
        phases=[Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    try:
        run_state_machine_as_test(lambda: JobLifecycle(idle_redis, backend), settings=hypothesis_settings)
    finally:
        idle_redis.run_coroutine(backend.__aexit__())
