"""Per-key limits within one API process, so that one key's requests cannot starve another's."""

import asyncio
import resource
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread

from service.errors import TooManyRequestsError

LARGE_TEXT_BYTES = 32 * 2**10  # A plan of this size takes about 10 ms to parse.

_MACOS_MAX_OPEN_FILES = 10_240

Result = TypeVar("Result")


def raise_open_file_limit() -> int:
    """Raise this process's soft limit on open files to the hard limit, and return it."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports an unlimited hard limit, but rejects a soft limit above OPEN_MAX.
    limit = max(soft_limit, _MACOS_MAX_OPEN_FILES) if hard_limit == resource.RLIM_INFINITY else hard_limit
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
    return limit


class ConcurrencyLimit:
    """A context manager that raises `TooManyRequestsError`, rather than wait, once `limit` are inside it."""

    def __init__(self, limit: int, resource_name: str) -> None:
        self._limit = limit
        self._resource_name = resource_name
        self._count = 0

    def __enter__(self) -> None:
        if self._count >= self._limit:
            raise TooManyRequestsError(
                f"This API key has {self._limit} {self._resource_name}, which is the limit "
                "(see KEEPSIGHT_MAX_CONCURRENT_REQUESTS). Close some, or retry later."
            )
        self._count += 1

    def __exit__(self, *_: object) -> None:
        self._count -= 1


class OwnerQuota:
    """The resources of one owner. Requests beyond `max_requests` are rejected; for the rest they queue."""

    def __init__(self, max_requests: int) -> None:
        self.requests = ConcurrencyLimit(max_requests, "concurrent requests")
        self.event_streams = ConcurrencyLimit(max_requests // 2, "open event streams")
        self.large_submissions = asyncio.Semaphore(1)  # The largest plan takes 100 MB once parsed.
        self.large_exports = asyncio.Semaphore(2)
        self.large_job_reads = asyncio.Semaphore(2)
        self.row_reads = asyncio.Semaphore(2)
        self.list_reads = asyncio.Semaphore(4)
        self.transfers = asyncio.Semaphore(32)  # Videos and large bodies. Acquire it before the others.
        self.probes = asyncio.Semaphore(2)
        self.frame_reads = asyncio.Semaphore(2)
        self.segmentations = asyncio.Semaphore(1)  # Each takes a core, and a process with the model.
        self._threads = CapacityLimiter(2)

    async def run_in_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`, called on one of the owner's threads."""
        return await to_thread.run_sync(function, *arguments, limiter=self._threads)

    async def offload_if_large(self, size: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`, called in a thread if the `size` in bytes of its input is large."""
        if size < LARGE_TEXT_BYTES:
            return function(*arguments)
        return await self.run_in_thread(function, *arguments)


def acquire_if_large(size: int, semaphore: asyncio.Semaphore) -> AbstractAsyncContextManager[None]:
    """Return a context manager that holds `semaphore` if `size`, in bytes, is large."""
    return semaphore if size >= LARGE_TEXT_BYTES else nullcontext()
