"""The file store in `files/` under the data directory."""

import asyncio
import io
import os
import shutil
from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.store import LocalStore

from worker.errors import SettingsError, StorageFullError, StorageUnavailableError
from worker.permissions import create_private_directory
from worker.settings import Settings
from worker.store.files.base import FileStore, translate_storage_errors

# obstore gives this suffix to a local file that is being written, and neither lists nor deletes such a file.
_TEMPORARY_SUFFIX = "#1"
_ACCEPTED_JOB_RESERVE_FRACTION = 0.25


class LocalFileStore(FileStore):
    """Files in a directory that only the service's user can read."""

    def __init__(self, settings: Settings) -> None:
        self._min_free_bytes = settings.min_free_bytes
        self._directory = settings.data_dir.resolve() / "files"
        create_private_directory(self._directory)
        store = LocalStore(self._directory)
        super().__init__(store, store)

    async def write(self, name: str, content: bytes | AsyncIterable[bytes]) -> None:
        """Write `content` as the file `name`, and flush it to disk."""
        await super().write(name, content)
        with translate_storage_errors():
            await asyncio.to_thread(_flush_to_disk, self._directory, name)

    async def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        """Read all `names` in one thread, since handing over a small file costs more than reading it."""
        return await asyncio.to_thread(
            lambda: [_read_optional(f"{self._directory}/{name}") for name in names]
        )

    async def check_configuration(self) -> None:
        """Raise `SettingsError` if the directory is not writable."""
        try:
            await self.check_writable()
        except StorageUnavailableError as error:
            raise SettingsError(f"KEEPSIGHT_DATA_DIR is not writable. {error}") from error

    def check_space(self, *, accepted_job: bool = False) -> None:
        """Keep `min_free_bytes` free, or a fraction of it for an `accepted_job`: a full disk stops Redis."""
        with translate_storage_errors():
            free_bytes = shutil.disk_usage(self._directory).free
        if free_bytes < self._min_free_bytes * (_ACCEPTED_JOB_RESERVE_FRACTION if accepted_job else 1):
            raise StorageFullError(
                f"The disk has only {free_bytes // 2**20} MiB free (see KEEPSIGHT_MIN_FREE_BYTES). "
                "Delete old jobs and videos, or add space."
            )

    @contextmanager
    def create_temporary_file(self, name: str) -> Iterator[Path]:
        """Provide a path next to the file `name`, so that `publish` is a rename."""
        path = self._directory / (name + _TEMPORARY_SUFFIX)
        with translate_storage_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def check_temporary_file(self, path: Path) -> None:
        """Keep `min_free_bytes` free, since `path` is in the store's own directory."""
        self.check_space()

    async def publish(self, name: str, temporary_path: Path) -> None:
        """Rename `temporary_path` to `name`, and flush it to disk."""
        with translate_storage_errors():
            if temporary_path.exists():  # An earlier call may have renamed it and then failed.
                temporary_path.replace(self._directory / name)
            await asyncio.to_thread(_flush_to_disk, self._directory, name)

    async def remove(self, name: str) -> None:
        """Remove the file or directory `name`, and its temporary file."""
        with translate_storage_errors():
            await asyncio.to_thread(_remove_path, self._directory / name)


def _read_optional(path: str) -> bytes | None:
    with suppress(OSError), io.FileIO(path) as file:
        return file.readall()
    return None


def _flush_to_disk(directory: Path, name: str) -> None:
    """Call fsync on the file `name` and on its parents up to `directory`, which obstore does not."""
    for path in (Path(name), *Path(name).parents):
        descriptor = os.open(directory / path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_path(path: Path) -> None:
    path.with_name(path.name + _TEMPORARY_SUFFIX).unlink(missing_ok=True)
    # A sweeper may remove the same directory concurrently, which interrupts rmtree with files left.
    while path.is_dir():
        with suppress(FileNotFoundError):
            shutil.rmtree(path)
    path.unlink(missing_ok=True)
