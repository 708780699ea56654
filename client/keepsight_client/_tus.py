"""Resumable uploads by tus 1.0."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

import httpx

from ._requests import READ_TIMEOUT_SECONDS, Backoff, Connection, create_timeout, parse_response
from ._steps import BlockingCall, Operation, Send
from ._transfers import UploadSource
from .errors import ServiceError
from .models import Video

# The most that one PATCH carries, so the most that is sent again through a proxy that buffers requests.
PART_BYTES = 16 * 2**20

_CHUNK_BYTES = 2**18
_MIN_COPY_BYTES_PER_SECOND = 10_000_000  # The service copies the file before it responds to the last PATCH.
_VERSION_HEADER = {"Tus-Resumable": "1.0.0"}


class ResumableUpload:
    """Uploads `source` over `connection`. `upload_id` is set once the upload exists."""

    upload_id: str

    def __init__(self, connection: Connection, source: UploadSource) -> None:
        self._connection = connection
        self._source = source

    @property
    def _path(self) -> str:
        return f"/v1/uploads/{self.upload_id}"

    def derive_key(self, idempotency_key: str) -> Operation[str]:
        """Combine `idempotency_key` with the content, so that it never resumes the upload of another file."""
        digest = hashlib.sha256(idempotency_key.encode() + b"\0")

        def hash_content() -> None:
            for chunk in self._read_chunks(0, self._source.size):
                digest.update(chunk)

        yield BlockingCall(hash_content)
        return digest.hexdigest()

    def send_file(self, idempotency_key: str) -> Operation[Video]:
        """Start or resume the upload with `idempotency_key`, and return its video."""
        try:
            return (yield from self._complete_upload(idempotency_key))
        except ServiceError as error:
            if error.status != HTTPStatus.NOT_FOUND or not hasattr(self, "upload_id"):
                raise
        # The upload has expired, or it finished earlier and its video has been deleted since.
        with suppress(ServiceError):
            yield from self._connection.send_request("DELETE", self._path, headers=_VERSION_HEADER)
        return (yield from self._complete_upload(idempotency_key))

    def _complete_upload(self, idempotency_key: str) -> Operation[Video]:
        headers = _VERSION_HEADER | {
            "Idempotency-Key": idempotency_key,
            "Upload-Length": str(self._source.size),
        }
        if self._source.name:
            headers["Upload-Metadata"] = f"filename {base64.b64encode(self._source.name.encode()).decode()}"
        response = yield from self._connection.send_request("POST", "/v1/uploads", headers=headers)
        self.upload_id = response.headers["Location"].rpartition("/")[2]
        offset = yield from self._fetch_offset()
        backoff = Backoff(self._connection.retry_seconds)
        while offset < self._source.size:
            previous_offset = offset
            result = yield self._create_patch(offset)
            if isinstance(result, httpx.Response) and result.is_success:
                offset = int(result.headers["Upload-Offset"])
            else:
                # A conflict means that the service stored more of an interrupted PATCH after the last HEAD.
                yield from self._connection.handle_failure(result, backoff, HTTPStatus.CONFLICT)
                offset = yield from self._fetch_offset()
            if offset > previous_offset:
                backoff = Backoff(self._connection.retry_seconds)
        self._source.seek(offset)
        self._source.report_progress()
        response = yield from self._connection.send_request("GET", f"{self._path}/video")
        return parse_response(Video, response)

    def _fetch_offset(self) -> Operation[int]:
        response = yield from self._connection.send_request("HEAD", self._path, headers=_VERSION_HEADER)
        return int(response.headers["Upload-Offset"])

    def _create_patch(self, offset: int) -> Send:
        size = self._source.size
        end = min(offset + PART_BYTES, size)
        headers = _VERSION_HEADER | {
            "Content-Type": "application/offset+octet-stream",
            "Content-Length": str(end - offset),
            "Upload-Offset": str(offset),
        }
        copy_seconds = size / _MIN_COPY_BYTES_PER_SECOND if end == size else 0
        timeout = create_timeout(READ_TIMEOUT_SECONDS + copy_seconds)
        options = {"method": "PATCH", "url": self._path, "headers": headers, "timeout": timeout}
        return Send(options, self._read_chunks(offset, end), self._source.report_progress)

    def _read_chunks(self, start: int, end: int) -> Iterator[bytes]:
        self._source.seek(start)
        while start < end:
            chunk = self._source.read(min(_CHUNK_BYTES, end - start))
            if not chunk:
                raise OSError(f"The file shrank from {self._source.size} to {start} bytes during its upload.")
            start += len(chunk)
            yield chunk
