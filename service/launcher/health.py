"""The health check of a worker, for container runtimes."""

from worker.errors import UnavailableError
from worker.settings import Settings
from worker.store.database import Database
from worker.store.leases import get_host_prefix
from worker.store.records import Queue
from worker.store.transitions import Transitions


async def check_local_worker(settings: Settings) -> None:
    """Raise unless a worker process on this host has registered in Redis within `lease_seconds`."""
    database = Database(settings)
    async with database.redis:
        worker_count = await Transitions(settings, database).count_workers(Queue.GENERAL, get_host_prefix())
    if not worker_count:
        raise UnavailableError("No worker process on this host has registered in Redis recently.")
