"""Resumable uploads by tus 1.0, with the extensions creation, expiration and termination.

A client takes `Upload-Offset == Upload-Length` as success, so no response says that until the video exists.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from email.utils import formatdate
from typing import Annotated

from fastapi import Depends, Header
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from service import replies
from service.api.bodies import batch_chunks, get_content_length, get_media_type, iter_body
from service.api.dependencies import BackendDep, OwnerDep, QuotaDep, Resources, ResourcesDep, RootPathDep
from service.api.problems import ERRORS_BY_STATUS, describe_errors
from service.api.receiver import IdempotencyKey, ReceiverDep, VideoReceiver
from service.api.routing import create_router
from service.api.serialization import describe_video
from service.api.tus import TUS_VERSION, UPLOADS_PATH, parse_file_name
from service.errors import (
    EmptyVideoError,
    RequestTooLargeError,
    UnsupportedMediaTypeError,
    UnsupportedTusVersionError,
    UploadStalledError,
)
from worker.errors import FileMissingError
from worker.settings import Settings
from worker.store.database import create_error
from worker.store.records import Idempotency, UploadRecord

router = create_router("Uploads")

_UPLOAD_PATH = f"{UPLOADS_PATH}/{{upload_id}}"
_PATCH_MEDIA_TYPE = "application/offset+octet-stream"
_PART_BYTES = 8 * 2**20  # At most this much is sent again after an API process is killed.
_INVALID_VIDEO_ERRORS = (*ERRORS_BY_STATUS[413], *ERRORS_BY_STATUS[422])


async def _check_version(tus_resumable: Annotated[str | None, Header(examples=[TUS_VERSION])] = None) -> None:
    if tus_resumable != TUS_VERSION:
        raise UnsupportedTusVersionError(f"Send the header `Tus-Resumable: {TUS_VERSION}`.")


async def _get_upload(backend: BackendDep, owner: OwnerDep, upload_id: str) -> UploadRecord:
    return await backend.uploads.get(owner, upload_id)


_VERSION_CHECK = [Depends(_check_version)]
UploadDep = Annotated[UploadRecord, Depends(_get_upload)]


@router.options(UPLOADS_PATH, status_code=204)
async def get_upload_capabilities(backend: BackendDep) -> Response:
    """The tus version, extensions and maximum size, as headers."""
    max_size = int(backend.settings.max_video_bytes)
    return Response(
        None, 204, {"Tus-Extension": "creation,expiration,termination", "Tus-Max-Size": f"{max_size}"}
    )


@router.post(
    UPLOADS_PATH,
    status_code=201,
    dependencies=_VERSION_CHECK,
    response_class=Response,
    responses=describe_errors(412, 413, 507),
)
async def create_upload(
    backend: BackendDep,
    owner: OwnerDep,
    root_path: RootPathDep,
    upload_length: Annotated[int, Header(ge=0, description="The file's size in bytes.")],
    upload_metadata: Annotated[str, Header(max_length=4096, description="`filename BASE64`")] = "",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Start a resumable upload, whose URL is in `Location`. Use a tus client."""
    if not upload_length:
        raise EmptyVideoError("The video is empty: Upload-Length is 0.")
    file_name = parse_file_name(upload_metadata)
    idempotency = None
    if idempotency_key:
        fingerprint = hashlib.sha256(f"{upload_length} {file_name}".encode()).hexdigest()
        idempotency = Idempotency(idempotency_key, fingerprint)
    upload = await backend.uploads.create(owner, upload_length, upload_metadata, idempotency)
    location = f"{root_path}{UPLOADS_PATH}/{upload.id}"
    return Response(None, 201, {"Location": location, "Upload-Expires": _format_expiry(upload)})


@router.head(
    _UPLOAD_PATH,
    dependencies=_VERSION_CHECK,
    response_class=Response,
    responses=describe_errors(404, 412, 507),
)
async def get_upload_offset(resources: ResourcesDep, receiver: ReceiverDep, upload: UploadDep) -> Response:
    """The number of bytes stored so far, in `Upload-Offset`."""
    upload = await _finish_if_complete(resources, receiver, upload)
    headers = _describe_progress(upload) | {"Upload-Length": str(upload.length), "Cache-Control": "no-store"}
    if not upload.video_id:
        with suppress(FileMissingError):  # Another request has just finished or deleted it.
            if metadata := await resources.backend.uploads.read_metadata(upload):
                headers["Upload-Metadata"] = metadata
    return Response(None, 200, headers)


@router.patch(
    _UPLOAD_PATH,
    status_code=204,
    dependencies=_VERSION_CHECK,
    responses=describe_errors(400, 404, 408, 409, 412, 413, 415, 507),
)
async def append_to_upload(
    request: Request,
    resources: ResourcesDep,
    quota: QuotaDep,
    receiver: ReceiverDep,
    upload: UploadDep,
    upload_offset: Annotated[int, Header(ge=0)],
) -> Response:
    """Append the body, of type `application/offset+octet-stream`. The last byte creates the video."""
    if get_media_type(request) != _PATCH_MEDIA_TYPE:
        raise UnsupportedMediaTypeError(f"The body's Content-Type must be {_PATCH_MEDIA_TYPE}.")
    if upload_offset != upload.offset:
        raise create_error("offset_mismatch")
    _check_remaining_length(upload, get_content_length(request))
    async with quota.transfers:
        async for part in _iter_parts(request, resources.backend.settings):
            _check_remaining_length(upload, len(part))
            upload = await resources.backend.uploads.append(upload, part)
    upload = await _finish_if_complete(resources, receiver, upload)
    return Response(None, 204, _describe_progress(upload))


@router.delete(
    _UPLOAD_PATH, status_code=204, dependencies=_VERSION_CHECK, responses=describe_errors(404, 412)
)
async def delete_upload(backend: BackendDep, upload: UploadDep) -> None:
    """Discard the upload. If it is finished, its video stays."""
    await backend.uploads.delete(upload)


@router.get(f"{_UPLOAD_PATH}/video", responses=describe_errors(404, 409))
async def get_upload_video(backend: BackendDep, upload: UploadDep) -> replies.Video:
    """The video that a finished upload created."""
    video = await backend.videos.get(upload.owner, upload.get_video_id())
    return describe_video(video, await backend.videos.read_details(video))


async def _iter_parts(request: Request, settings: Settings) -> AsyncIterator[bytes]:
    """Yield the body in parts. If it is interrupted, yield what has arrived and then raise."""
    interruption: Exception | None = None

    async def iter_received_chunks() -> AsyncIterator[bytes]:
        nonlocal interruption
        try:
            async for chunk in iter_body(request, settings):
                yield chunk
        except (ClientDisconnect, UploadStalledError) as error:
            interruption = error

    async for part in batch_chunks(iter_received_chunks(), _PART_BYTES):
        yield part
    if interruption:
        raise interruption


async def _finish_if_complete(
    resources: Resources, receiver: VideoReceiver, upload: UploadRecord
) -> UploadRecord:
    """Create the video if `upload` has all its bytes. An upload that is not a valid video is deleted."""
    if upload.offset < upload.length or upload.video_id:
        return upload
    uploads = resources.backend.uploads
    # A client that times out while a large file is joined retries, and must not start a second copy.
    lock = resources.upload_locks.setdefault(upload.id, asyncio.Lock())
    async with lock, receiver:
        upload = await uploads.get(upload.owner, upload.id)
        if upload.video_id:
            return upload
        try:
            file_name = parse_file_name(await uploads.read_metadata(upload))
            await receiver.receive_video(uploads.iter_parts(upload), file_name)
            return await uploads.finish(upload, await receiver.prepare_video(None))
        except FileMissingError:
            upload = await uploads.get(upload.owner, upload.id)
            if upload.video_id:  # Another API process finished first, and removed the parts.
                return upload
            raise
        except _INVALID_VIDEO_ERRORS:
            await uploads.delete(upload)
            raise


def _check_remaining_length(upload: UploadRecord, size: int) -> None:
    if upload.offset + size > upload.length:
        raise RequestTooLargeError(
            f"The body extends past the upload's Upload-Length of {upload.length} bytes."
        )


def _describe_progress(upload: UploadRecord) -> dict[str, str]:
    return {"Upload-Offset": str(upload.offset), "Upload-Expires": _format_expiry(upload)}


def _format_expiry(upload: UploadRecord) -> str:
    return formatdate(upload.expires_at.timestamp(), usegmt=True)
