"""Polling random jobs among many stored ones, also during uploads, compared with an empty FastAPI route."""

import asyncio
import random
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import httpx
import psutil
import uvloop
from fastapi import FastAPI

from benchmarks.measure import temporary_cluster
from tests import footage
from tests.services import Process, get_free_port, wait_until
from tests.worker.helpers import OWNER, create_plan, submit_job
from worker.store.backend import Backend

JOB_COUNT = 100_000
CONNECTION_COUNT = 32
UPLOAD_COUNT = 4
UPLOAD_BYTES_PER_SECOND = 3 * 2**20
ROUND_SECONDS = 2
ROUND_COUNT = 5
SUBMITTER_COUNT = 50

empty_app = FastAPI()


@empty_app.get("/")
async def get_nothing() -> None:
    pass


class Case(NamedTuple):
    server: Process
    port: int
    paths: Sequence[str]
    upload_count: int = 0


class Measurement(NamedTuple):
    requests_per_second: float
    cpu_seconds_per_request: float  # Of the server process, excluding Redis.
    p99_seconds: float


async def create_jobs(backend: Backend, video_id: str, job_count: int) -> list[str]:
    video = await backend.videos.get(OWNER, video_id)
    plan = create_plan()

    async def submit_jobs() -> list[str]:
        job_ids = [(await submit_job(backend, video, plan)).id for _ in range(job_count // SUBMITTER_COUNT)]
        for job_id in job_ids[::2]:  # An ended job also has a summary.
            await backend.jobs.cancel(OWNER, job_id)
        return job_ids

    batches = await asyncio.gather(*(submit_jobs() for _ in range(SUBMITTER_COUNT)))
    return [job_id for batch in batches for job_id in batch]


async def poll_jobs(port: int, paths: Sequence[str], deadline: float) -> list[float]:
    """Return the latency of each request on one connection. An HTTP library would be the bottleneck."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = []
    while (start_time := time.perf_counter()) < deadline:
        writer.write(f"GET {random.choice(paths)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        latencies.append(time.perf_counter() - start_time)
    writer.close()
    return latencies


async def upload_forever(client: httpx.AsyncClient, clip: Path) -> None:
    async def iter_body() -> AsyncIterator[bytes]:
        yield b'--cut\r\nContent-Disposition: form-data; name="video"; filename="a"\r\n\r\n'
        yield clip.read_bytes()
        chunk = random.randbytes(2**17)
        next_time = time.perf_counter()
        while True:
            yield chunk
            next_time += len(chunk) / UPLOAD_BYTES_PER_SECOND
            await asyncio.sleep(next_time - time.perf_counter())

    headers = {"Content-Type": "multipart/form-data; boundary=cut"}
    (await client.post("/v1/videos", content=iter_body(), headers=headers)).raise_for_status()


async def measure_case(case: Case, clip: Path) -> Measurement:
    server = psutil.Process(case.server.popen.pid)
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{case.port}", trust_env=False) as client:
        uploads = [asyncio.create_task(upload_forever(client, clip)) for _ in range(case.upload_count)]
        start_cpu_seconds = sum(server.cpu_times()[:2])
        deadline = time.perf_counter() + ROUND_SECONDS
        results = await asyncio.gather(
            *(poll_jobs(case.port, case.paths, deadline) for _ in range(CONNECTION_COUNT))
        )
        cpu_seconds = sum(server.cpu_times()[:2]) - start_cpu_seconds
        for upload in uploads:
            upload.cancel()
            with suppress(asyncio.CancelledError):
                await upload
    latencies = [latency for result in results for latency in result]
    request_count = len(latencies)
    return Measurement(
        request_count / ROUND_SECONDS, cpu_seconds / request_count, quantiles(latencies, n=100)[-1]
    )


def main(job_count: int = JOB_COUNT, round_count: int = ROUND_COUNT) -> None:
    with temporary_cluster(max_queued_jobs=job_count) as cluster:
        clip = footage.make_moving_scene().write(cluster.directory / "a.mp4")
        cluster.start_redis()
        api = cluster.start_api()
        empty_port = get_free_port()
        options = f"--port {empty_port} --no-access-log --no-proxy-headers --no-server-header"
        command = [sys.executable, "-m", "uvicorn", f"{__name__}:empty_app", *options.split()]
        empty_server = cluster.spawn("empty", command)
        video = cluster.client.post("/v1/videos", files={"video": clip.read_bytes()}).json()
        job_ids = cluster.run_coroutine(create_jobs(cluster.backend, video["id"], job_count))
        wait_until(lambda: cluster.client.get(f"http://127.0.0.1:{empty_port}").is_success)
        polling = Case(api, cluster.settings["port"], [f"/v1/jobs/{job_id}" for job_id in job_ids])
        cases = {
            "an empty route": Case(empty_server, empty_port, ["/"]),
            "a random job": polling,
            f"with {UPLOAD_COUNT} uploads of 25 Mbit/s": polling._replace(upload_count=UPLOAD_COUNT),
        }
        rounds = [
            [uvloop.run(measure_case(case, clip)) for case in cases.values()] for _ in range(round_count)
        ]
    print(f"Polling {job_count:,} jobs on {CONNECTION_COUNT} connections (medians of {round_count} rounds)")
    for index, name in enumerate(cases):
        pairs = [(measurements[index], measurements[0]) for measurements in rounds]
        rate = median(case.requests_per_second for case, _ in pairs)
        rate_ratio = median(case.requests_per_second / empty.requests_per_second for case, empty in pairs)
        cpu_ratio = median(
            empty.cpu_seconds_per_request / case.cpu_seconds_per_request for case, empty in pairs
        )
        p99_seconds = median(case.p99_seconds for case, _ in pairs)
        print(
            f"  {name:28} {rate:6.0f} requests/s  {rate_ratio:.2f}x by rate  {cpu_ratio:.2f}x by CPU time  "
            f"p99 {p99_seconds * 1000:.1f} ms"
        )
