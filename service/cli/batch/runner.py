"""Processing a batch's videos concurrently."""

from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import SimpleQueue

from keepsight_client import Client, KeepsightError, ServiceError, ServiceUnreachableError
from service.cli.batch.executor import BatchOptions, VideoExecutor
from service.cli.batch.manifest import Manifest
from service.cli.batch.outputs import COMBINED_NAME
from service.errors import ManifestError

_UPLOAD_THREAD_COUNT = 4
_DOWNLOAD_THREAD_COUNT = 8
# These errors would recur for every other video.
_FATAL_STATUSES = (HTTPStatus.FORBIDDEN, HTTPStatus.SERVICE_UNAVAILABLE)
_FATAL_CODES = ("unexpected_reply", "model_unavailable")
_UNAUTHORIZED_MESSAGE = (
    "Set KEEPSIGHT_API_KEY to one of the service's keys. `keepsight key` prints the one that it generated."
)


def create_executors(manifest: Manifest, options: BatchOptions) -> list[VideoExecutor]:
    """Return an executor for each video of `manifest`. Raises ManifestError if their files would collide."""
    executors: dict[Path, VideoExecutor] = {}
    for path in manifest.videos:
        executor = VideoExecutor(path, manifest, options)
        name = executor.files.name
        if name == Path(COMBINED_NAME):
            raise ManifestError(f"line {executor.first_line}: the name {name} is reserved. Rename the video.")
        if name in executors:
            raise ManifestError(
                f"The videos on lines {executors[name].first_line} and {executor.first_line} "
                f"would share {executor.files.result_path}. Move one of them."
            )
        executors[name] = executor
    return list(executors.values())


def run_batch(
    client: Client, executors: list[VideoExecutor], *, find_corrections: bool
) -> Iterator[VideoExecutor]:
    """Run `executors` and yield each as it ends.

    Submission never waits for results, so the queue stays ahead of any number of workers.
    """
    ended: SimpleQueue[VideoExecutor | BaseException] = SimpleQueue()

    def run_step(executor: VideoExecutor, step: Callable[[], None]) -> None:
        try:
            step()
        except (KeepsightError, OSError) as error:
            if isinstance(error, ServiceError) and error.status == HTTPStatus.UNAUTHORIZED:
                raise ServiceError(error.status, error.code, _UNAUTHORIZED_MESSAGE) from None
            if _is_fatal(error):
                raise
            executor.record_failure(str(error))
        if executor.outcome:
            ended.put(executor)
        else:
            collect = partial(executor.collect_files, client)
            download_pool.apply_async(run_step, (executor, collect), error_callback=ended.put)

    # Unlike ThreadPoolExecutor, ThreadPool does not join its threads, so Ctrl-C interrupts a long poll.
    with ThreadPool(_DOWNLOAD_THREAD_COUNT) as download_pool, ThreadPool(_UPLOAD_THREAD_COUNT) as upload_pool:
        for executor in executors:
            submit = partial(executor.submit_jobs, client, find_corrections=find_corrections)
            upload_pool.apply_async(run_step, (executor, submit), error_callback=ended.put)
        for _ in executors:
            result = ended.get()
            if isinstance(result, BaseException):
                raise result
            yield result


def _is_fatal(error: Exception) -> bool:
    if isinstance(error, ServiceError):
        return error.status in _FATAL_STATUSES or error.code in _FATAL_CODES
    return isinstance(error, ServiceUnreachableError)
