"""Temporary files whose total size has one budget, shared by all of a user's processes.

The budget is divided into units, and holding the lock on a unit's file reserves it. The system releases the
locks of a process that dies.
"""

import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

_UNIT_BYTES = 64 * 2**20
_MAX_DISK_BYTES = 8 * 2**30
_MAX_MEMORY_BYTES = 256 * 2**20  # Applies instead where the temporary directory is in memory.
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs")
_UNCOUNTED_OUTPUT_BYTES = 16 * 2**20  # So that caches cannot make a short rendering fail.
_DISK_DIRECTORY = Path("/var/tmp")

_reserve_bytes = 512 * 2**20


def configure_scratch(reserve_bytes: int) -> None:
    """Make this process's scratch files leave at least `reserve_bytes` free on their file system."""
    global _reserve_bytes
    _reserve_bytes = reserve_bytes


def get_reserve_bytes() -> int:
    """Return the free space, in bytes, that scratch files leave on their file system."""
    return _reserve_bytes


class ScratchFile:
    """A file in the temporary directory that has no name, so that no other user can open it.

    Raises OSError if it cannot be created. Call `reserve` before writing to `file`.
    """

    def __init__(self) -> None:
        self._directory = Path(tempfile.gettempdir())
        self._units = _UnitLocks(self._directory)
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def reserve(self, size: int) -> bool:
        """Return whether the budget allows the file to grow to `size` bytes, and reserve them if so.

        The budget shrinks with the free space, so all files together take at most half of the space above the
        reserve. A file's own units count twice, so that it leaves some for the next.
        """
        while self._units.size < size:
            budget_bytes = min(_get_max_bytes(self._directory), _measure_usable_bytes(self._directory))
            if not self._units.lock_unit(budget_bytes - self._units.size):
                return False
        return True

    def close(self) -> None:
        """Delete the file and release its reservation."""
        with suppress(OSError):  # Closing repeats a write that failed on a full disk.
            self.file.close()
        self._units.close()


class OutputReservation:
    """Counts a growing file in `directory` against the budget. Unlike a cache, it cannot stay smaller.

    So on a disk it reduces what caches may take, and only the disk reserve limits it. In memory, the budget
    limits it too. Raises OSError if the locks cannot be created.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._units = _UnitLocks(directory)
        self._counted_bytes = _UNCOUNTED_OUTPUT_BYTES

    def reserve(self, size: int) -> bool:
        """Return whether the file, which has `size` bytes, may continue to grow."""
        while self._counted_bytes < size:
            is_locked = self._units.lock_unit(_get_max_bytes(self._directory))
            if not is_locked and _is_in_memory(self._directory):
                return False
            self._counted_bytes += _UNIT_BYTES
        # A tmpfs may be smaller than the reserve, which protects a disk that Redis may share.
        return _is_in_memory(self._directory) or _measure_usable_bytes(self._directory) >= 0

    def close(self) -> None:
        """Release the reservation."""
        self._units.close()


def choose_output_directory() -> Path:
    """Return the temporary directory, or /var/tmp if TMPDIR is unset and only /var/tmp is on a disk."""
    directory = Path(tempfile.gettempdir())
    if os.environ.get("TMPDIR") or not _is_in_memory(directory):
        return directory
    is_usable = os.access(_DISK_DIRECTORY, os.W_OK) and not _is_in_memory(_DISK_DIRECTORY)
    return _DISK_DIRECTORY if is_usable else directory


class _UnitLocks:
    """The units of the budget of `directory` that one file holds."""

    def __init__(self, directory: Path) -> None:
        self._lock_directory = directory / f"keepsight-locks-{os.getuid()}"
        self._lock_directory.mkdir(mode=0o700, exist_ok=True)
        if self._lock_directory.lstat().st_uid != os.getuid():
            raise PermissionError(f"{self._lock_directory} belongs to another user.")
        self._locks: list[IO[bytes]] = []

    @property
    def size(self) -> int:
        """The total size of the held units, in bytes."""
        return len(self._locks) * _UNIT_BYTES

    def lock_unit(self, budget_bytes: int) -> bool:
        """Lock the first free unit that is within `budget_bytes`, and return whether there was one."""
        for index in range(budget_bytes // _UNIT_BYTES):
            with ExitStack() as cleanup, suppress(BlockingIOError):
                lock = cleanup.enter_context((self._lock_directory / str(index)).open("ab"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                cleanup.pop_all()
                self._locks.append(lock)
                return True
        return False

    def close(self) -> None:
        """Release all held units."""
        while self._locks:
            self._locks.pop().close()


def _get_max_bytes(directory: Path) -> int:
    return _MAX_MEMORY_BYTES if _is_in_memory(directory) else _MAX_DISK_BYTES


def _measure_usable_bytes(directory: Path) -> int:
    return shutil.disk_usage(directory).free - _reserve_bytes


@cache
def _is_in_memory(directory: Path) -> bool:
    file_systems = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    resolved = directory.resolve()
    mounted = (file_systems[path] for path in (resolved, *resolved.parents) if path in file_systems)
    return next(mounted, None) in _MEMORY_FILE_SYSTEMS
