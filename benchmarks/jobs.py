"""Whole jobs through the service, compared with decoding only, an OpenCV script and in-process tracking."""

import time
from collections import deque
from functools import partial
from statistics import median
from timeit import repeat

import av
import cv2
import psutil

from benchmarks.clips import DOG, DOG_BOX, loop_video, make_plan, resize_video
from benchmarks.measure import measure_median_seconds, temporary_cluster
from tests import footage
from tests.services import wait_until
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video, probe_video

WAIT_HEADERS = {"Prefer": "wait=120"}
QUEUE_LENGTH = 20
OPENCV_FRAME_COUNT = 100


def decode_video(path):
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        deque(container.decode(video=0), 0)


def track_in_process(path, box, threads=None):
    with open_video(path, threads=threads) as video:
        return [row.to_json() for rows in Run(video, make_plan([box])) for row in rows]


def run_job(cluster, path, box):
    job = cluster.submit_job(path, box, headers=WAIT_HEADERS)
    assert len(cluster.get_rows(job)) == job["video"]["frame_count"]


def measure_opencv_fps(path, box):
    cv2.setNumThreads(1)
    start_time = time.perf_counter()
    capture = cv2.VideoCapture(str(path), cv2.CAP_ANY, [cv2.CAP_PROP_N_THREADS, 1])
    tracker = cv2.TrackerCSRT.create()
    tracker.init(capture.read()[1], tuple(map(round, box)))
    for _ in range(OPENCV_FRAME_COUNT - 1):
        tracker.update(capture.read()[1])
    return OPENCV_FRAME_COUNT / (time.perf_counter() - start_time)


def report_single_jobs(cluster, clips):
    print("One job, from upload to last row")
    for name, (path, box) in clips.items():
        run_job(cluster, path, box)
        job_seconds, decode_seconds = measure_median_seconds(
            partial(run_job, cluster, path, box), partial(decode_video, path), repeats=9
        )
        print(
            f"  {name:22} {job_seconds:6.2f} s; one-thread decoding {decode_seconds:6.2f} s; "
            f"{decode_seconds / job_seconds:.2f}x its speed"
        )


def report_short_job(cluster):
    scene = footage.make_moving_scene(120)
    path = scene.write(cluster.directory / "short.mp4")
    box = scene.boxes[0]
    served, direct = measure_median_seconds(
        partial(run_job, cluster, path, box), partial(track_in_process, path, box), repeats=31
    )
    print("A 120-frame clip at 320 x 240 with Prefer: wait, to its last row")
    print(f"  {served * 1000:.0f} ms; in-process {direct * 1000:.0f} ms; {served / direct:.2f}x the time")


def measure_queue_seconds(cluster, path, box):
    start_time = time.perf_counter()
    for job in [cluster.submit_job(path, box) for _ in range(QUEUE_LENGTH)]:
        response = cluster.client.get(f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=100"})
        assert response.json()["status"] == "succeeded"
    return time.perf_counter() - start_time


def report_queues(one_worker, two_workers, clips):
    print(f"A queue of {QUEUE_LENGTH} jobs, uploads included")
    for name, (path, box) in clips.items():
        serial, parallel = (
            measure_queue_seconds(cluster, path, box) / QUEUE_LENGTH for cluster in (one_worker, two_workers)
        )
        (decode_seconds,) = measure_median_seconds(partial(decode_video, path), repeats=9)
        per_core = probe_video(path).frame_count / (2 * parallel)
        print(
            f"  {name:22} {per_core:4.0f} frames/s a core: {decode_seconds / (2 * parallel):.2f}x decoding, "
            f"{per_core / measure_opencv_fps(path, box):.0f}x VideoCapture + CSRT; "
            f"two workers {serial / parallel:.2f}x one"
        )


def read_cpu_seconds(cluster):
    """Return the CPU seconds that each component of `cluster` has used so far."""

    def sum_cpu_seconds(processes):
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    redis, api, celery = (
        psutil.Process(process.popen.pid) for process in (cluster.redis, cluster.api, cluster.worker)
    )
    return {
        "worker": sum_cpu_seconds(celery.children(recursive=True)),
        "Celery": sum_cpu_seconds([celery]),
        "API": sum_cpu_seconds([api]),
        "probing": sum_cpu_seconds(api.children()),
        "Redis": sum_cpu_seconds([redis]),
        "client": time.process_time(),
    }


def report_cpu_per_job(cluster, clips):
    print("CPU milliseconds for each job of a queue, by process")
    for name, (path, box) in clips.items():
        before = read_cpu_seconds(cluster)
        measure_queue_seconds(cluster, path, box)
        used = {part: (now - before[part]) / QUEUE_LENGTH for part, now in read_cpu_seconds(cluster).items()}
        for part, function in (
            ("decoding alone", decode_video),
            ("the job in-process", partial(track_in_process, box=box, threads=1)),
        ):
            used[part] = median(repeat(partial(function, path), timer=time.process_time, repeat=3, number=1))
        print(f"  {name:22} " + "; ".join(f"{part} {seconds * 1000:.0f}" for part, seconds in used.items()))


def sample_job_memory(cluster, path, box):
    """Run a job, and return it with samples of its worker process's RSS in megabytes."""
    (child,) = psutil.Process(cluster.worker.popen.pid).children()
    job = cluster.submit_job(path, box)
    sizes = []
    while (job := cluster.get_job(job))["finished_at"] is None:
        sizes.append(child.memory_info().rss / 1e6)
        time.sleep(0.1)
    return job, sizes


def report_worker_memory(cluster, path, box):
    print("A worker process's memory at 1080p")
    for repeat_count in (1, 10):
        job, sizes = sample_job_memory(
            cluster, loop_video(path, cluster.directory / "long.mp4", repeat_count), box
        )
        print(f"  {job['progress']['frames_done']:5} frames: at most {max(sizes):.0f} MB")


def report_hour_long_job(cluster):
    scene = footage.Scene((footage.interpolate_boxes((40, 60, 48, 40), (90, 80, 48, 40), 150),))
    scene = footage.Scene((scene.boxes + scene.boxes[::-1],))
    path = loop_video(scene.write(cluster.directory / "lap.mp4"), cluster.directory / "hour.mp4", 360)
    job, sizes = sample_job_memory(cluster, path, scene.boxes[0])
    count = job["progress"]["frames_done"]
    pages = [
        partial(cluster.client.get, f"/v1/jobs/{job['id']}/frames?start_frame={n}") for n in (0, count - 1000)
    ]
    first, last = measure_median_seconds(*pages, repeats=21)
    print(f"One hour at 320 x 240, {count} frames")
    print(f"  {max(sizes[: len(sizes) // 10]):.0f} MB in its first tenth, {max(sizes):.0f} MB in all")
    print(f"  the first 1,000 rows take {first * 1000:.1f} ms and the last {last * 1000:.1f} ms")


def report_start_time():
    with temporary_cluster(redis_url="") as cluster:

        def start_and_stop():
            start_time = time.perf_counter()
            process = cluster.start_command("serve", workers="")
            wait_until(lambda: "listening on" in process.read_output())
            ready = time.perf_counter()
            process.stop()
            return ready - start_time, time.perf_counter() - ready

        start, stop = map(median, zip(*[start_and_stop() for _ in range(4)][1:], strict=True))
    print(f"keepsight serve is ready in {start:.1f} s and stops in {stop:.1f} s")


def main() -> None:
    report_start_time()
    with temporary_cluster(workers=1) as one_worker, temporary_cluster(workers=2) as two_workers:
        one_worker.start()
        two_workers.start()
        report_short_job(two_workers)
        report_hour_long_job(one_worker)
        if not DOG.exists():
            print(f"The rest needs {DOG}")
            return
        full_hd = (
            resize_video(DOG, one_worker.directory / "1080p.mp4", 1920, 1080),
            Box(*(1.5 * value for value in DOG_BOX)),
        )
        clips = {"720p, 289 frames": (DOG, DOG_BOX), "1080p, 289 frames": full_hd}
        report_single_jobs(
            two_workers,
            clips | {"720p, 2,890 frames": (loop_video(DOG, one_worker.directory / "ten.mp4", 10), DOG_BOX)},
        )
        report_queues(one_worker, two_workers, clips)
        report_cpu_per_job(one_worker, clips)
        report_worker_memory(one_worker, *full_hd)
