"""Prometheus metrics. Transitions update them in Redis, so every API process reports the same totals."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST as CONTENT_TYPE
from prometheus_client.registry import Collector

from tracker.errors import (
    FrameOutOfRangeError,
    InvalidExportError,
    TooManyPixelsError,
    UnreadableVideoError,
    VideoTruncatedError,
)
from worker import errors
from worker.store.backend import Backend
from worker.store.records import Status

__all__ = ["CONTENT_TYPE", "render_metrics"]

# `observe_duration` in lua/shared.lua uses buckets whose upper bounds are powers of four seconds.
_BUCKET_POWERS = range(-3, 8)

_COUNTERS = {
    "submitted": ("jobs_submitted", "Jobs that were accepted."),
    "frames": ("frames", "Frames that workers processed."),
    "rows": ("rows", "Rows that were stored."),
    "retries": ("retries", "Attempts that were interrupted and requeued."),
}
_FINAL_STATUSES = [status.value for status in Status if status.ended]
_FAILURE_CODES = [
    error_type.code
    for error_type in (
        errors.WorkerCrashedError,
        errors.DecoderTimeoutError,
        errors.FileMissingError,
        errors.StorageFullError,
        errors.InternalError,
        FrameOutOfRangeError,
        InvalidExportError,
        TooManyPixelsError,
        UnreadableVideoError,
        VideoTruncatedError,
    )
]
# These label values are exported as 0 at first, since a series' first sample is not an increase.
_LABELLED_COUNTERS = {
    "ended:job:": ("jobs_ended", "status", _FINAL_STATUSES, "Jobs that ended."),
    "ended:rendering:": ("overlays_ended", "status", _FINAL_STATUSES, "Renderings of any kind that ended."),
    "failures:": ("failures", "code", _FAILURE_CODES, "Jobs and renderings that failed."),
    "retention:": ("retention_removals", "kind", ["job", "video"], "Records that retention removed."),
    "webhooks:": (
        "webhook_attempts",
        "outcome",
        ["delivered", "retrying", "abandoned"],
        "Attempts to deliver a webhook.",
    ),
}
_GAUGES = {
    "queue_depth": (["queued:general", "queued:deep"], "Jobs and renderings that wait for a worker."),
    "deep_queue_depth": (["queued:deep"], "Of those, the jobs that need the deep profile's model."),
    "workers": (["workers"], "Worker processes that are alive."),
    "deep_workers": (["deep_workers"], "Of those, the ones that have the deep profile's model."),
    "video_bytes": (["stored_bytes"], "Size of all videos."),
}
_HISTOGRAMS = {
    "wait": "From being queued to being started.",
    "run": "From a job's first start to its end.",
}


class _StoredMetrics(Collector):
    def __init__(self, values: dict[str, float]) -> None:
        self._values = values

    def collect(self) -> Iterator[Metric]:
        for name, (fields, description) in _GAUGES.items():
            yield GaugeMetricFamily(f"keepsight_{name}", description, sum(map(self._get_value, fields)))
        jobs = GaugeMetricFamily("keepsight_jobs", "Jobs that are stored.", labels=["status"])
        for status in Status:
            jobs.add_metric([status], self._get_value(f"tasks:job:{status}"))
        yield jobs
        for field, (name, description) in _COUNTERS.items():
            yield CounterMetricFamily(f"keepsight_{name}", description, self._get_value(field))
        for prefix, (name, label, label_values, description) in _LABELLED_COUNTERS.items():
            counter = CounterMetricFamily(f"keepsight_{name}", description, labels=[label])
            for suffix, value in (
                dict.fromkeys(label_values, 0.0) | self._get_prefixed_values(prefix)
            ).items():
                counter.add_metric([suffix], value)
            yield counter
        for name, description in _HISTOGRAMS.items():
            counts = self._get_prefixed_values(f"{name}:")
            total = counts.pop("sum", 0)
            buckets = [
                (str(4.0**power), sum(count for bucket, count in counts.items() if int(bucket) <= power))
                for power in _BUCKET_POWERS
            ]
            buckets.append(("+Inf", sum(counts.values())))
            yield HistogramMetricFamily(f"keepsight_{name}_seconds", description, buckets, total)

    def _get_value(self, name: str) -> float:
        return self._values.get(name, 0)

    def _get_prefixed_values(self, prefix: str) -> dict[str, float]:
        return {
            name.removeprefix(prefix): value
            for name, value in self._values.items()
            if name.startswith(prefix)
        }


async def render_metrics(backend: Backend) -> bytes:
    """Return every metric of `backend` in Prometheus's text format."""
    return generate_latest(_StoredMetrics(await backend.transitions.read_metrics()))
