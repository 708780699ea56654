"""A worker's lease on one task. Redis accepts its changes only while its fencing token is current."""

import asyncio
import logging
import socket
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from tracker.cpus import count_available_cpus
from tracker.rows import Row
from worker.errors import StorageFullError, UnavailableError
from worker.logs import OutageLog
from worker.store.backend import Backend
from worker.store.database import generate_id
from worker.store.file_names import CommitFileNames, get_commit_file_names
from worker.store.records import Failure, Queue, Status
from worker.store.spans import SpanIndex
from worker.store.transitions import Claim

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25

Result = TypeVar("Result")


class LeaseLostError(Exception):
    """The task was cancelled, deleted or reassigned to another worker."""


@dataclass
class Commit:
    """The data stored in one step. A commit with a `status` is the last; "queued" requeues the task.

    `fields` are written to the task's record, `frames` is added to the metrics, and `rendering` is a
    completed temporary file. `edges` are toggled in addition to those of `rows`. If it `is_blocking`, the
    task continues only once it is stored.
    """

    fields: dict[str, object] = field(default_factory=dict)
    frames: int = 0
    rows: Sequence[Row] = ()
    edges: Sequence[str] = ()
    checkpoint: bytes | None = None
    rendering: Path | None = None
    status: Status | None = None
    failure: Failure | None = None
    is_blocking: bool = False


def get_host_prefix() -> str:
    """Return the prefix of the lease tokens and worker names of this host."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}-"


class Lease:
    """The exclusive right to work on `job`, or on its `rendering` if there is one, while it is renewed."""

    def __init__(self, backend: Backend, token: str, queues: Sequence[Queue], claim: Claim) -> None:
        self._backend = backend
        self._token = token
        self._queues = queues
        self._step = 0
        self.job = claim.job
        self.rendering = claim.rendering
        self.stored_rows = SpanIndex(claim.edges)
        # An equal share of this host's cores, or one core if other tasks were queued.
        self.core_count = 1
        if not claim.queued_task_count:
            self.core_count = max(count_available_cpus() // claim.host_task_count, 1)
        self.is_held = True
        self.is_preemption_requested = False
        self.is_waiting_for_store = False

    @classmethod
    async def claim(
        cls, backend: Backend, queues: Sequence[Queue] = (Queue.GENERAL,), paused: Sequence[Self] = ()
    ) -> Self | None:
        """Lease the oldest task in `queues` of the next owner in round-robin order, if there is one.

        `paused` holds this worker's paused leases, oldest first. If it is not empty, None means that the
        worker should resume the first.
        """
        token = get_host_prefix() + generate_id()
        claim = await backend.transitions.claim_task(token, queues, [lease._token for lease in paused])
        return cls(backend, token, queues, claim) if claim else None

    @property
    def next_file_names(self) -> CommitFileNames:
        """The names of the next commit's files, which the sweeper removes if this worker dies."""
        return get_commit_file_names(self.job.id, self._token, self._step + 1)

    async def renew(self, progress: dict[str, object] | None = None) -> None:
        """Extend the lease, publish `progress`, and update `is_held` and `is_preemption_requested`."""
        renewal = await self._backend.transitions.renew_lease(self._token, self._queues, progress)
        self.is_held = renewal.is_held
        self.is_preemption_requested = renewal.is_preemption_requested

    async def commit(self, commit: Commit) -> None:
        """Write the files of `commit` and then update the record, retrying during an outage or full disk."""
        files = self._backend.files
        names = self.next_file_names
        self._step += 1
        fields = dict(commit.fields)
        chunk = None
        with suppress(LeaseLostError):  # The script then rejects the commit, and deletes the written files.
            if commit.rows:
                write_chunk = partial(self._backend.rows.write_chunk, names.rows, commit.rows)
                chunk = await self._retry_write(write_chunk)
            if commit.checkpoint:
                await self._retry_write(partial(files.write, names.checkpoint, commit.checkpoint))
                fields["checkpoint"] = names.checkpoint
            if commit.rendering:
                fields |= {"file": names.rendering, "size": commit.rendering.stat().st_size}
                await self._retry_write(partial(files.publish, names.rendering, commit.rendering))
        is_accepted = await self._retry(
            lambda: self._backend.transitions.commit_step(
                self._token,
                self._step,
                job_id=self.job.id,
                rendering_key=self.rendering.options.key if self.rendering else None,
                fields=fields,
                frame_count=commit.frames,
                chunk=chunk,
                edges=commit.edges,
                status=commit.status,
                failure=commit.failure,
            )
        )
        if not is_accepted:
            raise LeaseLostError

    async def release(
        self,
        failure: Failure | None = None,
        *,
        max_tries: int = 1,
        is_crash: bool = False,
        drop_checkpoint: bool = False,
    ) -> None:
        """Requeue the task behind its owner's other tasks, or fail it at the `max_tries`-th `failure`.

        `is_crash` counts the failure with expired leases, and not with errors. Progress resets both counts.
        `drop_checkpoint` makes the next attempt start from the beginning.
        """
        await self._retry(
            lambda: self._backend.transitions.release_lease(
                self._token, failure, max_tries=max_tries, is_crash=is_crash, drop_checkpoint=drop_checkpoint
            )
        )

    async def _retry_write(self, write: Callable[[], Awaitable[Result]]) -> Result:
        async def write_if_held() -> Result:
            if not self.is_held:
                raise LeaseLostError
            self._backend.files.check_space(accepted_job=True)
            return await write()

        return await self._retry(write_if_held)

    async def _retry(self, operation: Callable[[], Awaitable[Result]]) -> Result:
        outage_log = OutageLog(log, "waiting", job_id=self.job.id)
        try:
            while True:
                try:
                    return await operation()
                except (UnavailableError, StorageFullError) as error:
                    self.is_waiting_for_store = True
                    outage_log.report_error(error)
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self.is_waiting_for_store = False
