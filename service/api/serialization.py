"""Converts stored records to the response models of `service.replies`, and encodes those as JSON."""

from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

import orjson
from pydantic import BaseModel
from starlette.responses import Response

from service import replies
from service.api.quotas import OwnerQuota, acquire_if_large
from tracker.exports.renderings import DatasetOptions, RenderOptions
from tracker.rows import Row
from worker.store.backend import Backend
from worker.store.details import JobDetails, VideoDetails
from worker.store.overlaps import complete_overlap_edges
from worker.store.records import JobRecord, RenderingRecord, Status, TaskRecord, VideoRecord
from worker.store.spans import SpanIndex


def create_json_response(
    content: BaseModel | bytes, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Return a response whose `content` is a model or already encoded JSON."""
    body = content if isinstance(content, bytes) else content.model_dump_json()
    return Response(body, status, headers, "application/json")


def describe_video(video: VideoRecord, details: VideoDetails) -> replies.Video:
    """Return the response model for `video` and its `details`."""
    return replies.Video(
        id=video.id, name=details.name, size=video.size, created_at=video.created_at, **vars(video.info)
    )


def encode_video_page(videos: Iterable[tuple[VideoRecord, VideoDetails]], link: replies.Paged) -> bytes:
    """Encode `videos` and the `link` to the next page as a `replies.Videos`."""
    page = replies.Videos(videos=[describe_video(*entry) for entry in videos], **dict(link))
    return page.model_dump_json().encode()


def describe_progress(task: TaskRecord) -> replies.Progress:
    """Return the progress of `task`, which is a job or a rendering."""
    return replies.Progress(frames_done=task.frames_done, frames_total=task.frames_total)


def encode_job(job: JobRecord, details: JobDetails) -> bytes:
    """Encode `job` and its `details` as a `replies.Job`. The plan is not parsed, which could take seconds."""
    webhook = None
    if details.webhook_url and job.webhook_status:
        webhook = replies.Webhook(
            url=details.webhook_url, status=job.webhook_status, attempts=job.webhook_attempts
        )
    model = replies.JobWithoutPlan(
        id=job.id,
        status=job.status,
        profile=job.profile,
        video=replies.JobVideo(
            id=job.video_id, name=details.video_name, sent_with_job=job.owns_video, **vars(job.info)
        ),
        progress=describe_progress(job),
        created_at=job.created_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
        error=job.error,
        damaged_packets=job.damaged_packets,
        summary=SpanIndex(job.edges.split()).summarize(details.targets) if job.status.ended else None,
        webhook=webhook,
        metadata=details.metadata,
    )
    return _encode_with_field(model, "plan", details.plan_json)


async def complete_summary(backend: Backend, quota: OwnerQuota, job: JobRecord) -> JobRecord:
    """Return `job` with everything that its summary needs, computed within its owner's `quota` if missing."""
    if not job.lacks_overlap_edges:
        return job
    async with quota.row_reads:
        return await complete_overlap_edges(backend, job, quota.run_in_thread)


async def load_job_json(backend: Backend, quota: OwnerQuota, job: JobRecord) -> bytes:
    """Read the details of `job` from `backend` and encode it, within its owner's `quota`."""
    job = await complete_summary(backend, quota, job)
    async with acquire_if_large(job.description_size, quota.large_job_reads):
        details = await backend.jobs.read_details(job)
        return await quota.offload_if_large(job.description_size, encode_job, job, details)


def encode_job_page(jobs: Iterable[tuple[JobRecord, JobDetails]], link: replies.Paged) -> bytes:
    """Encode `jobs` and the `link` to the next page as a `replies.Jobs`."""
    return _encode_with_field(link, "jobs", b"[%s]" % b",".join(encode_job(*entry) for entry in jobs))


def encode_rows(rows: Iterable[Row], link: replies.Paged | None = None) -> bytes:
    """Encode `rows` as a `replies.Frames`, or without a `link` as the data of a `rows` event."""
    return orjson.dumps({"frames": [row.to_json() for row in rows], **dict(link or {})})


def encode_webhook_event(job: JobRecord, details: JobDetails) -> bytes:
    """Encode the ended `job` and its `details` as a `replies.WebhookEvent`."""
    data = orjson.Fragment(encode_job(job, details))
    return orjson.dumps({"type": f"job.{job.status}", "timestamp": job.finished_at, "data": data})


def get_rendering_url(job_id: str, options: RenderOptions, subpath: str = "") -> str:
    """Return the path and query of the rendering's file, or of a `subpath` such as "/status"."""
    name = "dataset" if isinstance(options, DatasetOptions) else "overlay"
    query = urlencode(options.model_dump(exclude_defaults=True), doseq=True)
    return f"/v1/jobs/{job_id}/{name}{subpath}?{query}".removesuffix("?")


def describe_rendering(rendering: RenderingRecord, root_path: str) -> replies.Rendering:
    """Return the response model for `rendering`, with its report and its URL under `root_path`."""
    model = replies.Rendering(
        status=rendering.status, progress=describe_progress(rendering), error=rendering.error, url=None
    )
    if rendering.status is Status.SUCCEEDED:
        model.url = root_path + get_rendering_url(rendering.id, rendering.options)
        if isinstance(rendering.options, DatasetOptions):
            model.images = rendering.images
            model.frames_left_out = rendering.frames_left_out
        elif rendering.options.style == "blur":
            model.frames_fully_blurred = rendering.frames_fully_blurred
            model.fully_blurred_spans = rendering.fully_blurred_spans
            model.unblurred_spans = rendering.unblurred_spans
    return model


def _encode_with_field(model: BaseModel, name: str, encoded_value: bytes) -> bytes:
    """Encode `model` with the additional field `name`, whose value is already JSON."""
    return b'%s,"%s":%s}' % (model.model_dump_json().encode()[:-1], name.encode(), encoded_value)
