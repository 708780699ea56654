"""One key cannot stall another: its connections are limited, and its CPU work runs off the event loop.

benchmarks/http_fairness.py measures the latency that other keys then see.
"""

import asyncio
import json
import resource
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

from service.api import request_models
from tests.service.api.helpers import (
    BOX,
    WAIT_HEADERS,
    ManualWorker,
    assert_problem,
    make_target,
    open_request,
    post_plan,
    upload_video,
)
from tests.service.api.in_process import connect_in_process, record_threads
from tests.services import wait_until
from tests.worker.helpers import submit_job
from tracker.rows import Row
from tracker.shapes import Box
from worker.store.details import JobDetails
from worker.store.records import Status

LARGE_TARGETS = [make_target(*((frame, BOX.values()) for frame in range(2000)))]


@pytest.fixture
def long_video(idle):
    """A video record whose frame count is unknown, so that it accepts any keyframe."""
    job = idle.run_coroutine(submit_job(idle.backend))
    idle.client.post(f"/v1/jobs/{job.id}/cancel")
    return {"id": job.video_id}


@pytest.mark.parametrize("as_form", [False, True])
def test_large_plan_is_parsed_off_the_event_loop_and_not_at_all_in_lists(
    idle, long_video, monkeypatch, as_form
):
    threads = record_threads(monkeypatch, Box, "check")
    form = {"video_id": (None, long_video["id"]), "targets": (None, json.dumps(LARGE_TARGETS))}
    body = {"files": form} if as_form else {"json": {"video_id": long_video["id"], "targets": LARGE_TARGETS}}

    async def send_requests():
        async with connect_in_process(idle) as client:
            job_url = (await client.post("/v1/jobs", **body)).headers["location"]
            check_count = len(threads)
            await client.post(f"{job_url}/cancel")
            assert (await client.get("/v1/jobs")).json()["jobs"][0]["plan"]["targets"] == LARGE_TARGETS
            assert len(threads) == check_count >= 2000
            (await client.get(f"{job_url}/export")).raise_for_status()
            (await client.post(f"{job_url}/overlay")).raise_for_status()

    asyncio.run(send_requests())
    assert threading.current_thread() not in threads


def test_large_form_field_is_parsed_off_the_event_loop(idle, monkeypatch):
    threads = record_threads(monkeypatch, request_models, "parse_json")
    form = {"metadata": (None, json.dumps({"values": [0] * 100_000})), "video": b"content"}

    async def send_request():
        async with connect_in_process(idle) as client:
            return await client.post("/v1/jobs", files=form)

    assert_problem(asyncio.run(send_request()), 422, "invalid_request", "metadata")
    assert threads
    assert threading.current_thread() not in threads


def test_large_fields_before_and_after_files_do_not_deadlock(idle):
    parts = [("video", b"content"), ("box", (None, "x" * 40_000))]
    bodies = [parts] * 40 + [[("label", (None, "x" * 40_000)), parts[0]]] * 40

    async def send_requests():
        async with connect_in_process(idle) as client:
            return await asyncio.gather(*(client.post("/v1/jobs", files=body) for body in bodies))

    assert {response.status_code for response in asyncio.run(send_requests())} == {422}
    assert idle.list_files() == []


def test_concurrent_requests_hold_few_large_plans_in_memory(idle, long_video, monkeypatch):
    job_url = post_plan(idle, long_video, LARGE_TARGETS).headers["location"]
    counts = Counter()
    original_decode = JobDetails.decode

    class CountedDetails(JobDetails):
        def __del__(self):
            counts["live"] -= 1

    def decode(content):
        counts["live"] += 1
        counts["peak"] = max(counts["peak"], counts["live"])
        return CountedDetails.model_construct(**vars(original_decode(content)))

    monkeypatch.setattr(JobDetails, "decode", decode)

    async def send_requests():
        async with connect_in_process(idle) as client:
            return await asyncio.gather(*(client.get(job_url) for _ in range(40)))

    assert {response.status_code for response in asyncio.run(send_requests())} == {200}
    assert 1 <= counts["peak"] <= 5


@pytest.mark.parametrize("subpath", ["frames", "events", "export?format=json"])
def test_rows_are_encoded_off_the_event_loop(idle, clip, monkeypatch, subpath):
    job_url = post_plan(idle, upload_video(idle, clip)).headers["location"]
    worker = ManualWorker(idle)
    worker.commit_rows(range(60), before=60)
    worker.commit(status=Status.SUCCEEDED)
    threads = record_threads(monkeypatch, Row, "to_json")

    async def send_request():
        async with connect_in_process(idle) as client:
            (await client.get(f"{job_url}/{subpath}")).raise_for_status()

    asyncio.run(send_request())
    assert len(threads) == 60
    assert threading.current_thread() not in threads


def test_routes_without_a_plan_accept_only_small_bodies(idle):
    response = idle.client.post("/v1/links", json={"url": "/v1/" + "x" * 2**17})
    assert_problem(response, 413, "request_too_large", "65,536")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits with prlimit")
def test_streams_and_long_polls_of_one_key_leave_file_descriptors_for_others(cluster):
    """A hard limit of 256 open files allows each key 64 requests, of which 32 may be event streams."""
    cluster.start_redis()
    command = ["sh", "-c", 'ulimit -Sn 64; ulimit -Hn 256; exec "$0" -m service api', sys.executable]
    api = cluster.spawn("api", command, api_keys="greedy:greedy,other:other")
    wait_until(lambda: cluster.assert_alive(api) and cluster.client.get("/healthz").is_success)
    assert resource.prlimit(api.popen.pid, resource.RLIMIT_NOFILE) == (256, 256)
    headers = {owner: {"Authorization": f"Bearer {owner}"} for owner in ("greedy", "other")}
    jobs = {owner: cluster.run_coroutine(submit_job(cluster.backend, owner=owner)) for owner in headers}

    def open_connection(owner, subpath):
        path = f"/v1/jobs/{jobs[owner].id}{subpath}"
        return sockets.enter_context(
            open_request(cluster.settings["port"], path, headers[owner] | WAIT_HEADERS)
        )

    def open_stream(owner):
        return int(open_connection(owner, "/events").recv(2**16).split()[1])

    def list_jobs(owner):
        return cluster.client.get("/v1/jobs", headers=headers[owner])

    with ExitStack() as sockets:
        assert Counter(open_stream("greedy") for _ in range(300)) == {200: 32, 429: 268}
        assert list_jobs("greedy").status_code == 200
        for _ in range(100):
            open_connection("greedy", "")
        rejection = wait_until(lambda: (response := list_jobs("greedy")).is_error and response)
        assert_problem(rejection, 429, "too_many_requests", "64", "KEEPSIGHT_MAX_CONCURRENT_REQUESTS")
        assert rejection.headers["retry-after"] == "1"
        assert (open_stream("other"), list_jobs("other").status_code) == (200, 200)
        assert cluster.client.get("/healthz").status_code == 200
    with ExitStack() as sockets:
        wait_until(lambda: open_stream("greedy") == 200)
    assert '"level":"error"' not in api.read_output()
