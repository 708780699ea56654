"""Atomic file writes: a reader sees the old content or the new content, never a partial file."""

from collections.abc import Iterable
from pathlib import Path

from keepsight_client.files import replace_atomically as replace_atomically


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace the file at `path` with the concatenation of `chunks`."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(chunks)
