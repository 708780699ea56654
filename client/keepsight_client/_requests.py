"""Sending requests with retries, and converting responses to models and errors."""

from collections.abc import Mapping
from time import monotonic
from typing import IO, Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from ._steps import Operation, Send, Sleep
from ._transfers import UploadSource
from .errors import InvalidArgumentError, KeepsightError, ServiceError, ServiceUnreachableError
from .models import Failure

Model = TypeVar("Model", bound=BaseModel)

_TRANSIENT_STATUSES = {408, 429, 502, 503, 504}
_CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 120
_MIN_RETRY_DELAY_SECONDS = 0.1
_MAX_RETRY_DELAY_SECONDS = 3.2


class Backoff:
    """Exponential delays between attempts, until `retry_seconds` after the first failure."""

    def __init__(self, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        self._deadline: float | None = None
        self._delay = _MIN_RETRY_DELAY_SECONDS

    def wait_or_raise(self, error: KeepsightError, retry_after: str = "") -> Operation[None]:
        """Wait for the next delay or the `retry_after` header, or raise `error` at the deadline."""
        if self._deadline is None:
            self._deadline = monotonic() + self._retry_seconds
        delay = int(retry_after) if retry_after.isdecimal() else self._delay
        self._delay = min(2 * self._delay, _MAX_RETRY_DELAY_SECONDS)
        if monotonic() + delay > self._deadline:
            raise error
        yield Sleep(delay)


class Connection:
    """The address, key and retry policy of one client. `httpx_options` configure its httpx client."""

    def __init__(self, url: str, key: str | None, retry_seconds: float) -> None:
        key = (key or "").strip()
        for index, character in enumerate(key):
            if not (character.isascii() and character.isprintable()):
                raise InvalidArgumentError(
                    f"`key` contains an invalid character at index {index}; expected printable ASCII."
                )
        try:
            self._url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InvalidArgumentError(
                f"`url` is {url!r}; expected an address such as http://localhost:8000. {error}"
            ) from None
        self.retry_seconds = retry_seconds
        self.httpx_options: dict[str, Any] = {
            "base_url": self._url,
            "headers": {"Authorization": f"Bearer {key}"} if key else None,
            "limits": httpx.Limits(max_connections=None),
            "timeout": create_timeout(READ_TIMEOUT_SECONDS),
        }

    def send_request(
        self,
        method: str,
        url: str,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        fields: Mapping[str, Any] | None = None,
        upload: UploadSource | None = None,
        wait_seconds: float = 0,
        sink: IO[bytes] | None = None,
    ) -> Operation[httpx.Response]:
        """Send a request, again after each transient failure, and return its successful response.

        The body is `fields` as JSON, or with `upload` a form of both. `wait_seconds` makes it a long poll.
        The response's body replaces the contents of `sink`, if that is given.
        """
        headers = dict(headers or {})
        options: dict[str, Any] = {"method": method, "url": url, "params": query or None, "headers": headers}
        if wait_seconds:
            headers["Prefer"] = f"wait={wait_seconds:.3f}"
            options["timeout"] = create_timeout(READ_TIMEOUT_SECONDS + wait_seconds)
        if fields and "video_url" in fields:  # The service responds only after it has downloaded the video.
            options["timeout"] = create_timeout(None)
        form = _encode_form(fields or {}, upload) if upload else None
        if form:
            headers.update(form.headers)
        elif fields is not None:
            headers["Content-Type"] = "application/json"
            options["content"] = to_json(fields)
        backoff = Backoff(self.retry_seconds)
        is_retry = False
        while True:
            if sink:
                sink.seek(0)
                sink.truncate()
            if form and upload:
                upload.seek(0)
                assert isinstance(form.stream, httpx.SyncByteStream)
                result = yield Send(options, iter(form.stream), upload.report_progress)
            else:
                result = yield Send(options, sink=sink)
            if isinstance(result, httpx.Response):
                is_already_deleted = is_retry and method == "DELETE" and result.status_code == 404
                if result.is_success or is_already_deleted:
                    return result
            yield from self.handle_failure(result, backoff)
            is_retry = True

    def handle_failure(
        self, result: httpx.Response | httpx.TransportError, backoff: Backoff, *retried_statuses: int
    ) -> Operation[None]:
        """Wait before the next attempt if the failed `result` is transient, and otherwise raise its error.

        `retried_statuses` are transient for this request, in addition to those that always are.
        """
        if isinstance(result, httpx.TransportError):
            cause = str(result) or type(result).__name__
            yield from backoff.wait_or_raise(
                ServiceUnreachableError(f"Cannot reach keepsight at {self._url}: {cause}")
            )
        elif result.status_code in (*_TRANSIENT_STATUSES, *retried_statuses):
            yield from backoff.wait_or_raise(_parse_error(result), result.headers.get("retry-after", ""))
        else:
            raise _parse_error(result)


def create_timeout(read_seconds: float | None) -> httpx.Timeout:
    """Return timeouts that allow `read_seconds` of silence on a connection, or any time for None."""
    return httpx.Timeout(read_seconds, connect=_CONNECT_TIMEOUT_SECONDS)


def parse_response(model: type[Model], response: httpx.Response) -> Model:
    """Parse the body of `response` as `model`. Raises ServiceError if it has another shape."""
    try:
        return model.model_validate_json(response.content)
    except ValidationError as error:
        raise _create_unexpected_error(response) from error


def _encode_form(fields: Mapping[str, Any], upload: UploadSource) -> httpx.Request:
    """Return a request whose headers and stream are a form of `upload` and `fields`."""
    texts = {
        name: to_json(value) if isinstance(value, list | dict) else value for name, value in fields.items()
    }
    files: Any = {"video": (upload.name, upload)}
    return httpx.Request("POST", "/", data=texts, files=files)


def _parse_error(response: httpx.Response) -> ServiceError:
    if response.headers.get("content-type") != "application/problem+json":
        return _create_unexpected_error(response)
    if (
        response.request.method == "HEAD"
    ):  # Only an upload is requested this way, and the response has no body.
        message = f"Cannot resume the upload: {response.status_code} {response.reason_phrase}."
        return ServiceError(response.status_code, "upload_failed", message)
    problem = parse_response(Failure, response)
    return ServiceError(response.status_code, problem.code, problem.detail)


def _create_unexpected_error(response: httpx.Response) -> ServiceError:
    message = (
        f"{response.url} responded with {response.status_code} {response.reason_phrase} "
        "and a body that is not keepsight's."
    )
    return ServiceError(response.status_code, "unexpected_reply", message)
