"""Directories that only the service's user can read."""

import errno
from pathlib import Path

from worker.errors import SettingsError, StorageFullError

_PRIVATE_MODE = 0o700
GROUP_AND_OTHER_BITS = 0o077


def create_private_directory(path: Path) -> None:
    """Create `path` in the data directory with mode 700, or restrict it to that mode if it exists.

    An existing parent keeps its mode, since other programs may use it.
    """
    try:
        path.parent.mkdir(_PRIVATE_MODE, parents=True, exist_ok=True)
        path.mkdir(_PRIVATE_MODE, exist_ok=True)
        if path.stat().st_mode & GROUP_AND_OTHER_BITS:
            path.chmod(_PRIVATE_MODE)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageFullError(f"Cannot create {path}: {error.strerror}.") from error
        raise SettingsError(
            f"Cannot use {path} as a private directory: {error.strerror}. "
            "KEEPSIGHT_DATA_DIR (--data-dir) must be a directory that this user can write to, "
            "and this user must own its subdirectories."
        ) from error
