"""`keepsight evaluate` on OTB clips, compared with tracking only and with parsing result files only."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.clips import make_plan
from benchmarks.measure import measure_median_seconds
from tests.footage import SHARED
from tests.services import ROOT
from tracker.evaluation.dataset import read_dataset
from tracker.run import Run
from tracker.run.hindsight import warm_up
from tracker.shapes import Box
from tracker.video import open_video

DATASET = SHARED / "sequences/otb"
PUBLISHED = SHARED / "published"


def main() -> None:
    if not DATASET.exists():
        print(f"Skipped: there is no {DATASET}")
        return
    clips = read_dataset(DATASET)
    warm_up()

    def track_clips() -> None:
        for clip in clips:
            with open_video(clip.require_footage(), threads=1) as video:
                list(Run(video, make_plan([Box(*clip.boxes[0])], profile="paper")))

    def load_results() -> None:
        for path in PUBLISHED.glob("*/*.txt"):
            np.loadtxt(path, delimiter=",")

    run_paper = partial(_run_evaluate, "--profile", "paper")
    tracking, serial, parallel, resets = measure_median_seconds(
        track_clips,
        partial(run_paper, "--workers", 1),
        run_paper,
        partial(run_paper, "--protocol", "vot"),
        repeats=1,
    )
    scoring, loading = measure_median_seconds(
        partial(_run_evaluate, "--results", *PUBLISHED.glob("*/")), load_results, repeats=3
    )
    print(f"{len(clips)} clips, {sum(map(len, clips)):,} frames, the paper profile, start-up included")
    print(f"  tracking alone, in one process {tracking:5.1f} s")
    print(f"  evaluate, one process          {serial:5.1f} s ({serial / tracking:.2f}x)")
    print(f"  evaluate, {os.cpu_count():2} processes         {parallel:5.1f} s ({parallel / tracking:.2f}x)")
    print(f"  the same with VOT's resets     {resets:5.1f} s ({resets / tracking:.2f}x)")
    print(f"  scoring published results      {scoring:5.1f} s (numpy.loadtxt reads them in {loading:.2f} s)")


def _run_evaluate(*arguments: object) -> None:
    with TemporaryDirectory() as output:
        command = [
            sys.executable,
            "-m",
            "service",
            "evaluate",
            DATASET,
            "--output",
            output,
            *map(str, arguments),
        ]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)


if __name__ == "__main__":
    main()
