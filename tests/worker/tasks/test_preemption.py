"""Time slices: with one worker process, a long task of one owner does not block another owner."""

import av
import pytest

from tests import footage
from tests.services import wait_until
from tests.worker.faulty import BLOCKING_FRAME, SLOW_DECODER
from tests.worker.helpers import create_plan, submit_job, wait_for_job, wait_until_ended
from tests.worker.tasks.helpers import FAULTY_WORKER, read_rows, submit_clip, unblock_tasks
from tracker.exports.renderings import VideoOptions
from worker.store.records import Status

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(cluster):
    cluster.settings["time_slice_seconds"] = 0.2
    cluster.start_redis()
    return cluster


def test_a_long_seek_is_preempted_without_being_repeated_or_reported_as_a_stall(cluster, tmp_path):
    scene = footage.make_moving_scene(400)
    path = scene.write(tmp_path / "one-i-frame.mp4", options={"g": "1000", "sc_threshold": "0"})
    cluster.start_worker(FAULTY_WORKER, stall_seconds=3, max_pixels=SLOW_DECODER)
    plan = create_plan(scene.boxes[395], frame=395)
    seeking_job = cluster.run_coroutine(submit_job(cluster.backend, path.read_bytes(), plan))
    wait_for_job(cluster, seeking_job, lambda current: current.status is Status.RUNNING)
    other_job = cluster.run_coroutine(submit_job(cluster.backend, b"not a video", owner="other"))
    other_job = wait_until_ended(cluster, other_job)
    assert read_rows(cluster, seeking_job) == []
    seeking_job = wait_until_ended(cluster, seeking_job)
    assert seeking_job.finished_at > other_job.finished_at
    assert seeking_job.status is Status.SUCCEEDED
    assert seeking_job.attempts == 1
    assert (seeking_job.finished_at - seeking_job.started_at).total_seconds() > 3


def test_a_preempted_job_gives_the_same_rows(cluster, clip):
    cluster.start_worker(FAULTY_WORKER)
    long_job = submit_clip(cluster, clip, "blocked")
    wait_for_job(cluster, long_job, lambda current: current.frames_done >= BLOCKING_FRAME)
    short_job = submit_clip(cluster, clip, owner="other")
    assert wait_until_ended(cluster, short_job).status is Status.SUCCEEDED
    unblock_tasks(cluster)
    long_job = wait_until_ended(cluster, long_job)
    assert read_rows(cluster, long_job) == clip.rows
    assert long_job.attempts > 1


def test_preempted_renderings_lose_no_work(cluster, clip):
    worker = cluster.start_worker(FAULTY_WORKER)
    renderings = cluster.backend.renderings

    def track_clip(owner):
        return wait_until_ended(cluster, submit_clip(cluster, clip, "blocked rendering", owner))

    def wait_for_rendering(job, condition):
        def get_matching_rendering():
            rendering = cluster.run_coroutine(renderings.get(job, VideoOptions()))
            return condition(rendering) and rendering

        return wait_until(get_matching_rendering)

    jobs = []
    for owner in ("first", "second"):  # Each job and each rendering preempts the blocked renderings.
        jobs.append(track_clip(owner))
        cluster.run_coroutine(renderings.request(jobs[-1], VideoOptions()))
        wait_for_rendering(jobs[-1], lambda current: current.frames_done > BLOCKING_FRAME)
    assert read_rows(cluster, track_clip("third")) == clip.rows
    unblock_tasks(cluster)
    for job in jobs:
        rendering = wait_for_rendering(job, lambda current: current.status.ended)
        assert (rendering.status, rendering.attempts) == (Status.SUCCEEDED, 1), worker.read_output()
        with av.open(cluster.data_dir / "files" / rendering.file) as video:
            assert sum(1 for _ in video.decode(video=0)) == 240


def test_sigterm_also_requeues_a_paused_rendering(cluster, clip):
    worker = cluster.start_worker(FAULTY_WORKER)
    job = wait_until_ended(cluster, submit_clip(cluster, clip, "blocked rendering"))
    cluster.run_coroutine(cluster.backend.renderings.request(job, VideoOptions()))
    other_job = submit_clip(cluster, clip, "blocked", owner="other")
    wait_for_job(cluster, other_job, lambda current: current.status is Status.RUNNING)
    assert worker.stop() == 0
    assert cluster.run_coroutine(cluster.backend.renderings.get(job, VideoOptions())).status is Status.QUEUED
    assert cluster.run_coroutine(cluster.backend.jobs.get("other", other_job.id)).status is Status.QUEUED
