"""Migrates a store to the current format version.

Version 1 kept users' text and plans in Redis, from where they move to details files. Version 2 computed
search signatures from fewer texts, and with accents.

Any number of APIs may run it concurrently, and an interrupted migration is resumed by the next API. Until it
completes, the script rejects every other transition.
"""

import asyncio
import logging
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import redis

from tracker.exports.renderings import VideoOptions
from tracker.plan import Plan
from worker.errors import FileMissingError, FormatVersionError, UnavailableError
from worker.store.backend import Backend
from worker.store.database import PREFIX, Database
from worker.store.details import JobDetails, VideoDetails
from worker.store.file_names import get_details_file_name
from worker.store.search import SearchDocument
from worker.store.spans import NEEDS_REVIEW, compute_edges

log = logging.getLogger(__name__)

_CONCURRENT_RECORDS = 16
_KEYS_PER_SCAN = 2000
_RECORDS_PER_LOG_LINE = 10_000
_REWRITE_POLL_SECONDS = 0.1
# One corrupt file must not prevent the service from starting.
_CORRUPT_FILE_ERRORS = (FileMissingError, FormatVersionError, struct.error, ValueError)

_RecordMigration = Callable[[Backend, dict[str, str]], Awaitable[None]]


async def migrate(backend: Backend) -> None:
    """Migrate the store of `backend` to the current format version. A new store only gets its version."""
    await backend.marker.verify()  # The only copy of each plan must not move to the wrong file store.
    state = await backend.transitions.begin_migration()
    if state.is_old_release_running:
        raise UnavailableError("An API or a worker of the earlier release still runs. Stop it to upgrade.")
    if state.is_migrating:
        log.info("upgrading the stored data")
        await _migrate_records(backend, "video", _migrate_version_1_video)
        await _migrate_records(backend, "job", _migrate_version_1_job)
        await backend.transitions.end_migration()
        log.info("the stored data is upgraded")


async def purge_version_1_text(database: Database) -> None:
    """After a migration, make Redis rewrite its append-only file, which holds all that version 1 stored."""
    if not await database.run_command("EXISTS", "rewrite_needed"):
        return
    info_before = await _wait_for_rewrite(database)
    if info_before.get("aof_enabled"):
        try:
            await database.redis.bgrewriteaof()
        except (redis.ConnectionError, redis.TimeoutError):
            return  # The sweeper calls this again.
        except redis.ResponseError as error:
            if "in progress" in str(error):
                return
            log.warning("Run BGREWRITEAOF on Redis to remove old labels and names from its files: %s", error)
        else:
            info = await _wait_for_rewrite(database)
            if info["run_id"] != info_before["run_id"] or info["aof_last_bgrewrite_status"] != "ok":
                log.warning("Redis could not rewrite its append-only file, which holds old labels and names")
                return
    await database.run_command("DEL", "rewrite_needed")


async def _wait_for_rewrite(database: Database) -> dict[str, Any]:
    """Return Redis's INFO once no rewrite of the append-only file is running or scheduled."""
    while True:
        info = await database.get_server_info()
        if not (info.get("aof_rewrite_in_progress") or info.get("aof_rewrite_scheduled")):
            return info
        await asyncio.sleep(_REWRITE_POLL_SECONDS)


async def _migrate_records(backend: Backend, kind: str, migrate_version_1: _RecordMigration) -> None:
    database = backend.database
    migrated_count = 0
    semaphore = asyncio.Semaphore(_CONCURRENT_RECORDS)

    async def migrate_key(key: Any) -> None:
        nonlocal migrated_count
        async with semaphore:
            fields = await database.run_command("HGETALL", key.removeprefix(PREFIX))
            if fields.get("version") == "1":
                await migrate_version_1(backend, fields)
            elif fields.get("version") == "2":
                await _migrate_version_2_record(backend, kind, fields)
            else:
                return
            migrated_count += 1
            if migrated_count % _RECORDS_PER_LOG_LINE == 0:
                log.info("upgraded %d %ss", migrated_count, kind)

    cursor = None
    while cursor != 0:
        async with database.translate_errors():
            cursor, keys = await database.redis.scan(cursor or 0, f"{PREFIX}{kind}:*", _KEYS_PER_SCAN)
        for error in await asyncio.gather(*map(migrate_key, keys), return_exceptions=True):
            if error:
                raise error


async def _migrate_version_2_record(backend: Backend, kind: str, fields: dict[str, str]) -> None:
    ids = [fields[name] for name in ("id", "video_id") if name in fields]
    details_type = JobDetails if kind == "job" else VideoDetails
    texts = []
    with suppress(*_CORRUPT_FILE_ERRORS):
        content = await backend.files.read(get_details_file_name(kind, fields["id"]))
        texts = details_type.decode(content).get_searchable_texts()
    signature = SearchDocument(texts, ids).compute_signature()
    await backend.transitions.migrate_signature(kind, fields["id"], signature)


async def _migrate_version_1_video(backend: Backend, old_fields: dict[str, str]) -> None:
    details = VideoDetails(name=old_fields.get("name"))
    await backend.transitions.migrate_video(await backend.videos.write_details([old_fields["id"]], details))


async def _migrate_version_1_job(backend: Backend, old_fields: dict[str, str]) -> None:
    job_id = old_fields["id"]
    plan = Plan.model_validate_json(old_fields["plan"])
    details = JobDetails.from_plan(plan, old_fields.get("video_name"), old_fields.get("webhook_url"))
    review_edges: set[str] = set()
    for name in await backend.database.run_command("LRANGE", f"chunks:{job_id}", 0, -1):
        with suppress(*_CORRUPT_FILE_ERRORS):
            edges = compute_edges(row for row in await backend.rows.read_chunk(name) if row.needs_review)
            review_edges ^= {edge for edge in edges if edge.startswith(NEEDS_REVIEW)}
    fields = await backend.jobs.write_details([job_id, old_fields["video_id"]], details)
    overlay = VideoOptions()
    await backend.transitions.migrate_job(fields, list(review_edges), overlay.key, overlay.model_dump_json())
