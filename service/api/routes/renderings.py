"""Requesting, polling, cancelling and downloading a job's renderings: overlays and data sets.

Both kinds have the same four routes. The query parameters identify the rendering.
"""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from starlette.requests import Request
from starlette.responses import Response

from service import replies
from service.api.bodies import read_body
from service.api.dependencies import BackendDep, JobDep, QuotaDep, RootPathDep
from service.api.downloads import format_content_disposition, parse_range_header, stream_download
from service.api.job_submission import is_model_available
from service.api.long_polling import LongPoll, LongPollDep
from service.api.openapi import LONG_POLL_PARAMETERS, describe_file_response
from service.api.problems import create_problem_response, describe_errors
from service.api.quotas import OwnerQuota, acquire_if_large
from service.api.routing import create_router
from service.api.serialization import create_json_response, describe_rendering, get_rendering_url
from service.errors import (
    InvalidRequestError,
    RangeNotSatisfiableError,
    RenderingFailedError,
    RenderingNotReadyError,
)
from tracker.deep.model import ModelUnavailableError
from tracker.errors import VideoTruncatedError
from tracker.exports.renderings import DatasetOptions, RenderOptions, VideoOptions, check_rendering
from worker.store.backend import Backend
from worker.store.database import create_error
from worker.store.records import JobRecord, RenderingRecord, Status


def _create_rendering_router(kind: str, options_model: type[RenderOptions], description: str) -> APIRouter:
    """Return the routes under `/v1/jobs/{job_id}/{kind}`, whose query is `options_model`."""
    router = create_router("Renderings")
    path = f"/v1/jobs/{{job_id}}/{kind}"
    media_type = options_model.media_type

    async def get_options(options: Annotated[options_model, Query()]) -> RenderOptions:  # type: ignore[valid-type]
        return options

    options_dependency = Depends(get_options)

    @router.post(
        path,
        name=f"render_{kind}",
        description=f"{description} A repeated request renders again only after a failure or a cancel.",
        status_code=202,
        response_model=replies.Rendering,
        response_description="The rendering is queued or running. `Location` is the URL of its status.",
        responses={200: {"model": replies.Rendering, "description": "The rendering has ended."}}
        | describe_errors(400, 404, 408, 409, 413, 507),
        openapi_extra=LONG_POLL_PARAMETERS,
    )
    async def request_rendering(
        request: Request,
        backend: BackendDep,
        quota: QuotaDep,
        root_path: RootPathDep,
        job: JobDep,
        long_poll: LongPollDep,
        options: Annotated[RenderOptions, options_dependency],
    ) -> Response:
        body = await read_body(request, backend.settings)
        if bytes(body).translate(None, b"{} \t\r\n") not in (b"", b"null"):
            option_names = ", ".join(options_model.model_fields)
            raise InvalidRequestError(
                f"This route accepts no body. Send options in the query: {option_names}."
            )
        await _check_request(backend, quota, job, options)
        await backend.renderings.request(job, options)
        rendering = await _wait_until_ended(backend, long_poll, job, options)
        status = 200 if rendering.status.ended else 202
        headers = {"Location": root_path + get_rendering_url(job.id, options, "/status")}
        return create_json_response(describe_rendering(rendering, root_path), status, headers)

    @router.get(
        f"{path}/status",
        name=f"get_{kind}_status",
        responses=describe_errors(404),
        openapi_extra=LONG_POLL_PARAMETERS,
    )
    async def get_rendering_status(
        backend: BackendDep,
        root_path: RootPathDep,
        job: JobDep,
        long_poll: LongPollDep,
        options: Annotated[RenderOptions, options_dependency],
    ) -> replies.Rendering:
        """The rendering's status and progress, and its report once it has succeeded."""
        return describe_rendering(await _wait_until_ended(backend, long_poll, job, options), root_path)

    @router.post(f"{path}/cancel", name=f"cancel_{kind}", responses=describe_errors(404))
    async def cancel_rendering(
        backend: BackendDep,
        root_path: RootPathDep,
        job: JobDep,
        options: Annotated[RenderOptions, options_dependency],
    ) -> replies.Rendering:
        """Cancel the rendering. One that has ended is returned unchanged."""
        return describe_rendering(await backend.renderings.cancel(job, options), root_path)

    @router.get(
        path,
        name=f"get_{kind}",
        response_class=Response,
        responses=describe_file_response(media_type)
        | describe_file_response(media_type, status=206)
        | {304: {"description": "`If-None-Match` has the file's `ETag`."}}
        | describe_errors(404, 409, 416),
        openapi_extra=LONG_POLL_PARAMETERS,
    )
    async def download_rendering(
        request: Request,
        backend: BackendDep,
        job: JobDep,
        long_poll: LongPollDep,
        options: Annotated[RenderOptions, options_dependency],
        range_header: Annotated[str | None, Header(alias="range", examples=["bytes=0-1023"])] = None,
    ) -> Response:
        """The rendered file, or a byte range of it."""
        rendering = await _wait_until_ended(backend, long_poll, job, options)
        return await _create_file_response(request, backend, job, rendering, range_header)

    return router


async def _check_request(backend: Backend, quota: OwnerQuota, job: JobRecord, options: RenderOptions) -> None:
    """Raise unless `job` has ended and the rows and the model that `options` need are available."""
    if not job.status.ended:
        raise create_error("job_not_ended")
    if options.requires_model and not await is_model_available(backend):
        raise ModelUnavailableError
    is_truncated = job.error is not None and job.error.code == VideoTruncatedError.code
    rows_end = None if job.status is Status.SUCCEEDED or is_truncated else job.settled_before
    async with acquire_if_large(job.details_size, quota.large_job_reads):
        details = await backend.jobs.read_details(job)
        await quota.offload_if_large(
            job.details_size, lambda: check_rendering(options, details.parse_plan(), job.info, rows_end)
        )


async def _wait_until_ended(
    backend: Backend, long_poll: LongPoll, job: JobRecord, options: RenderOptions
) -> RenderingRecord:
    read_rendering = partial(backend.renderings.get, options=options)
    return await long_poll.wait_until(job, read_rendering, lambda rendering: rendering.status.ended)


async def _create_file_response(
    request: Request, backend: Backend, job: JobRecord, rendering: RenderingRecord, range_header: str | None
) -> Response:
    if not rendering.status.ended:
        raise RenderingNotReadyError(f"The rendering is {rendering.status}. Retry with `Prefer: wait=60`.")
    if rendering.file is None or rendering.size is None:
        cause = f"failed: {rendering.error.detail}" if rendering.error else "was cancelled. POST it again."
        raise RenderingFailedError(f"The rendering {cause}")

    etag = f'"{rendering.id}-{rendering.sequence}"'
    if_none_match = request.headers.get("if-none-match", "")
    if etag in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers={"ETag": etag})

    is_range_current = request.headers.get("if-range", etag) == etag
    requested_range = parse_range_header(range_header, rendering.size) if is_range_current else None
    byte_range = range(rendering.size) if requested_range is None else requested_range
    if not byte_range:
        error = RangeNotSatisfiableError(f"The file has {rendering.size} bytes.")
        return create_problem_response(error, {"Content-Range": f"bytes */{rendering.size}"})

    options = rendering.options
    video = await backend.videos.get(job.owner, job.video_id)
    video_name = (await backend.videos.read_details(video)).name  # The job's details may be megabytes.
    disposition_type = "attachment" if isinstance(options, DatasetOptions) else "inline"
    headers = {
        "Accept-Ranges": "bytes",
        "Content-Disposition": format_content_disposition(
            disposition_type, video_name, job.id[:8], suffix=options.suffix
        ),
        "Content-Length": str(len(byte_range)),
        "ETag": etag,
    }
    if requested_range:
        headers["Content-Range"] = f"bytes {byte_range.start}-{byte_range.stop - 1}/{rendering.size}"
    chunks = backend.files.stream(rendering.file, byte_range.start, byte_range.stop)
    return await stream_download(chunks, 206 if requested_range else 200, headers, options.media_type)


router = APIRouter()
router.include_router(
    _create_rendering_router("overlay", VideoOptions, "Render an ended job's boxes, blur or crop as an MP4.")
)
router.include_router(
    _create_rendering_router(
        "dataset", DatasetOptions, "Render a zip of JPEGs and labels from an ended job's reliable frames."
    )
)
