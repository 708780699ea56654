"""A real worker with fault injection, selected by the label of a job's first target. Run with `python -m`."""

import os
import signal
import time
from pathlib import Path

from tracker.errors import ChildProcessKilledError
from tracker.exports.renderings import write_rendering
from tracker.run import Run
from tracker.video import open_video
from worker.__main__ import main
from worker.tasks import job_files, rendering, tracking

FAULT_FRAME = 20
BLOCKING_FRAME = 200
SLOW_DECODER = 999_999  # As max_pixels, it delays each packet by 10 ms.


def get_flag_path(name):
    return Path(os.environ["KEEPSIGHT_DATA_DIR"]).parent / name


def is_unblocked():
    return get_flag_path("unblock").exists()


class FaultyRun(Run):
    def __init__(self, video, plan, checkpoint=None, **options):
        super().__init__(video, plan, checkpoint, **options)
        self.label = plan.targets[0].label

    def __iter__(self):
        steps = super().__iter__()
        while self.label == "checkpoint, then crash":
            if self.frames_done < FAULT_FRAME:
                yield next(steps)
                continue
            for _ in range(20):
                time.sleep(0.03)
                yield []
            self.inject_fault()
        for rows in steps:
            yield rows
            if self.label == "blocked":
                # It is slow, and cannot end until the test unblocks it, so a kill always interrupts it.
                time.sleep(0 if is_unblocked() else 0.01)
                while self.frames_done >= BLOCKING_FRAME and not is_unblocked():
                    if get_flag_path("kill-child").exists():
                        get_flag_path("kill-child").unlink()
                        raise ChildProcessKilledError("A child process was killed.")
                    time.sleep(0.01)
                    yield []
            elif self.frames_done >= FAULT_FRAME:
                self.inject_fault()

    def inject_fault(self):
        if self.label in ("crash", "checkpoint, then crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.label == "child crash":
            raise ChildProcessKilledError("A child process was killed.")
        elif self.label == "hang":
            time.sleep(3600)
        elif self.label == "bug":
            raise ZeroDivisionError


def write_blocking_rendering(video, rows, plan, *arguments, **options):
    is_blocking = plan.targets[0].label == "blocked rendering"
    for progress in write_rendering(video, rows, plan, *arguments, **options):
        yield progress
        while is_blocking and progress.frames_done > BLOCKING_FRAME and not is_unblocked():
            time.sleep(0.01)
            yield progress


def open_slow_video(file, *, max_pixels, on_progress, **options):
    def delay_progress():
        time.sleep(0.01 if max_pixels == SLOW_DECODER else 0)
        on_progress()

    return open_video(file, max_pixels=max_pixels, on_progress=delay_progress, **options)


if __name__ == "__main__":
    tracking.Run = FaultyRun
    rendering.write_rendering = write_blocking_rendering
    job_files.open_video = open_slow_video
    main()
