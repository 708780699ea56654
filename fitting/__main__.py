"""`python -m fitting DATASET ...` rewrites `tracker/core/fitted.py`, and prints scores on held-out clips.

Samples come from tracking with the present weights, so run it again after any change to the tracker.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

from fitting.regression import FOLDS, fit
from fitting.samples import Sample, collect
from tracker.core import fitted
from tracker.core.confidence import ConfidenceFeatures
from tracker.core.recovery.memory import Cues
from tracker.cpus import count_available_cpus
from tracker.evaluation.dataset import read_dataset

# Flags and the short gaps that review spans bridge add to this, and the aim is under 15% in all.
_RIGHT_ROWS_TO_REVIEW = 0.07
_CONFIDENCE_STRIDE = 5  # Neighbouring rows are nearly the same sample.


def main() -> None:
    """Collect samples, fit both regressions, report, and write the module."""
    parser = argparse.ArgumentParser(prog="python -m fitting", description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="folders of clips with ground truth")
    parser.add_argument("--output", type=Path, default=Path(fitted.__file__), help="the module to write")
    parser.add_argument(
        "--keep-score", action="store_true", help="keep the score, which thresholds are tuned to"
    )
    arguments = parser.parse_args()
    clips = [clip for dataset in arguments.datasets for clip in read_dataset(dataset)]
    # Clips of one name are the same footage, with and without an occluder, so they share a fold.
    scores: dict[str, list[Sample]] = defaultdict(list)
    confidences: dict[str, list[Sample]] = defaultdict(list)
    with ProcessPoolExecutor(count_available_cpus()) as pool:
        for clip, samples in zip(
            clips, tqdm(pool.map(collect, clips), total=len(clips), disable=None), strict=True
        ):
            scores[clip.name] += samples.score
            confidences[clip.name] += samples.confidence[::_CONFIDENCE_STRIDE]
    score, confidence = fit(scores), fit(confidences, _RIGHT_ROWS_TO_REVIEW)

    print("held-out fold  score ROC AUC  confidence ROC AUC  wrong marked  right marked")
    for fold in range(FOLDS):
        area, wrong, right = confidence.fold_scores(fold)
        print(
            f"{fold + 1:13}  {score.fold_scores(fold)[0]:13.3f}  {area:18.3f}  {wrong:12.3f}  {right:12.3f}"
        )
    score_weights = fitted.SCORE_WEIGHTS if arguments.keep_score else score.weights
    arguments.output.write_text(
        '"""Weights that `python -m fitting` wrote. Refit them, and do not edit them."""\n'
        + _constant(
            "SCORE_WEIGHTS", (*Cues._fields, *(f"usual {cue}" for cue in Cues._fields), "bias"), score_weights
        )
        + _constant("CONFIDENCE_WEIGHTS", ConfidenceFeatures._fields, confidence.weights)
    )


def _constant(name: str, inputs: tuple[str, ...], weights: Iterable[float]) -> str:
    lines = (f"    {weight:.2f},  # {each}\n" for each, weight in zip(inputs, weights, strict=True))
    return f"\n{name} = (\n{''.join(lines)})\n"


if __name__ == "__main__":
    main()
