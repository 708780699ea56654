"""The latency of one key's list requests while another key submits large plans or reads a large job."""

import time
from concurrent.futures import ThreadPoolExecutor

import orjson
import psutil

from benchmarks.http_results import commit_synthetic_rows
from benchmarks.measure import temporary_cluster
from tests.worker.helpers import OWNER, submit_job

KEYFRAME_COUNT = 100_000
ROW_COUNT = 185_000


def main() -> None:
    with temporary_cluster(lease_seconds=600) as cluster, ThreadPoolExecutor(50) as pool:
        cluster.start_redis()
        api = psutil.Process(cluster.start_api(api_keys=f"{OWNER}:busy,other:other").popen.pid)
        job = cluster.run_coroutine(submit_job(cluster.backend))
        commit_synthetic_rows(cluster, ROW_COUNT, target_count=1)
        box = {"x": 40, "y": 60, "width": 48, "height": 40}
        targets = [{"keyframes": [{"frame": frame, "box": box} for frame in range(KEYFRAME_COUNT)]}]
        plan_json = orjson.dumps({"video_id": job.video_id, "targets": targets})
        loads = {
            "5 event streams": 5 * [("GET", f"/v1/jobs/{job.id}/events", None)],
            "50 pages of rows": 50 * [("GET", f"/v1/jobs/{job.id}/frames?limit=10000", None)],
            "4 large plans": 4 * [("POST", "/v1/jobs", plan_json)],
            "a list of them": [("GET", "/v1/jobs", None)],
        }
        headers = {"Authorization": "Bearer busy", "Content-Type": "application/json"}
        print(f"A job of {ROW_COUNT:,} rows, and plans of {KEYFRAME_COUNT:,} keyframes")
        for name, requests in loads.items():
            start_time = time.perf_counter()
            futures = [
                pool.submit(cluster.client.request, method, url, content=content, headers=headers)
                for method, url, content in requests
            ]
            max_latency = 0.0
            max_memory = 0
            while not all(future.done() for future in futures):
                response = cluster.client.get("/v1/jobs", headers={"Authorization": "Bearer other"})
                max_latency = max(max_latency, response.raise_for_status().elapsed.total_seconds())
                max_memory = max(max_memory, api.memory_info().rss)
                time.sleep(0.01)
            for future in futures:
                future.result().raise_for_status()
            print(
                f"  {name:18} {time.perf_counter() - start_time:5.1f} s; the other key waited at most "
                f"{max_latency * 1000:.0f} ms; the API used {max_memory / 1e6:.0f} MB"
            )
