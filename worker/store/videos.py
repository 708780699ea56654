"""Storing and listing videos."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import NamedTuple

from tracker.video.info import VideoInfo
from worker.store.collection import Collection, Page, Staging
from worker.store.details import VideoDetails
from worker.store.file_names import get_video_file_name
from worker.store.records import Idempotency, VideoRecord
from worker.store.search import SearchQuery

_SPACE_CHECK_BYTES = 8 * 2**20


class NewVideo(NamedTuple):
    """A staged and probed video file of `size` bytes. `name` is the client's file name."""

    staging: Staging
    size: int
    name: str | None
    info: VideoInfo

    @property
    def id(self) -> str:
        """The id that its record will have."""
        return self.staging.id


class Videos(Collection[VideoRecord, VideoDetails]):
    """The stored videos. To create one, call `stage_files`, `write`, and then `add` or `Jobs.submit`."""

    kind = "video"
    record_type = VideoRecord
    details_type = VideoDetails

    async def write(self, staging: Staging, chunks: AsyncIterable[bytes]) -> int:
        """Store `chunks` as the content of `staging`, within the size and space limits. Return the size."""
        size = 0

        async def enforce_limits() -> AsyncIterator[bytes]:
            nonlocal size
            next_check_size = 0
            async for chunk in chunks:
                size += len(chunk)
                self._settings.check_video_size(size)
                if size >= next_check_size:
                    self._files.check_space()
                    next_check_size = size + _SPACE_CHECK_BYTES
                yield chunk

        await self._files.write(get_video_file_name(staging.id), enforce_limits())
        return size

    async def add(self, owner: str, video: NewVideo, idempotency: Idempotency | None = None) -> VideoRecord:
        """Create `owner`'s record of `video`, or return the one that `idempotency` identifies."""
        record = await self._transitions.add_video(owner, await self.prepare_record(video), idempotency)
        video.staging.committed = record.id == video.id
        return record

    async def prepare_record(self, video: NewVideo) -> dict[str, object]:
        """Store the details of `video`, and return the fields of its record."""
        fields = await self.write_details([video.id], VideoDetails(name=video.name))
        return fields | {"size": video.size, "info": video.info.model_dump_json()}

    async def list_page(
        self, owner: str, limit: int, before: int | None = None, *, query: str | None = None
    ) -> Page[VideoRecord, VideoDetails]:
        """List up to `limit` of `owner`'s videos below the sequence number `before`, filtered by `query`."""
        return await self._list_index(owner, f"videos:{owner}", limit, before, SearchQuery(query or ""))
