"""`keepsight batch` on 500 short clips, compared with tracking only and with one job at a time."""

import shutil
import subprocess
import sys

from benchmarks.clips import make_plan
from benchmarks.measure import measure_median_seconds, temporary_cluster
from keepsight_client import Client
from tests import footage
from tests.services import ROOT
from tracker.cpus import count_available_cpus
from tracker.run import Run
from tracker.video import open_video

CLIP_COUNT = 500
SAMPLE_COUNT = 50
FRAME_COUNT = 60


def main() -> None:
    worker_count = count_available_cpus()
    with temporary_cluster() as cluster, Client(cluster.url) as client:
        scene = footage.make_moving_scene(FRAME_COUNT)
        clip = scene.write(cluster.directory / "clip.mp4")
        box = scene.boxes[0]
        names = [shutil.copy(clip, cluster.directory / f"{number}.mp4") for number in range(CLIP_COUNT)]
        manifest = cluster.directory / "manifest.csv"
        manifest.write_text("video,x,y,width,height\n" + "".join(f"{name},{box}\n" for name in names))
        cluster.start(workers=worker_count)

        def track_clip() -> None:
            with open_video(clip, threads=1) as video:
                list(Run(video, make_plan([box])))

        def run_one_job() -> None:
            client.export(client.submit(clip, box, wait=60).id, "json", cluster.directory / "result.json")

        def run_batch() -> None:
            command = [sys.executable, "-m", "service", "batch", manifest, "--url", cluster.url]
            subprocess.run(command, cwd=ROOT, check=True, capture_output=True)

        track_seconds, job_seconds = measure_median_seconds(track_clip, run_one_job, repeats=SAMPLE_COUNT)
        batch_seconds, rerun_seconds = measure_median_seconds(run_batch, run_batch, repeats=1)
    baselines = {
        "tracking only, every core": CLIP_COUNT * track_seconds / worker_count,
        "one job at a time": CLIP_COUNT * job_seconds,
    }
    print(f"{CLIP_COUNT} clips of {FRAME_COUNT} frames, {worker_count} workers")
    print(f"  keepsight batch            {batch_seconds:6.1f} s, {CLIP_COUNT / batch_seconds:.0f} clips/s")
    print(f"  a rerun with nothing to do {rerun_seconds:6.1f} s")
    print(f"Baselines, scaled from {SAMPLE_COUNT} clips")
    for name, seconds in baselines.items():
        print(f"  {name:26} {seconds:6.1f} s (batch takes {batch_seconds / seconds:.2f}x)")
