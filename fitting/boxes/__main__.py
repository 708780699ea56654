"""`python -m fitting.boxes DATASET ...` trains the box regressor and rewrites its weights. It needs PyTorch.

Run `python -m fitting` afterwards, since the confidence depends on the regressor.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm, trange

from fitting.boxes.samples import Samples, from_footage, from_puppets
from fitting.boxes.training import train
from tracker.core.refinement.edges import Edges
from tracker.core.refinement.network import WEIGHTS, predict
from tracker.core.region import Region
from tracker.evaluation.dataset import read_dataset

_HELD_OUT = slice(1, None, 4)


def main() -> None:
    """Collect samples, train on three clips in four, and print what the corrections gain on each part."""
    parser = argparse.ArgumentParser(prog="python -m fitting.boxes", description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="folders of clips with ground truth")
    parser.add_argument("--puppets", type=int, default=12_000, help="how many clips to generate")
    parser.add_argument("--steps", type=int, default=16_000, help="how many batches to train on")
    parser.add_argument("--output", type=Path, default=WEIGHTS, help="the .npz file to write")
    arguments = parser.parse_args()
    cv2.setNumThreads(0)
    clips = [clip for dataset in arguments.datasets for clip in read_dataset(dataset)]
    # Clips of one name are the same footage, with and without an occluder.
    names = sorted({clip.name for clip in clips})[_HELD_OUT]
    collected = [(clip.name in names, from_footage(clip)) for clip in tqdm(clips, disable=None)]
    held_out = Samples.join(samples for is_held_out, (samples, _) in collected if is_held_out)
    seen = [each for is_held_out, each in collected if not is_held_out]
    footage, stills = Samples.join(each for each, _ in seen), [each for _, pair in seen for each in pair]
    puppets = Samples.join(from_puppets(stills, seed) for seed in trange(arguments.puppets, disable=None))
    np.savez(arguments.output, allow_pickle=False, **train(footage, puppets, arguments.steps))

    print("mean IoU  before  after")
    for name, samples in (("generated", puppets), ("footage", footage), ("held-out", held_out)):
        before, after = _overlaps(samples, arguments.output)
        print(f"{name:9} {before:6.3f} {after:6.3f}")


def _overlaps(samples: Samples, weights: Path) -> tuple[float, float]:
    """The mean IoU of some of the boxes that touch the truth, before and after their correction."""
    unit, rows = Region(0, 0, 1, 1), np.flatnonzero(samples.overlaps)[::7]
    corrected = (predict(maps / np.float32(255), weights)[0].apply(unit) for maps in samples.maps[rows])
    truths = (Edges(*edges).apply(unit) for edges in samples.edges[rows].tolist())
    after = [box.box.compute_iou(truth.box) for box, truth in zip(corrected, truths, strict=True)]
    return float(samples.overlaps[rows].mean()), float(np.mean(after))


if __name__ == "__main__":
    main()
