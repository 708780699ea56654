"""Receives a request's video, by upload or from `video_url`, and recognises idempotent retries."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from typing import Annotated, TypeVar

import orjson
import xxhash
from fastapi import Depends, Header
from starlette.requests import Request

from service.api.bodies import (
    MAX_TEXT_BYTES,
    MultipartForm,
    batch_chunks,
    is_form,
    parse_json_body,
    read_body,
)
from service.api.dependencies import OwnerDep, Resources, ResourcesDep
from service.api.long_polling import cancel_on_disconnect
from service.api.quotas import LARGE_TEXT_BYTES, acquire_if_large
from service.api.request_models import VideoRequest
from service.errors import EmptyVideoError, InvalidRequestError, ShuttingDownError
from tracker.errors import UnreadableVideoError
from worker import downloads
from worker.errors import NotFoundError, UnavailableError
from worker.store.collection import Collection, DetailsType, IdempotencyRecord, RecordType, Staging
from worker.store.database import create_error
from worker.store.records import Idempotency
from worker.store.videos import NewVideo

IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="A retry of the request with this key returns the first result, and creates nothing.",
    ),
]
FormModel = TypeVar("FormModel", bound=VideoRequest)
JsonModel = TypeVar("JsonModel", bound=VideoRequest)

_MAX_NAME_LENGTH = 255
_WRITE_BATCH_BYTES = 2**20


class VideoReceiver(AsyncExitStack):
    """Reads the body of `request`. On exit, it removes a staged file that did not become a video.

    In its methods, `fingerprint_fields` are the parsed fields that, with the video, identify a request.
    """

    def __init__(self, request: Request, resources: Resources, owner: str) -> None:
        super().__init__()
        self._request = request
        self._resources = resources
        self._settings = resources.backend.settings
        self._owner = owner
        self._quota = resources.quotas[owner]
        self._staging: Staging | None = None
        self._video_name: str | None = None
        self._video_size = 0
        # Only requests of the same owner are compared, so the hash need not be cryptographic.
        self._content_hash = xxhash.xxh3_128()
        self._is_retry = False
        self._has_transfer_slot = False
        self.text_size = 0
        """The size in bytes of the body, excluding the video."""

    async def find_first_request(
        self, collection: Collection[RecordType, DetailsType], idempotency_key: str | None
    ) -> IdempotencyRecord | None:
        """Look up `idempotency_key` in `collection`. If it is there, the video is hashed but not stored."""
        first_request = await collection.get_idempotency_record(self._owner, idempotency_key)
        self._is_retry = first_request is not None
        return first_request

    async def read_fields(
        self, form_model: type[FormModel], json_model: type[JsonModel]
    ) -> FormModel | JsonModel:
        """Return the body's fields as `form_model` or `json_model`, and receive its file if it has one."""
        offload_if_large = self._quota.offload_if_large
        if is_form(self._request):
            form = MultipartForm(self._request, self._settings, form_model, self._record_text_size)
            if await form.skip_to_file():
                await offload_if_large(self.text_size, form.parse_fields)  # Fail before the file is read.
                await self.receive_video(form.file_chunks, form.file_name)
            await self.enter_async_context(acquire_if_large(self.text_size, self._quota.large_submissions))
            return await offload_if_large(self.text_size, form.parse_fields)
        body = await read_body(self._request, self._settings, MAX_TEXT_BYTES, self._record_text_size)
        await self.enter_async_context(acquire_if_large(self.text_size, self._quota.large_submissions))
        return await offload_if_large(self.text_size, parse_json_body, json_model, body)

    async def receive_video(self, chunks: AsyncIterator[bytes], name: str | None) -> None:
        """Stage `chunks` as the content of the video whose file name, on the client, is `name`."""
        self._video_name = name
        videos = self._resources.backend.videos
        await self._acquire_transfer_slot()
        if self._is_retry:
            async for _ in self._hash_and_batch(chunks):
                pass
        else:
            self._staging = await self.enter_async_context(videos.stage_files())
            await videos.write(self._staging, self._hash_and_batch(chunks))

    def check_single_source(self, **source_fields: str | None) -> None:
        """Raise unless the request has exactly one of an uploaded file and the `source_fields`."""
        # An HTML form sends an empty file with no name when none was chosen.
        has_file = bool(self._video_size or self._video_name)
        if has_file + sum(value is not None for value in source_fields.values()) != 1:
            raise InvalidRequestError(
                f"Give the video in exactly one way: as the file `video` (-F video=@clip.mp4), "
                f"or as `{'` or `'.join(source_fields)}`.",
            )

    async def prepare_video(self, video_url: str | None) -> NewVideo:
        """Download `video_url` unless it is None, then probe the staged file."""
        if video_url is not None:
            await self._download_video(video_url)
        if not (self._staging and self._video_size):
            raise EmptyVideoError("The video is empty: it has 0 bytes.")
        try:
            async with self._quota.probes:
                info = await self._resources.decoders.probe_video(self._owner, self._staging.id)
        except UnreadableVideoError as error:
            if self._video_name is None and self._video_size <= _MAX_NAME_LENGTH:
                raise UnreadableVideoError(f"{error} With curl, put @ before the file's name.") from None
            raise
        name = self._video_name[:_MAX_NAME_LENGTH] if self._video_name else None
        return NewVideo(self._staging, self._video_size, name, info)

    def create_idempotency(
        self, key: str | None, video_url: str | None, fingerprint_fields: list[object]
    ) -> Idempotency | None:
        """Return the fingerprints to store under the idempotency `key`, or None if there is no key."""
        if key is None:
            return None
        fingerprint = _compute_fingerprint(self._content_hash.hexdigest(), fingerprint_fields)
        url_fingerprint = video_url and _compute_fingerprint(video_url, fingerprint_fields)
        return Idempotency(key, fingerprint, url_fingerprint)

    async def get_first_result(
        self,
        collection: Collection[RecordType, DetailsType],
        first_request: IdempotencyRecord,
        video_url: str | None,
        fingerprint_fields: list[object],
    ) -> RecordType:
        """Return the record that `first_request` created in `collection`, or raise if this one differs."""
        url_fingerprint = video_url and _compute_fingerprint(video_url, fingerprint_fields)
        if not url_fingerprint or url_fingerprint != first_request.url_fingerprint:
            if video_url:  # It may be a newly signed URL of the same video.
                await self._download_video(video_url)
            fingerprint = _compute_fingerprint(self._content_hash.hexdigest(), fingerprint_fields)
            if fingerprint != first_request.fingerprint:
                raise create_error("idempotency")
        try:
            return await collection.get(self._owner, first_request.id)
        except NotFoundError:
            raise UnavailableError(
                "The record for this Idempotency-Key was deleted concurrently. Retry the request."
            ) from None

    async def _record_text_size(self, size: int) -> None:
        self.text_size = size
        if size >= LARGE_TEXT_BYTES:
            await self._acquire_transfer_slot()

    async def _acquire_transfer_slot(self) -> None:
        """Hold one slot until exit, for both the video and the text. This bounds the buffered memory."""
        if not self._has_transfer_slot:
            await self.enter_async_context(self._quota.transfers)
            self._has_transfer_slot = True

    async def _download_video(self, url: str) -> None:
        async with (
            cancel_on_disconnect(self._request, self._resources.shutdown_started),
            aclosing(downloads.download_video(self._settings, url)) as chunks,
        ):
            return await self.receive_video(chunks, downloads.get_file_name(url))
        raise ShuttingDownError  # Also reached after a disconnect, when the response is discarded.

    async def _hash_and_batch(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Count, hash and join `chunks`, since each write to the file store crosses threads."""
        async for batch in batch_chunks(chunks, _WRITE_BATCH_BYTES):
            self._content_hash.update(batch)
            self._video_size += len(batch)
            self._settings.check_video_size(self._video_size)
            yield batch


def _compute_fingerprint(video_hash_or_url: str, fingerprint_fields: list[object]) -> str:
    """Hash a request. Fingerprints are stored, so this must not change between releases."""
    return xxhash.xxh3_128_hexdigest(orjson.dumps([video_hash_or_url, *fingerprint_fields]))


async def _create_receiver(request: Request, resources: ResourcesDep, owner: OwnerDep) -> VideoReceiver:
    return VideoReceiver(request, resources, owner)


ReceiverDep = Annotated[VideoReceiver, Depends(_create_receiver)]
