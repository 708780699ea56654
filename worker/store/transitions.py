"""One typed method for each function of the Lua script, through which every record changes atomically.

Each transition is idempotent, because the Redis client resends a request whose response is lost.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

from worker.settings import Settings
from worker.store.database import Database, drop_none
from worker.store.records import (
    Failure,
    Idempotency,
    JobRecord,
    Queue,
    RenderingRecord,
    Status,
    UploadRecord,
    VideoRecord,
    WebhookStatus,
    get_idempotency_record_key,
)

Fields = Mapping[str, object]
"""Fields of a Redis hash."""

MAX_RENDERINGS = 100
_DELETE_RETRY_MS = 30_000
_DAY_MS = 86_400_000


class ChunkIndex(TypedDict):
    """The index data of a `file` of rows: its frame `blocks`, span `edges` and number of `rows`."""

    file: str
    blocks: list[int]
    edges: list[str]
    rows: int


class Deletion(NamedTuple):
    """The `pending_deletes` entries of a delete request. A cascade takes several until `is_complete`."""

    entries: list[str]
    is_complete: bool


class IndexPage(NamedTuple):
    """The fields of some `records`, and the `cursor` at which the scan continues, or None at its end."""

    records: list[dict[str, str]]
    cursor: str | None


class Claim(NamedTuple):
    """A claimed task: `job`, or its `rendering` if there is one. `edges` describe the job's stored rows."""

    job: JobRecord
    rendering: RenderingRecord | None
    edges: list[str]
    queued_task_count: int
    host_task_count: int


class Renewal(NamedTuple):
    """Whether the lease `is_held`, and whether another owner has had no worker for a time slice."""

    is_held: bool
    is_preemption_requested: bool


class SweepResult(NamedTuple):
    """The ids of the jobs whose lease expired, and of the records that retention removed."""

    expired_job_ids: list[str]
    removed_job_ids: list[str]
    removed_video_ids: list[str]


class MigrationState(NamedTuple):
    """Whether records remain to be migrated, and whether a process of the old release prevents that."""

    is_migrating: bool
    is_old_release_running: bool


class Transitions:
    """The script's functions. `owner` is the name of an API key, and `token` identifies a lease."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database

    # lua/users.lua

    async def stage_files(self, entry: str) -> None:
        """Register the files of the delete `entry`, which are removed unless a record claims them in time."""
        await self._database.run_transition("stage_files", entry=entry)

    async def renew_staged_files(self, entry: str) -> None:
        """Postpone the expiry of the staged `entry`."""
        await self._database.run_transition("renew_staged_files", entry=entry)

    async def discard_staged_files(self, entry: str) -> list[str]:
        """Schedule the deletion of `entry` unless its record exists. Return the scheduled entries."""
        response = await self._database.run_transition("discard_staged_files", entry=entry)
        return list(response.get("entries", ()))

    async def add_video(self, owner: str, video: Fields, idempotency: Idempotency | None) -> VideoRecord:
        """Create the record of a staged `video`, or return the one that `idempotency` identifies."""
        response = await self._database.run_transition(
            "add_video",
            owner=owner,
            video=video,
            idempotency=_encode_idempotency("video", owner, idempotency),
        )
        return VideoRecord.model_validate(response["record"])

    async def check_queue_capacity(self, owner: str) -> None:
        """Raise `QueueFullError` if `owner` has `max_queued_jobs` queued tasks."""
        await self._database.run_transition(
            "check_queue_capacity", owner=owner, limit=self._settings.max_queued_jobs
        )

    async def submit_job(
        self, owner: str, job: Fields, video: Fields | None, idempotency: Idempotency | None
    ) -> JobRecord:
        """Queue a staged `job` with its new `video`, if any, or return the job that `idempotency` names."""
        response = await self._database.run_transition(
            "submit_job",
            owner=owner,
            job=job,
            video=video,
            idempotency=_encode_idempotency("job", owner, idempotency),
            limit=self._settings.max_queued_jobs,
        )
        return JobRecord.model_validate(response["record"])

    async def replace_details(self, job: JobRecord, entry: str, fields: Fields) -> JobRecord:
        """Point the ended `job` to the staged details file `entry` with `fields`. Delete its renderings."""
        response = await self._database.run_transition(
            "replace_details", owner=job.owner, id=job.id, entry=entry, fields=fields
        )
        return JobRecord.model_validate(response["record"])

    async def store_overlap_edges(self, job: JobRecord, edges: Sequence[str]) -> JobRecord:
        """Replace the overlap edges of the ended `job` with `edges`."""
        response = await self._database.run_transition(
            "store_overlap_edges", owner=job.owner, id=job.id, edges=edges
        )
        return JobRecord.model_validate(response["record"])

    async def cancel_job(self, owner: str, id: str) -> JobRecord:
        """Cancel the job `id` unless it has ended."""
        response = await self._database.run_transition("cancel_task", owner=owner, id=id)
        return JobRecord.model_validate(response["record"])

    async def request_rendering(self, job: JobRecord, key: str, fields: Fields) -> RenderingRecord:
        """Queue the rendering `key` of `job` with these `fields`, unless it is active or has succeeded."""
        response = await self._database.run_transition(
            "request_rendering",
            owner=job.owner,
            id=job.id,
            rendering=key,
            fields=fields,
            limit=self._settings.max_queued_jobs,
            max_renderings=MAX_RENDERINGS,
        )
        return RenderingRecord.model_validate(response["record"])

    async def cancel_rendering(self, job: JobRecord, key: str) -> RenderingRecord:
        """Cancel the rendering `key` of `job` unless it has ended."""
        response = await self._database.run_transition(
            "cancel_task", owner=job.owner, id=job.id, rendering=key
        )
        return RenderingRecord.model_validate(response["record"])

    async def delete_record(self, kind: str, owner: str, id: str, *, cascade: bool) -> Deletion:
        """Delete the "job" or "video" `id`, and with `cascade` a batch of the video's jobs.

        A repeated call returns the same entries until `confirm_deletion` has been called for them.
        """
        response = await self._database.run_transition(
            "delete_record", kind=kind, owner=owner, id=id, cascade=cascade
        )
        return Deletion(list(response["entries"]), response["is_complete"])

    async def confirm_deletion(self, kind: str, owner: str, id: str, entries: Sequence[str]) -> None:
        """Record that the files of these `entries`, which `delete_record` returned, are removed."""
        await self._database.run_transition(
            "confirm_deletion", kind=kind, owner=owner, id=id, entries=entries
        )

    async def read_page(
        self, kind: str, index: str, cursor: str, masks: Sequence[tuple[int, int]], limit: int, max_scan: int
    ) -> IndexPage:
        """Scan `max_scan` members of `index` below `cursor` for `limit` records that match `masks`."""
        response = await self._database.run_transition(
            "read_page", kind=kind, index=index, cursor=cursor, masks=masks, limit=limit, max_scan=max_scan
        )
        return IndexPage(list(response["records"]), response.get("cursor"))

    # lua/uploads.lua

    async def create_upload(
        self, owner: str, id: str, length: int, idempotency: Idempotency | None
    ) -> UploadRecord:
        """Create the upload `id` of `length` bytes, or return the one that `idempotency` identifies."""
        return await self._run_upload_transition(
            "create_upload",
            owner,
            id,
            length=length,
            limit=self._settings.max_unfinished_uploads,
            idempotency=_encode_idempotency("upload", owner, idempotency),
        )

    async def read_upload(self, owner: str, id: str) -> UploadRecord:
        """Return the upload `id`, unless it became a video that has since been deleted."""
        return await self._run_upload_transition("read_upload", owner, id)

    async def append_upload_part(self, upload: UploadRecord, part_id: str, size: int) -> UploadRecord:
        """Commit the file `part_id` of `size` bytes, if `upload.offset` is still current."""
        return await self._run_upload_transition(
            "append_upload_part", upload.owner, upload.id, offset=upload.offset, part_id=part_id, size=size
        )

    async def finish_upload(self, upload: UploadRecord, video: Fields) -> UploadRecord:
        """Create the record of the staged `video`, unless `upload` already has a video."""
        return await self._run_upload_transition("finish_upload", upload.owner, upload.id, video=video)

    async def delete_upload(self, upload: UploadRecord) -> None:
        """Remove the record of `upload`, and schedule the deletion of its parts."""
        await self._database.run_transition("delete_upload", owner=upload.owner, id=upload.id)

    async def _run_upload_transition(self, name: str, owner: str, id: str, **request: object) -> UploadRecord:
        ttl_ms = round(1000 * self._settings.upload_expiry_seconds)
        response = await self._database.run_transition(name, owner=owner, id=id, ttl_ms=ttl_ms, **request)
        return UploadRecord.model_validate(response["record"])

    # lua/workers.lua

    async def claim_task(
        self, token: str, queues: Sequence[Queue], paused_tokens: Sequence[str]
    ) -> Claim | None:
        """Lease the next task of `queues`. Return None if there is none, or `paused_tokens[0]` is next."""
        response = await self._database.run_transition(
            "claim_task", token=token, queues=queues, paused_tokens=paused_tokens
        )
        if not response:
            return None
        rendering = response.get("rendering")
        return Claim(
            job=JobRecord.model_validate(response["job"]),
            rendering=RenderingRecord.model_validate(rendering) if rendering else None,
            edges=list(response["edges"]),
            queued_task_count=response["queued_task_count"],
            host_task_count=response["host_task_count"],
        )

    async def renew_lease(self, token: str, queues: Sequence[Queue], progress: Fields | None) -> Renewal:
        """Extend the lease, publish `progress`, and check `queues` for an owner without a worker."""
        response = await self._database.run_transition(
            "renew_lease",
            token=token,
            queues=queues,
            fields=progress or None,
            time_slice_ms=self._settings.time_slice_seconds * 1000,
        )
        return Renewal(bool(response), response.get("is_preemption_requested", False))

    async def commit_step(
        self,
        token: str,
        step: int,
        *,
        job_id: str,
        rendering_key: str | None,
        fields: Fields,
        frame_count: int,
        chunk: ChunkIndex | None,
        edges: Sequence[str],
        status: Status | None,
        failure: Failure | None,
    ) -> bool:
        """Apply commit number `step`, described by `Commit`. Return False if the lease is not held."""
        response = await self._database.run_transition(
            "commit_step",
            token=token,
            step=step,
            id=job_id,
            rendering=rendering_key,
            fields=fields,
            frame_count=frame_count,
            chunk=chunk,
            edges=edges,
            status=status,
            failure=failure and failure.model_dump(),
        )
        return bool(response)

    async def release_lease(
        self, token: str, failure: Failure | None, *, max_tries: int, is_crash: bool, drop_checkpoint: bool
    ) -> None:
        """Requeue the task, or fail it with `failure`, as `Lease.release` describes."""
        await self._database.run_transition(
            "release_lease",
            token=token,
            failure=failure and failure.model_dump(),
            max_tries=max_tries,
            is_crash=is_crash,
            drop_checkpoint=drop_checkpoint,
        )

    async def register_worker(self, name: str, queues: Sequence[Queue]) -> None:
        """Record that the worker process `name` serves `queues`, for the duration of one lease."""
        await self._database.run_transition("register_worker", name=name, queues=queues)

    async def count_workers(self, queue: Queue, name_prefix: str = "") -> int:
        """Count the registered worker processes of `queue` whose names start with `name_prefix`."""
        response = await self._database.run_transition("count_workers", queue=queue, name_prefix=name_prefix)
        return int(response["count"])

    # lua/maintenance.lua

    async def sweep(self, server_id: str, failure: Failure) -> SweepResult:
        """Expire leases and staged files, and apply retention. `server_id` is the Redis process's run id.

        A task whose lease has expired `max_attempts` times without progress fails with `failure`.
        """
        retention_days = self._settings.retention_days
        response = await self._database.run_transition(
            "sweep",
            server_id=server_id,
            failure=failure.model_dump(),
            max_attempts=self._settings.max_attempts,
            retention_ms=retention_days and retention_days * _DAY_MS,
            delete_retry_ms=_DELETE_RETRY_MS,
        )
        return SweepResult(*(list(response[name]) for name in SweepResult._fields))

    async def claim_deletes(self, limit: int) -> list[str]:
        """Return up to `limit` due entries of `pending_deletes`, and reschedule them in case of a crash."""
        response = await self._database.run_transition(
            "claim_deletes", limit=limit, retry_ms=_DELETE_RETRY_MS
        )
        return list(response["entries"])

    async def finish_deletes(self, entries: Sequence[str]) -> None:
        """Remove `entries` from `pending_deletes`."""
        await self._database.run_transition("finish_deletes", entries=entries)

    async def claim_webhooks(
        self, limit: int, in_flight_counts: Mapping[str, int], retry_seconds: float
    ) -> dict[str, list[str]]:
        """Return job ids with a due webhook by owner, up to `limit` minus the owner's `in_flight_counts`.

        They are due again after `retry_seconds` unless an attempt is recorded.
        """
        response = await self._database.run_transition(
            "claim_webhooks", limit=limit, in_flight_counts=in_flight_counts, retry_ms=1000 * retry_seconds
        )
        return {owner: list(job_ids) for owner, job_ids in response["job_ids"].items()}

    async def record_webhook_attempt(
        self, job: JobRecord, attempt: int, status: WebhookStatus, retry_seconds: float | None = None
    ) -> None:
        """Store the `status` after `attempt`, and schedule the next attempt if `retry_seconds` is given."""
        await self._database.run_transition(
            "record_webhook_attempt",
            owner=job.owner,
            id=job.id,
            attempt=attempt,
            status=status,
            retry_ms=None if retry_seconds is None else round(1000 * retry_seconds),
        )

    async def read_metrics(self) -> dict[str, float]:
        """Return the stored counters and gauges, and the worker counts."""
        response = await self._database.run_transition("read_metrics")
        return {name: float(value) for name, value in response.items()}

    # lua/migration.lua

    async def begin_migration(self) -> MigrationState:
        """Set the format version, after migrating the global keys of a version 1 store."""
        response = await self._database.run_transition("begin_migration")
        return MigrationState(*(response.get(name, False) for name in MigrationState._fields))

    async def migrate_video(self, fields: Fields) -> None:
        """Migrate the version 1 video record `fields["id"]`, adding `fields`."""
        await self._database.run_transition("migrate_video", fields=fields)

    async def migrate_job(
        self, fields: Fields, edges: Sequence[str], overlay_key: str, overlay_options: str
    ) -> None:
        """Migrate the version 1 job record `fields["id"]`, adding `fields` and `edges`.

        Its overlay becomes the rendering `overlay_key`, with the JSON `overlay_options`.
        """
        await self._database.run_transition(
            "migrate_job",
            fields=fields,
            edges=edges,
            overlay_key=overlay_key,
            overlay_options=overlay_options,
        )

    async def migrate_signature(self, kind: str, id: str, signature: str) -> None:
        """Migrate the version 2 "video" or "job" record `id`, replacing its search `signature`."""
        await self._database.run_transition("migrate_signature", kind=kind, id=id, signature=signature)

    async def end_migration(self) -> None:
        """Allow the other transitions again."""
        await self._database.run_transition("end_migration")


def _encode_idempotency(kind: str, owner: str, idempotency: Idempotency | None) -> Fields | None:
    if idempotency is None:
        return None
    return drop_none(
        key=get_idempotency_record_key(kind, owner, idempotency.key),
        fingerprint=idempotency.fingerprint,
        url_fingerprint=idempotency.url_fingerprint,
    )
