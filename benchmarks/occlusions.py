"""Jobs with synthetic occlusions: a patch of another clip slides over each target, stays, and slides off."""

import random
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from tests import footage
from tracker.cpus import count_available_cpus
from tracker.deep.model import is_model_ready
from tracker.evaluation.dataset import read_dataset
from tracker.evaluation.evaluate import evaluate
from tracker.evaluation.trials import TrackerConfig
from tracker.shapes import Box
from tracker.video import open_video

DATASET_NAMES = ("validation", "otb", "wild")
SCORE_NAMES = ("hidden_flagged", "recovered", "false_alarms", "silent_misses")
MIN_FRAME_COUNT = 60
MAX_FRAME_COUNT = 130
# The fractions of a clip at which the occluder enters, covers the target, starts to leave, and exits.
STAGE_FRACTIONS = (0.2, 0.28, 0.45, 0.53)
# Its offset from the target at each stage. At -1 and 1, their edges touch.
STAGE_OFFSETS = (-1, -0.08, 0.08, 1)


def read_frames(clip, first, count):
    """Return `count` frames of `clip` from frame `first`, as arrays."""
    with open_video(clip.footage, threads=1) as video:
        return [video.to_array(frame.image) for frame in video.decode_frames(first, first + count - 1)]


def add_occluder(clip, texture, path, rng):
    """Write to `path` the last range of `clip` with the target always present, occluded by `texture`.

    Returns the new clip, or None if there is no such range.
    """
    count = min(len(clip), MAX_FRAME_COUNT)
    is_visible = clip.present & (clip.occluded_fraction == 0)
    starts = [n for n in range(len(clip) - count + 1) if is_visible[n] and clip.present[n : n + count].all()]
    if count < MIN_FRAME_COUNT or not starts:
        return None
    span = slice(starts[-1], starts[-1] + count)
    frames = read_frames(clip, span.start, count)
    boxes = clip.boxes[span]
    occluded_fraction = clip.occluded_fraction[span].copy()
    stages = np.multiply(STAGE_FRACTIONS, count).astype(int)
    max_target_size = boxes[stages[0] : stages[-1], 2:].max(axis=0)
    size = (max_target_size * rng.uniform(1.4, 2)).astype(int)
    patch = cv2.resize(texture, size)
    direction = rng.choice([(1, 0), (-1, 0), (0, 1)])
    for index in range(stages[0], stages[-1]):
        frame = frames[index]
        box = boxes[index]
        offset = np.interp(index, stages, STAGE_OFFSETS) * np.multiply(direction, size + box[2:]) / 2
        x, y = np.rint(box[:2] + (box[2:] - size) / 2 + offset)
        matrix = np.array([[1.0, 0, x], [0, 1, y]])
        cv2.warpAffine(patch, matrix, frame.shape[1::-1], frame, cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)
        target_box = Box(*box)
        covered_fraction = target_box.intersection(Box(x, y, *size)).area / target_box.area
        occluded_fraction[index] = max(occluded_fraction[index], covered_fraction)
    footage.write_video(path, frames)
    regions = clip.regions[span]
    return replace(clip, footage=path, first_frame=None, regions=regions, occluded_fraction=occluded_fraction)


def main():
    profiles = ["standard", "accurate"]
    if is_model_ready():
        profiles.append("deep")
    configs = list(map(TrackerConfig, profiles))
    rng = random.Random(0)
    print(f"{'':26}" + "".join(f"{score_name:>16}" for score_name in SCORE_NAMES))
    for name in DATASET_NAMES:
        originals = read_dataset(footage.SHARED / "sequences" / name)
        with tempfile.TemporaryDirectory() as directory:
            clips = []
            for index, original in enumerate(originals):
                texture = read_frames(originals[index - 1], 0, 1)[0]
                if clip := add_occluder(original, texture, Path(directory, f"{index}.mp4"), rng):
                    clips.append(clip)
            report = evaluate(clips, configs, workers=count_available_cpus())
        for profile, scores in zip(profiles, report["protocols"]["ope"].values(), strict=True):
            cells = "".join(f"{scores[score_name]:16.3f}" for score_name in SCORE_NAMES)
            print(f"{name:11}{report['clips']:3}  {profile:10}{cells}", flush=True)
