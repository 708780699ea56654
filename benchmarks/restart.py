"""`keepsight serve` on a store of 100,000 jobs: how long it takes to start, and to list and search them."""

import math
import time
from functools import partial
from unittest.mock import patch

import psutil

from benchmarks.measure import measure_median_seconds, temporary_cluster
from tests.services import wait_until
from tests.worker.helpers import add_video, populate_store


def start_service(cluster):
    """Start the service. Return its process, and the seconds until it serves a list and until it is ready."""
    start_time = time.perf_counter()
    process = cluster.start_command("serve", redis_url="")
    wait_until(
        lambda: cluster.assert_alive(process) and cluster.client.get("/v1/jobs?limit=1").is_success, 600
    )
    response_seconds = time.perf_counter() - start_time
    wait_until(lambda: "listening on" in process.read_output())
    return process, response_seconds, time.perf_counter() - start_time


def report_startup(name, cluster):
    process, response_seconds, ready = start_service(cluster)
    (redis,) = (child for child in psutil.Process(process.popen.pid).children() if "server" in child.name())
    print(
        f"  {name:24} responds in {response_seconds:5.1f} s, ready in {ready:5.1f} s; "
        f"Redis took {sum(redis.cpu_times()[:2]):.1f} s of CPU and has {redis.memory_info().rss / 1e6:.0f} MB"
    )
    return process


def main(job_count=100_000) -> None:
    with temporary_cluster() as cluster:
        start_service(cluster)[0].stop()  # It may have to compile.
        report_startup("empty", cluster).stop()
        cluster.start_redis("--appendfsync", "no", directory=cluster.data_dir / "redis")
        video = cluster.run_coroutine(add_video(cluster.backend))
        with patch("worker.store.files.local._flush_to_disk", lambda *_: None):  # For speed only.
            ids = cluster.run_coroutine(populate_store(cluster.backend, video, math.ceil(job_count * 7 / 6)))
        cluster.redis.stop()
        report_startup(f"{len(ids):,} jobs", cluster).kill()
        report_startup("the same, after kill -9", cluster)

        def request_path(path):
            cluster.client.get(path).raise_for_status()

        queries = ["", "limit=1000", f"video_id={video.id}", "q=job", "q=job-000001", "q=nothing", "q=zq"]
        requests = [partial(request_path, f"/v1/jobs?{query}") for query in queries]
        for query, seconds in zip(queries, measure_median_seconds(*requests), strict=True):
            print(f"  /v1/jobs?{query:36} {seconds * 1000:6.0f} ms")
