"""A job's rows, as pages or as an export in another tool's format."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from typing import Annotated

from anyio import from_thread
from fastapi import Query
from starlette.requests import Request
from starlette.responses import Response

from service import replies
from service.api.dependencies import BackendDep, JobDep, QuotaDep, RootPathDep
from service.api.downloads import format_content_disposition, stream_download
from service.api.long_polling import LongPollDep
from service.api.openapi import LONG_POLL_PARAMETERS, describe_file_response
from service.api.pagination import PageSize, link_next_page
from service.api.problems import describe_errors
from service.api.quotas import OwnerQuota, acquire_if_large
from service.api.routing import create_router
from service.api.serialization import create_json_response, encode_rows
from service.errors import InvalidRequestError
from tracker.exports import FORMATS, ExportName, export_rows
from tracker.rows import Row
from worker.errors import JobNotEndedError
from worker.store.backend import Backend
from worker.store.records import JobRecord
from worker.store.rows import RowPosition

router = create_router("Results")

_MAX_ROWS_PER_PAGE = 10_000

FrameFilter = Annotated[int | None, Query(ge=0, lt=2**31, description="Inclusive.")]
TargetFilter = Annotated[int | None, Query(ge=0, description="Only the target with this index in the plan.")]


@router.get(
    "/v1/jobs/{job_id}/frames",
    response_model=replies.Frames,
    responses=describe_errors(404),
    openapi_extra=LONG_POLL_PARAMETERS,
)
async def list_frames(
    request: Request,
    backend: BackendDep,
    quota: QuotaDep,
    job: JobDep,
    long_poll: LongPollDep,
    root_path: RootPathDep,
    limit: PageSize = 1000,
    start_frame: FrameFilter = None,
    end_frame: FrameFilter = None,
    target: TargetFilter = None,
    cursor: Annotated[
        str, Query(pattern=r"^[0-9]{1,10}-[0-9]{1,9}$", description="A page's `next_cursor`.")
    ] = "0-0",
) -> Response:
    """The rows, ordered by frame and then target. Following `next` until it is null yields each row once.

    While the job runs, a page stops at the first frame that is not final. With `Prefer: wait`, it responds
    as soon as there is a row.
    """
    _check_target(job, target)
    start = max(RowPosition(*map(int, cursor.split("-"))), RowPosition(start_frame or 0))
    page_size = min(limit, _MAX_ROWS_PER_PAGE)

    async def read_page(job: JobRecord) -> tuple[bytes, bool]:
        """Return the encoded page, and whether it completes a long poll."""
        async with quota.row_reads:
            rows, position = await backend.rows.read_page(job, page_size, start, end_frame, target)
            next_cursor = None
            if position and (end_frame is None or position.frame <= end_frame):
                next_cursor = f"{position.frame}-{position.target}"
            link = link_next_page(request, root_path, next_cursor)
            content = await quota.run_in_thread(encode_rows, rows, link)
        return content, bool(rows) or next_cursor is None

    content, _ = await long_poll.wait_until(job, read_page, lambda result: result[1])
    return create_json_response(content)


@router.get(
    "/v1/jobs/{job_id}/export",
    response_class=Response,
    responses=describe_file_response(*(export_format.media_type for export_format in FORMATS.values()))
    | describe_errors(404, 409),
    openapi_extra=LONG_POLL_PARAMETERS,
)
async def export_job(
    backend: BackendDep,
    quota: QuotaDep,
    job: JobDep,
    long_poll: LongPollDep,
    format: ExportName = "json",
    target: TargetFilter = None,
) -> Response:
    """All rows of an ended job, as a file. The format `otb` holds one target."""
    _check_target(job, target)
    job = await long_poll.wait_until_ended(job)
    if not job.status.ended:
        raise JobNotEndedError(
            f"The job is {job.status}. Retry with `Prefer: wait=60`, or read the rows so far from /frames."
        )
    headers = {"Content-Disposition": await _get_export_disposition(backend, quota, job, format, target)}
    chunks = _iter_export(backend, quota, job, format, target)
    return await stream_download(chunks, 200, headers, FORMATS[format].media_type)


async def _get_export_disposition(
    backend: Backend, quota: OwnerQuota, job: JobRecord, format: ExportName, target: int | None
) -> str:
    async with acquire_if_large(job.details_size, quota.large_job_reads):
        details = await backend.jobs.read_details(job)
    name_parts = [] if target is None else [f"target {target + 1}", details.targets[target].label]
    return format_content_disposition(
        "attachment", details.video_name, job.id[:8], *name_parts, suffix=FORMATS[format].suffix
    )


async def _iter_export(
    backend: Backend, quota: OwnerQuota, job: JobRecord, format: ExportName, target: int | None
) -> AsyncGenerator[bytes]:
    """Yield the export's chunks, each encoded in a thread. The parsed plan stays in memory meanwhile."""
    async with acquire_if_large(job.details_size, quota.large_exports):
        details = await backend.jobs.read_details(job)
        plan = await quota.offload_if_large(job.details_size, details.parse_plan)
        rows = _iter_rows_from_thread(backend.rows.iter_batches(job, target))
        video_name = details.video_name or "video.mp4"
        chunks = filter(None, export_rows(format, rows, plan, job.info, target, video_name, job_id=job.id))
        while chunk := await quota.run_in_thread(next, chunks, b""):
            yield chunk


def _iter_rows_from_thread(batches: AsyncIterator[Iterable[Row]]) -> Iterator[Row]:
    """Yield rows in a worker thread, while `batches` is read on the event loop."""
    while rows := from_thread.run(anext, batches, None):
        yield from rows


def _check_target(job: JobRecord, target: int | None) -> None:
    if target is not None and target >= job.target_count:
        raise InvalidRequestError(
            f"`target` is {target}; this job's targets are 0 to {job.target_count - 1}."
        )
