"""Streaming parsers for request bodies, with size limits. An upload is never buffered whole."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from typing import Generic, TypeVar

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from service.api.problems import convert_validation_errors
from service.errors import (
    InvalidRequestError,
    MalformedRequestError,
    RequestTooLargeError,
    UnsupportedMediaTypeError,
    UploadStalledError,
)
from worker.settings import Settings

FORM_MEDIA_TYPE = "multipart/form-data"
JSON_MEDIA_TYPE = "application/json"
FILE_FIELD = "video"
MAX_TEXT_BYTES = 8 * 2**20
_MAX_SMALL_BODY_BYTES = 64 * 2**10
# Far more than any request model has. Pydantic would report each of a million unknown fields.
_MAX_FIELD_COUNT = 100

Model = TypeVar("Model", bound=BaseModel)
TextCallback = Callable[[int], Awaitable[None]]
"""Awaited with the total bytes of text received so far. Reading pauses until it returns."""


def get_media_type(request: Request) -> str:
    """Return the Content-Type of `request` without its parameters, or "" if it has none."""
    media_type: str = parse_options_header(request.headers.get("content-type", ""))[0]
    return media_type


def is_form(request: Request) -> bool:
    """Return True if the body of `request` is a multipart form and False if it is JSON. Raise otherwise."""
    media_type = get_media_type(request)
    if media_type not in (FORM_MEDIA_TYPE, JSON_MEDIA_TYPE):
        raise UnsupportedMediaTypeError(
            f"The body's Content-Type is {media_type[:80] or 'missing'}. Send {FORM_MEDIA_TYPE}, as "
            f"`curl -F video=@clip.mp4` does, or {JSON_MEDIA_TYPE}, as `curl --json @request.json` does.",
        )
    return media_type == FORM_MEDIA_TYPE


def get_content_length(request: Request) -> int:
    """Return the Content-Length of `request`, or 0 if it has none."""
    return int(request.headers.get("content-length", 0))


async def iter_body(request: Request, settings: Settings) -> AsyncIterator[bytes]:
    """Yield the chunks of the body of `request`. Raise if none arrives for `settings.stall_seconds`."""
    stream = request.stream()
    while True:
        try:
            async with asyncio.timeout(settings.stall_seconds):
                chunk = await anext(stream, b"")
        except TimeoutError:
            raise UploadStalledError(
                f"No part of the body arrived for {settings.stall_seconds:g} s (KEEPSIGHT_STALL_SECONDS).",
            ) from None
        if not chunk:
            return
        yield chunk


async def batch_chunks(chunks: AsyncIterator[bytes], min_size: int) -> AsyncIterator[bytes]:
    """Join `chunks` into batches of at least `min_size` bytes. The last may be shorter, but not empty."""
    batch: list[bytes] = []
    batch_size = 0
    async for chunk in chunks:
        batch.append(chunk)
        batch_size += len(chunk)
        if batch_size >= min_size:
            yield b"".join(batch)
            batch = []
            batch_size = 0
    if batch_size:
        yield b"".join(batch)


async def read_body(
    request: Request,
    settings: Settings,
    max_bytes: int = _MAX_SMALL_BODY_BYTES,
    on_text: TextCallback | None = None,
) -> bytearray:
    """Return the whole body of `request`, of at most `max_bytes`, calling `on_text` after each chunk."""
    _check_text_size(get_content_length(request), max_bytes)
    body = bytearray()
    async for chunk in iter_body(request, settings):
        body += chunk
        _check_text_size(len(body), max_bytes)
        if on_text:
            await on_text(len(body))
    return body


def parse_json(text: str | bytearray, source_name: str) -> object:
    """Parse `text`, rejecting duplicate keys. Error messages refer to it as `source_name`."""
    try:
        return json.loads(text, object_pairs_hook=_build_object)
    except (ValueError, RecursionError) as error:
        raise MalformedRequestError(f"{source_name} is not valid JSON: {error}.") from None


def validate_fields(model: type[Model], fields: object) -> Model:
    """Validate `fields` against `model`, and raise all validation errors as one `KeepsightError`."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise convert_validation_errors(error.errors(include_url=False, include_input=False)) from None


def parse_json_body(model: type[Model], body: bytearray) -> Model:
    """Parse `body` as JSON and validate it against `model`."""
    return validate_fields(model, parse_json(body, "The body"))


class MultipartForm(Generic[Model]):
    """The multipart body of `request`: one file, with the text fields of `model` before or after it."""

    def __init__(
        self, request: Request, settings: Settings, model: type[Model], on_text: TextCallback
    ) -> None:
        settings.check_video_size(get_content_length(request) - MAX_TEXT_BYTES)
        self._model = model
        self._on_text = on_text
        self._text_fields: dict[str, bytearray] = {}
        self.file_name: str | None = None
        self.file_chunks = self._parse_body(request, settings)
        """The file's content. Exhausting it also reads the fields that follow the file."""

    async def skip_to_file(self) -> bool:
        """Read up to the start of the file, or to the end of the body. Return whether there is a file."""
        return await anext(self.file_chunks, None) is not None

    def parse_fields(self) -> Model:
        """Validate and return the text fields that have been read so far."""
        texts = {
            name: text.decode("utf-8-sig", "replace").strip() for name, text in self._text_fields.items()
        }
        # An HTML form also sends the inputs that were left blank.
        return validate_fields(self._model, {name: text for name, text in texts.items() if text})

    async def _parse_body(self, request: Request, settings: Settings) -> AsyncIterator[bytes]:
        """Collect the text fields. Yield b"" at the start of the file, and then its chunks."""
        boundary = parse_options_header(request.headers["content-type"])[1].get("boundary", "")
        text_size = 0
        try:
            # Latin-1 accepts any bytes, so a file name in a legacy encoding does not fail the upload.
            with PushMultipartParser(boundary, header_charset="latin-1") as parser:
                async for chunk in iter_body(request, settings):
                    for event in parser.parse(chunk):
                        if isinstance(event, MultipartSegment):
                            name = self._start_field(event)
                            event = b""
                        if event is not None and name == FILE_FIELD:
                            yield event
                        elif event:
                            self._text_fields[name] += event
                            text_size += len(event)
                            _check_text_size(text_size, MAX_TEXT_BYTES)
                            await self._on_text(text_size)
        except MultipartError as error:
            raise MalformedRequestError(f"The body is not a multipart form: {error}.") from None

    def _start_field(self, segment: MultipartSegment) -> str:
        name = segment.name or ""
        known_names = [FILE_FIELD, *(field.alias or key for key, field in self._model.model_fields.items())]
        if name not in known_names:
            raise InvalidRequestError(
                f"There is no field {name[:80]!r}. The fields are {', '.join(known_names)}."
            )
        _check_not_duplicate(name, self._text_fields)
        self._text_fields[name] = bytearray()
        if name == FILE_FIELD and segment.filename is not None:
            self.file_name = segment.filename.encode("latin-1").decode(errors="replace")
        return name


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(pairs) > _MAX_FIELD_COUNT:
        raise InvalidRequestError(f"An object has {len(pairs)} fields, and the limit is {_MAX_FIELD_COUNT}.")
    fields: dict[str, object] = {}
    for name, value in pairs:
        _check_not_duplicate(name, fields)
        fields[name] = value
    return fields


def _check_not_duplicate(name: str, seen_names: Container[str]) -> None:
    if name in seen_names:
        raise InvalidRequestError(f"The field {name[:80]!r} was sent twice. Send it once.")


def _check_text_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise RequestTooLargeError(
            f"The body, excluding any video, exceeds the limit of {max_bytes:,} bytes."
        )
