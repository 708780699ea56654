"""A job's rows: immutable chunks in the file store, indexed in Redis by blocks of frames."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.plan import VIDEO_END
from tracker.rows import PACKED_FIELDS, Row, pack_rows, unpack_rows
from worker.errors import FormatVersionError
from worker.store.database import Database, create_error
from worker.store.files import FileStore
from worker.store.records import JobRecord
from worker.store.spans import STORED, SpanIndex, compute_edges
from worker.store.transitions import ChunkIndex

_BLOCK_FRAMES = 128
_BATCH_ROWS = 8192
_CHUNKS_PER_READ = 32
_HEADER = b"keepsight rows 3\n"
# These have the same layout. Version 1 lacks the state `absent`, and both lack the `passes_disagree` bit.
_EARLIER_HEADERS = (b"keepsight rows 1\n", b"keepsight rows 2\n")
_ROW_DTYPE = np.dtype(PACKED_FIELDS)


class PackedRows:
    """Rows in their stored encoding. Iteration decodes them, so it can run outside the event loop."""

    def __init__(self, content: bytes | memoryview) -> None:
        self.content = content

    def __len__(self) -> int:
        return len(self.content) // _ROW_DTYPE.itemsize

    def __iter__(self) -> Iterator[Row]:
        return unpack_rows(self.content)


class RowPosition(NamedTuple):
    """A position in a result, which is ordered by frame and then by target index."""

    frame: int = 0
    target: int = 0


class RowPage(NamedTuple):
    """Some `rows` and the position of the `next` row, which is None only at the end of an ended job."""

    rows: PackedRows
    next: RowPosition | None


class Rows:
    """Writes chunks of rows, and reads them in frame order or in commit order."""

    def __init__(self, database: Database, files: FileStore) -> None:
        self._database = database
        self._files = files

    async def write_chunk(self, name: str, rows: Sequence[Row]) -> ChunkIndex:
        """Store `rows` as the file `name`, and return the index data with which a commit publishes them."""
        await self._files.write(name, _HEADER + pack_rows(rows))
        blocks = list({row.frame // _BLOCK_FRAMES for row in rows})
        return ChunkIndex(file=name, blocks=blocks, edges=compute_edges(rows), rows=len(rows))

    async def read_chunk(self, name: str) -> PackedRows:
        """Return the rows of the file `name`, in the order that they were written."""
        content = await self._files.read(name)
        if not content.startswith((_HEADER, *_EARLIER_HEADERS)):
            raise FormatVersionError(
                "A later keepsight release stored these rows. Upgrade this installation."
            )
        return PackedRows(memoryview(content)[len(_HEADER) :])

    async def read_page(
        self,
        job: JobRecord,
        limit: int,
        start: RowPosition = RowPosition(),  # noqa: B008
        end_frame: int | None = None,
        target: int | None = None,
    ) -> RowPage:
        """Return up to `limit` rows of `job` from `start` to `end_frame` inclusive, or only `target`'s rows.

        The page stops at the first frame that is not finalized.
        """
        first_frame, last_frame = _get_frame_range(job, target)
        first_frame = max(first_frame, start.frame)
        last_frame = min(last_frame, VIDEO_END if end_frame is None else end_frame)
        rows_per_frame = job.target_count if target is None else 1
        window_frames = limit // rows_per_frame + 1
        page = np.empty(0, _ROW_DTYPE)
        while first_frame <= last_frame and len(page) <= limit:
            table, stop_frame = await self._read_window(job, first_frame, window_frames)
            frames = table["frame"]
            mask = (first_frame <= frames) & (frames < stop_frame) & (frames <= last_frame)
            mask &= (frames > start.frame) | (table["target"] >= start.target)
            if target is not None:
                mask &= table["target"] == target
            table = table[mask]
            order = np.lexsort((table["target"], table["frame"]))
            page = np.concatenate([page, table[order[: limit + 1 - len(page)]]])
            first_frame = stop_frame
        rows = PackedRows(page[:limit].tobytes())
        if len(page) > limit:
            return RowPage(rows, RowPosition(int(page["frame"][limit]), int(page["target"][limit])))
        return RowPage(rows, None if job.status.ended else max(start, RowPosition(job.settled_before)))

    async def iter_batches(self, job: JobRecord, target: int | None = None) -> AsyncIterator[PackedRows]:
        """Yield the finalized rows of `job`, or only `target`'s, in batches ordered by frame and target."""
        start: RowPosition | None = RowPosition()
        batch_frames = max(_BATCH_ROWS // job.target_count, _BLOCK_FRAMES)
        limit = batch_frames * (job.target_count if target is None else 1)
        while start is not None:
            rows, start = await self.read_page(job, limit, start, target=target)
            if not rows:
                return
            yield rows

    async def iter_chunks(self, job: JobRecord, after: int = 0) -> AsyncIterator[tuple[int, PackedRows]]:
        """Yield (1-based number, rows) for the chunks of `job` numbered above `after`, in commit order."""
        for offset in range(after, job.chunks, _CHUNKS_PER_READ):
            stop = min(offset + _CHUNKS_PER_READ, job.chunks)
            names = await self._database.run_command("LRANGE", f"chunks:{job.id}", offset, stop - 1)
            if not names:
                raise create_error("job")
            for number, chunk in enumerate(await self._read_chunks(names), offset + 1):
                yield number, chunk

    async def _read_window(
        self, job: JobRecord, first_frame: int, frame_count: int
    ) -> tuple[NDArray[np.void], int]:
        """Return a table and a stop frame, at least `frame_count` after `first_frame`.

        The table includes every row from `first_frame` up to, and excluding, the stop frame.
        """
        key = f"blocks:{job.id}"
        first_block = first_frame // _BLOCK_FRAMES
        nearest = await self._database.run_command("ZRANGEBYSCORE", key, first_block, "+inf", "LIMIT", 0, 1)
        if not nearest:
            if job.chunks and not await self._database.run_command("EXISTS", key):
                raise create_error("job")
            return np.empty(0, _ROW_DTYPE), VIDEO_END + 1
        nearest_frame = int(nearest[0].split()[0]) * _BLOCK_FRAMES
        last_block = (max(nearest_frame, first_frame) + frame_count) // _BLOCK_FRAMES
        entries = await self._database.run_command("ZRANGEBYSCORE", key, first_block, last_block)
        if not entries:
            raise create_error("job")
        chunks = await self._read_chunks({entry.split()[1] for entry in entries})
        table = np.frombuffer(b"".join(chunk.content for chunk in chunks), _ROW_DTYPE)
        return table, (last_block + 1) * _BLOCK_FRAMES

    async def _read_chunks(self, names: Iterable[str]) -> list[PackedRows]:
        return await asyncio.gather(*map(self.read_chunk, names))


def _get_frame_range(job: JobRecord, target: int | None) -> tuple[int, int]:
    """Return inclusive bounds on the finalized frames of `job` that have rows for `target`."""
    if not job.status.ended:
        return 0, job.settled_before - 1
    if target is None:
        return 0, VIDEO_END
    target_edges = (edge for edge in job.edges.split() if edge.startswith(f"{STORED}:{target}:"))
    spans = SpanIndex(target_edges).get_spans(STORED, target)
    return (spans[0].start_frame, spans[-1].end_frame) if spans else (0, -1)
