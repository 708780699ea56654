"""Downloads a `video_url` over HTTP, resuming after a dropped connection, or from an allowed S3 prefix."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from urllib.parse import unquote

import httpx
import xxhash
from obstore.exceptions import BaseError

from worker import outbound
from worker.errors import DownloadError, DownloadInterruptedError, HostNotAllowedError
from worker.settings import Settings
from worker.store.files.s3 import READ_TIMEOUT, is_rejection, open_bucket

_MAX_REDIRECTS = 20
# The delays before consecutive retries that follow an attempt without progress.
_RETRY_DELAYS_SECONDS = (0.25, 0.5, 1)
_TRANSIENT_STATUS_CODES = (408, 425, 429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_S3_READ_BYTES = 8 * 2**20
_S3_SCHEME = "s3://"


def check_video_url(settings: Settings, url: str) -> None:
    """Raise `HostNotAllowedError` unless `settings` allow downloading `url`."""
    if url.startswith(_S3_SCHEME):
        _check_s3_url(settings, url)
    else:
        outbound.check_url(settings, "video_url", url)


def get_file_name(url: str) -> str:
    """Return the last path segment of an allowed `url`. An S3 key is literal, and not percent-encoded."""
    path = url if url.startswith(_S3_SCHEME) else httpx.URL(url).path
    return path.rpartition("/")[2]


def download_video(settings: Settings, url: str) -> AsyncGenerator[bytes]:
    """Yield the content of `url` in chunks.

    Raise `DownloadInterruptedError` if a later request might succeed, and otherwise `DownloadError`.
    """
    check_video_url(settings, url)
    if url.startswith(_S3_SCHEME):
        return _download_s3_object(settings, url)
    return _HttpDownload(settings, url).iter_chunks()


class _TransientResponseError(Exception):
    """The server responded with a status code that permits a retry."""


class _HttpDownload:
    """One download of `url`, over as many requests as it needs."""

    def __init__(self, settings: Settings, url: str) -> None:
        self._settings = settings
        self._url = url
        self._offset = 0
        self._size: int | None = None
        self._validator: str | None = None
        self._digest = xxhash.xxh3_128()

    async def iter_chunks(self) -> AsyncGenerator[bytes]:
        retry_delays = iter(_RETRY_DELAYS_SECONDS)
        async with outbound.create_client(self._settings, "video_url") as client:
            while True:
                start_offset = self._offset
                try:
                    async with self._send_request(client) as response:
                        async for chunk in self._iter_new_content(response):
                            self._offset += len(chunk)
                            self._digest.update(chunk)
                            yield chunk
                    if self._size is None or self._offset >= self._size:
                        return
                    cause = f"the response ended after {self._offset} of {self._size} bytes"
                except (*outbound.REQUEST_ERRORS, httpx.InvalidURL, _TransientResponseError) as error:
                    cause = str(error) or type(error).__name__
                    if isinstance(error, httpx.InvalidURL) or "CERTIFICATE_VERIFY_FAILED" in cause:
                        raise DownloadError(f"video_url could not be fetched: {cause}") from error
                if self._offset > start_offset:
                    retry_delays = iter(_RETRY_DELAYS_SECONDS)
                elif delay := next(retry_delays, None):
                    await asyncio.sleep(delay)
                else:
                    raise DownloadInterruptedError(
                        f"video_url could not be fetched: {cause}. Try again later."
                    )

    @asynccontextmanager
    async def _send_request(self, client: httpx.AsyncClient) -> AsyncIterator[httpx.Response]:
        """Request the remaining bytes, and follow redirects without reading their bodies, unlike httpx."""
        headers = {}
        if self._offset and self._validator:
            headers = {"Range": f"bytes={self._offset}-", "If-Range": self._validator}
        request = client.build_request("GET", self._url, headers=headers)
        for _ in range(_MAX_REDIRECTS + 1):
            async with aclosing(await client.send(request, stream=True)) as response:
                if not response.next_request:
                    yield response
                    return
                request = response.next_request
        raise DownloadError(f"video_url redirects more than {_MAX_REDIRECTS} times.")

    def _iter_new_content(self, response: httpx.Response) -> AsyncIterator[bytes]:
        """Validate `response`, and return its content from `_offset` onward."""
        status_code = response.status_code
        if status_code in _TRANSIENT_STATUS_CODES:
            raise _TransientResponseError(f"its server responded {status_code}")
        if status_code == httpx.codes.PARTIAL_CONTENT and self._offset:
            match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if not match or int(match[1]) != self._offset or _get_validator(response) != self._validator:
                self._validator = None  # The next request is for the whole file, whose start is verified.
                raise _TransientResponseError("its server responded with an unexpected range")
            self._size = int(match[2])
            return response.aiter_raw()
        if status_code != httpx.codes.OK:
            raise DownloadError(f"The server of video_url responded {status_code}; expected 200.")
        if not self._offset:
            self._validator = _get_validator(response)
        content_length = response.headers.get("Content-Length")
        self._size = int(content_length) if content_length else None
        self._settings.check_video_size(self._size or 0)
        return self._skip_received_content(response.aiter_raw())

    async def _skip_received_content(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield `chunks` without their first `_offset` bytes, which must equal those already received."""
        remaining_bytes = self._offset
        digest = xxhash.xxh3_128()
        chunk = b""
        while remaining_bytes and (chunk := await anext(chunks, b"")):
            digest.update(chunk[:remaining_bytes])
            skipped_bytes = min(len(chunk), remaining_bytes)
            remaining_bytes -= skipped_bytes
            chunk = chunk[skipped_bytes:]
        if digest.digest() != self._digest.digest():
            raise DownloadInterruptedError("The content of video_url changed during the download. Try again.")
        yield chunk
        async for chunk in chunks:
            yield chunk


def _get_validator(response: httpx.Response) -> str | None:
    """Return the value for If-Range: a strong ETag, or Last-Modified if there is no ETag (RFC 9110)."""
    validator: str | None = response.headers.get("ETag", response.headers.get("Last-Modified"))
    return validator if validator and validator.isascii() and not validator.startswith("W/") else None


def _split_s3_url(url: str) -> list[str]:
    """Return the bucket and the key's segments."""
    return url.removeprefix(_S3_SCHEME).split("/")


def _is_under_prefix(segments: list[str], prefix_url: str) -> bool:
    prefix = [segment for segment in _split_s3_url(prefix_url) if segment]
    return segments[: len(prefix)] == prefix


def _check_s3_url(settings: Settings, url: str) -> None:
    segments = _split_s3_url(url)
    if len(segments) < 2 or {"", ".", ".."} & set(segments) or not url.isprintable():
        raise HostNotAllowedError("An S3 video_url must be s3://BUCKET/KEY, with no empty, . or .. segment.")
    is_allowed = any(_is_under_prefix(segments, prefix) for prefix in settings.video_s3_prefixes)
    # The file store holds other owners' videos. Its URL may be percent-encoded.
    is_in_file_store = settings.storage_url and any(
        _is_under_prefix(segments, prefix) for prefix in (settings.storage_url, unquote(settings.storage_url))
    )
    if is_in_file_store or not is_allowed:
        raise HostNotAllowedError(
            "This service may not read this S3 object. Its operator can list a prefix outside "
            "the service's own file store in KEEPSIGHT_VIDEO_S3_PREFIXES."
        )


async def _download_s3_object(settings: Settings, url: str) -> AsyncGenerator[bytes]:
    bucket_name, _, key = url.removeprefix(_S3_SCHEME).partition("/")
    try:
        bucket = open_bucket(_S3_SCHEME + bucket_name, READ_TIMEOUT)
        metadata = await bucket.head_async(key)
        settings.check_video_size(metadata["size"])
        for start in range(0, metadata["size"], _S3_READ_BYTES):
            end = min(start + _S3_READ_BYTES, metadata["size"])
            response = await bucket.get_async(
                key, options={"range": (start, end), "if_match": metadata["e_tag"]}
            )
            yield bytes(await response.bytes_async())
    except (BaseError, OSError) as error:
        # obstore's messages contain the endpoint, which is not the client's concern.
        if is_rejection(error):
            raise DownloadError(
                "The S3 object of video_url does not exist, or the service lacks s3:GetObject for it."
            ) from error
        raise DownloadInterruptedError(
            "S3 is unavailable, or the object of video_url changed during the download. Try again later."
        ) from error
