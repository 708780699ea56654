"""Periodic maintenance that no request or worker can be relied on for. Sweepers may run concurrently."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

from worker.errors import StorageUnavailableError, WorkerCrashedError
from worker.logs import OutageLog
from worker.maintenance import webhooks
from worker.store.backend import Backend
from worker.store.collection import delete_files
from worker.store.disk_reserve import adjust_disk_reserve
from worker.store.migration import purge_version_1_text
from worker.store.records import make_failure
from worker.store.redis_check import check_redis

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.4
_DISK_RESERVE_SECONDS = 2
_CHECK_SECONDS = 30
_DELETE_BATCH_SIZE = 32
_WEBHOOKS_PER_OWNER = 32


async def run_sweeper(backend: Backend, encode_event: webhooks.EventEncoder) -> None:
    """Run the periodic tasks on `backend` until cancelled. `encode_event` builds webhook bodies.

    Each task has its own loop, so that a slow file store or receiver never delays a job's recovery.
    """
    outage_log = OutageLog(log, "maintenance is delayed")
    in_flight_counts: Counter[str] = Counter()

    async def run_periodically(operation: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
        while True:
            with outage_log.catch_errors():
                await operation()
            await asyncio.sleep(interval_seconds)

    async def send_webhook(owner: str, job_id: str) -> None:
        with outage_log.catch_errors():
            await webhooks.deliver_webhook(backend, encode_event, owner, job_id)
        in_flight_counts[owner] -= 1

    async def send_due_webhooks() -> None:
        job_ids_by_owner = await backend.transitions.claim_webhooks(
            _WEBHOOKS_PER_OWNER, in_flight_counts, retry_seconds=webhooks.TIMEOUT_SECONDS + 1
        )
        for owner, job_ids in job_ids_by_owner.items():
            in_flight_counts[owner] += len(job_ids)
            for job_id in job_ids:
                task_group.create_task(send_webhook(owner, job_id))

    schedule: list[tuple[Callable[[], Awaitable[None]], float]] = [
        (partial(run_sweep, backend), _SWEEP_SECONDS),
        (partial(run_pending_deletes, backend), _SWEEP_SECONDS),
        (send_due_webhooks, _SWEEP_SECONDS),
        (partial(asyncio.to_thread, adjust_disk_reserve, backend.settings), _DISK_RESERVE_SECONDS),
        # A failover may lead to a server with another configuration, and a volume may be unmounted.
        (partial(check_redis, backend.database, backend.settings), _CHECK_SECONDS),
        (backend.marker.register, _CHECK_SECONDS),
        (partial(purge_version_1_text, backend.database), _CHECK_SECONDS),
    ]
    async with asyncio.TaskGroup() as task_group:
        for operation, interval_seconds in schedule:
            task_group.create_task(run_periodically(operation, interval_seconds))


async def run_sweep(backend: Backend) -> None:
    """Requeue tasks with expired leases, resend lost wake messages, expire uploads, and apply retention."""
    server_info = await backend.database.get_server_info("server")
    failure = make_failure(WorkerCrashedError())
    result = await backend.transitions.sweep(str(server_info.get("run_id")), failure)
    for job_id in result.expired_job_ids:
        log.warning("lease expired", extra={"job_id": job_id})
    for job_id in result.removed_job_ids:
        log.info("job removed by retention", extra={"job_id": job_id})
    for video_id in result.removed_video_ids:
        log.info("video removed by retention", extra={"video_id": video_id})


async def run_pending_deletes(backend: Backend) -> None:
    """Remove the files in `pending_deletes`, and no others, so an empty Redis cannot empty the store."""

    async def delete_entry(entry: str) -> str | None:
        try:
            await delete_files(backend.files, [entry])
        except StorageUnavailableError as error:
            log.warning("files not deleted yet: %s", error, extra={"entry": entry})
            return None
        return entry

    while entries := await backend.transitions.claim_deletes(_DELETE_BATCH_SIZE):
        await backend.marker.verify()  # Deleting from the wrong store would succeed, and leave the files.
        deleted_entries = await asyncio.gather(*map(delete_entry, entries))
        await backend.transitions.finish_deletes([entry for entry in deleted_entries if entry])
