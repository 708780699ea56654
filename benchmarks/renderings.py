"""Each rendering's speed relative to ffmpeg with the same decoding and encoding, and its peak memory."""

import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av

from benchmarks.clips import DOG, make_plan, resize_video
from tests import footage
from tests.services import ROOT
from tracker.exports.renderings import DatasetOptions, VideoOptions, write_rendering
from tracker.exports.renderings.mp4 import FINAL_ENCODING, MAX_ENCODER_THREADS, PREVIEW_ENCODING
from tracker.rows import Row
from tracker.shapes import State
from tracker.video import open_video

BOX_SIDE = 200


def render_video(source, options, path):
    with open_video(source) as video:
        info = video.info
        boxes = footage.make_curved_trajectory(info.frame_count, (info.width, info.height), side=BOX_SIDE)
        rows = [Row(frame, None, 0, box, 20.0, 0.9, State.TRACKED) for frame, box in enumerate(boxes)]
        for _ in write_rendering(video, lambda: rows, make_plan(boxes[:1]), options, path):
            pass


def run_ffmpeg(source, *arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", source, *map(str, arguments)], check=True)


def make_x264_arguments(encoding):
    settings = [argument for name, value in encoding.items() for argument in (f"-{name}", value)]
    return [
        "-c:v",
        "libx264",
        *settings,
        "-threads",
        MAX_ENCODER_THREADS,
        "-c:a",
        "copy",
        "-movflags",
        "faststart",
    ]


def measure_seconds(function):
    """Return the wall time and the CPU time, including child processes, of `function`."""
    start_time = time.perf_counter()
    start_cpu_time = sum(os.times()[:4])
    function()
    return time.perf_counter() - start_time, sum(os.times()[:4]) - start_cpu_time


def compare_with_ffmpeg(source, directory):
    video = directory / "out.mp4"
    images = directory / "%06d.jpg"
    crop = f"crop={2 * BOX_SIDE}:{2 * BOX_SIDE}:(iw-ow)*(0.5+0.4*sin(n*7/iw)):(ih-oh)*(0.55+0.3*sin(n*12/iw))"
    cases = {
        "boxes": (VideoOptions(), [*make_x264_arguments(PREVIEW_ENCODING), video]),
        "blur": (VideoOptions(style="blur"), [*make_x264_arguments(FINAL_ENCODING), video]),
        "crop": (VideoOptions(style="crop"), ["-vf", crop, *make_x264_arguments(FINAL_ENCODING), video]),
        "yolo": (DatasetOptions(format="yolo"), ["-q:v", 1, "-qmin", 1, images]),
        "coco, every 10": (
            DatasetOptions(format="coco", every=10),
            ["-vf", "select=not(mod(n\\,10))", "-vsync", "vfr", "-q:v", 1, "-qmin", 1, images],
        ),
    }
    for name, (options, arguments) in cases.items():
        functions = (
            partial(render_video, source, options, directory / "rendering"),
            partial(run_ffmpeg, source, *arguments),
        )
        trials = [[measure_seconds(function) for function in functions] for _ in range(3)]
        wall, cpu = (
            median(ffmpeg_times[index] / own_times[index] for own_times, ffmpeg_times in trials)
            for index in (0, 1)
        )
        print(f"  {name:16}{median(own_times[0] for own_times, _ in trials):8.2f}{wall:12.2f}{cpu:12.2f}")


def measure_peak_memory(source, style):
    """Return the peak RSS in megabytes of rendering `source` in a new process."""
    code = "import sys; from benchmarks.renderings import print_peak_memory; print_peak_memory(*sys.argv[1:])"
    return int(subprocess.check_output([sys.executable, "-c", code, source, style], cwd=ROOT)) // 1024


def print_peak_memory(source, style):
    options = DatasetOptions(format=style) if style == "yolo" else VideoOptions(style=style)
    render_video(source, options, Path(source).with_name("rendering"))
    print(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def write_flat_video(path, width, height, frame_count=30):
    command = ["ffmpeg", "-v", "error", "-y", "-f", "lavfi", "-i", f"color=gray:{width}x{height}"]
    subprocess.run(
        [*command, "-frames:v", str(frame_count), "-preset", "ultrafast", "-threads", "1", path], check=True
    )
    return path


def main():
    if not DOG.exists() or not shutil.which("ffmpeg"):
        print(f"Skipped: it needs {DOG} and the ffmpeg program")
        return
    with TemporaryDirectory() as name:
        directory = Path(name)
        for source in (DOG, resize_video(DOG, directory / "1080p.mp4", 1920, 1080)):
            with av.open(source) as container:
                print(f"\n{container.streams.video[0].height}p             seconds  x ffmpeg  by CPU time")
            compare_with_ffmpeg(source, directory)
        print("\nPeak memory, MB")
        for size in ((1920, 1080), (3840, 2160), (8192, 4320), (8192, 8192)):
            source = write_flat_video(directory / "flat.mp4", *size)
            styles = [
                style for style in ("boxes", "blur", "crop", "yolo") if style != "blur" or size[1] < 8192
            ]
            peaks = ", ".join(f"{style} {measure_peak_memory(source, style)}" for style in styles)
            print(f"  {size[0]} x {size[1]}: {peaks}")
