"""File responses: Content-Disposition, byte ranges, and streaming from a source that may be deleted."""

import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from tracker.errors import KeepsightError

log = logging.getLogger(__name__)

_RANGE_PATTERN = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)
_MAX_NAME_PART_BYTES = 80


class DownloadAbortedError(Exception):
    """Makes the server drop the connection, so that the client can tell that the file is incomplete."""


async def stream_download(
    chunks: AsyncGenerator[bytes], status: int, headers: Mapping[str, str], media_type: str
) -> Response:
    """Return a response that streams `chunks`. An error before the first chunk is raised from this call."""
    first_chunk = await anext(chunks, b"")

    async def iter_content() -> AsyncIterator[bytes]:
        yield first_chunk
        try:
            async for chunk in chunks:
                yield chunk
        except KeepsightError as error:
            log.info("download aborted: %s", error.code)
            raise DownloadAbortedError from error

    async def close_source() -> None:
        """Release the source's resources on disconnect, without waiting for garbage collection."""
        await chunks.aclose()

    return StreamingResponse(iter_content(), status, headers, media_type, BackgroundTask(close_source))


def format_content_disposition(
    disposition_type: str, video_name: str | None, *name_parts: str | None, suffix: str
) -> str:
    """Return a header that names the file from the words of `video_name` and `name_parts`, and `suffix`."""
    stem = PurePosixPath((video_name or "").replace("\\", "/")).stem
    truncated_parts = [
        part.encode()[:_MAX_NAME_PART_BYTES].decode(errors="ignore") for part in (stem, *name_parts) if part
    ]
    name = re.sub(r"\W+", "-", " ".join(truncated_parts)).strip("-") + suffix
    ascii_name = re.sub(r"[^ -~]", "_", name)
    return f"{disposition_type}; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name)}"


def parse_range_header(header: str | None, file_size: int) -> range | None:
    """Return the byte offsets that `header` selects, which are empty if they start at or after `file_size`.

    None means the whole file. As RFC 9110 allows, anything but a single valid range is ignored.
    """
    match = _RANGE_PATTERN.fullmatch(header or "")
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(file_size - int(last), 0), file_size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, file_size) if last else file_size)
