"""Limits, outages, startup and shutdown, observed over HTTP."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import footage
from tests.service.api.helpers import (
    BOX_TEXT,
    FORM_HEADERS,
    WAIT_HEADERS,
    assert_problem,
    iter_events,
    make_file_part_header,
    open_partial_upload,
    post_form,
    post_plan,
    read_problem,
    upload_video,
)
from tests.services import build_environment, wait_until
from tests.worker.helpers import get_metric, submit_job
from tracker.deep.model import get_model_directory, is_model_ready


def test_content_length_over_the_limit_is_rejected_immediately(idle):
    with open_partial_upload(idle, b"", length=2**40) as connection:
        problem = read_problem(connection)
    assert (problem["status"], problem["code"]) == (413, "video_too_large")
    assert "KEEPSIGHT_MAX_VIDEO_BYTES" in problem["detail"]


def test_chunked_bodies_over_the_limit_are_rejected(idle):
    def body(head, mebibytes):
        yield head
        yield from [b" " * 2**20] * mebibytes

    post = idle.client.post
    assert_problem(
        post("/v1/videos", content=body(make_file_part_header(), 34), headers=FORM_HEADERS),
        413,
        "video_too_large",
    )
    text = make_file_part_header().replace(b'"video"', b'"label"')
    assert_problem(post("/v1/jobs", content=body(text, 9), headers=FORM_HEADERS), 413, "request_too_large")
    json = {"Content-Type": "application/json"}
    assert_problem(post("/v1/jobs", content=body(b"{", 9), headers=json), 413, "request_too_large")
    assert idle.list_files() == []


def test_too_many_pixels(idle, tmp_path):
    large = footage.make_moving_scene(2, size=(1280, 720)).write(tmp_path / "large.mp4")
    assert_problem(post_form(idle, large, "/v1/videos"), 422, "too_many_pixels")


def test_full_queue_returns_429_except_to_idempotent_retries(idle, clip):
    video = upload_video(idle, clip)
    key = {"Idempotency-Key": "k"}
    first = post_plan(idle, video, headers=key).json()
    for _ in range(7):
        post_plan(idle, video).raise_for_status()
    assert_problem(
        response := post_form(idle, clip, box=BOX_TEXT), 429, "queue_full", "KEEPSIGHT_MAX_QUEUED_JOBS"
    )
    assert int(response.headers["retry-after"]) > 0
    assert post_plan(idle, video, headers=key).json() == first
    families = text_string_to_metric_families(idle.client.get("/metrics").text)
    assert {f.name: f.samples for f in families}["keepsight_queue_depth"][0].value == 8


@pytest.mark.slow
def test_full_disk_and_stalled_upload_are_reported(cluster, clip):
    cluster.start_redis()
    cluster.start_api(min_free_bytes="1000PB", stall_seconds=0.5)
    assert_problem(post_form(cluster, clip, box=BOX_TEXT), 507, "storage_full", "KEEPSIGHT_MIN_FREE_BYTES")
    assert cluster.list_files() == []
    with open_partial_upload(cluster, b"--cut\r\n") as connection:
        assert read_problem(connection)["code"] == "upload_stalled"


@pytest.mark.slow
def test_api_starts_without_redis_and_recovers_from_an_outage(cluster, clip):
    cluster.start_api()
    assert_problem(cluster.client.get("/readyz"), 503, "not_ready", "Redis")
    cluster.start_redis()
    job = wait_until(
        lambda: (response := post_form(cluster, clip, box=BOX_TEXT)).is_success and response.json()
    )
    cluster.redis.kill()
    for response in (cluster.client.get(f"/v1/jobs/{job['id']}"), post_form(cluster, clip, box=BOX_TEXT)):
        assert_problem(response, 503, "redis_unavailable", "Redis")
        assert "retry-after" in response.headers
    assert cluster.client.get("/healthz").status_code == 200
    cluster.redis.start()
    wait_until(lambda: cluster.get_job(job) == job)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_completes_long_polls_and_streams(cluster, clip, number):
    cluster.start_redis()
    cluster.start_api()
    with ThreadPoolExecutor() as pool:
        long_poll = pool.submit(post_form, cluster, clip, box=BOX_TEXT, headers=WAIT_HEADERS)
        [job] = wait_until(lambda: cluster.client.get("/v1/jobs").json()["jobs"])
        children = psutil.Process(cluster.api.popen.pid).children()
        with cluster.client.stream("GET", f"/v1/jobs/{job['id']}/events") as response:
            stream = iter_events(response)
            next(stream)
            assert cluster.api.stop(number) == 0
            assert [name for name, _, _ in stream] == ["progress"]
    assert (long_poll.result().status_code, long_poll.result().json()) == (202, job)
    assert children
    assert not any(child.is_running() for child in children)
    assert "Traceback" not in cluster.api.read_output()


@pytest.mark.slow
def test_upload_interrupted_by_shutdown_gets_503_and_leaves_no_file(cluster):
    cluster.start_redis()
    cluster.start_api()
    with open_partial_upload(cluster, make_file_part_header() + bytes(20 * 2**20)) as connection:
        wait_until(cluster.list_files)
        assert cluster.api.stop() == 0
        assert read_problem(connection)["status"] == 503
    assert cluster.list_files() == []
    assert "Traceback" not in cluster.api.read_output()


@pytest.mark.slow
def test_startup_errors_are_one_line(cluster, idle):
    def start(**settings):
        env = build_environment(**cluster.settings | settings)
        process = subprocess.run(
            [sys.executable, "-m", "service", "api"], env=env, capture_output=True, text=True
        )
        assert (process.returncode, len(process.stderr.splitlines())) == (1, 1), process.stderr
        return process.stderr

    assert "KEEPSIGHT_REDIS_URL" in start(redis_url="")
    assert "--port" in start(port=idle.settings["port"])


@pytest.mark.slow
def test_a_redis_that_could_lose_jobs_is_rejected_when_it_appears(cluster):
    api = cluster.start_api()
    cluster.start_redis("--appendonly", "no")
    assert wait_until(api.popen.poll) == 1
    assert "appendonly yes" in api.read_output().splitlines()[-1]


@pytest.mark.slow
def test_idempotent_retry_needs_no_free_space(cluster, clip):
    cluster.start_redis()
    cluster.start_api()
    first = post_form(cluster, clip, box=BOX_TEXT, headers=(key := {"Idempotency-Key": "k"})).json()
    cluster.api.kill()
    cluster.start_api(min_free_bytes="1000PB")
    cluster.run_coroutine(cluster.backend.database.redis.config_set("maxmemory", 1))
    assert post_form(cluster, clip, box=BOX_TEXT, headers=key).json() == first


@pytest.mark.slow
def test_deep_is_rejected_until_some_worker_has_the_model(cluster, clip, tmp_path):
    def available():
        profiles = cluster.client.get("/v1/profiles").json()["profiles"]
        return {profile["name"] for profile in profiles if profile["available"]}

    cluster.start(model_dir=tmp_path, lease_seconds=600)
    assert available() == {"paper", "standard", "accurate"}
    assert_problem(
        post_form(cluster, clip, box=BOX_TEXT, profile="deep"), 422, "model_unavailable", "run.py model"
    )
    assert cluster.list_files() == []
    job_url = post_form(cluster, clip, box=BOX_TEXT, headers=WAIT_HEADERS).headers["location"]
    for query in ("dataset?format=coco&masks=true", "overlay?style=blur&shape=mask"):
        assert_problem(cluster.client.post(f"{job_url}/{query}"), 422, "model_unavailable", "run.py model")
    cluster.run_coroutine(cluster.backend.transitions.register_worker("busy", ["deep"]))
    assert "deep" in available()
    deep = post_form(cluster, clip, box=BOX_TEXT, profile="deep").json()
    masks_url = cluster.client.post(f"{job_url}/dataset?format=coco&masks=true").headers["location"]
    assert post_form(cluster, clip, box=BOX_TEXT, headers=WAIT_HEADERS).json()["status"] == "succeeded"
    assert cluster.get_job(deep) == deep
    assert cluster.client.get(masks_url).json()["status"] == "queued"


@pytest.mark.slow
@pytest.mark.skipif(not is_model_ready(), reason="needs the deep profile's model")
def test_a_deep_job_goes_to_the_worker_that_gets_the_model(cluster, clip, tmp_path):
    cluster.start_redis()
    cluster.start_api()
    cluster.start_worker(model_dir=tmp_path / "never")
    late = cluster.start_worker(model_dir=tmp_path / "late")
    wait_until(lambda: get_metric(cluster.client.get("/metrics").text, "workers") == 2)
    job = post_form(cluster, clip, box=BOX_TEXT, profile="deep", end_frame=9).json()
    (tmp_path / "late").symlink_to(get_model_directory())
    assert cluster.wait_for_job(job)["status"] == "succeeded"
    assert job["id"] in late.read_output()


@pytest.mark.slow
def test_blocked_file_reads_do_not_block_other_requests(cluster, clip):
    cluster.start_redis()
    cluster.start_api()
    jobs = [cluster.run_coroutine(submit_job(cluster.backend)) for _ in range(40)]
    with ThreadPoolExecutor(len(jobs)) as pool, ExitStack() as pipes:
        for job in jobs:
            (details := cluster.data_dir / "files/jobs" / job.id / "details").unlink()
            os.mkfifo(details)
            pool.submit(cluster.client.get, f"/v1/jobs/{job.id}")
            pipes.callback(os.close, wait_until(partial(open_pipe_writer, details)))
            pipes.callback(details.unlink)  # Otherwise a second read of the pipe blocks until the timeout.
        assert post_form(cluster, clip, box=BOX_TEXT).status_code == 202


def open_pipe_writer(pipe):
    with suppress(OSError):
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)


def test_profiles_report_max_targets(idle):
    limits = {
        item["name"]: item["max_targets"] for item in idle.client.get("/v1/profiles").json()["profiles"]
    }
    assert limits == {"paper": 3, "standard": 3, "accurate": 3, "deep": 2}
