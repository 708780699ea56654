"""Submitting and reading jobs directly through a `Backend`, with no API."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

from prometheus_client.parser import text_string_to_metric_families

from tests.services import wait_until
from tracker.exports.renderings import VideoOptions
from tracker.plan import Plan
from tracker.rows import Row
from tracker.run import Run
from tracker.shapes import Box, State
from tracker.video import VideoInfo, open_video
from worker.errors import UnavailableError
from worker.maintenance import sweeper
from worker.store.details import JobDetails
from worker.store.leases import Commit, Lease
from worker.store.records import Status
from worker.store.spans import SpanIndex
from worker.store.videos import NewVideo

OWNER = "default"
INFO = VideoInfo(width=320, height=240, fps=30)


def create_plan(*boxes, frame=0, label=None, **options):
    boxes = boxes or [(10, 10, 40, 40)]
    targets = [{"label": label, "keyframes": [{"frame": frame, "box": Box(*box)}]} for box in boxes]
    return Plan(targets=targets, **options)


async def iter_chunks(*contents):
    for content in contents:
        yield content


@asynccontextmanager
async def stage_video(backend, content=b"video", name="clip"):
    async with backend.videos.stage_files() as staging:
        yield NewVideo(staging, await backend.videos.write(staging, iter_chunks(content)), name, INFO)


async def add_video(backend, content=b"video", name="clip", owner=OWNER, idempotency=None):
    async with stage_video(backend, content, name) as video:
        return await backend.videos.add(owner, video, idempotency)


async def submit_job(
    backend, content=b"video", plan=None, owner=OWNER, idempotency=None, name="clip", **details
):
    """Queue a job on `content`, which is a new video's bytes or an existing video's record."""
    details = JobDetails.from_plan(plan or create_plan(), name, **details)
    if not isinstance(content, bytes):
        return await backend.jobs.submit(owner, content, details, idempotency)
    async with stage_video(backend, content, name) as video:
        return await backend.jobs.submit(owner, video, details, idempotency)


async def list_records(collection, owner=OWNER, limit=100, **filters):
    return [record for record, _ in (await collection.list_page(owner, limit, **filters)).entries]


async def read_summary(backend, job):
    return SpanIndex(job.edges.split()).summarize((await backend.jobs.read_details(job)).targets)


async def read_stored_rows(backend, job):
    job = await backend.jobs.get(job.owner, job.id)
    return [row async for batch in backend.rows.iter_batches(job) for row in batch]


def compute_reference_rows(path, plan):
    with open_video(path, threads=1) as video:
        return sorted(
            (row for rows in Run(video, plan) for row in rows), key=lambda row: (row.frame, row.target)
        )


def wait_for_job(cluster, job, condition):
    """Return the record of `job` once it satisfies `condition`, tolerating a Redis outage."""

    def get_matching_record():
        with suppress(UnavailableError):
            current = cluster.run_coroutine(cluster.backend.jobs.get(job.owner, job.id))
            return condition(current) and current

    return wait_until(get_matching_record)


def wait_until_ended(cluster, job):
    return wait_for_job(cluster, job, lambda current: current.status.ended)


def create_row(frame, target=0, hidden=False):
    state = State.OCCLUDED if hidden else State.TRACKED
    return Row(frame, frame / 30, target, Box(frame + 0.1, target - 0.7, 40, 30), frame / 7, 0.5, state)


async def finish_next_task(backend, rows=(), status=Status.SUCCEEDED):
    """Claim the next task, commit `rows` with `status`, and return its job."""
    lease = await Lease.claim(backend)
    await lease.commit(Commit(rows=rows, status=status))
    return await backend.jobs.get(lease.job.owner, lease.job.id)


async def populate_store(backend, video, count, owner=OWNER):
    """Add `count` ended jobs on `video` with no worker running. Every tenth has a rendering, and every
    seventh is deleted. Return the ids of the others, keyed by the number in their labels."""

    async def map_in_batches(action, items):
        batches = (items[start : start + 32] for start in range(0, len(items), 32))
        return [result for batch in batches for result in await asyncio.gather(*map(action, batch))]

    async def finish_task(_):
        lease = await Lease.claim(backend)
        if not lease.rendering:
            return await lease.commit(Commit(rows=[create_row(0), create_row(1)], status=Status.SUCCEEDED))
        with backend.files.create_temporary_file(lease.next_file_names.rendering) as temporary_path:
            temporary_path.write_text(lease.job.id)
            return await lease.commit(Commit(rendering=temporary_path, status=Status.SUCCEEDED))

    def submit_numbered_job(number):
        return submit_job(backend, video, create_plan(label=f"job-{number:06}"), owner)

    job_ids = {}
    for first in range(0, count, 700):
        jobs = await map_in_batches(submit_numbered_job, range(first, min(first + 700, count)))
        await map_in_batches(finish_task, jobs)
        await map_in_batches(lambda job: backend.renderings.request(job, VideoOptions()), jobs[::10])
        await map_in_batches(finish_task, jobs[::10])
        await map_in_batches(lambda job: backend.jobs.delete(owner, job.id), jobs[::7])
        job_ids |= {number: job.id for number, job in enumerate(jobs, first) if number % 7}
    return job_ids


async def expire_and_sweep(backend):
    """Sweep as if every lease and upload had expired, and every pending delete were due."""
    await sweeper.run_sweep(backend)
    await backend.database.run_command("HSET", "sweep", "since", 0)
    await expire_entries(backend, "leases", "staged")
    await sweeper.run_sweep(backend)
    await expire_entries(backend, "pending_deletes")
    await sweeper.run_pending_deletes(backend)


async def expire_entries(backend, *schedules):
    for schedule in schedules:
        for member in await backend.database.run_command("ZRANGE", schedule, 0, -1):
            await backend.database.run_command("ZADD", schedule, 0, member)


def list_stored_files(data_dir):
    directory = data_dir / "files"
    return sorted(str(path.relative_to(directory)) for path in directory.glob("*/**/*") if path.is_file())


def get_initial_file_names(*records):
    """Return the file names of these video and job `records` before any task has run."""
    names = set()
    for record in records:
        video_id = getattr(record, "video_id", record.id)
        names |= {f"videos/{video_id}", f"videos/{video_id}.details"}
        names |= {f"jobs/{record.id}/details"} if video_id != record.id else set()
    return sorted(names)


@lru_cache(maxsize=1)
def parse_metrics(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def get_metric(text, name, **labels):
    series = (f"keepsight_{name}", labels)
    return sum(sample.value for sample in parse_metrics(text) if (sample.name, sample.labels) == series)
