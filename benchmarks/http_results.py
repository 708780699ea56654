"""Reading results over HTTP and through the client, compared with the same work in this process."""

import random
from collections import deque
from functools import partial
from pathlib import Path

from benchmarks.measure import measure_median_seconds, temporary_cluster
from keepsight_client import Client, Job
from tests.services import Cluster
from tracker.exports import FORMATS, export_rows
from tracker.plan import parse_plan
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.video import VideoInfo, open_video
from tracker.video.sample import FRAME_COUNT, write_sample
from worker.store.leases import Commit, Lease
from worker.store.records import Status

ROWS_PER_CHUNK = 500


def commit_synthetic_rows(cluster: Cluster, frame_count: int, target_count: int) -> list[Row]:
    """Complete the queued job with random rows, in chunks of the size that a worker stores."""
    uniform = random.Random(0).uniform
    rows = [
        Row(frame, round(frame / 30, 6), target, box, round(uniform(5, 40), 2), 0.97, State.TRACKED)
        for frame in range(frame_count)
        for target in range(target_count)
        for box in [Box(*(round(uniform(20, 400), 2) for _ in range(4)))]
    ]
    lease = cluster.run_coroutine(Lease.claim(cluster.backend))
    for start in range(0, len(rows), ROWS_PER_CHUNK):
        cluster.run_coroutine(lease.commit(Commit(rows=rows[start : start + ROWS_PER_CHUNK])))
    cluster.run_coroutine(lease.commit(Commit(status=Status.SUCCEEDED)))
    return rows


def measure_rows(cluster: Cluster, client: Client, job: Job, frame_count: int) -> None:
    target_count = len(job.plan.targets)
    rows = commit_synthetic_rows(cluster, frame_count, target_count)
    path = f"/v1/jobs/{job.id}"
    print(f"{frame_count:,} frames of {target_count} target(s)")

    def download(url: str) -> None:
        cluster.client.get(url).raise_for_status()

    pages = [
        partial(download, f"{path}/frames?start_frame={start}")
        for start in (0, frame_count - 1000 // target_count)
    ]
    first, last = measure_median_seconds(*pages, repeats=21)
    print(f"  a page of 1,000 rows: the first {first * 1000:.1f} ms, the last {last * 1000:.1f} ms")
    iterated, streamed = measure_median_seconds(
        lambda: deque(client.rows(job.id), 0), partial(download, f"{path}/events"), repeats=1
    )
    print(f"  rows/s: Client.rows {len(rows) / iterated:,.0f}, events {len(rows) / streamed:,.0f}")
    plan = parse_plan(job.plan.model_dump())
    info = VideoInfo(**dict(job.video))
    for name in FORMATS if target_count == 1 else ("csv", "cvat"):
        served, local = measure_median_seconds(
            partial(client.export, job.id, name, cluster.directory / "export"),
            lambda name=name: deque(export_rows(name, rows, plan, info), 0),
            repeats=1 if target_count > 1 else 3,
        )
        print(f"  {name:12} {len(rows) / served:9,.0f} rows/s, {served / local:.2f}x the time in memory")


def measure_frames(client: Client, video_id: str, clip: Path) -> None:
    orders = {"in order": range(60), "at random": random.Random(0).sample(range(FRAME_COUNT), 60)}
    with open_video(clip) as video:
        for name, indices in orders.items():
            served, local = measure_median_seconds(
                lambda indices=indices: [client.picture(video_id, index) for index in indices],
                lambda indices=indices: [video.read_jpeg(index) for index in indices],
                repeats=3,
            )
            print(f"540p frames {name}: {served / 60 * 1000:.1f} ms each, {served / local:.2f}x in-process")


def main() -> None:
    with temporary_cluster(lease_seconds=600) as cluster, Client(cluster.url) as client:
        cluster.start_redis()
        cluster.start_api()
        box = write_sample(clip := cluster.directory / "sample.mp4")
        video = client.upload(clip)
        measure_frames(client, video.id, clip)
        for frame_count, target_count in [(108_000, 1), (108_000, 10)]:
            job = client.submit(video, targets=[{"keyframes": [{"box": box._asdict()}]}] * target_count)
            measure_rows(cluster, client, job, frame_count)
