"""Time to each kind of output through the client, both commands and the page, and in-process."""

import subprocess
import sys
from collections import deque
from functools import partial
from time import perf_counter

from benchmarks.clips import loop_video, make_plan
from benchmarks.measure import temporary_cluster
from keepsight_client import Client
from tests import browser, footage
from tests.services import ROOT
from tracker.exports import export_rows
from tracker.exports.renderings import DatasetOptions, VideoOptions, write_rendering
from tracker.run import Run
from tracker.run.hindsight import warm_up
from tracker.video import open_video

SIZE = (640, 360)
LOOP_FRAME_COUNT = 100
OUTPUTS = {  # By their names on the page.
    "CSV": "csv",
    "Blur": VideoOptions(style="blur"),
    "Crop": VideoOptions(style="crop"),
    "YOLO": DatasetOptions(format="yolo"),
}


def run_in_process(clip, box, output):
    plan = make_plan([box])
    path = clip.with_name("product")
    with open_video(clip) as video:
        rows = sorted(row for rows in Run(video, plan) for row in rows)
        if isinstance(output, str):
            path.write_bytes(b"".join(export_rows(output, rows, plan, video.info)))
        else:
            deque(write_rendering(video, lambda: rows, plan, output, path), 0)


def run_with_client(client, clip, box, output):
    job = client.submit(clip, box)
    path = clip.with_name("product")
    if isinstance(output, str):
        client.export(job.id, output, path)
    elif isinstance(output, DatasetOptions):
        client.dataset(job.id, output.format, path)
    else:
        client.overlay(job.id, path, style=output.style)


def run_command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "service", *map(str, arguments)], cwd=ROOT, check=True, capture_output=True
    )


def run_with_track(clip, box, output):
    path = clip.with_name("product")
    if isinstance(output, str):
        arguments = ["--format", output]
    else:
        arguments = ["--dataset", path] if isinstance(output, DatasetOptions) else ["--overlay", path]
        arguments += ["--style", output.style] if isinstance(output, VideoOptions) else []
    run_command("track", clip, "--box", box, "-o", clip.with_name("rows"), *arguments)


def run_with_batch(url, clip, box, output):
    manifest = clip.with_name("manifest.csv")
    manifest.write_text(f"video,x,y,width,height\n{clip.name},{box}\n")
    if isinstance(output, str):
        arguments = ["--format", output]
    else:
        arguments = (
            ["--overlay", output.style] if isinstance(output, VideoOptions) else ["--dataset", output.format]
        )
    run_command("batch", manifest, "--url", url, "--output", clip.with_name(str(perf_counter())), *arguments)


def run_with_page(driver, clip, box, output):
    driver.upload_video(clip)
    driver.press_keys("n")
    for name, value in box._asdict().items():
        driver.page.locator(f"#box [name={name}]").fill(f"{value:.0f}")
    driver.run_job()
    name = next(name for name, candidate in OUTPUTS.items() if candidate is output)
    (driver.download_file if isinstance(output, str) else driver.render_file)(name).path()


def measure_seconds(function):
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


def main() -> None:
    warm_up()
    with temporary_cluster() as cluster, Client(cluster.url) as client, browser.launch_chromium() as chromium:
        cluster.start()
        interfaces = {
            "in-process": run_in_process,
            "client": partial(run_with_client, client),
            "track": run_with_track,
            "batch": partial(run_with_batch, cluster.url),
            "page": partial(run_with_page, browser.PageDriver(chromium.new_page(), cluster.url)),
        }
        scene = footage.Scene((footage.make_curved_trajectory(LOOP_FRAME_COUNT // 2, SIZE),), SIZE)
        frames = list(scene.render_frames())
        loop = footage.write_video(cluster.directory / "lap.mp4", frames + frames[::-1])
        for run_interface in interfaces.values():  # The first use of each loads its code.
            run_interface(loop, scene.boxes[0], OUTPUTS["Crop"])
        print(f"Seconds from a file of {SIZE[0]} x {SIZE[1]} to the output, tracking included")
        print(f"  {'':18}{''.join(f'{name:>12}' for name in interfaces)}")
        for repeat_count in (1, 10):
            clip = loop_video(loop, cluster.directory / "clip.mp4", repeat_count)
            for name, output in OUTPUTS.items():
                times = [
                    measure_seconds(partial(run_interface, clip, scene.boxes[0], output))
                    for run_interface in interfaces.values()
                ]
                cells = "".join(f"{seconds:12.2f}" for seconds in times)
                print(f"  {name:5}{repeat_count * LOOP_FRAME_COUNT:6,} frames{cells}", flush=True)
