"""Steps of Redis's clock, simulated by shifting every stored time in the opposite direction."""

import asyncio

import pytest

from tests.worker.helpers import OWNER, get_initial_file_names, list_stored_files, submit_job
from worker.maintenance import sweeper
from worker.store.file_names import get_video_file_name
from worker.store.leases import Lease
from worker.store.records import Queue, Status

pytestmark = pytest.mark.anyio

HOUR_MS = 3_600_000
SCHEDULES = ("leases", "staged", "pending_deletes", "workers:general", "turns:general")


async def step_clock(backend, step_ms):
    run_command = backend.database.run_command
    for key in SCHEDULES:
        for member in await run_command("ZRANGE", key, 0, -1):
            await run_command("ZINCRBY", key, -step_ms, member)
    for field in ("time", "since"):
        await run_command("HINCRBY", "sweep", field, -step_ms)


async def test_a_dead_workers_job_is_requeued_after_the_clock_steps_back(make_backend, tmp_path):
    backend = make_backend(lease_seconds=1)
    job = await submit_job(backend)
    await Lease.claim(backend)
    await backend.transitions.register_worker("dead", [Queue.GENERAL])
    await backend.transitions.stage_files("video:abandoned")
    await backend.files.write(get_video_file_name("abandoned"), b"video")
    await sweeper.run_sweep(backend)
    await step_clock(backend, -HOUR_MS)
    async with asyncio.timeout(60):
        while (
            (await backend.jobs.get(OWNER, job.id)).status is Status.RUNNING
            or await backend.count_workers()
            or list_stored_files(tmp_path) != get_initial_file_names(job)
        ):
            await sweeper.run_sweep(backend)
            await sweeper.run_pending_deletes(backend)
            await asyncio.sleep(0.1)
    assert (await backend.jobs.get(OWNER, job.id)).status is Status.QUEUED


async def test_a_waiting_owner_keeps_its_priority_after_the_clock_steps_back(backend):
    waiting_job = await submit_job(backend, owner="waiting")
    await sweeper.run_sweep(backend)
    await step_clock(backend, -HOUR_MS)
    await sweeper.run_sweep(backend)
    await submit_job(backend, owner="later")
    assert (await Lease.claim(backend)).job.id == waiting_job.id


async def test_no_lease_expires_when_the_clock_steps_forward(backend):
    job = await submit_job(backend)
    await Lease.claim(backend)
    await sweeper.run_sweep(backend)
    await step_clock(backend, HOUR_MS)
    await sweeper.run_sweep(backend)
    assert (await backend.jobs.get(OWNER, job.id)).status is Status.RUNNING


async def test_an_unfinished_upload_keeps_its_files_until_it_expires(backend):
    upload = await backend.uploads.create(OWNER, 100, "")
    await sweeper.run_sweep(backend)
    due_time_ms = await backend.database.run_command("ZSCORE", "pending_deletes", f"upload:{upload.id}")
    assert due_time_ms >= upload.expires_at.timestamp() * 1000
