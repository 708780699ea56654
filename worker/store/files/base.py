"""The file store's interface, and the reads and writes that obstore implements for every backend."""

import asyncio
import io
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import anyio
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from worker.errors import FileMissingError, StorageFullError, StorageUnavailableError
from worker.store.file_names import READINESS_PROBE

_READ_BYTES = 2**20
_PART_BYTES = 8 * 2**20
_CONCURRENT_PARTS = 3

ReadContext = Callable[[], AbstractContextManager[None]]


class FileStore(ABC):
    """Immutable named files that are written atomically.

    `reader` and `writer` are obstore clients for the same location, which may have different timeouts.
    """

    def __init__(self, reader: LocalStore | S3Store, writer: LocalStore | S3Store) -> None:
        self._reader = reader
        self._writer = writer

    async def write(self, name: str, content: bytes | AsyncIterable[bytes]) -> None:
        """Store `content` as the file `name`, and return once it is durable."""
        with translate_storage_errors():
            if isinstance(content, bytes):
                await self._put(name, content)
            else:
                await self._put_stream(name, content)

    async def read(self, name: str) -> bytes:
        """Return the content of the file `name`."""
        with self._translate_read_errors():
            response = await self._reader.get_async(name)
            return bytes(await response.bytes_async())

    async def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        """Return the content of each of the small files `names`, or None for one that cannot be read."""
        results = await asyncio.gather(*map(self.read, names), return_exceptions=True)
        return [result if isinstance(result, bytes) else None for result in results]

    async def stream(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]:
        """Yield the bytes of the file `name` from offset `start` up to, and excluding, `end`."""
        for offset in range(start, end, _READ_BYTES):
            chunk_end = min(offset + _READ_BYTES, end)
            with self._translate_read_errors():
                chunk = await self._reader.get_range_async(name, start=offset, end=chunk_end)
            yield bytes(chunk)

    def open(self, name: str, read_context: ReadContext = nullcontext) -> io.BufferedReader:
        """Open `name` as a blocking, seekable file. Each request to the store runs in `read_context()`."""

        def read_range(start: int, length: int) -> Any:
            with read_context(), self._translate_read_errors():
                return self._reader.get_range(name, start=start, length=length)

        with read_context(), self._translate_read_errors():
            size = self._reader.head(name)["size"]
        return io.BufferedReader(_RangeReader(read_range, size), _READ_BYTES)

    async def check_writable(self) -> None:
        """Raise unless a file can be written now."""
        await self.write(READINESS_PROBE, b"")
        self.check_space(accepted_job=True)

    @abstractmethod
    async def check_configuration(self) -> None:
        """Raise `SettingsError` if the store cannot work as configured, or another error for an outage."""

    @abstractmethod
    def check_space(self, *, accepted_job: bool = False) -> None:
        """Raise `StorageFullError` if free space is below the limit, which is lower for an `accepted_job`."""

    @abstractmethod
    def create_temporary_file(self, name: str) -> AbstractContextManager[Path]:
        """Provide a local path at which to build the file `name`. It is removed on exit."""

    @abstractmethod
    def check_temporary_file(self, path: Path) -> None:
        """Raise `StorageFullError` if `path`, from `create_temporary_file`, may not continue to grow."""

    @abstractmethod
    async def publish(self, name: str, temporary_path: Path) -> None:
        """Store the completed `temporary_path` durably as the file `name`."""

    @abstractmethod
    async def remove(self, name: str) -> None:
        """Remove the file `name` if it exists, or all files under a `name` that ends in "/"."""

    def _is_missing_file_error(self, error: BaseException | None) -> bool:
        return isinstance(error, FileNotFoundError)

    @contextmanager
    def _translate_read_errors(self) -> Iterator[None]:
        try:
            with translate_storage_errors():
                yield
        except StorageUnavailableError as error:
            if not self._is_missing_file_error(error.__cause__):
                raise
            raise FileMissingError(
                "A file is not in the store. It was deleted, or the API and the workers use different stores."
            ) from error

    async def _put(self, name: str, content: bytes | Path | AsyncIterator[bytes]) -> None:
        await self._writer.put_async(name, content, chunk_size=_PART_BYTES, max_concurrency=_CONCURRENT_PARTS)

    async def _put_stream(self, name: str, chunks: AsyncIterable[bytes]) -> None:
        """Upload in a separate task: obstore aborts an upload whose source fails, but not a cancelled one."""
        sender, receiver = anyio.create_memory_object_stream[bytes]()
        is_complete = False

        async def receive_chunks() -> AsyncIterator[bytes]:
            async for chunk in receiver:
                yield chunk
            if not is_complete:
                raise EOFError

        upload = asyncio.create_task(self._put(name, receive_chunks()))
        upload.add_done_callback(lambda _: receiver.close())
        try:
            with sender, suppress(anyio.BrokenResourceError):
                async for chunk in chunks:
                    await sender.send(chunk)
                is_complete = True
            await asyncio.shield(upload)
        finally:
            await asyncio.gather(upload, return_exceptions=True)


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    """Convert obstore and OS errors to `StorageFullError` or `StorageUnavailableError`."""
    try:
        yield
    except (BaseError, OSError) as error:
        message = str(error).partition("\n")[0]
        if any(phrase in message.lower() for phrase in ("no space left", "quota exceeded")):
            raise StorageFullError(
                "The file store is full. Delete old jobs and videos, or add space."
            ) from error
        raise StorageUnavailableError(f"The file store cannot be used: {message}") from error


class _RangeReader(io.RawIOBase):
    """A file of `size` bytes that is read through `read_range(start, length)`."""

    def __init__(self, read_range: Callable[[int, int], Any], size: int) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        buffer[:length] = self._read_range(self._position, length)
        self._position += length
        return length
