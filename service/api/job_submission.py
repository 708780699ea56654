"""Validates a job request and queues the job."""

import asyncio
import json

from service.api.dependencies import Resources
from service.api.receiver import VideoReceiver
from service.api.request_models import JobForm, JobRequest
from tracker.deep.model import ModelUnavailableError, is_model_ready
from tracker.plan import Plan
from tracker.requirements import PROFILE_REQUIREMENTS
from tracker.shapes import ProfileName
from worker import outbound
from worker.errors import TooManyTargetsError
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.details import JobDetails
from worker.store.records import JobRecord, Queue, VideoRecord
from worker.store.videos import NewVideo


async def accept_job(
    resources: Resources, owner: str, receiver: VideoReceiver, idempotency_key: str | None
) -> JobRecord:
    """Queue the job in the request that `receiver` reads, or return the one with `idempotency_key`."""
    backend = resources.backend
    quota = resources.quotas[owner]
    first_request = await receiver.find_first_request(backend.jobs, idempotency_key)
    if not first_request:
        await backend.jobs.check_capacity(owner)

    fields = await receiver.read_fields(JobForm, JobRequest)
    receiver.check_single_source(
        video_id=fields.video_id, upload_id=fields.upload_id, video_url=fields.video_url
    )
    size = receiver.text_size
    plan = await quota.offload_if_large(size, fields.build_plan)
    fingerprint_fields: list[object] = []
    if idempotency_key:
        fingerprint_fields = await quota.offload_if_large(size, _get_fingerprint_fields, fields, plan)
    if first_request:
        return await receiver.get_first_result(
            backend.jobs, first_request, fields.video_url, fingerprint_fields
        )
    await _check_request(backend, plan, fields.webhook_url)

    video_id = fields.video_id
    if fields.upload_id:
        video_id = (await backend.uploads.get(owner, fields.upload_id)).get_video_id()
    video: VideoRecord | NewVideo
    if video_id:
        video = await backend.videos.get(owner, video_id)
        video_name = (await backend.videos.read_details(video)).name
    else:
        video = await receiver.prepare_video(fields.video_url)
        video_name = video.name

    if times := await quota.offload_if_large(size, lambda: plan.times):
        async with quota.probes:
            frames = await resources.decoders.find_frames(owner, video.id, times)
        frames_by_time = dict(zip(times, frames, strict=True))
        plan = await quota.offload_if_large(size, plan.resolve, frames_by_time.__getitem__)
    await quota.offload_if_large(size, plan.check_against, video.info)
    details = await quota.offload_if_large(
        size, JobDetails.from_plan, plan, video_name, fields.webhook_url, fields.metadata
    )
    idempotency = receiver.create_idempotency(idempotency_key, fields.video_url, fingerprint_fields)
    return await backend.jobs.submit(owner, video, details, idempotency, owns_video=bool(fields.upload_id))


def get_target_limit(settings: Settings, profile: ProfileName) -> tuple[int, str]:
    """Return the maximum number of targets in a job with `profile`, and the name of the setting."""
    if PROFILE_REQUIREMENTS[profile].requires_model and settings.max_deep_targets < settings.max_targets:
        return settings.max_deep_targets, "KEEPSIGHT_MAX_DEEP_TARGETS"
    return settings.max_targets, "KEEPSIGHT_MAX_TARGETS"


async def is_model_available(backend: Backend) -> bool:
    """Return whether a worker has the model, or this process does, which covers worker restarts."""
    return bool(await backend.count_workers(Queue.DEEP)) or await asyncio.to_thread(is_model_ready)


def _get_fingerprint_fields(fields: JobForm | JobRequest, plan: Plan) -> list[object]:
    metadata = [json.dumps(fields.metadata, sort_keys=True)] if fields.metadata else []
    return [fields.video_id or fields.upload_id, fields.webhook_url, plan.model_dump_json(), *metadata]


async def _check_request(backend: Backend, plan: Plan, webhook_url: str | None) -> None:
    """Run the checks that do not depend on the video, before it is downloaded or probed."""
    limit, setting_name = get_target_limit(backend.settings, plan.profile)
    if len(plan.targets) > limit:
        raise TooManyTargetsError(
            f"The job has {len(plan.targets)} targets and the limit is {limit} ({setting_name}). "
            "Split it into several jobs."
        )
    if PROFILE_REQUIREMENTS[plan.profile].requires_model and not await is_model_available(backend):
        raise ModelUnavailableError
    if webhook_url is not None:
        outbound.check_url(backend.settings, "webhook", webhook_url)
