"""What videos and jobs have in common: an owner, a details file, pagination, staging and deletion."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tracker.errors import KeepsightError
from worker.errors import FileMissingError, NotFoundError, StorageUnavailableError
from worker.settings import Settings
from worker.store.database import Database, create_error, generate_id
from worker.store.details import Details
from worker.store.disk_reserve import adjust_disk_reserve
from worker.store.file_names import expand_delete_entry, get_details_file_name
from worker.store.files import FileStore
from worker.store.marker import StoreMarker
from worker.store.records import JobRecord, Record, get_idempotency_record_key
from worker.store.search import SearchDocument, SearchQuery
from worker.store.transitions import Transitions

log = logging.getLogger(__name__)

RecordType = TypeVar("RecordType", bound=Record)
DetailsType = TypeVar("DetailsType", bound=Details)

# A page ends early after scanning _PAGE_BYTES, with each record counted as at least _MIN_RECORD_BYTES.
_PAGE_BYTES = 32 * 2**20
_MIN_RECORD_BYTES = 8 * 2**10
_RECORDS_PER_READ = 128
_SIGNATURES_PER_READ = 4096


class Page(NamedTuple, Generic[RecordType, DetailsType]):
    """Records with their details, newest first. `next` is the `before` of the following page, if any."""

    entries: list[tuple[RecordType, DetailsType]]
    next: int | None


class IdempotencyRecord(NamedTuple):
    """The `id` of the record that an idempotency key created, and the digests of that request."""

    id: str
    fingerprint: str
    url_fingerprint: str | None = None


@dataclass
class Staging:
    """The `id` of a record that does not exist yet. Its files are removed unless `committed` is set."""

    id: str
    committed: bool = False


async def delete_files(files: FileStore, entries: Iterable[str]) -> None:
    """Remove from `files` everything that these `entries` of `pending_deletes` name."""
    for entry in entries:
        for name in expand_delete_entry(entry):
            await files.remove(name)


def _matches_query(query: SearchQuery, record: Record, details: Details) -> bool:
    texts = details.get_searchable_texts()
    if isinstance(record, JobRecord):
        return query.matches(SearchDocument(texts, [record.id, record.video_id]), record.status)
    return query.matches(SearchDocument(texts, [record.id]))


class Collection(Generic[RecordType, DetailsType]):
    """The records of one `kind`. Another owner's record is indistinguishable from a missing one."""

    kind: str
    record_type: type[RecordType]
    details_type: type[DetailsType]

    def __init__(self, settings: Settings, database: Database, files: FileStore) -> None:
        self._settings = settings
        self._database = database
        self._files = files
        self._transitions = Transitions(settings, database)
        self._marker = StoreMarker(database, files)

    async def get(self, owner: str, id: str) -> RecordType:
        """Return the current state of `owner`'s record `id`."""
        fields = await self._database.read_record(f"{self.kind}:{id}")
        if fields.get("owner") != owner:
            raise create_error(self.kind)
        return self.record_type.model_validate(fields)

    async def read_details(self, record: RecordType) -> DetailsType:
        """Read the details of `record` from the file store."""
        name = get_details_file_name(self.kind, record.id, record.details_revision)
        try:
            content = await self._files.read(name)
        except FileMissingError:
            current_record = await self.get(record.owner, record.id)  # Raises if it has been deleted.
            if current_record.details_revision == record.details_revision:
                raise
            return await self.read_details(current_record)
        return self.details_type.decode(content)

    async def write_details(
        self, ids: Sequence[str], details: DetailsType, revision: str | None = None
    ) -> dict[str, object]:
        """Store this `revision` of a record's `details`, and return the fields that the script indexes.

        `ids` are the record's id and, for a job, its video's id.
        """
        content = details.encode()
        await self._files.write(get_details_file_name(self.kind, ids[0], revision), content)
        signature = SearchDocument(details.get_searchable_texts(), ids).compute_signature()
        return {"id": ids[0], "details_size": len(content), "signature": signature}

    async def delete(self, owner: str, id: str, *, cascade: bool = False) -> None:
        """Remove `owner`'s record `id` and its files, and with `cascade` a video's jobs too.

        If the files cannot be removed, raise `StorageUnavailableError`. A repeated call tries again, and so
        does the sweeper.
        """
        await asyncio.to_thread(adjust_disk_reserve, self._settings, for_delete=True)
        await self._marker.verify()
        while True:
            deletion = await self._transitions.delete_record(self.kind, owner, id, cascade=cascade)
            try:
                await delete_files(self._files, deletion.entries)
            except StorageUnavailableError as error:
                raise StorageUnavailableError(
                    f"The {self.kind}'s files are not deleted yet; repeat the request. {error}"
                ) from error
            await self._transitions.confirm_deletion(self.kind, owner, id, deletion.entries)
            if deletion.is_complete:
                return

    async def get_idempotency_record(self, owner: str, key: str | None) -> IdempotencyRecord | None:
        """Return the record of `owner`'s earlier request with the idempotency `key`, if there was one."""
        if key is None:
            return None
        fields = await self._database.read_record(get_idempotency_record_key(self.kind, owner, key))
        return IdempotencyRecord(**fields) if fields else None

    @asynccontextmanager
    async def stage_files(self) -> AsyncIterator[Staging]:
        """Provide an id to write files under. Unless it is committed they are deleted, even after a crash."""
        staging = Staging(generate_id())
        entry = f"{self.kind}:{staging.id}"

        async def renew_periodically() -> None:
            while True:
                await asyncio.sleep(self._settings.lease_seconds / 2)
                with suppress(KeepsightError):
                    await self._transitions.renew_staged_files(entry)

        await self._marker.verify()
        await self._transitions.stage_files(entry)
        renewal = asyncio.create_task(renew_periodically())
        try:
            yield staging
        finally:
            renewal.cancel()
            if not staging.committed:
                with suppress(KeepsightError):  # The sweeper retries, and logs a failure.
                    await delete_files(self._files, await self._transitions.discard_staged_files(entry))

    async def _list_index(
        self,
        owner: str,
        index: str,
        limit: int,
        before: int | None,
        query: SearchQuery,
        predicate: Callable[[RecordType], bool] = lambda _: True,
    ) -> Page[RecordType, DetailsType]:
        """Return up to `limit` records of `index` that satisfy `predicate` and match `query`."""
        entries: list[tuple[RecordType, DetailsType]] = []
        remaining_bytes = _PAGE_BYTES
        async for batch in self._scan_index(owner, index, limit + 1, before, query):
            scanned_records = []
            for record in batch:
                if remaining_bytes > 0:
                    scanned_records.append(record)
                    remaining_bytes -= max(record.description_size, _MIN_RECORD_BYTES)
            candidates = list(filter(predicate, scanned_records))
            candidate_details = await asyncio.gather(*map(self._read_optional_details, candidates))
            for record, details in zip(candidates, candidate_details, strict=True):
                if details and (not query.words or _matches_query(query, record, details)):
                    entries.append((record, details))
            if len(entries) > limit:
                last_record, _ = entries[limit - 1]
                return Page(entries[:limit], last_record.sequence)
            if len(scanned_records) < len(batch):
                return Page(entries, batch[len(scanned_records)].sequence + 1)
        return Page(entries, None)

    async def _scan_index(
        self, owner: str, index: str, batch_size: int, before: int | None, query: SearchQuery
    ) -> AsyncIterator[list[RecordType]]:
        """Yield the records of `index` in batches, or those whose signatures may match `query`."""
        masks = query.compute_masks()
        limit = _RECORDS_PER_READ if query.words else min(batch_size, _RECORDS_PER_READ)
        if masks:
            index = f"search:{self.kind}:{owner}"
        max_scan = _SIGNATURES_PER_READ if masks else limit
        cursor: str | None = "+inf" if before is None else str(before)
        while cursor:
            records, cursor = await self._transitions.read_page(
                self.kind, index, cursor, masks, limit, max_scan
            )
            yield [self.record_type.model_validate(fields) for fields in records]

    async def _read_optional_details(self, record: RecordType) -> DetailsType | None:
        """Return the details of `record`, or None if it was deleted concurrently or its file is missing."""
        try:
            return await self.read_details(record)
        except FileMissingError:
            log.warning("not listed: its details file is missing", extra={f"{self.kind}_id": record.id})
        except NotFoundError:
            pass
        return None
