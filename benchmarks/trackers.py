"""The profiles beside OpenCV's trackers on the same BGR frames: CPU time inside the tracker, one thread."""

import time
from collections import defaultdict

import av
import cv2
import numpy as np

from tests import footage
from tracker import Tracker
from tracker.evaluation.dataset import read_dataset
from tracker.evaluation.scores import Trajectory, average_scores, score_clip
from tracker.profiles import FILTER_PROFILES
from tracker.run.hindsight import warm_up
from tracker.shapes import Box

PEERS = {
    "OpenCV MOSSE": cv2.legacy.TrackerMOSSE.create,
    "OpenCV KCF": cv2.TrackerKCF.create,
    "OpenCV CSRT": cv2.TrackerCSRT.create,
}


def track_frames(name, frames, box):
    """Return (box, is flagged) for each of `frames` after the first. A peer that fails keeps its last box."""
    if name in FILTER_PROFILES:
        estimates = map(Tracker(frames[0], box, name).update, frames[1:])
        return [(estimate.box, estimate.occluded) for estimate in estimates]
    peer = PEERS[name]()
    peer.init(frames[0], tuple(map(round, box)))
    results = []
    for frame in frames[1:]:
        is_found, new_box = peer.update(frame)
        if is_found:
            box = new_box
        results.append((box, not is_found))
    return results


def report_peer_comparison():
    """Print the accuracy and speed of each profile and peer on `otb`."""
    clips = read_dataset(footage.SHARED / "sequences/otb")
    seconds = defaultdict(float)
    scores = defaultdict(list)
    for clip in clips:
        with av.open(clip.footage) as video:
            frames = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
        for name in (*FILTER_PROFILES, *PEERS):
            start_time = time.process_time()
            results = track_frames(name, frames, clip.boxes[0])
            seconds[name] += time.process_time() - start_time
            boxes, flags = zip((clip.boxes[0], False), *results, strict=True)
            scores[name].append(score_clip(clip, [Trajectory(0, np.array(boxes, float), np.array(flags))]))
    print(f"{'otb':14}{'AUC':>7}{'silent':>8}{'frames/s':>10}{'x KCF':>8}{'x CSRT':>8}")
    for name, elapsed in seconds.items():
        mean = average_scores(scores[name])
        fps = sum(map(len, clips)) / elapsed
        ratios = "".join(f"{seconds[peer] / elapsed:8.1f}" for peer in ("OpenCV KCF", "OpenCV CSRT"))
        print(f"{name:14}{mean['auc']:7.3f}{mean['silent_misses']:8.3f}{fps:10.0f}{ratios}")


def render_clip(side, frame_size):
    """Return 12 frames of `frame_size` with a moving square target of `side` pixels, and its first box."""
    boxes = footage.interpolate_boxes((300, 300, side, side), (300 + side / 3, 300, side, side), 12)
    return list(footage.Scene((boxes,), frame_size).render_frames()), boxes[0]


def measure_frame_seconds(profile, frames, box):
    """Initialize on the first of `frames`, loop over the rest, and return the CPU seconds per frame."""
    tracker = Tracker(frames[0], box, profile)
    looped_frames = (frames[1:] + frames[:0:-1]) * 20
    start_time = time.process_time()
    for frame in looped_frames:
        tracker.update(frame)
    return (time.process_time() - start_time) / len(looped_frames)


def report_worst_cases():
    """Print the time per frame for a large target and for an absent one, relative to a small visible one."""
    small_frames, small_box = render_clip(60, (1280, 720))
    empty_frames = list(footage.Scene(([Box(-99, -99, 9, 9)] * 12,), (1280, 720)).render_frames())
    cases = [
        (small_frames, small_box),
        render_clip(600, (3840, 2160)),
        (small_frames[:1] + empty_frames, small_box),
    ]
    for profile in FILTER_PROFILES:
        timings = [[measure_frame_seconds(profile, *case) for case in cases] for _ in range(3)]
        small, large, absent = np.median(timings, axis=0)
        ratios = f"600 px in 4K {large / small:.2f}x; absent {absent / small:.2f}x"
        print(f"{profile}: 60 px {small * 1e6:.0f} us; {ratios}")


def main():
    cv2.setNumThreads(1)
    warm_up()
    report_worst_cases()
    report_peer_comparison()
