"""The peak memory of a process that tracks as a worker does, over a job and for each target."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.clips import DOG, DOG_BOX, TWENTY_BOXES, loop_video, make_plan, resize_video
from tests import footage
from tracker.profiles import FILTER_PROFILES
from tracker.shapes import Box
from tracker.video import open_video, probe_video

FRAMES_PER_HOUR = 3600 * footage.FPS


def measure_peak_megabytes(path, plan):
    """Return the resident megabytes before the job, and the peaks of its first tenth and of all of it."""
    from tracker.run import Run

    process = psutil.Process()
    idle = early_peak = peak = process.memory_info().rss
    with open_video(path) as video:
        run = Run(video, plan)
        for step, _ in enumerate(run):
            if step % 3000 == 0:
                run.checkpoint()
            if step % 10 == 0:
                peak = max(peak, process.memory_info().rss)
                early_peak = peak if run.frames_done < run.frames_total / 10 else early_peak
    return idle / 1e6, early_peak / 1e6, peak / 1e6


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def report_video(name, path, box):
    last = probe_video(path).frame_count - 1
    for kind, plan in (
        ("forward", make_plan([box])),
        ("backward", make_plan([box], [last], direction="backward")),
        ("a keyframe at each end", make_plan([box], [0, last])),
    ):
        figures = run_in_new_process(measure_peak_megabytes, path, plan)
        print(f"{f'{name}, {kind}':48}" + "".join(f"{figure:12.0f}" for figure in figures), flush=True)


def measure_sizes(plan):
    """Return, in bytes, the peak resident size, and the mean and maximum size of a checkpoint."""
    from tracker.run import Run

    resident_sizes = []
    checkpoint_sizes = []
    with open_video(DOG, threads=1) as video:
        run = Run(video, plan)
        for step, _ in enumerate(run, 1):
            if step % 30 == 0:
                checkpoint_sizes.append(len(run.checkpoint()))
                resident_sizes.append(psutil.Process().memory_info().rss)
    return np.array([max(resident_sizes), np.mean(checkpoint_sizes), max(checkpoint_sizes)])


def report_memory_per_target():
    print(f"\n{'MB for each target from 20 to 100':36}{'resident':>12}{'mean checkpoint':>18}{'largest':>12}")
    for profile in FILTER_PROFILES:
        few, many = (
            run_in_new_process(measure_sizes, make_plan(TWENTY_BOXES * times, profile=profile))
            for times in (1, 5)
        )
        resident, mean, largest = (many - few) / 80 / 1e6
        print(f"{profile:36}{resident:12.2f}{mean:18.2f}{largest:12.2f}", flush=True)


def main():
    print(f"{'Resident MB':48}{'idle':>12}{'first tenth':>12}{'whole job':>12}")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        hd = loop_video(resize_video(DOG, directory / "hd.mp4", 1920, 1080), directory / "hd-minute.mp4", 6)
        report_video("a minute of 1080p", hd, Box(*(1.5 * value for value in DOG_BOX)))
        report_video(
            "4K", resize_video(DOG, directory / "4k.mp4", 3840, 2160), Box(*(3 * value for value in DOG_BOX))
        )
        boxes = footage.make_curved_trajectory(300)
        round_trip = footage.Scene((boxes + boxes[::-1],)).write(directory / "round-trip.mp4")
        report_video(
            "an hour of 320 x 240",
            loop_video(round_trip, directory / "hour.mp4", FRAMES_PER_HOUR // 600),
            boxes[0],
        )
    report_memory_per_target()
