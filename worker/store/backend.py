"""The whole store behind one object: every connection that an API or a worker process holds."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Self

from tracker.errors import KeepsightError
from worker.errors import SettingsError, StorageFullError, StoreMismatchError, UnavailableError
from worker.settings import Settings
from worker.store.changes import ChangeFeed
from worker.store.database import Database
from worker.store.files import open_file_store
from worker.store.jobs import Jobs
from worker.store.marker import StoreMarker
from worker.store.records import Queue
from worker.store.redis_check import check_redis
from worker.store.renderings import Renderings
from worker.store.rows import Rows
from worker.store.transitions import Transitions
from worker.store.uploads import Uploads
from worker.store.videos import Videos


class Backend:
    """Redis, the file store and their collections. It connects on first use, on one event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.transitions = Transitions(settings, self.database)
        self.files = open_file_store(settings)
        self.marker = StoreMarker(self.database, self.files)
        self._changes = ChangeFeed(self.database)
        self.videos = Videos(settings, self.database, self.files)
        self.uploads = Uploads(settings, self.database, self.files, self.videos)
        self.jobs = Jobs(settings, self.database, self.files, self.videos, self._changes)
        self.renderings = Renderings(self.transitions, self.database, self.files)
        self.rows = Rows(self.database, self.files)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._changes.close()
        await self.database.redis.aclose()

    async def check_configuration(self) -> None:
        """Check Redis and the file store at startup, and pair them if they are new.

        Raise `SettingsError` for a fault that needs the operator, and `UnavailableError` during an outage.
        A full disk passes, since users can delete jobs only while the service runs.
        """
        with suppress(StorageFullError):
            await self.files.check_configuration()
        await check_redis(self.database, self.settings)
        try:
            with suppress(StorageFullError):
                await self.marker.register()
        except StoreMismatchError as error:
            raise SettingsError(str(error)) from error

    async def check_readiness(self) -> dict[str, str | None]:
        """Return an error message, or None, for each of "redis", "storage" and "workers"."""
        checks = {
            "redis": check_redis(self.database, self.settings),
            "storage": self.check_storage(),
            "workers": self.check_workers(),
        }
        messages = await asyncio.gather(*map(_get_error_message, checks.values()))
        return dict(zip(checks, messages, strict=True))

    async def check_storage(self) -> None:
        """Raise unless the file store is writable and is the one paired with Redis."""
        await self.files.check_writable()
        await self.marker.verify()

    async def count_workers(self, queue: Queue = Queue.GENERAL) -> int:
        """Count the live worker processes that serve `queue`."""
        return await self.transitions.count_workers(queue)

    async def check_workers(self) -> None:
        """Raise unless a worker is alive."""
        if not await self.count_workers():
            raise UnavailableError("No worker is running. Start one with `keepsight worker`.")


async def _get_error_message(check: Awaitable[None]) -> str | None:
    try:
        await check
    except KeepsightError as error:
        return str(error)
    return None
