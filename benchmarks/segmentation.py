"""The accuracy and cost of masks for `deep` rows, and of clicks, on the DAVIS clips of a set.

`python -m benchmarks.segmentation SET FRAME_COUNT` chooses the set and the number of frames of each clip.
"""

import sys
from time import process_time

import cv2
import numpy as np

from tests.footage import SHARED
from tracker.deep.model import is_model_ready
from tracker.deep.points import PointSegmenter
from tracker.deep.polygons import rasterize_polygons
from tracker.evaluation.dataset import read_dataset
from tracker.exports.renderings.masks import TargetMaskFinder
from tracker.plan import Keyframe, Plan, Target
from tracker.prompts import PromptPoint
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video

CLICK_COUNT = 3
COLUMNS = ("row box", "mask", "CPU s", "1 click", "CPU s", f"{CLICK_COUNT} clicks", "CPU s")


def rasterize_mask(mask, image):
    return rasterize_polygons(mask.polygons, image.width, image.height)


def choose_click(expected, actual):
    """Return the point furthest inside the region where the bitmaps `expected` and `actual` differ."""
    errors = np.pad(expected != actual, 1).astype(np.uint8)
    distances = cv2.distanceTransform(errors, cv2.DIST_L2, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    return PromptPoint(x=column + 0.5, y=row + 0.5, positive=bool(expected[row, column]))


def measure_mask(mask_finder, image, row, expected):
    """Return the mask IoU and CPU seconds for `row`. The time excludes the encoding of its keyframe."""
    for _ in mask_finder.load_keyframes([row]):
        pass
    start = process_time()
    mask = mask_finder.find_target_mask(image, row.box, row.target)
    seconds = process_time() - start
    actual = rasterize_mask(mask, image) if mask else np.zeros_like(expected)
    return (actual & expected).sum() / (actual | expected).sum(), seconds


def measure_clicks(image, expected_box, expected):
    """Return the box IoU and CPU seconds of the first and the last click. Each corrects the largest error."""
    segmenter = PointSegmenter()
    actual = np.zeros_like(expected)
    points = []
    results = []
    for _ in range(CLICK_COUNT):
        points.append(choose_click(expected, actual))
        start = process_time()
        mask = segmenter.segment_points(image, points)
        results.append((mask.box.compute_iou(expected_box), process_time() - start))
        actual = rasterize_mask(mask, image)
    return (*results[0], *results[-1])


def measure_clip(clip, frame_count):
    """Return the means of `COLUMNS` over `frame_count` evenly spaced frames that show the target."""
    bitmaps = np.load(clip.footage.with_name("masks.npz"))["masks"]
    boxes = [Box(*box) for box in clip.boxes.tolist()]
    present_frames = np.flatnonzero(clip.present)
    frames = present_frames[np.linspace(0, len(present_frames), 2 * frame_count + 1, dtype=int)[1::2]]
    plan = Plan(targets=[Target(keyframes=[Keyframe(frame=0, box=boxes[0])])], profile="deep")
    results = []
    with open_video(clip.footage, threads=1) as video:
        rows = sorted(row for batch in Run(video, plan) for row in batch)
        mask_finder = TargetMaskFinder(video, rows)
        for frame in frames.tolist():
            image = next(video.read_frames(frame, frame)).image
            row_iou = rows[frame].box.compute_iou(boxes[frame])
            mask_results = measure_mask(mask_finder, image, rows[frame], bitmaps[frame])
            results.append((row_iou, *mask_results, *measure_clicks(image, boxes[frame], bitmaps[frame])))
    return np.mean(results, axis=0)


def print_row(name, values):
    print(f"{name:28}" + "".join(f"{value:10.3f}" for value in values), flush=True)


def main(set_name="validation", frame_count=5):
    if not is_model_ready():
        print("Skipped: run `python3 run.py model` first.")
        return
    print(f"{'Mean IoU, and time':28}" + "".join(f"{column:>10}" for column in COLUMNS))
    results = []
    for clip in read_dataset(SHARED / "sequences" / set_name, ["davis-*"]):
        results.append(measure_clip(clip, int(frame_count)))
        print_row(clip.name, results[-1])
    print_row("mean", np.mean(results, axis=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
