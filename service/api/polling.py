"""A fast path for polling: concurrent `GET /v1/jobs/{id}` requests share one read of the store.

Routing, dependency injection and a round trip each to Redis and to a file thread take most of such a
request's CPU time. The fast path serves only successes; the route serves everything else, errors included.
"""

import asyncio
import re
from typing import NamedTuple

from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.quotas import LARGE_TEXT_BYTES
from service.api.serialization import create_json_response, encode_job
from worker.store.backend import Backend
from worker.store.job_batches import JobBatch, JobBatchReader

_JOB_PATH_PATTERN = re.compile(r"/v1/jobs/([0-9a-f]{24})")
_MAX_BATCH_SIZE = 64


class _PendingBatch(NamedTuple):
    job_ids: set[str]
    task: asyncio.Task[JobBatch]


class PollingMiddleware:
    """Serves plain polls of small jobs from `backend`, and passes other requests to `app`."""

    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._reader = JobBatchReader(backend.database, backend.files)
        self._pending_batches: dict[str, _PendingBatch] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection, whose scope has an `owner` if its path is protected."""
        if job_id := _get_polled_job_id(scope):
            jobs = await self._add_to_batch(scope["owner"], job_id)
            if job_id in jobs and not jobs[job_id][0].lacks_overlap_edges:
                return await create_json_response(encode_job(*jobs[job_id]))(scope, receive, send)
        return await self._app(scope, receive, send)

    def _add_to_batch(self, owner: str, job_id: str) -> asyncio.Task[JobBatch]:
        """Join the batch that starts in the next iteration of the event loop, so no result is stale."""
        batch = self._pending_batches.get(owner)
        if batch is None or len(batch.job_ids) == _MAX_BATCH_SIZE:
            job_ids: set[str] = set()
            batch = _PendingBatch(job_ids, asyncio.create_task(self._read_batch(owner, job_ids)))
            self._pending_batches[owner] = batch
        batch.job_ids.add(job_id)
        return batch.task

    async def _read_batch(self, owner: str, job_ids: set[str]) -> JobBatch:
        self._pending_batches.pop(owner, None)
        return await self._reader.read(owner, job_ids, LARGE_TEXT_BYTES)


def _get_polled_job_id(scope: Scope) -> str | None:
    if scope.get("method") != "GET" or scope["query_string"]:
        return None
    match = _JOB_PATH_PATTERN.fullmatch(scope["path"])
    return match[1] if match and b"prefer" not in dict(scope["headers"]) else None
