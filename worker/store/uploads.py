"""Resumable uploads: immutable parts in the file store, which any API process can append to or join."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from tracker.errors import KeepsightError
from worker.errors import FileMissingError, OffsetMismatchError, UploadNotFoundError
from worker.settings import Settings
from worker.store.database import Database, generate_id
from worker.store.disk_reserve import adjust_disk_reserve
from worker.store.file_names import get_upload_file_name
from worker.store.files import FileStore
from worker.store.marker import StoreMarker
from worker.store.records import Idempotency, UploadRecord
from worker.store.transitions import Transitions
from worker.store.videos import NewVideo, Videos

_METADATA_FILE = "metadata"


class Uploads:
    """The stored uploads. Another owner's upload is indistinguishable from a missing one."""

    def __init__(self, settings: Settings, database: Database, files: FileStore, videos: Videos) -> None:
        self._settings = settings
        self._database = database
        self._files = files
        self._videos = videos
        self._transitions = Transitions(settings, database)
        self._marker = StoreMarker(database, files)

    async def create(
        self, owner: str, length: int, metadata: str, idempotency: Idempotency | None = None
    ) -> UploadRecord:
        """Start an upload of `length` bytes, or return the one that `idempotency` identifies.

        `metadata` is the client's text, so it is stored in a file and not in Redis.
        """
        self._settings.check_video_size(length)
        self._files.check_space()
        await self._marker.verify()
        upload = await self._transitions.create_upload(owner, generate_id(), length, idempotency)
        if not upload.offset:
            await self._files.write(get_upload_file_name(upload.id, _METADATA_FILE), metadata.encode())
        return upload

    async def get(self, owner: str, id: str) -> UploadRecord:
        """Return the current state of `owner`'s upload `id`."""
        return await self._transitions.read_upload(owner, id)

    async def read_metadata(self, upload: UploadRecord) -> str:
        """Return the metadata of the unfinished `upload`."""
        return (await self._files.read(get_upload_file_name(upload.id, _METADATA_FILE))).decode()

    async def append(self, upload: UploadRecord, content: bytes) -> UploadRecord:
        """Store `content` durably at `upload.offset`, unless another request has written there since."""
        self._files.check_space()
        await self._marker.verify()
        part_id = generate_id()
        file_name = get_upload_file_name(upload.id, part_id)
        await self._files.write(file_name, content)
        try:
            return await self._transitions.append_upload_part(upload, part_id, len(content))
        except (OffsetMismatchError, UploadNotFoundError):  # After any other error it may be committed.
            await self._files.remove(file_name)
            raise

    async def iter_parts(self, upload: UploadRecord) -> AsyncIterator[bytes]:
        """Yield the content of `upload`. Raise `FileMissingError` if its parts are deleted meanwhile."""
        part_ids = await self._database.run_command("ZRANGE", f"parts:{upload.id}", 0, -1)
        if not part_ids:
            raise FileMissingError("The upload's parts were deleted.")
        for part_id in part_ids:
            yield await self._files.read(get_upload_file_name(upload.id, part_id))

    async def finish(self, upload: UploadRecord, video: NewVideo) -> UploadRecord:
        """Add `video`, which has the content of `upload`, unless another request has added one for it."""
        upload = await self._transitions.finish_upload(upload, await self._videos.prepare_record(video))
        video.staging.committed = upload.video_id == video.id
        with suppress(KeepsightError):  # The sweeper retries, and logs a failure.
            await self._files.remove(get_upload_file_name(upload.id))
        return upload

    async def delete(self, upload: UploadRecord) -> None:
        """Remove `upload` and its parts. The video of a finished upload stays."""
        await asyncio.to_thread(adjust_disk_reserve, self._settings, for_delete=True)
        await self._marker.verify()
        await self._transitions.delete_upload(upload)
        await self._files.remove(get_upload_file_name(upload.id))
