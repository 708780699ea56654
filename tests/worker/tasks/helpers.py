"""Submitting jobs to the fault-injecting worker, and checking their results."""

from tests.services import wait_until
from tests.worker.helpers import (
    OWNER,
    create_plan,
    get_metric,
    read_stored_rows,
    submit_job,
    wait_for_job,
    wait_until_ended,
)

FAULTY_WORKER = "tests.worker.faulty"
FAST_RECOVERY_SETTINGS = {"lease_seconds": 1, "checkpoint_seconds": 0.7, "max_attempts": 50}


def submit_clip(cluster, clip, label=None, owner=OWNER):
    plan = create_plan(clip.box, label=label)
    return cluster.run_coroutine(submit_job(cluster.backend, clip.path.read_bytes(), plan, owner))


def read_rows(cluster, job):
    return cluster.run_coroutine(read_stored_rows(cluster.backend, job))


def start_blocked_job(cluster, clip):
    """Return a running job that has rows and a checkpoint, and cannot end before `unblock_tasks`."""
    job = submit_clip(cluster, clip, "blocked")
    return wait_for_job(cluster, job, lambda current: current.chunks and current.checkpoint)


def unblock_tasks(cluster):
    (cluster.directory / "unblock").touch()


def assert_job_completes(cluster, clip, job):
    """Unblock `job`, and assert that it succeeds once, with the reference rows and no orphaned file."""
    unblock_tasks(cluster)
    assert cluster.wait_for_job({"id": job.id})["status"] == "succeeded"
    job = wait_until_ended(cluster, job)
    assert read_rows(cluster, job) == clip.rows
    assert get_metric(cluster.client.get("/metrics").text, "jobs_ended_total", status="succeeded") == 1
    wait_until(lambda: len(cluster.list_files()) == 3 + job.chunks)
    return job
