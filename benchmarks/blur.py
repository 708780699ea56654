"""How often a default blur of a default job exposes its target, and how much of the frame it covers."""

from functools import partial
from itertools import product

import numpy as np

from benchmarks.clips import make_plan, map_clips
from tests.footage import SHARED
from tracker.evaluation.scores import FULL_OCCLUSION_THRESHOLD
from tracker.exports.renderings.blur_regions import compute_blur_regions
from tracker.exports.renderings.blur_smoothing import smooth_regions
from tracker.exports.renderings.options import DEFAULT_PADDING
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video

DATASET_NAMES = ("otb", "wild", "occluded", "everyday", "validation")
KEYFRAME_POSITIONS = {"first": 0, "middle": 0.5}
MIN_COVERAGE = 0.9  # A frame exposes the target if less than this fraction of its true box is blurred.


def measure_clip(clip, keyframe_position):
    """Return, for each frame, whether the target is exposed and the blurred fraction of the frame.

    The keyframe is the unoccluded frame nearest to the fraction `keyframe_position` of the clip. The
    feathered edge is outside the region, and is counted in neither figure.
    """
    unoccluded_frames = np.flatnonzero(clip.occluded_fraction == 0)
    frame = int(unoccluded_frames[np.abs(unoccluded_frames - keyframe_position * len(clip)).argmin()])
    plan = make_plan([Box(*clip.boxes[frame].tolist())], [frame], direction="both")
    with open_video(clip.footage, threads=1) as video:
        frame_box = Box(0, 0, video.info.width, video.info.height)
        rows = sorted(row for batch in Run(video, plan) for row in batch)
    is_exposed = []
    blurred_fractions = []
    frames = smooth_regions(compute_blur_regions(lambda: rows, DEFAULT_PADDING, 0), 1)
    for true_box, occluded_fraction, regions in zip(clip.boxes, clip.occluded_fraction, frames, strict=False):
        region = regions[0].intersection(frame_box)
        target = Box(*true_box).intersection(frame_box)
        is_visible = occluded_fraction < FULL_OCCLUSION_THRESHOLD
        is_exposed.append(is_visible and region.intersection(target).area < MIN_COVERAGE * target.area)
        blurred_fractions.append(region.area / frame_box.area)
    return is_exposed, blurred_fractions


def main():
    if not SHARED.exists():
        print(f"Skipped: there is no {SHARED}")
        return
    print("set         keyframe  clips never exposed  frames exposed  area: mean  median  fully blurred")
    for name, (position_name, position) in product(DATASET_NAMES, KEYFRAME_POSITIONS.items()):
        results = map_clips(partial(measure_clip, keyframe_position=position), name)
        safe_clip_count = sum(not any(is_exposed) for is_exposed, _ in results)
        is_exposed, fractions = np.concatenate(results, axis=1)
        print(
            f"{name:12}{position_name:8}{safe_clip_count:15} of {len(results):<2}{is_exposed.mean():16.1%}"
            f"{fractions.mean():12.0%}{np.median(fractions):8.0%}{np.mean(fractions == 1):15.0%}"
        )
