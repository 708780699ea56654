"""Long polling with `Prefer: wait=N`, and the cancellation of work whose client has disconnected."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Annotated, TypeVar

from fastapi import Depends
from starlette.requests import Request

from service.api.dependencies import Resources, ResourcesDep
from worker.errors import RedisUnavailableError
from worker.store.records import JobRecord

_WAIT_PATTERN = re.compile(r'(?:^|[,;\s])wait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', re.IGNORECASE)
_MAX_WAIT_SECONDS = 86_400

Result = TypeVar("Result")


@asynccontextmanager
async def cancel_on_disconnect(
    request: Request, shutdown_started: asyncio.Event, timeout_seconds: float | None = None
) -> AsyncIterator[None]:
    """Exit the block without an error on disconnect of `request`, on shutdown, or after `timeout_seconds`."""

    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    async def cancel_after(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        if not timeout.expired():
            timeout.reschedule(0)

    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds) as timeout:
            waits = (wait_for_disconnect, shutdown_started.wait)
            watchers = [asyncio.create_task(cancel_after(wait)) for wait in waits]
            try:
                yield
            finally:
                for watcher in watchers:
                    watcher.cancel()


class LongPoll:
    """Delays the response to `request` for up to `wait_seconds`, until a job reaches some state."""

    def __init__(self, request: Request, resources: Resources) -> None:
        self._request = request
        self._resources = resources
        # RFC 7240 says to ignore a preference that cannot be parsed.
        match = _WAIT_PATTERN.search(",".join(request.headers.getlist("prefer")))
        self.wait_seconds = min(float(match[1]), _MAX_WAIT_SECONDS) if match else 0

    async def wait_until(
        self,
        job: JobRecord,
        read: Callable[[JobRecord], Awaitable[Result]],
        is_ready: Callable[[Result], object],
    ) -> Result:
        """Call `read` on each version of `job`, and return the first result that `is_ready`, or the last."""
        result = await read(job)
        if not is_ready(result) and self.wait_seconds:
            with suppress(RedisUnavailableError):
                async with (
                    cancel_on_disconnect(self._request, self._resources.shutdown_started, self.wait_seconds),
                    aclosing(self._resources.backend.jobs.watch(job.owner, job.id)) as versions,
                ):
                    while not is_ready(result):
                        result = await read(await anext(versions))
        return result

    async def wait_until_ended(self, job: JobRecord) -> JobRecord:
        """Return the latest version of `job` once it has ended, or at the timeout."""

        async def return_version(version: JobRecord) -> JobRecord:
            return version

        return await self.wait_until(job, return_version, lambda version: version.status.ended)


async def _create_long_poll(request: Request, resources: ResourcesDep) -> LongPoll:
    return LongPoll(request, resources)


LongPollDep = Annotated[LongPoll, Depends(_create_long_poll)]
