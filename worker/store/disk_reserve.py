"""A reserve file in the data directory, truncated in steps when another program fills the disk.

Redis exits when it cannot write, and a delete is a write. If Redis shares the disk, as under `serve` and
Compose, the released space lets it restart, so that users can delete jobs.
"""

import os
import shutil
from contextlib import suppress

from worker.settings import Settings

_FILE_NAME = "ballast"
_MAX_BYTES = 32 * 2**20
_STEP_BYTES = 2**20


def adjust_disk_reserve(settings: Settings, *, for_delete: bool = False) -> None:
    """Truncate the reserve file by one step if the disk is full, or restore it if there is free space.

    The second half is released only `for_delete`, since a program that is still writing would consume it.
    """
    path = settings.data_dir / _FILE_NAME
    full_size = min(_MAX_BYTES, settings.min_free_bytes)
    with suppress(OSError):
        size = path.stat().st_size if path.exists() else 0
        free_bytes = shutil.disk_usage(path.parent).free
        if size > full_size:
            os.truncate(path, full_size)
        elif free_bytes < _STEP_BYTES / 2 and (for_delete or size > full_size / 2):
            os.truncate(path, max(size - _STEP_BYTES, 0))
        elif size < full_size < free_bytes / 2:
            path.touch()
            # Concurrent processes overwrite the same range, where appending would add up.
            with path.open("r+b") as file:
                file.seek(size)
                file.write(os.urandom(full_size - size))  # The file system might compress zeros.
