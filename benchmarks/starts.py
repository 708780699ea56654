"""Accuracy from several start frames, and its sensitivity to a one-pixel perturbation of the initial box."""

from concurrent.futures import ProcessPoolExecutor

import cv2
import numpy as np

from tests.footage import SHARED
from tracker import Tracker
from tracker.cpus import count_available_cpus
from tracker.evaluation.dataset import read_dataset
from tracker.evaluation.scores import Trajectory, score_clip
from tracker.profiles import FILTER_PROFILES
from tracker.video import open_video

START_COUNT = 3
MAX_FRAME_COUNT = 200
# Added to the initial (x, y, width, height) of each start.
NO_PERTURBATIONS = ((0, 0, 0, 0),) * START_COUNT
PERTURBATIONS = ((1, 0, 0, 0), (0, -1, 0, 0), (0, 0, 1, 1))
AUC_CHANGE_THRESHOLD = 0.1


def read_images(clip):
    """Decode and return every frame of `clip`."""
    cv2.setNumThreads(0)
    with open_video(clip.footage, threads=1) as video:
        return [frame.image for frame in video.read_frames()]


def track_from_starts(clip, images, profile, perturbations=NO_PERTURBATIONS):
    """Yield a trajectory without hindsight from each of `START_COUNT` evenly spaced unoccluded frames."""
    visible_frames = np.flatnonzero(clip.present & (clip.occluded_fraction == 0))
    starts = visible_frames[np.arange(START_COUNT) * len(visible_frames) // START_COUNT]
    for start, perturbation in zip(starts, perturbations, strict=True):
        tracker = Tracker(images[start], clip.boxes[start] + perturbation, profile)
        estimates = list(map(tracker.update, images[start + 1 : start + MAX_FRAME_COUNT]))
        boxes = [clip.boxes[start], *(estimate.box for estimate in estimates)]
        flags = [False, *(estimate.occluded for estimate in estimates)]
        yield Trajectory(start, np.array(boxes), np.array(flags))


def score_starts(clip):
    """Return the AUCs of `clip`, with shape (profiles, exact or perturbed, starts)."""
    images = read_images(clip)

    def compute_aucs(profile, perturbations):
        trajectories = track_from_starts(clip, images, profile, perturbations)
        return [score_clip(clip, [trajectory])["auc"] for trajectory in trajectories]

    return [
        [compute_aucs(profile, NO_PERTURBATIONS), compute_aucs(profile, PERTURBATIONS)]
        for profile in FILTER_PROFILES
    ]


def main():
    print(f"{'':20}{'AUC':>7}  runs whose AUC a 1 px change moves by over {AUC_CHANGE_THRESHOLD}")
    with ProcessPoolExecutor(count_available_cpus()) as pool:
        for name in ("otb", "wild"):
            aucs = np.array(list(pool.map(score_starts, read_dataset(SHARED / "sequences" / name))))
            for profile, (exact, perturbed) in zip(FILTER_PROFILES, aucs.transpose(1, 2, 0, 3), strict=True):
                mean_auc = (exact + perturbed).mean() / 2
                changed_fraction = np.mean(abs(exact - perturbed) > AUC_CHANGE_THRESHOLD)
                print(f"{name:8}{profile:12}{mean_auc:7.3f}  {changed_fraction:.1%}", flush=True)
