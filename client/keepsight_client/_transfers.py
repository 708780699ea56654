"""Reading uploads from, and writing downloads to, a path or a binary file object."""

import io
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from ._steps import BlockingCall, Operation, Result
from .errors import InvalidArgumentError
from .files import replace_atomically

File = str | os.PathLike[str] | IO[bytes]
ProgressCallback = Callable[[int, int], object]
"""Called with the bytes sent so far and the file's size. The count can decrease when a request is retried."""


class UploadSource:
    """A seekable `file` to upload from its start, under `name`.

    It has no `fileno`, so httpx measures it by seeking, which is also correct for a decompressing reader.
    """

    def __init__(self, file: IO[bytes], name: str | None, on_progress: ProgressCallback | None) -> None:
        self.name = name
        self.size = file.seek(0, os.SEEK_END)
        self.read = file.read
        self.seek = file.seek
        self.tell = file.tell
        self._on_progress = on_progress

    def report_progress(self) -> None:
        """Pass the current position to the progress callback."""
        if self._on_progress:
            self._on_progress(self.tell(), self.size)


def open_upload(
    stack: ExitStack, file: File, on_progress: ProgressCallback | None
) -> Operation[UploadSource]:
    """Open `file` until `stack` closes. One that cannot seek is copied to disk, for retries."""
    if isinstance(file, str | os.PathLike):
        file = stack.enter_context(Path(file).open("rb"))  # noqa: SIM115
    _check_binary(file)
    path = getattr(file, "name", None)
    name = Path(path).name.encode(errors="replace").decode() if isinstance(path, str | os.PathLike) else None
    if not (hasattr(file, "seekable") and file.seekable()):
        temporary_file = stack.enter_context(TemporaryFile())  # noqa: SIM115
        yield BlockingCall(partial(shutil.copyfileobj, file, temporary_file))
        file = temporary_file
    return UploadSource(file, name, on_progress)


def save_download(destination: File, download: Callable[[IO[bytes]], Operation[Result]]) -> Operation[Result]:
    """Run `download` into a temporary file, so that `destination` gets only a complete body, once."""
    if isinstance(destination, str | os.PathLike):
        with replace_atomically(Path(destination)) as temporary_path, temporary_path.open("wb") as file:
            return (yield from download(file))
    _check_binary(destination)
    with TemporaryFile() as temporary_file:
        result = yield from download(temporary_file)
        temporary_file.seek(0)
        yield BlockingCall(partial(shutil.copyfileobj, temporary_file, destination))
        return result


def _check_binary(file: object) -> None:
    if isinstance(file, io.TextIOBase | bytes | bytearray):
        raise InvalidArgumentError(
            f"Expected a path or a binary file object, such as io.BytesIO, but got {type(file).__name__}."
        )
