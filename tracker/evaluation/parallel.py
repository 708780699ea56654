"""Running trials on several cores, with a progress bar."""

import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed

from tqdm import tqdm

from tracker.evaluation.tracking import run_trial
from tracker.evaluation.trials import Trial, TrialResult
from tracker.run.hindsight import warm_up


def run_trials(trials: list[Trial], workers: int) -> dict[Trial, TrialResult]:
    """Run `trials` in up to `workers` processes."""
    for trial in trials:
        trial.clip.require_footage()
    warm_up()  # Fill the kernel cache first, so that the workers do not each compile the kernels.
    results = {}
    frame_count = sum(trial.frame_count for trial in trials)
    progress = tqdm(
        total=frame_count, unit=" frames", unit_scale=True, smoothing=0, leave=False, disable=None
    )
    with progress:
        for trial, result in _iterate_results(trials, min(workers, len(trials))):
            results[trial] = result
            progress.update(trial.frame_count)
    return results


def _iterate_results(trials: list[Trial], workers: int) -> Iterator[tuple[Trial, TrialResult]]:
    if workers == 1:
        yield from zip(trials, map(run_trial, trials), strict=True)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        longest_first = sorted(trials, key=lambda trial: -trial.frame_count)
        futures = {pool.submit(run_trial, trial): trial for trial in longest_first}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # SIGINT terminates a worker with no traceback.
    warm_up()
