"""A 1 GB upload compared with copying and syncing the same file, and the API's memory meanwhile."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil

from benchmarks.clips import loop_video
from benchmarks.measure import measure_median_seconds, temporary_cluster
from keepsight_client import Client
from tests.footage import write_video

VIDEO_BYTES = 10**9


def write_large_video(directory: Path) -> Path:
    noise = np.random.default_rng(0).integers(0, 256, (20, 360, 640, 3), np.uint8)
    short = write_video(directory / "short.mp4", noise)
    loop_video(short, directory / "large.mp4", VIDEO_BYTES // short.stat().st_size + 1)
    os.sync()
    return directory / "large.mp4"


def copy_and_sync(source: Path, copy: Path) -> None:
    with shutil.copyfile(source, copy).open("rb") as file:
        os.fsync(file.fileno())


def read_peak_megabytes(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    with temporary_cluster() as cluster, Client(cluster.url) as client:
        cluster.start_redis()
        cluster.start_api()
        video = write_large_video(cluster.directory)
        copy = cluster.directory / "copy"
        curl = ["curl", "-sSfo", os.devnull, "-F", f"video=@{video}", f"{cluster.url}/v1/videos"]

        def clean_up() -> None:
            copy.unlink(missing_ok=True)
            for stored in cluster.client.get("/v1/videos").json()["videos"]:
                client.delete_video(stored["id"])
            os.sync()

        copied, _, by_curl, _, by_client, _ = measure_median_seconds(
            *(lambda: copy_and_sync(video, copy), clean_up),
            *(lambda: subprocess.run(curl, check=True), clean_up),
            *(lambda: client.upload(video), clean_up),
            repeats=3,
        )
        print(f"A video of {video.stat().st_size / 1e9:.2f} GB: copied and synced in {copied:.2f} s")
        print(f"  uploaded with curl        {by_curl:.2f} s  {by_curl / copied:.2f}x")
        print(f"  uploaded with the client  {by_client:.2f} s  {by_client / copied:.2f}x")
        api = psutil.Process(cluster.api.popen.pid)
        decoder = max(map(read_peak_megabytes, api.children()))
        print(f"  peak memory: the API {read_peak_megabytes(api):.0f} MB, its decoder {decoder:.0f} MB")
