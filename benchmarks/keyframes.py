"""Accuracy with a true keyframe every 60 frames: merging, compared with interpolating and restarting."""

from itertools import pairwise

import numpy as np

from benchmarks.clips import map_clips
from tracker.evaluation.scores import Trajectory, score_clip
from tracker.plan import Keyframe, Plan, Target
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video

KEYFRAME_INTERVAL = 60


def select_keyframes(clip):
    """Return true boxes on every 60th frame and the last, where the target is present."""
    frames = sorted({*range(0, len(clip), KEYFRAME_INTERVAL), len(clip) - 1})
    boxes = clip.boxes
    return [Keyframe(frame=frame, box=Box(*boxes[frame].tolist())) for frame in frames if clip.present[frame]]


def track_boxes(video, keyframes, end_frame):
    plan = Plan(start_frame=keyframes[0].frame, end_frame=end_frame, targets=[Target(keyframes=keyframes)])
    return [row.box for row in sorted(row for rows in Run(video, plan) for row in rows)]


def merge_passes(video, keyframes):
    return track_boxes(video, keyframes, keyframes[-1].frame)


def restart_at_keyframes(video, keyframes):
    parts = [track_boxes(video, [earlier], later.frame - 1) for earlier, later in pairwise(keyframes)]
    return [box for part in parts for box in part] + [keyframes[-1].box]


def interpolate_keyframes(_, keyframes):
    frames = [keyframe.frame for keyframe in keyframes]
    columns = np.transpose([keyframe.box for keyframe in keyframes])
    return np.transpose([np.interp(range(frames[-1] + 1), frames, column) for column in columns])


METHODS = {"interpolated": interpolate_keyframes, "restarted": restart_at_keyframes, "merged": merge_passes}


def compute_auc(clip, method):
    with open_video(clip.footage, threads=1) as video:
        boxes = np.array(method(video, select_keyframes(clip)))
    return score_clip(clip, [Trajectory(0, boxes, np.zeros(len(boxes), bool))])["auc"]


def score_methods(clip):
    return [compute_auc(clip, method) for method in METHODS.values()]


def main():
    print(f"AUC of `standard` with a true keyframe every {KEYFRAME_INTERVAL} frames")
    print(f"{'':6}{'interpolated':>14}{'restarted':>11}{'merged':>8}  clips where merged is best")
    for name in ("otb", "wild"):
        scores = np.array(map_clips(score_methods, name))
        interpolated, restarted, merged = scores.mean(axis=0)
        win_count = sum(scores.argmax(axis=1) == 2)
        print(f"{name:6}{interpolated:14.3f}{restarted:11.3f}{merged:8.3f}  {win_count} of {len(scores)}")
