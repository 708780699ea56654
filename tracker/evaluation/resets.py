"""The scores of VOT's experiment with resets: accuracy, robustness and expected average overlap (EAO)."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tracker.evaluation.regions import FloatArray
from tracker.evaluation.scores import Scores, compute_mean

RESTART_DELAY_FRAMES = 5
BURN_IN_FRAMES = 10
EAO_RANGE_PROBABILITY = 0.5


class Segment(NamedTuple):
    """The IoU on each frame from a start to the next failure or the clip's end; NaN for an absent target."""

    ious: FloatArray
    failed: bool


Repetitions = Sequence[Sequence[Segment]]
"""The segments of each repeated run of a stochastic tracker on one clip."""


def score_resets(frame_count: int, repetitions: Repetitions) -> Scores:
    """Score one clip of `frame_count` frames, averaged over `repetitions`."""
    accuracies = [
        compute_mean([iou for segment in run for iou in segment.ious[BURN_IN_FRAMES:]]) for run in repetitions
    ]
    failure_count = compute_mean([sum(segment.failed for segment in run) for run in repetitions])
    return {
        "accuracy": compute_mean(accuracies),
        "failures": failure_count,
        "robustness": 100 * failure_count / frame_count,
        "frames": frame_count,
    }


def pool_reset_scores(clip_scores: Sequence[Scores]) -> Scores:
    """Combine `clip_scores`, weighting each clip by its frame count."""
    frame_counts = [scores["frames"] for scores in clip_scores]
    accuracies = np.repeat([scores["accuracy"] for scores in clip_scores], frame_counts)
    failure_count = sum(scores["failures"] for scores in clip_scores)
    return {
        "accuracy": compute_mean(accuracies),
        "failures": failure_count,
        "robustness": 100 * failure_count / sum(frame_counts),
    }


def compute_expected_overlaps(clip_runs: Sequence[Repetitions], max_length: int) -> FloatArray:
    """Return `max_length` values; entry n is the expected mean IoU over the n frames after a start.

    In `clip_runs`, a failed segment is padded with zeros, and any other counts only up to its own length.
    """
    weighted_sums = np.zeros(max_length)
    total_weights = np.zeros(max_length)
    for repetitions in clip_runs:
        for segment in chain.from_iterable(repetitions):
            ious = np.nan_to_num(segment.ious[1:], nan=0)
            is_present = ~np.isnan(segment.ious[1:])
            if segment.failed:
                padding = (0, max_length - 1 - len(ious))
                ious = np.pad(ious, padding)
                is_present = np.pad(is_present, padding, constant_values=True)
            present_counts = is_present.cumsum()
            weights = (present_counts > 0) / len(repetitions)
            weighted_sums[1 : len(ious) + 1] += weights * ious.cumsum() / present_counts.clip(1)
            total_weights[1 : len(ious) + 1] += weights
    curve = weighted_sums / np.where(total_weights > 0, total_weights, np.nan)
    curve[0] = 1
    return curve


def estimate_eao_range(lengths: Sequence[int]) -> tuple[int, int]:
    """Return the interval around the mode of the clip `lengths` that holds half of their kernel density."""
    bandwidth = max(1.06 * float(np.std(lengths)) * len(lengths) ** -0.2, 1.0)  # Silverman's rule.
    grid = np.arange(max(lengths) + 1)
    density = np.zeros(len(grid))
    for length in lengths:
        density += np.exp(-0.5 * ((grid - length) / bandwidth) ** 2)
    density[0] = 0
    density /= density.sum()
    low = high = int(density.argmax())
    probability = density[low]
    while probability < EAO_RANGE_PROBABILITY:
        if high + 1 < len(density) and density[high + 1] >= density[low - 1]:
            high += 1
            probability += density[high]
        else:
            low -= 1
            probability += density[low]
    return low, high
