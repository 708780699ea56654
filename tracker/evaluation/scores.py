"""Scores of runs without resets: OTB's curves, and the reliability of flags, review spans and confidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tracker.evaluation.dataset import Clip
from tracker.evaluation.regions import BoolArray, FloatArray, compute_center_errors, compute_ious
from tracker.rows import REVIEW_CONFIDENCE_THRESHOLD
from tracker.summary import Span, merge_review_spans

IOU_THRESHOLDS = np.arange(21) / 20
CENTER_ERROR_THRESHOLDS = np.arange(51)
PRECISION_THRESHOLD_PIXELS = 20
CORRECT_IOU_THRESHOLD = 0.5
FULL_OCCLUSION_THRESHOLD = 0.9
RECOVERED_IOU_THRESHOLD = 0.3
RECOVERY_GRACE_FRAMES = 10
HANDLED_MIN_FRACTION = 0.9
SMALL_TARGET_PIXELS = 20
SMALL_TARGET_IOU_THRESHOLD = 0.3
CONFIDENCE_BIN_EDGES = np.arange(6) / 5

# Scores that are pooled over all rows instead of averaged over clips, each with the key of its row count.
_ROW_COUNT_KEYS = {
    "wrong_marked": "wrong_rows",
    "right_marked": "right_rows",
    "confident_right": "confident_rows",
    "right_confident": "right_rows",
}

Scores = dict[str, Any]
"""Numbers and curves by name. A score is NaN if no frame qualifies for it."""


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A tracker's output from frame `start` of a clip onwards, that frame included.

    `boxes` is (frames, 4), as 0-based x, y, width, height. `flagged` and `confidence` are (frames,), and
    `flagged` is true where the tracker reports the target as not visible.
    """

    start: int
    boxes: FloatArray
    flagged: BoolArray
    confidence: FloatArray | None = None

    @property
    def frames(self) -> slice:
        """The slice of the clip's arrays that this trajectory covers."""
        return slice(self.start, self.start + len(self.boxes))

    @property
    def marked(self) -> BoolArray:
        """A mask of the frames that are flagged, or in the review spans of a job with these rows."""
        marked = self.flagged.copy()
        if self.confidence is not None:
            low_confidence = ~self.flagged & (self.confidence < REVIEW_CONFIDENCE_THRESHOLD)
            spans = merge_review_spans(
                [0], _make_frame_spans(low_confidence), _make_frame_spans(self.flagged)
            )
            for span in spans:
                marked[span.start_frame : span.end_frame + 1] = True
        return marked


def score_clip(clip: Clip, trajectories: Sequence[Trajectory]) -> Scores:
    """Score `trajectories` on `clip`. As in the OTB toolkit, the frames of several starts are pooled."""
    measurements = [_measure_trajectory(clip, trajectory) for trajectory in trajectories]
    runs = [(run, ious) for run, (ious, _) in zip(trajectories, measurements, strict=True)]
    ious, center_errors = np.concatenate(measurements, axis=1)
    flagged = np.concatenate([run.flagged for run in trajectories])
    occluded_fraction = np.concatenate([clip.occluded_fraction[run.frames] for run in trajectories])
    present = ~np.isnan(ious)
    success = (ious[present, None] > IOU_THRESHOLDS).mean(axis=0)
    precision = (center_errors[present, None] <= CENTER_ERROR_THRESHOLDS).mean(axis=0)
    recoveries = [_score_recovery(clip.occluded_fraction[run.frames], run_ious) for run, run_ious in runs]
    return {
        "auc": float(success.mean()),
        "precision": float(precision[PRECISION_THRESHOLD_PIXELS]),
        "silent_misses": compute_mean(~(ious > 0) & ~flagged),
        "false_alarms": compute_mean(flagged[(occluded_fraction == 0) & (ious > CORRECT_IOU_THRESHOLD)]),
        "hidden_flagged": compute_mean(flagged[occluded_fraction >= FULL_OCCLUSION_THRESHOLD]),
        "recovered": compute_mean(recoveries),
        "handled": compute_mean([_is_handled(run, run_ious) for run, run_ious in runs]),
        **_score_review(trajectories, ious >= CORRECT_IOU_THRESHOLD),
        "success_curve": success.tolist(),
        "precision_curve": precision.tolist(),
    }


def average_scores(clip_scores: Sequence[Scores]) -> Scores:
    """Combine `clip_scores`: as the mean over clips, or over all rows for the keys of `_ROW_COUNT_KEYS`."""

    def combine_score(name: str) -> Any:
        values = [scores[name] for scores in clip_scores]
        if name in _ROW_COUNT_KEYS.values():
            return sum(values)
        if name in _ROW_COUNT_KEYS:
            row_counts = [scores[_ROW_COUNT_KEYS[name]] for scores in clip_scores]
            return compute_mean(np.repeat(values, row_counts))
        return np.mean(values, axis=0).tolist() if isinstance(values[0], list) else compute_mean(values)

    return {name: combine_score(name) for name in clip_scores[0]}


def score_confidence_bins(trajectories: Iterable[tuple[Clip, Trajectory]]) -> list[Scores]:
    """Return the fraction of correct rows of `trajectories` in each confidence bin.

    The initial frame is excluded, and a row whose target is absent counts as incorrect.
    """
    samples = [
        np.stack([trajectory.confidence, _measure_trajectory(clip, trajectory)[0]])[:, 1:]
        for clip, trajectory in trajectories
        if trajectory.confidence is not None
    ]
    if not samples:
        return []
    confidence, ious = np.concatenate(samples, axis=1)
    bin_indices = np.digitize(confidence, CONFIDENCE_BIN_EDGES[1:-1])
    return [
        {
            "from": float(CONFIDENCE_BIN_EDGES[index]),
            "to": float(CONFIDENCE_BIN_EDGES[index + 1]),
            "rows": int((bin_indices == index).sum()),
            "right": compute_mean(ious[bin_indices == index] > CORRECT_IOU_THRESHOLD),
            "touching": compute_mean(ious[bin_indices == index] > 0),
        }
        for index in range(len(CONFIDENCE_BIN_EDGES) - 1)
    ]


def compute_mean(values: ArrayLike) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there are none."""
    numbers = np.asarray(values, float)
    valid_numbers = numbers[~np.isnan(numbers)]
    return float(valid_numbers.mean()) if valid_numbers.size else np.nan


def _make_frame_spans(mask: BoolArray) -> list[Span]:
    return [Span(start_frame=frame, end_frame=frame) for frame in np.flatnonzero(mask).tolist()]


def _measure_trajectory(clip: Clip, trajectory: Trajectory) -> FloatArray:
    """Return IoUs and center errors, (2, frames). As in the OTB toolkit, the initial frame is exact."""
    regions = clip.regions[trajectory.frames]
    ious = compute_ious(regions, trajectory.boxes)
    center_errors = compute_center_errors(regions, trajectory.boxes)
    ious[0] = 1
    center_errors[0] = 0
    return np.stack([ious, center_errors])


def _score_recovery(occluded_fraction: FloatArray, ious: FloatArray) -> float:
    """Return 1 if a run is on its target after the last occlusion, 0 if not, and NaN if that is unknown."""
    occluded_frames = np.flatnonzero(occluded_fraction > 0)
    if not occluded_frames.size:
        return np.nan
    later_ious = ious[occluded_frames[-1] + RECOVERY_GRACE_FRAMES :]
    return float(compute_mean(later_ious > RECOVERED_IOU_THRESHOLD) >= 0.5) if later_ious.size else np.nan


def _is_handled(trajectory: Trajectory, ious: FloatArray) -> bool:
    """Return whether a run is mostly correct and unflagged with its target present, and flagged otherwise."""
    is_small = trajectory.boxes[0, 2:].max() < SMALL_TARGET_PIXELS
    present = ~np.isnan(ious)
    correct = ious[present] > (SMALL_TARGET_IOU_THRESHOLD if is_small else CORRECT_IOU_THRESHOLD)
    conditions = (correct, ~trajectory.flagged[present], trajectory.flagged[~present])
    return all(condition.mean() >= HANDLED_MIN_FRACTION for condition in conditions if condition.size)


def _score_review(trajectories: Sequence[Trajectory], correct: BoolArray) -> Scores:
    """Score how well marks and high confidence separate the `correct` rows from the others."""
    marked = np.concatenate([trajectory.marked for trajectory in trajectories])
    confidences = [trajectory.confidence for trajectory in trajectories if trajectory.confidence is not None]
    confident = np.zeros_like(correct)
    if confidences:
        confident = np.concatenate(confidences) >= REVIEW_CONFIDENCE_THRESHOLD
    return {
        "wrong_marked": compute_mean(marked[~correct]),
        "right_marked": compute_mean(marked[correct]),
        "confident_right": compute_mean(correct[confident]),
        "right_confident": compute_mean(confident[correct]) if confidences else np.nan,
        "wrong_rows": int((~correct).sum()),
        "right_rows": int(correct.sum()),
        "confident_rows": int(confident.sum()),
    }
