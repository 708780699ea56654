"""The file store in an S3 bucket."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from tracker.scratch import OutputReservation, choose_output_directory
from worker.errors import SettingsError, StorageFullError
from worker.settings import Settings
from worker.store.file_names import READINESS_PROBE
from worker.store.files.base import FileStore, translate_storage_errors

READ_TIMEOUT = timedelta(seconds=30)
# S3 sends nothing while it receives a part, which takes minutes on a slow link.
_WRITE_TIMEOUT = timedelta(minutes=10)
_TEMPORARY_PREFIX = "keepsight-rendering-"
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "read_timeout", "timeout"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)


class S3FileStore(FileStore):
    """Objects under `settings.storage_url`."""

    def __init__(self, settings: Settings) -> None:
        assert settings.storage_url
        self._allows_versioning = settings.storage_versioned
        self._reservations: dict[Path, OutputReservation] = {}
        try:
            reader = open_bucket(settings.storage_url, READ_TIMEOUT)
            writer = open_bucket(settings.storage_url, _WRITE_TIMEOUT)
        except (BaseError, ValueError) as error:
            message = str(error).partition("\n")[0]
            raise SettingsError(f"KEEPSIGHT_STORAGE_URL cannot be used: {message}") from error
        super().__init__(reader, writer)

    async def check_configuration(self) -> None:
        """Write, read, list and delete a probe object, and raise `SettingsError` if S3 rejects a step."""
        prefix = f"probe-{secrets.token_hex(8)}/"
        name = f"{prefix}probe"
        with translate_storage_errors():
            action = "PutObject"
            try:
                version = (await self._writer.put_async(name, b""))["version"]
                action = "GetObject"
                await self._reader.head_async(name)
                action = "DeleteObject"
                await self._reader.delete_async(name)
                action = "ListBucket"
                await self._reader.list(prefix).collect_async()
            except (BaseError, FileNotFoundError) as error:
                if not is_rejection(error):
                    raise
                raise SettingsError(
                    f"S3 rejects s3:{action} under KEEPSIGHT_STORAGE_URL. "
                    "Check the bucket name, the AWS_* credentials and the role's permissions."
                ) from error
            if not self._allows_versioning and await self._retains_version(name, version):
                raise SettingsError(
                    "The bucket of KEEPSIGHT_STORAGE_URL is versioned, so it would retain deleted videos. "
                    "Suspend versioning, or add a lifecycle rule that expires noncurrent versions and set "
                    "KEEPSIGHT_STORAGE_VERSIONED=true."
                )

    def check_space(self, *, accepted_job: bool = False) -> None:
        """Do nothing: S3 reports no free space."""

    @contextmanager
    def create_temporary_file(self, name: str) -> Iterator[Path]:
        """Provide a locked scratch file, after removing the unlocked ones that killed workers left."""
        directory = choose_output_directory()
        for stale_path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
            with suppress(OSError), stale_path.open("rb") as stale_file:
                fcntl.flock(stale_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if stale_path.stat().st_size:  # An empty file may be about to be locked.
                    stale_path.unlink()
        with (
            closing(OutputReservation(directory)) as reservation,
            NamedTemporaryFile(prefix=_TEMPORARY_PREFIX, dir=directory) as file,
        ):
            fcntl.flock(file, fcntl.LOCK_EX)
            path = Path(file.name)
            self._reservations[path] = reservation
            try:
                yield path
            finally:
                del self._reservations[path]

    def check_temporary_file(self, path: Path) -> None:
        """Count the current size of `path` against the scratch budget."""
        size = path.stat().st_size
        if not self._reservations[path].reserve(size):
            raise StorageFullError(
                f"The worker's scratch space is exhausted at {size // 2**20} MiB of this rendering. Set its "
                "TMPDIR to a disk, not a tmpfs, with more free space than KEEPSIGHT_MIN_FREE_BYTES."
            )

    async def publish(self, name: str, temporary_path: Path) -> None:
        """Upload `temporary_path` as the object `name`."""
        with translate_storage_errors():
            await self._put(name, temporary_path)

    async def remove(self, name: str) -> None:
        """Delete the object `name`, or all objects under a `name` that ends in "/"."""
        with translate_storage_errors():
            if not name.endswith("/"):
                await self._delete_objects([name])
                return
            async for objects in self._reader.list(name):
                await self._delete_objects([metadata["path"] for metadata in objects])

    async def _delete_objects(self, names: list[str]) -> None:
        try:
            await self._reader.delete_async(names)
        except FileNotFoundError:
            # Some servers respond 404 to a repeated delete, which makes obstore abandon the other names.
            for name in names:
                with suppress(FileNotFoundError):
                    await self._reader.delete_async(name)

    async def _retains_version(self, name: str, version: str | None) -> bool:
        """Return whether `version` of the deleted object `name` may still exist."""
        if version in (None, "null"):
            return False
        try:
            with suppress(PermissionDeniedError):  # The role need not have s3:GetObjectVersion.
                await self._reader.get_async(name, options={"version": version, "head": True})
        except FileNotFoundError:
            return False
        return True

    def _is_missing_file_error(self, error: BaseException | None) -> bool:
        """S3 responds 403 for a missing key if the role may not list the whole bucket."""
        if isinstance(error, PermissionDeniedError):
            with suppress(BaseError, OSError):
                return bool(self._reader.head(READINESS_PROBE))
        return super()._is_missing_file_error(error)


def open_bucket(url: str, read_timeout: timedelta) -> S3Store:
    """Create a client for the s3:// `url`. A request fails after `read_timeout` with no response data."""
    options: Any = {"timeout": timedelta(minutes=30), "read_timeout": read_timeout}
    # obstore reads these variables only if it is given no client options.
    options |= {name: value for name in _CLIENT_OPTIONS if (value := os.environ.get(f"AWS_{name.upper()}"))}
    return S3Store.from_url(
        url,
        disable_bulk_delete=True,  # Not every S3 server implements DeleteObjects.
        client_options=options,
        retry_config={"max_retries": 6, "retry_timeout": min(2 * read_timeout, timedelta(minutes=4))},
    )


def is_rejection(error: Exception) -> bool:
    """Return whether obstore's `error` is a 401, 403 or 404 response, which a retry would not change."""
    is_typed = isinstance(error, PermissionDeniedError | UnauthenticatedError | FileNotFoundError)
    return is_typed or "403 Forbidden" in str(error)  # List requests raise only GenericError.
