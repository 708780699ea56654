"""The `deep` profile: the time of one inference, and a job's memory over an hour and at the target limit."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.clips import DOG, DOG_BOX, loop_video, make_plan, resize_video
from benchmarks.measure import measure_median_seconds
from benchmarks.memory import measure_peak_megabytes, run_in_new_process
from tests import footage
from tracker.deep.model import CROP_SIZE, is_model_ready
from tracker.deep.network import load_network
from tracker.shapes import Box
from worker.settings import Settings

LOW_FPS = 5  # So that an hour of video is tracked in minutes.


def report_inference_times():
    """Print the median time of each stage of one inference."""
    network = load_network()
    pixels = footage.make_static_scene().render_frame(0)[:CROP_SIZE, :CROP_SIZE].copy()
    features = network.encode_image(pixels)
    mask = np.ones((CROP_SIZE, CROP_SIZE), np.float32)
    memories = np.stack([network.encode_memory(features, mask)] * 3)
    pointers = np.zeros((8, 256), np.float32)
    stages = {
        "encode image": lambda: network.encode_image(pixels),
        "segment": lambda: network.segment_from_memory(features, memories, pointers),
        "encode memory": lambda: network.encode_memory(features, mask),
    }
    for name, seconds in zip(stages, measure_median_seconds(*stages.values()), strict=True):
        print(f"{name:15}{seconds * 1000:5.1f} ms")


def report_memory(name, path, boxes, **plan_fields):
    """Print the resident memory of a new process that tracks `boxes` through the video at `path`."""
    plan = make_plan(boxes, profile="deep", **plan_fields)
    megabytes = run_in_new_process(measure_peak_megabytes, path, plan)
    print(f"{name:48}" + "".join(f"{value:12.0f}" for value in megabytes), flush=True)


def report_long_video(directory):
    """Report the memory for an hour of a looped scene with an occlusion, written to `directory`."""
    boxes = footage.interpolate_boxes((40, 60, 48, 40), (200, 140, 48, 40), 300)
    scene = footage.Scene((boxes + boxes[::-1],), occluded_frames=range(140, 150))
    cycle_path = scene.write(directory / "cycle.mp4", fps=LOW_FPS)
    path = loop_video(cycle_path, directory / "hour.mp4", 3600 * LOW_FPS // len(scene))
    report_memory(f"an hour of 320 x 240 at {LOW_FPS} frames a second", path, boxes[:1])


def report_max_targets(directory):
    """Report the memory for the default `max_deep_targets` in a 1080p video, written to `directory`."""
    target_count = Settings.model_fields["max_deep_targets"].default
    path = resize_video(DOG, directory / "hd.mp4", 1920, 1080)
    x, y, width, height = (1.5 * value for value in DOG_BOX)
    boxes = [Box(x + dx, y, width, height) for dx in range(target_count)]
    report_memory(f"{target_count} targets, 30 frames of 1080p", path, boxes, end_frame=29)


def main():
    if not is_model_ready():
        print("Skipped: run `python3 run.py model` first.")
        return
    report_inference_times()
    print(f"{'Resident MB':48}{'idle':>12}{'first tenth':>12}{'whole job':>12}")
    with tempfile.TemporaryDirectory() as directory:
        report_long_video(Path(directory))
        report_max_targets(Path(directory))
