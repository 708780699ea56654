"""The work of one child process of the Celery pool: registering itself, and running tasks in sequence."""

import asyncio
import faulthandler
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from anyio.from_thread import start_blocking_portal

from tracker.deep.model import is_model_ready
from worker.errors import UnavailableError
from worker.logs import OutageLog
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.database import generate_id
from worker.store.leases import Lease, get_host_prefix
from worker.store.records import Queue
from worker.tasks.attempt import Attempt

log = logging.getLogger(__name__)

_DEADLOCK_MARGIN_SECONDS = 30


class TaskRunner:
    """Runs tasks on the calling thread, with the store's event loop on another thread."""

    def __init__(self, settings: Settings) -> None:
        self._exit_stack = ExitStack()  # Keeps the portal open until the process exits.
        self._portal = self._exit_stack.enter_context(start_blocking_portal())
        self._backend = Backend(settings)
        self._paused_attempts: deque[tuple[Lease, Iterator[bool]]] = deque()
        self._is_stopping = False
        self._portal.start_task_soon(self._register_periodically)

    def run_queued_tasks(self) -> None:
        """Claim and run tasks, alternating with paused attempts, until none is left."""
        while True:
            if lease := self._claim_task():
                attempt = Attempt(
                    self._backend, self._portal, lease, lambda: self._is_stopping, self._paused_attempts
                )
                time_slices = attempt.run()
            elif self._paused_attempts:
                lease, time_slices = self._paused_attempts.popleft()
            else:
                return
            if next(time_slices, False):
                self._paused_attempts.append((lease, time_slices))

    def stop(self, *_: object) -> None:
        """Make every attempt requeue its task, and claim no more. It is usable as a signal handler."""
        self._is_stopping = True

    def _claim_task(self) -> Lease | None:
        if self._is_stopping:
            return None
        paused_leases = [lease for lease, _ in self._paused_attempts]
        with suppress(UnavailableError):  # A sweeper sends a wake message when Redis is available again.
            return self._portal.call(Lease.claim, self._backend, _get_queues(), paused_leases)
        return None

    async def _register_periodically(self) -> None:
        name = get_host_prefix() + generate_id()
        settings = self._backend.settings
        deadlock_seconds = settings.stall_seconds + settings.lease_seconds + _DEADLOCK_MARGIN_SECONDS
        outage_log = OutageLog(log, "cannot claim tasks")
        while True:
            # A hang that holds the GIL would also stop the heartbeat and its watchdog. This timer does not
            # need the GIL, and exits the process unless it is reset in time.
            faulthandler.dump_traceback_later(deadlock_seconds, exit=True)
            with outage_log.catch_errors():
                await self._backend.transitions.register_worker(name, _get_queues())
            await asyncio.sleep(min(settings.lease_seconds / 4, 1))


def _get_queues() -> list[Queue]:
    """Return the queues that this worker can serve now. The model may be installed while it runs."""
    return [Queue.GENERAL, Queue.DEEP] if is_model_ready() else [Queue.GENERAL]
