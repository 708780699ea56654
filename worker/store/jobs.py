"""Submitting, listing, watching and cancelling jobs."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from tracker.requirements import PROFILE_REQUIREMENTS
from worker.errors import RedisUnavailableError
from worker.settings import Settings
from worker.store.changes import ChangeFeed
from worker.store.collection import Collection, Page
from worker.store.database import Database, drop_none, generate_id
from worker.store.details import JobDetails
from worker.store.files import FileStore
from worker.store.records import Idempotency, JobRecord, Queue, Status, VideoRecord
from worker.store.search import SearchQuery
from worker.store.videos import NewVideo, Videos

_POLL_SECONDS = 5


class Jobs(Collection[JobRecord, JobDetails]):
    """The stored jobs."""

    kind = "job"
    record_type = JobRecord
    details_type = JobDetails

    def __init__(
        self, settings: Settings, database: Database, files: FileStore, videos: Videos, changes: ChangeFeed
    ) -> None:
        super().__init__(settings, database, files)
        self._videos = videos
        self._changes = changes

    async def submit(
        self,
        owner: str,
        video: VideoRecord | NewVideo,
        details: JobDetails,
        idempotency: Idempotency | None = None,
        *,
        owns_video: bool = False,
    ) -> JobRecord:
        """Queue a job with `details` on `video`, or return the job that `idempotency` identifies.

        A `NewVideo` is added atomically with the job, and is deleted with the last job that uses it. With
        `owns_video`, so is a stored video.
        """
        self._files.check_space()
        requirements = PROFILE_REQUIREMENTS[details.profile]
        async with self.stage_files() as staging:
            video_fields = await self._videos.prepare_record(video) if isinstance(video, NewVideo) else None
            job_fields = await self.write_details([staging.id, video.id], details)
            job_fields |= drop_none(
                video_id=video.id,
                owns_video=1 if owns_video else None,
                info=video.info.model_dump_json(),
                profile=details.profile,
                queue=Queue.DEEP if requirements.requires_model else Queue.GENERAL,
                target_count=len(details.targets),
                webhook_status=details.webhook_url and "pending",
            )
            job = await self._transitions.submit_job(owner, job_fields, video_fields, idempotency)
            staging.committed = job.id == staging.id
        if isinstance(video, NewVideo):
            video.staging.committed = staging.committed
        return job

    async def replace_details(self, job: JobRecord, details: JobDetails) -> JobRecord:
        """Give the ended `job` new `details`, and delete its renderings, which show the old labels.

        The tracking fields of the plan must be unchanged. The sweeper removes the replaced files.
        """
        self._files.check_space()
        await self._marker.verify()
        revision = generate_id()
        entry = f"details:{job.id}:{revision}"
        await self._transitions.stage_files(entry)
        fields = await self.write_details([job.id, job.video_id], details, revision)
        return await self._transitions.replace_details(job, entry, fields | {"details_revision": revision})

    async def check_capacity(self, owner: str) -> None:
        """Raise as `submit` would if `owner`'s queue or the disk is full, before an upload is read."""
        await self._transitions.check_queue_capacity(owner)
        self._files.check_space()

    async def list_page(
        self,
        owner: str,
        limit: int,
        before: int | None = None,
        *,
        status: Status | None = None,
        video_id: str | None = None,
        query: str | None = None,
    ) -> Page[JobRecord, JobDetails]:
        """List up to `limit` of `owner`'s jobs with a sequence number below `before`.

        They are filtered by `status`, by `video_id`, and by the search `query`.
        """
        index = f"jobs:video:{video_id}:{owner}" if video_id else f"jobs:{status or 'all'}:{owner}"

        def matches_filters(job: JobRecord) -> bool:
            return status in (None, job.status) and video_id in (None, job.video_id)

        return await self._list_index(owner, index, limit, before, SearchQuery(query or ""), matches_filters)

    async def cancel(self, owner: str, id: str) -> JobRecord:
        """Stop `owner`'s job `id` and keep its rows. A job that has ended is returned unchanged."""
        return await self._transitions.cancel_job(owner, id)

    async def watch(self, owner: str, id: str) -> AsyncGenerator[JobRecord]:
        """Yield `owner`'s job `id` now, after each change to it or a rendering, and periodically.

        Changes are coalesced if the consumer is slow. During a Redis outage the last state is repeated.
        """
        with self._changes.subscribe(id) as changed:
            job = await self.get(owner, id)
            while True:
                yield job
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await changed.wait()
                changed.clear()
                with suppress(RedisUnavailableError):
                    job = await self.get(owner, id)
