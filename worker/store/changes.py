"""Notifies coroutines of changes to a job, through one Redis subscription for the whole process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from worker.errors import RedisUnavailableError
from worker.store.database import PREFIX, Database

_RECONNECT_SECONDS = 0.25


class ChangeFeed:
    """The job ids that the script publishes when jobs and their renderings change."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._subscribers: dict[str, set[asyncio.Event]] = {}
        self._listener: asyncio.Task[None] | None = None

    @contextmanager
    def subscribe(self, job_id: str) -> Iterator[asyncio.Event]:
        """Provide an event that is set whenever the job `job_id` or a rendering of it may have changed."""
        self._listener = self._listener or asyncio.create_task(self._listen())
        event = asyncio.Event()
        self._subscribers.setdefault(job_id, set()).add(event)
        try:
            yield event
        finally:
            self._subscribers[job_id].remove(event)
            if not self._subscribers[job_id]:
                del self._subscribers[job_id]

    async def close(self) -> None:
        """End the subscription."""
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])

    async def _listen(self) -> None:
        while True:
            with suppress(RedisUnavailableError):
                async with self._database.translate_errors(), self._database.redis.pubsub() as subscription:
                    await subscription.subscribe(PREFIX + "changed")
                    async for message in subscription.listen():
                        # The other type confirms a subscription, before which any job may have changed.
                        job_ids = [message["data"]] if message["type"] == "message" else self._subscribers
                        for job_id in job_ids:
                            for event in self._subscribers.get(job_id, ()):
                                event.set()
            await asyncio.sleep(_RECONNECT_SECONDS)
