"""Utilities that the benchmarks share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from tests.services import Cluster


def measure_median_seconds(*functions: Callable[[], object], repeats: int = 5) -> list[float]:
    """Return the median time of each of `functions`. Their runs are interleaved, to spread noise evenly."""
    timings: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats):
        for function, times in zip(functions, timings, strict=True):
            start_time = time.perf_counter()
            function()
            times.append(time.perf_counter() - start_time)
    return [median(times) for times in timings]


@contextmanager
def temporary_cluster(**settings: object) -> Iterator[Cluster]:
    """Yield a `Cluster` with `settings` in a temporary directory, with no process started."""
    with TemporaryDirectory() as directory, Cluster(directory, **settings) as cluster:
        yield cluster
