"""Recovery from each fault, with real processes and SIGKILL."""

import io
import json
import os
import shutil
import signal
import socket

import av
import psutil
import pytest

from tests.services import Cluster, find_texts, wait_until
from tests.worker.helpers import OWNER, create_plan, get_metric, submit_job, wait_for_job, wait_until_ended
from tests.worker.replication import ReplicatedRedis
from tests.worker.tasks.helpers import (
    FAST_RECOVERY_SETTINGS,
    FAULTY_WORKER,
    assert_job_completes,
    read_rows,
    start_blocked_job,
    submit_clip,
    unblock_tasks,
)
from worker.store.records import Status

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("faults"), **FAST_RECOVERY_SETTINGS) as cluster:
        cluster.start_redis()
        cluster.start_worker(FAULTY_WORKER)
        cluster.start_api()
        yield cluster


@pytest.fixture
def running(shared_cluster):
    """The shared cluster with its three original processes running, an empty store and empty logs."""
    cluster = shared_cluster
    for process in cluster.processes[3:]:
        process.kill()
    del cluster.processes[3:]
    cluster.redis, cluster.worker, cluster.api = cluster.processes
    for process in cluster.processes:
        process.log.write_text("")
        if process.popen.poll() is not None:
            process.start()
    cluster.wait_until_ready()
    redis = cluster.backend.database.redis
    cluster.run_coroutine(redis.config_set("maxmemory", 0))
    cluster.run_coroutine(redis.flushall())
    cluster.run_coroutine(cluster.backend.marker.register())
    for name in ("jobs", "videos"):
        shutil.rmtree(cluster.data_dir / "files" / name, ignore_errors=True)
    (cluster.directory / "unblock").unlink(missing_ok=True)
    return cluster


def wait_for_next_attempt(cluster, job):
    return wait_for_job(cluster, job, lambda current: current.attempts > job.attempts)


def has_temporary_file(cluster):
    return any(path.name.endswith("#1") for path in cluster.list_files())


def test_a_pool_process_is_killed(running, clip):
    job = start_blocked_job(running, clip)
    psutil.Process(running.worker.popen.pid).children()[0].kill()
    wait_for_next_attempt(running, job)
    assert_job_completes(running, clip, job)
    assert get_metric(running.client.get("/metrics").text, "frames_total") < 240 + job.frames_done
    assert "restarting: the checkpoint" not in running.worker.read_output()


def test_tracking_child_processes_are_killed_in_consecutive_attempts(running, clip):
    job = start_blocked_job(running, clip)
    for kill_count in range(1, 4):
        (running.directory / "kill-child").touch()
        wait_until(lambda count=kill_count: running.worker.read_output().count("interrupted: ") == count)
        job = wait_for_next_attempt(running, job)
        assert job.checkpoint
    assert_job_completes(running, clip, job)
    assert "unexpected error" not in running.worker.read_output()


def test_a_whole_worker_is_killed(running, clip):
    job = start_blocked_job(running, clip)
    running.worker.restart()
    assert assert_job_completes(running, clip, job).attempts > 1


def test_the_api_is_killed_during_a_job_and_an_upload(running, clip):
    job = start_blocked_job(running, clip)
    with socket.create_connection(("127.0.0.1", running.settings["port"])) as upload:
        upload.sendall(
            b"POST /v1/videos HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
            b'--b\r\nContent-Disposition: form-data; name="video"; filename="v"\r\n\r\n' + bytes(20_000_000)
        )
        wait_until(lambda: sum(path.parent.name == "videos" for path in running.list_files()) == 3)
        running.api.restart()
    assert_job_completes(running, clip, job)


def test_redis_is_killed(running, clip):
    job = start_blocked_job(running, clip)
    running.redis.kill()
    assert running.client.get(f"/v1/jobs/{job.id}").json()["code"] == "redis_unavailable"
    for process in (running.api, running.worker):
        wait_until(lambda process=process: "Redis cannot be reached" in process.read_output())
    running.redis.start()
    assert_job_completes(running, clip, job)
    assert wait_until_ended(running, submit_clip(running, clip)).status is Status.SUCCEEDED


def test_redis_fails_over_and_back(cluster, clip):
    cluster.settings |= FAST_RECOVERY_SETTINGS
    servers = ReplicatedRedis(cluster, cluster.directory)
    worker = cluster.start_worker(FAULTY_WORKER)
    api = cluster.start_api()
    job = start_blocked_job(cluster, clip)
    servers.fail_over()
    assert_job_completes(cluster, clip, job)
    servers.fail_over()  # This time the worker is idle, and its consumer is blocked on the old primary.
    cluster.wait_until_ready()
    fields = {"files": {"video": clip.path.read_bytes()}, "data": {"box": ",".join(map(str, clip.box))}}
    responses = (cluster.client.post("/v1/jobs", **fields) for _ in range(3))
    response = next(response for response in responses if response.status_code != 503)
    assert cluster.wait_for_job(response.json())["status"] == "succeeded"
    assert cluster.assert_alive(worker)
    assert "Redis rejects writes" in api.read_output()


def test_every_process_is_killed_at_once(running, clip):
    job = start_blocked_job(running, clip)
    for process in running.processes:
        process.kill()
    for process in running.processes:
        process.start()
    assert_job_completes(running, clip, job)


def test_a_suspended_worker_that_resumes_is_fenced(running, clip):
    job = start_blocked_job(running, clip)
    suspended_worker = running.worker
    os.killpg(suspended_worker.popen.pid, signal.SIGSTOP)
    try:
        running.start_worker(FAULTY_WORKER)
        wait_for_next_attempt(running, job)
    finally:
        os.killpg(suspended_worker.popen.pid, signal.SIGCONT)
    wait_until(lambda: "reassigned" in suspended_worker.read_output())
    assert_job_completes(running, clip, job)


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_sigterm_requeues_the_job_with_a_checkpoint(cluster, clip, send_signal):
    cluster.settings |= {"checkpoint_seconds": 3600, "lease_seconds": 3600}
    cluster.start_redis()
    worker = cluster.start_worker(FAULTY_WORKER)
    job = wait_for_job(cluster, submit_clip(cluster, clip, "blocked"), lambda current: current.chunks)
    send_signal(worker.popen.pid, signal.SIGTERM)
    assert wait_for_job(cluster, job, lambda current: current.status is Status.QUEUED).checkpoint
    assert worker.popen.wait(60) == 0
    cluster.start_worker()
    cluster.start_api()
    assert_job_completes(cluster, clip, job)
    text = cluster.client.get("/metrics").text
    assert get_metric(text, "frames_total") == 240
    assert get_metric(text, "retries_total") == 0


def test_a_corrupt_checkpoint_restarts_the_job(running, clip):
    job = start_blocked_job(running, clip)
    running.worker.kill()
    job = wait_for_job(running, job, lambda current: current.status is Status.QUEUED)
    os.truncate(running.data_dir / "files" / job.checkpoint, 1000)
    running.worker.start()
    assert assert_job_completes(running, clip, job).attempts >= job.attempts + 2


def test_cancelling_and_deleting_free_the_worker(running, clip):
    cancelled_job = start_blocked_job(running, clip)
    cancelled_job = running.run_coroutine(running.backend.jobs.cancel(OWNER, cancelled_job.id))
    rows = read_rows(running, cancelled_job)
    deleted_job = start_blocked_job(running, clip)
    running.run_coroutine(running.backend.jobs.delete(OWNER, deleted_job.id))
    last_job = wait_until_ended(running, submit_clip(running, clip))
    assert last_job.status is Status.SUCCEEDED
    assert rows == read_rows(running, cancelled_job) == clip.rows[: len(rows)] != []
    wait_until(lambda: len(running.list_files()) == 6 + cancelled_job.chunks + last_job.chunks)


def test_videos_that_crash_hang_or_are_truncated_fail_with_their_codes_and_block_no_job(cluster, clip):
    cluster.settings |= {"lease_seconds": 1, "stall_seconds": 2, "max_attempts": 3}
    cluster.start_redis()
    expected_codes = {
        "crash": "worker_crashed",
        "child crash": "worker_crashed",
        "hang": "decoder_timeout",
        "bug": "internal_error",
    }
    jobs = {label: submit_clip(cluster, clip, label) for label in expected_codes}
    content = clip.path.read_bytes()
    jobs["truncated"] = cluster.run_coroutine(
        submit_job(cluster.backend, content[: len(content) // 2], create_plan(clip.box))
    )
    jobs["missing"] = submit_clip(cluster, clip)
    (cluster.data_dir / "files" / "videos" / jobs["missing"].video_id).unlink()
    expected_codes |= {"truncated": "video_truncated", "missing": "file_missing"}
    valid_job = submit_clip(cluster, clip)
    cluster.start_worker(FAULTY_WORKER)
    cluster.start_api()

    jobs = {label: wait_until_ended(cluster, job) for label, job in jobs.items()}
    assert {label: job.error.code for label, job in jobs.items()} == expected_codes
    assert wait_until_ended(cluster, valid_job).finished_at < jobs["hang"].finished_at
    assert read_rows(cluster, valid_job) == clip.rows
    assert read_rows(cluster, jobs["truncated"])[:50] == clip.rows[:50]
    lines = [json.loads(line) for line in cluster.worker.read_output().splitlines()]
    assert [line["message"] for line in lines if line.get("job_id") == valid_job.id][-1] == "succeeded"


def test_a_job_waits_for_disk_space_and_its_worker_can_be_stopped_meanwhile(running, clip):
    job = start_blocked_job(running, clip)
    original_worker = running.worker
    original_worker.kill()
    worker_without_space = running.start_worker(FAULTY_WORKER, min_free_bytes="1EB")
    wait_until(lambda: "waiting: The disk has only" in worker_without_space.read_output())
    assert worker_without_space.stop() == 0
    job = wait_for_job(running, job, lambda current: current.status is not Status.RUNNING)
    assert job.status is Status.QUEUED
    original_worker.start()
    assert_job_completes(running, clip, job)


def test_jobs_finish_and_workers_start_while_redis_is_out_of_memory(running, clip):
    job = start_blocked_job(running, clip)
    running.run_coroutine(running.backend.database.redis.config_set("maxmemory", 1))
    running.worker.restart()
    running.api.restart()
    wait_for_next_attempt(running, job)
    running.wait_until_ready()
    assert_job_completes(running, clip, job)
    response = running.client.post("/v1/jobs", files={"video": b"video"}, data={"box": "1,1,9,9"})
    assert response.json()["code"] == "storage_full"
    running.client.delete(f"/v1/jobs/{job.id}").raise_for_status()


def test_a_job_that_always_crashes_on_the_same_frame_after_a_checkpoint_fails(cluster, clip):
    cluster.settings |= {"lease_seconds": 1, "checkpoint_seconds": 0.01, "max_attempts": 3}
    cluster.start_redis()
    job = submit_clip(cluster, clip, "checkpoint, then crash")
    cluster.start_worker(FAULTY_WORKER)
    cluster.start_api()
    job = wait_for_job(cluster, job, lambda current: current.status.ended or current.attempts > 4)
    assert job.error.code == "worker_crashed"


def test_a_failure_leaves_none_of_the_request_in_redis(running, clip):
    content = clip.path.read_bytes()
    box = (40.4321, 60, 48, 40)
    requests = {
        "invalid_box": (content, create_plan((940.4321, 60, 48, 40), label="private")),
        "frame_out_of_range": (content, create_plan(box, frame=999, label="private")),
        "video_truncated": (content[: len(content) // 2], create_plan(box, label="private")),
        "unreadable_video": (b"private", create_plan(box, label="private")),
    }
    for code, request in requests.items():
        job = running.run_coroutine(submit_job(running.backend, *request, name="private.mp4"))
        assert wait_until_ended(running, job).error.code == code
    assert find_texts(running.directory / "redis", ["private", "40.4321", job.id]) == [job.id]


def test_a_rendering_survives_a_kill_and_leaves_no_temporary_file(running, clip):
    job = wait_until_ended(running, submit_clip(running, clip, "blocked rendering"))
    overlay_path = f"/v1/jobs/{job.id}/overlay"
    running.client.post(overlay_path).raise_for_status()
    wait_until(lambda: has_temporary_file(running))
    running.worker.restart()
    unblock_tasks(running)
    response = running.client.get(overlay_path, headers={"Prefer": "wait=100"})
    with av.open(io.BytesIO(response.content)) as video:
        assert sum(1 for _ in video.decode(video=0)) == 240
    wait_until(lambda: len(running.list_files()) == 4 + job.chunks)


def test_cancelling_a_rendering_frees_the_worker_and_the_disk(running, clip):
    job = wait_until_ended(running, submit_clip(running, clip, "blocked rendering"))
    running.client.post(f"/v1/jobs/{job.id}/overlay").raise_for_status()
    wait_until(lambda: has_temporary_file(running))
    assert running.client.post(f"/v1/jobs/{job.id}/overlay/cancel").json()["status"] == "cancelled"
    wait_until(lambda: len(running.list_files()) == 3 + job.chunks)
    assert wait_until_ended(running, submit_clip(running, clip)).status is Status.SUCCEEDED


def test_a_worker_with_the_wrong_data_directory_fails_no_job(running, clip, tmp_path):
    original_worker = running.worker
    original_worker.kill()
    job = submit_clip(running, clip)
    mismatched_worker = running.start_worker(data_dir=tmp_path / "other")
    wait_until(lambda: "not the one paired with this Redis" in mismatched_worker.read_output())
    original_worker.start()
    assert_job_completes(running, clip, job)


def test_a_worker_waits_for_a_store_that_cannot_be_written(running, clip):
    job = start_blocked_job(running, clip)
    jobs_directory = running.data_dir / "files" / "jobs"
    moved_directory = running.directory / "moved"
    os.killpg(running.worker.popen.pid, signal.SIGSTOP)
    jobs_directory.rename(moved_directory)
    jobs_directory.touch()
    os.killpg(running.worker.popen.pid, signal.SIGCONT)
    wait_until(lambda: "file store cannot be used" in running.worker.read_output())
    os.killpg(running.worker.popen.pid, signal.SIGSTOP)
    jobs_directory.unlink()
    moved_directory.rename(jobs_directory)
    os.killpg(running.worker.popen.pid, signal.SIGCONT)
    assert_job_completes(running, clip, job)
