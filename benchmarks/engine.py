"""Each kind of job, frame images and the overlay, in this process, compared with single-threaded decoding."""

import math
import multiprocessing
import os
import random
import tempfile
import time
from collections import deque
from pathlib import Path

import av

from benchmarks.clips import DOG, DOG_BOX, TWENTY_BOXES, loop_video, make_plan, resize_video
from benchmarks.measure import measure_median_seconds
from tests.footage import SHARED
from tracker.cpus import count_available_cpus
from tracker.exports.renderings import VideoOptions, write_rendering
from tracker.run import Run
from tracker.run.hindsight import warm_up
from tracker.shapes import Box
from tracker.video import open_video, probe_video


def get_cpu_seconds():
    """Return the CPU time of this process and of its children that have exited."""
    return sum(os.times()[:4])


def measure_min_seconds(*functions):
    """Return each function's minimum elapsed and CPU time. The calls are interleaved."""
    minima = [(math.inf, math.inf)] * len(functions)
    for index, function in [*enumerate(functions)] * 2:
        start_time = time.perf_counter()
        start_cpu_seconds = get_cpu_seconds()
        function()
        seconds = (time.perf_counter() - start_time, get_cpu_seconds() - start_cpu_seconds)
        minima[index] = tuple(map(min, minima[index], seconds))
    return minima


def decode_video(path):
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        deque(container.decode(video=0), 0)


def track_video(path, plan, cores=1, **video_options):
    with open_video(path, **video_options) as video:
        return [row for rows in Run(video, plan, cores=cores) for row in rows]


def write_overlay(path, rows, plan, directory):
    with open_video(path) as video:
        deque(write_rendering(video, lambda: rows, plan, VideoOptions(), directory / "overlay.mp4"), 0)


def read_jpegs(path, numbers):
    with open_video(path) as video:
        for number in numbers:
            video.read_jpeg(number)


def report_job_kinds(name, path, box, directory):
    info = probe_video(path)
    count = info.frame_count
    last = count - 1
    forward = make_plan([box])
    rows = track_video(path, forward)
    jobs = {
        "bare decoding": lambda: decode_video(path),
        "forward": lambda: track_video(path, forward),
        "forward, one thread": lambda: track_video(path, forward, threads=1),
        "backward": lambda: track_video(path, make_plan([rows[last].box], [last], direction="backward")),
        "a keyframe every 60": lambda: track_video(path, make_keyframe_plan(forward, rows[::60])),
        "overlay": lambda: write_overlay(path, rows, forward, directory),
    }
    print(f"\n{name}: {info.width} x {info.height}, {info.codec}, {count} frames")
    print(f"  {'':22}{'frames/s':>9}{'x decoding':>12}{'x forward':>11}{'x decoding, per core':>22}")
    timings = dict(zip(jobs, measure_min_seconds(*jobs.values()), strict=True))
    decoding_seconds, decoding_cpu_seconds = timings["bare decoding"]
    forward_seconds, _ = timings["forward"]
    for kind, (seconds, cpu_seconds) in timings.items():
        print(
            f"  {kind:22}{count / seconds:9.0f}{decoding_seconds / seconds:12.2f}"
            f"{forward_seconds / seconds:11.2f}{decoding_cpu_seconds / cpu_seconds:22.2f}"
        )


def make_keyframe_plan(plan, rows):
    keyframes = [{"frame": row.frame, "box": row.box} for row in rows]
    return plan.model_validate({"targets": [{"keyframes": keyframes}]})


def report_many_targets(path):
    """Independent processes, which are already running and each decode the video, are the baseline."""
    info = probe_video(path)
    cores = count_available_cpus()
    boxes = TWENTY_BOXES
    shards = [(path, make_plan(boxes[index::cores])) for index in range(min(cores, len(boxes)))]
    with multiprocessing.get_context("spawn").Pool(cores, warm_up) as pool:
        methods = {
            "one core": lambda: track_on_one_core(path, make_plan(boxes)),
            f"{cores} cores": lambda: track_video(path, make_plan(boxes), cores),
            f"{cores} independent processes": lambda: pool.starmap(track_on_one_core, shards),
        }
        times = measure_median_seconds(*methods.values(), repeats=5)
    print(f"\n20 targets at 720p, {info.frame_count} frames")
    for method, seconds in zip(methods, times, strict=True):
        print(f"  {method:24}{info.frame_count / seconds:5.0f} frames/s {times[0] / seconds:6.2f}x")


def track_on_one_core(path, plan):
    track_video(path, plan, threads=1)


def report_long_video(directory):
    path = loop_video(DOG, directory / "long.mp4", 125)
    count = 125 * probe_video(DOG).frame_count
    late_frame = count - probe_video(DOG).frame_count
    early_plan = make_plan([DOG_BOX], end_frame=239)
    late_plan = make_plan([DOG_BOX], [late_frame], start_frame=late_frame, end_frame=late_frame + 239)
    scattered = random.Random(0).sample(range(count), 20)
    print(f"\n20 minutes of 720p, {path.stat().st_size / 1e6:.0f} MB, an I-frame every 250 frames or less")
    for kind, function, scale in (
        ("decoding it all (from one loop)", lambda: decode_video(DOG), 125),
        ("probing", lambda: probe_video(path), 1),
        ("tracking 240 frames at the start", lambda: track_video(path, early_plan), 1),
        ("tracking 240 frames at the end", lambda: track_video(path, late_plan), 1),
        ("a frame image, anywhere", lambda: read_jpegs(path, scattered), 1 / 20),
        ("a frame image, the next one", lambda: read_jpegs(path, range(100)), 1 / 100),
    ):
        print(f"  {kind:34}{1000 * scale * measure_min_seconds(function)[0][0]:9.0f} ms")


def main():
    warm_up()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        report_job_kinds("A dog", DOG, DOG_BOX, directory)
        fish = SHARED / "sequences/wild/vot-zebrafish1"
        x, y, width, height = map(float, (fish / "groundtruth_rect.txt").read_text().split()[0].split(","))
        report_job_kinds("A fish", fish / "video.mp4", Box(x - 1, y - 1, width, height), directory)
        large = resize_video(DOG, directory / "4k.mp4", 3840, 2160)
        report_job_kinds("The dog, enlarged", large, Box(*(3 * value for value in DOG_BOX)), directory)
        report_many_targets(DOG)
        report_many_targets(loop_video(DOG, directory / "five.mp4", 5))
        report_long_video(directory)
