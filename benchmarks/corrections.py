"""A simulated user who corrects a job where its summary points, until 95% of the rows are correct.

Each correction is the true box on the first wrong row of the review or hidden span with the most wrong rows.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from benchmarks.clips import map_clips
from tracker.evaluation.scores import CORRECT_IOU_THRESHOLD
from tracker.plan import Keyframe, Plan, Target
from tracker.run import Run
from tracker.shapes import Box
from tracker.summary import summarize
from tracker.video import open_video

REQUIRED_CORRECT_FRACTION = 0.95
MAX_KEYFRAMES = 10
# Below this IoU, a wrong row is a failure and not only an inaccurate box.
FAILURE_IOU_THRESHOLD = 0.3


class Outcome(NamedTuple):
    """The result for one clip. Rows are counted once for each correction."""

    keyframe_count: int
    succeeded: bool
    correct_row_count: int
    """The rows that were correct before a correction."""
    spoiled_row_count: int
    """Those of them that it made wrong."""
    unmarked_spoiled_row_count: int
    """Those of them that are in no review span or hidden span."""
    unmarked_failure_count: int
    """Those of them that are also wrong at `FAILURE_IOU_THRESHOLD`."""


def get_true_box(clip, frame):
    return Box(*clip.boxes[frame].tolist())


def make_plan(clip, keyframe_frames, end_frame):
    keyframes = [Keyframe(frame=frame, box=get_true_box(clip, frame)) for frame in keyframe_frames]
    return Plan(targets=[Target(keyframes=keyframes)], end_frame=end_frame)


def find_correct_rows(true_boxes, rows, min_iou=CORRECT_IOU_THRESHOLD):
    """Return a mask of the `rows` with `min_iou` to `true_boxes`, or hidden where those are NaN."""
    return np.array(
        [
            row.state.hidden if np.isnan(box[0]) else row.box.compute_iou(Box(*box)) >= min_iou
            for row, box in zip(rows, true_boxes.tolist(), strict=True)
        ]
    )


def simulate_user(clip, video):
    last_frame = len(clip) - 1

    @cache
    def track_interval(keyframe_frames, end_frame):
        """A job's rows between two keyframes depend on no other keyframe, so they are tracked only once."""
        return sorted(row for rows in Run(video, make_plan(clip, keyframe_frames, end_frame)) for row in rows)

    def run_job(keyframe_frames):
        """Return the rows, and the frames of each marked span."""
        rows = [row for pair in pairwise(keyframe_frames) for row in track_interval(pair, pair[1])[:-1]]
        rows += track_interval((keyframe_frames[-1],), last_frame)
        (summary,) = summarize(make_plan(clip, keyframe_frames, last_frame), rows)
        spans = [*summary.review_spans, *summary.hidden_spans]
        return rows, [np.arange(span.start_frame, span.end_frame + 1) for span in spans]

    keyframe_frames = [0]
    row_counts = np.zeros(4, int)
    rows, spans = run_job(keyframe_frames)
    correct = find_correct_rows(clip.boxes, rows)
    while correct.mean() < REQUIRED_CORRECT_FRACTION and len(keyframe_frames) < MAX_KEYFRAMES:
        correctable = clip.present & ~correct
        wrong_frames = max((frames[correctable[frames]] for frames in spans), key=len, default=[])
        if not len(wrong_frames):
            break
        keyframe_frames = sorted([*keyframe_frames, int(wrong_frames[0])])
        was_correct = correct
        rows, spans = run_job(keyframe_frames)
        correct = find_correct_rows(clip.boxes, rows)
        spoiled_frames = set(np.flatnonzero(was_correct & ~correct))
        unmarked_frames = list(spoiled_frames.difference(*spans))
        is_failure = ~find_correct_rows(clip.boxes, rows, FAILURE_IOU_THRESHOLD)
        failure_count = is_failure[unmarked_frames].sum()
        row_counts += (was_correct.sum(), len(spoiled_frames), len(unmarked_frames), failure_count)
    return Outcome(len(keyframe_frames), correct.mean() >= REQUIRED_CORRECT_FRACTION, *row_counts.tolist())


def measure_clip(clip):
    with open_video(clip.footage, threads=1) as video:
        return simulate_user(clip, video)


def report_dataset(name):
    outcomes = map_clips(measure_clip, name)
    keyframe_counts = [outcome.keyframe_count for outcome in outcomes if outcome.succeeded]
    total = Outcome(*np.sum(outcomes, axis=0))
    print(
        f"{name:12}{f'{total.succeeded} of {len(outcomes)}':>14}{np.mean(keyframe_counts):11.1f}"
        f"{total.spoiled_row_count / total.correct_row_count:10.2%}"
        f"{total.unmarked_spoiled_row_count / total.correct_row_count:22.2%}"
        f"{total.unmarked_failure_count / total.correct_row_count:19.2%}",
        flush=True,
    )


def main():
    print(f"Corrections of `standard`, up to {MAX_KEYFRAMES} keyframes. Percentages are of correct rows.")
    print(
        f"{'':12}{'reach 95%':>14}{'keyframes':>11}{'spoiled':>10}{'spoiled and unmarked':>22}"
        f"{f'and IoU under {FAILURE_IOU_THRESHOLD}':>19}"
    )
    for name in ("davis", "otb", "wild", "validation"):
        report_dataset(name)
