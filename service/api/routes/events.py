"""A job's status, progress and rows as server-sent events.

An event's id is the number of row chunks sent so far, so any API process can resume any stream.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import Depends, Header
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.api.dependencies import JobDep, QuotaDep, ResourcesDep
from service.api.long_polling import cancel_on_disconnect
from service.api.openapi import describe_text_response
from service.api.problems import describe_errors
from service.api.quotas import OwnerQuota
from service.api.routing import create_router
from service.api.serialization import describe_progress, encode_rows, load_job_json
from tracker.errors import KeepsightError
from tracker.rows import Row
from worker.store.backend import Backend
from worker.store.records import JobRecord

router = create_router("Results")

_MEDIA_TYPE = "text/event-stream"


async def _reserve_event_stream(quota: QuotaDep) -> AsyncIterator[None]:
    with quota.event_streams:
        yield


@router.get(
    "/v1/jobs/{job_id}/events",
    dependencies=[Depends(_reserve_event_stream)],
    response_class=Response,
    responses=describe_text_response(_MEDIA_TYPE)
    | {204: {"description": "`Last-Event-ID` is the stream's last event. This stops an EventSource."}}
    | describe_errors(404),
)
async def stream_events(
    resources: ResourcesDep,
    quota: QuotaDep,
    job: JobDep,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> Response:
    """`status` has the job, `progress` its progress, and `rows` has `{"frames": [...]}` once they are final.

    The last event is the `status` of the ended job. To resume, send the last id that you received.
    """
    if job.status.ended and last_event_id > job.chunks:
        return Response(status_code=204)
    events = _iter_events(resources.backend, quota, job, last_event_id)
    return _EventStreamResponse(events, resources.shutdown_started)


async def _iter_events(
    backend: Backend, quota: OwnerQuota, job: JobRecord, sent_chunk_count: int
) -> AsyncGenerator[bytes]:
    sent_status = None
    sent_progress = b""
    async with aclosing(backend.jobs.watch(job.owner, job.id)) as versions:
        async for job in versions:
            if job.status is not sent_status and not job.status.ended:
                sent_status = job.status
                yield _format_event("status", await load_job_json(backend, quota, job))
            chunks = backend.rows.iter_chunks(job, sent_chunk_count)
            while sent_chunk_count < job.chunks:
                async with quota.row_reads:
                    sent_chunk_count, rows = await anext(chunks)
                    event = await quota.run_in_thread(_format_rows_event, rows, sent_chunk_count)
                yield event
            progress = describe_progress(job).model_dump_json().encode()
            yield KEEPALIVE_COMMENT if progress == sent_progress else _format_event("progress", progress)
            sent_progress = progress
            if job.status.ended:
                yield _format_event("status", await load_job_json(backend, quota, job), job.chunks + 1)
                return


def _format_rows_event(rows: Iterable[Row], event_id: int) -> bytes:
    return _format_event("rows", encode_rows(rows), event_id)


def _format_event(name: str, data: bytes, event_id: int | None = None) -> bytes:
    return format_sse_event(
        event=name, data_str=data.decode(), id=None if event_id is None else str(event_id)
    )


class _EventStreamResponse(Response):
    """A stream that ends early on shutdown or if the job is deleted. A reconnect then gets the error."""

    def __init__(self, events: AsyncGenerator[bytes], shutdown_started: asyncio.Event) -> None:
        super().__init__(headers={"X-Accel-Buffering": "no"}, media_type=_MEDIA_TYPE)
        del self.headers["content-length"]
        self._events = events
        self._shutdown_started = shutdown_started

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] != "HEAD":
            request = Request(scope, receive)
            with suppress(KeepsightError):
                async with cancel_on_disconnect(request, self._shutdown_started), aclosing(self._events):
                    async for event in self._events:
                        await send({"type": "http.response.body", "body": event, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
