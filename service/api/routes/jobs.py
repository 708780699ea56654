"""Submitting, reading, listing, renaming, cancelling and deleting jobs, and listing the profiles."""

import logging
from typing import Annotated, get_args

from fastapi import Query
from starlette.requests import Request
from starlette.responses import Response

from service import replies
from service.api.bodies import parse_json_body, read_body
from service.api.dependencies import BackendDep, JobDep, OwnerDep, QuotaDep, ResourcesDep, RootPathDep
from service.api.job_submission import accept_job, get_target_limit, is_model_available
from service.api.long_polling import LongPollDep
from service.api.openapi import LONG_POLL_PARAMETERS, describe_request_body
from service.api.pagination import MAX_LIST_PAGE_SIZE, ListCursor, PageSize, link_next_page
from service.api.problems import describe_errors
from service.api.receiver import IdempotencyKey, ReceiverDep
from service.api.request_models import JobForm, JobRequest, RenameRequest
from service.api.routing import create_router
from service.api.serialization import complete_summary, create_json_response, encode_job_page, load_job_json
from service.errors import InvalidRequestError
from tracker.deep.model import ModelUnavailableError
from tracker.requirements import PROFILE_REQUIREMENTS
from tracker.shapes import ProfileName
from worker.store.records import Status

log = logging.getLogger(__name__)
router = create_router("Jobs")

_MAX_RENAME_BYTES = 2**20


@router.post(
    "/v1/jobs",
    status_code=202,
    response_model=replies.Job,
    response_description="The job is durably stored. `Location` is its URL.",
    responses={200: {"model": replies.Job, "description": "The job ended within `Prefer: wait`."}}
    | describe_errors(400, 404, 408, 409, 413, 415, 507),
    openapi_extra=describe_request_body(form=JobForm, json=JobRequest) | LONG_POLL_PARAMETERS,
)
async def submit_job(
    resources: ResourcesDep,
    owner: OwnerDep,
    quota: QuotaDep,
    root_path: RootPathDep,
    receiver: ReceiverDep,
    long_poll: LongPollDep,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Send a video and a box as a form, or the id of an uploaded video and its targets as JSON."""
    async with receiver:
        job = await accept_job(resources, owner, receiver, idempotency_key)
    log.info("job accepted", extra={"job_id": job.id, "owner": owner})
    job = await long_poll.wait_until_ended(job)
    status = 200 if long_poll.wait_seconds and job.status.ended else 202
    content = await load_job_json(resources.backend, quota, job)
    return create_json_response(content, status, {"Location": f"{root_path}/v1/jobs/{job.id}"})


@router.get("/v1/jobs", response_model=replies.Jobs)
async def list_jobs(
    request: Request,
    backend: BackendDep,
    owner: OwnerDep,
    quota: QuotaDep,
    root_path: RootPathDep,
    status: Annotated[Status | None, Query()] = None,
    video_id: Annotated[
        str | None, Query(min_length=1, max_length=200, description="Only this video's jobs.")
    ] = None,
    q: Annotated[
        str | None,
        Query(max_length=255, description="Words in its names, profile or status, or the start of an id."),
    ] = None,
    limit: PageSize = 100,
    cursor: ListCursor = None,
) -> Response:
    """Your jobs, newest first."""
    page_size = min(limit, MAX_LIST_PAGE_SIZE)
    async with quota.list_reads:
        jobs, next_cursor = await backend.jobs.list_page(
            owner, page_size, int(cursor) if cursor else None, status=status, video_id=video_id, query=q
        )
        jobs = [(await complete_summary(backend, quota, job), details) for job, details in jobs]
        link = link_next_page(request, root_path, next_cursor)
        return create_json_response(await quota.run_in_thread(encode_job_page, jobs, link))


@router.get(
    "/v1/jobs/{job_id}",
    response_model=replies.Job,
    responses=describe_errors(404),
    openapi_extra=LONG_POLL_PARAMETERS,
)
async def get_job(backend: BackendDep, quota: QuotaDep, job: JobDep, long_poll: LongPollDep) -> Response:
    """The job's status and progress. With `Prefer: wait`, it responds as soon as the job has ended."""
    job = await long_poll.wait_until_ended(job)
    return create_json_response(await load_job_json(backend, quota, job))


@router.patch(
    "/v1/jobs/{job_id}",
    response_model=replies.Job,
    responses=describe_errors(400, 404, 408, 409, 413, 507),
    openapi_extra=describe_request_body(json=RenameRequest),
)
async def rename_targets(request: Request, backend: BackendDep, quota: QuotaDep, job: JobDep) -> Response:
    """Change the labels and classes of an ended job. Its rows stay, and its renderings are deleted."""
    async with quota.transfers:
        body = await read_body(request, backend.settings, _MAX_RENAME_BYTES)
        targets = (await quota.offload_if_large(len(body), parse_json_body, RenameRequest, body)).targets
        if len(targets) != job.target_count:
            raise InvalidRequestError(
                f"`targets` has {len(targets)} entries; the job has {job.target_count}."
            )
        async with quota.large_submissions:
            details = await backend.jobs.read_details(job)
            old_names = [(target.label, target.class_name) for target in details.targets]
            new_names = [target.merge_names(*names) for target, names in zip(targets, old_names, strict=True)]
            if new_names != old_names:
                details = await quota.run_in_thread(details.copy_with_target_names, new_names)
                job = await backend.jobs.replace_details(job, details)
    return create_json_response(await load_job_json(backend, quota, job))


@router.post("/v1/jobs/{job_id}/cancel", response_model=replies.Job, responses=describe_errors(404))
async def cancel_job(backend: BackendDep, owner: OwnerDep, quota: QuotaDep, job_id: str) -> Response:
    """Cancel a queued or running job, and keep its rows. A job that has ended is returned unchanged."""
    job = await backend.jobs.cancel(owner, job_id)
    log.info("cancel requested", extra={"job_id": job.id})
    return create_json_response(await load_job_json(backend, quota, job))


@router.delete("/v1/jobs/{job_id}", status_code=204, responses=describe_errors(404))
async def delete_job(backend: BackendDep, owner: OwnerDep, job_id: str) -> None:
    """Cancel and delete the job. A video that was sent with a job is deleted with its last job."""
    await backend.jobs.delete(owner, job_id)
    log.info("job deleted", extra={"job_id": job_id})


@router.get("/v1/profiles")
async def list_profiles(backend: BackendDep) -> replies.Profiles:
    """Each profile, its limit on targets, and whether it is available now. `deep` needs its model."""
    has_model = await is_model_available(backend)
    profiles = []
    for name in get_args(ProfileName):
        is_available = has_model or not PROFILE_REQUIREMENTS[name].requires_model
        max_targets, _ = get_target_limit(backend.settings, name)
        detail = None if is_available else str(ModelUnavailableError())
        profiles.append(
            replies.Profile(name=name, available=is_available, max_targets=max_targets, detail=detail)
        )
    return replies.Profiles(profiles=profiles)
