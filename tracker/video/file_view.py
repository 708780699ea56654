"""An independent read position in a shared file."""

import io
from typing import BinaryIO, cast


class FileView:
    """A file-like view of `file`. It has no `name`, so FFmpeg detects the format from the content alone."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._position = 0
        self.size = file.seek(0, io.SEEK_END)

    def read_at(self, offset: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from `offset`, or none if `offset` is outside the file."""
        if not 0 <= offset < self.size:
            return b""
        self._file.seek(offset)
        return self._file.read(byte_count)

    def read(self, byte_count: int) -> bytes:
        data = self.read_at(self._position, byte_count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position


class PaddedFileView(FileView):
    """The content of `view`, followed by one zero byte."""

    def __init__(self, view: FileView) -> None:
        super().__init__(cast(BinaryIO, view))
        self.size += 1

    def read_at(self, offset: int, byte_count: int) -> bytes:
        data = super().read_at(offset, byte_count)
        return data + b"\0" if len(data) < byte_count and offset + len(data) == self.size - 1 else data
