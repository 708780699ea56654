"""The jobs of one video on the service: starting them, finding their corrections and deleting them."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from http import HTTPStatus
from typing import Any, TypeVar

from keepsight_client import Client, Job, ProfileName, ServiceError, Status, VideoReference
from service.cli.batch.plans import split_plan
from service.cli.batch.receipts import Correction, Part
from tracker.plan import parse_plan

Result = TypeVar("Result")


def has_usable_job(client: Client, part: Part) -> bool:
    """Return whether the service has the job of `part`, and it has succeeded or still may."""
    if part.job_id:
        with suppress_not_found():
            return client.job(part.job_id).status not in (Status.FAILED, Status.CANCELLED)
    return False


def split_part(client: Client, part: Part) -> list[Part]:
    """Split `part` to fit the service's `max_targets`, unless it has a job or a correction."""
    if part.job_id or part.correction:
        return [part]
    max_targets = _fetch_max_targets(client)[part.plan.profile]
    return [Part(plan=plan) for plan in split_plan(part.plan, max_targets)]


def start_job(client: Client, video: VideoReference, part: Part, metadata: Mapping[str, Any] | None) -> None:
    """Submit a new job for `part`, and set `part.job_id`."""
    submit_job = partial(client.submit, video, metadata=metadata, **dict(part.current_plan))
    part.job_id = retry_while_queue_full(submit_job).id
    if part.correction:  # The corrected job no longer exists, so further corrections will name this one.
        part.correction.corrects = part.job_id


def adopt_correction(client: Client, video: VideoReference, part: Part) -> bool:
    """Switch `part` to its newest correction that succeeds, and return whether there was a new one."""
    if not part.job_id:
        return False
    for job in _list_corrections(client, video, part):
        if part.correction and job.created_at <= part.correction.created_at:
            break
        if client.wait(job.id).status is Status.SUCCEEDED:
            part.job_id = job.id
            part.correction = Correction(
                corrects=job.metadata["corrects"],
                created_at=job.created_at,
                plan=parse_plan(job.plan.model_dump()),
            )
            return True
    return False


def adopt_renames(client: Client, part: Part) -> bool:
    """Copy to `part` the labels and classes that its job was given later, and return whether any changed."""
    if not part.job_id:
        return False
    job = client.job(part.job_id)
    names = [(target.label, target.class_) for target in job.plan.targets]
    if names == [(target.label, target.class_) for target in part.current_plan.targets]:
        return False
    plan = parse_plan(job.plan.model_dump())
    if part.correction:
        part.correction.plan = plan
    else:
        part.correction = Correction(corrects=job.id, created_at=job.created_at, plan=plan)
    return True


def delete_jobs(client: Client, video: VideoReference, part: Part) -> None:
    """Delete the job of `part`, and the jobs that it supersedes."""
    job_ids = {part.job_id}
    if correction := part.correction:
        corrections = _list_corrections(client, video, part)
        job_ids.update(job.id for job in corrections if job.created_at <= correction.created_at)
        job_ids.add(correction.corrects)
    for job_id in filter(None, job_ids):
        with suppress_not_found():
            client.delete(job_id)


@contextmanager
def suppress_not_found() -> Iterator[None]:
    """Exit the block without an error if the service no longer has the video or the job."""
    try:
        yield
    except ServiceError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


def retry_while_queue_full(send_request: Callable[[], Result]) -> Result:
    """Retry `send_request` with no timeout while it gives 429, since the queue drains as the batch runs."""
    while True:
        try:
            return send_request()
        except ServiceError as error:
            if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            time.sleep(1)


def _list_corrections(client: Client, video: VideoReference, part: Part) -> Iterator[Job]:
    """Yield the jobs that were made on the web page from the original job of `part`, newest first."""
    original_id = part.correction.corrects if part.correction else part.job_id
    return (job for job in client.jobs(video_id=video.id) if job.metadata.get("corrects") == original_id)


@cache
def _fetch_max_targets(client: Client) -> dict[ProfileName, int]:
    return {profile.name: profile.max_targets for profile in client.profiles()}
