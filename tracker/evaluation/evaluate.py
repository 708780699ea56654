"""A complete evaluation: every tracker, protocol and clip, collected into one report."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product, starmap
from pathlib import Path
from typing import Any

from tracker.errors import DatasetError
from tracker.evaluation.dataset import Clip
from tracker.evaluation.protocols import ProtocolName
from tracker.evaluation.resets import (
    Repetitions,
    compute_expected_overlaps,
    estimate_eao_range,
    pool_reset_scores,
    score_resets,
)
from tracker.evaluation.results import ResultDirectory
from tracker.evaluation.scores import (
    Scores,
    Trajectory,
    average_scores,
    compute_mean,
    score_clip,
    score_confidence_bins,
)
from tracker.evaluation.trials import TrackerConfig, Trial

REPORT_VERSION = 1

Report = dict[str, Any]


def evaluate(
    clips: Sequence[Clip],
    configs: Sequence[TrackerConfig] = (),
    result_directories: Sequence[Path] = (),
    protocols: Sequence[ProtocolName] = ("ope",),
    *,
    workers: int = 1,
    eao_range: tuple[int, int] | None = None,
) -> Report:
    """Score keepsight's `configs` and the trackers in `result_directories` on `clips`, by `protocols`.

    `workers` is the number of processes. `eao_range` is the inclusive range of run lengths, in frames, that
    EAO averages over; by default it is estimated from the clips' lengths.
    """
    names = [config.name for config in configs] + [path.resolve().name for path in result_directories]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise DatasetError(
            f"Two trackers are named {duplicates[0]}: pass each once, in directories with different names."
        )
    eao_range = eao_range or estimate_eao_range([len(clip) for clip in clips])

    def score_runs(protocol: ProtocolName, runs: dict[Clip, Any]) -> Scores:
        return _score_reset_runs(runs, eao_range) if protocol == "vot" else _score_trajectories(runs)

    sections: dict[ProtocolName, dict[str, Scores]] = {
        protocol: {name: {} for name in names} for protocol in protocols
    }
    for protocol, path in product(sections, result_directories):
        directory = ResultDirectory(path, protocol)
        read_runs = directory.read_repetitions if protocol == "vot" else directory.read_trajectories
        sections[protocol][path.resolve().name] = score_runs(
            protocol, {clip: read_runs(clip) for clip in clips}
        )

    if configs:
        # Imported here because loading the tracker takes longer than scoring result files.
        from tracker.evaluation.parallel import run_trials

        results = run_trials(list(starmap(Trial, product(configs, sections, clips))), workers)
    for config, protocol in product(configs, sections):
        trials = [Trial(config, protocol, clip) for clip in clips]
        scores = score_runs(protocol, {trial.clip: results[trial].runs for trial in trials})
        tracked_frame_count = sum(trial.frame_count for trial in trials)
        cpu_seconds = sum(results[trial].cpu_seconds for trial in trials)
        sections[protocol][config.name] = scores | {
            "frames_per_cpu_second": tracked_frame_count / cpu_seconds
        }
    frame_count = sum(map(len, clips))
    return {"version": REPORT_VERSION, "clips": len(clips), "frames": frame_count, "protocols": sections}


def _score_trajectories(runs: dict[Clip, list[Trajectory]]) -> Scores:
    scores_by_clip = {clip: score_clip(clip, trajectories) for clip, trajectories in runs.items()}
    confidence_bins = score_confidence_bins(
        (clip, trajectory) for clip, trajectories in runs.items() for trajectory in trajectories
    )
    return _aggregate_scores(scores_by_clip, average_scores) | {"confidence": confidence_bins}


def _score_reset_runs(runs: dict[Clip, Repetitions], eao_range: tuple[int, int]) -> Scores:
    scores_by_clip = {clip: score_resets(len(clip), repetitions) for clip, repetitions in runs.items()}
    curve = compute_expected_overlaps(list(runs.values()), max(map(len, runs)))
    min_length, max_length = eao_range
    eao_scores = {
        "eao": compute_mean(curve[min_length - 1 : max_length]),
        "eao_range": eao_range,
        "expected_overlap_curve": curve.tolist(),
    }
    return eao_scores | _aggregate_scores(scores_by_clip, pool_reset_scores)


def _aggregate_scores(
    scores_by_clip: dict[Clip, Scores], combine: Callable[[list[Scores]], Scores]
) -> Scores:
    """Apply `combine` to all clips and to the clips with each attribute, and add each clip's own scores."""
    scores_by_attribute = defaultdict(list)
    for clip, scores in scores_by_clip.items():
        for attribute in clip.attributes:
            scores_by_attribute[attribute].append(scores)
    return combine(list(scores_by_clip.values())) | {
        "attributes": {
            name: {"clips": len(group)} | _remove_curves(combine(group))
            for name, group in sorted(scores_by_attribute.items())
        },
        "clips": {clip.name: _remove_curves(scores) for clip, scores in scores_by_clip.items()},
    }


def _remove_curves(scores: Scores) -> Scores:
    return {name: value for name, value in scores.items() if not isinstance(value, list)}
