"""Stored videos, their frames as JPEGs, segmentation by clicks, and the sample clip."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Path, Query
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from service import replies
from service.api.bodies import parse_json_body, read_body
from service.api.dependencies import BackendDep, DecodersDep, OwnerDep, QuotaDep, RootPathDep, VideoDep
from service.api.openapi import describe_file_response, describe_request_body
from service.api.pagination import MAX_LIST_PAGE_SIZE, ListCursor, PageSize, link_next_page
from service.api.problems import describe_errors
from service.api.receiver import IdempotencyKey, ReceiverDep
from service.api.request_models import SegmentRequest, VideoRequest
from service.api.routing import create_router
from service.api.serialization import create_json_response, describe_video, encode_video_page
from service.errors import FrameNotFoundError
from tracker.errors import FrameOutOfRangeError
from tracker.plan import BoxFields
from tracker.prompts import check_points
from worker.store.records import VideoRecord

router = create_router("Videos")

_SAMPLE_PATH = "/v1/sample/video"

FramePath = Annotated[int, Path(ge=0, lt=2**31)]


@router.post(
    "/v1/videos",
    status_code=201,
    response_model=replies.Video,
    responses=describe_errors(400, 408, 413, 415, 507),
    # If JSON is listed too, some generators emit a client that sends only JSON, and so cannot upload.
    openapi_extra=describe_request_body(form=VideoRequest),
)
async def add_video(
    backend: BackendDep,
    owner: OwnerDep,
    root_path: RootPathDep,
    receiver: ReceiverDep,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Store a video for any number of jobs, until it is deleted. `video_url` may also be sent as JSON."""
    async with receiver:
        first_request = await receiver.find_first_request(backend.videos, idempotency_key)
        video_url = (await receiver.read_fields(VideoRequest, VideoRequest)).video_url
        receiver.check_single_source(video_url=video_url)
        if first_request:
            video = await receiver.get_first_result(backend.videos, first_request, video_url, [])
        else:
            new_video = await receiver.prepare_video(video_url)
            idempotency = receiver.create_idempotency(idempotency_key, video_url, [])
            video = await backend.videos.add(owner, new_video, idempotency)
    model = describe_video(video, await backend.videos.read_details(video))
    return create_json_response(model, 201, {"Location": f"{root_path}/v1/videos/{video.id}"})


@router.get("/v1/videos", response_model=replies.Videos)
async def list_videos(
    request: Request,
    backend: BackendDep,
    owner: OwnerDep,
    quota: QuotaDep,
    root_path: RootPathDep,
    q: Annotated[
        str | None, Query(max_length=255, description="Words in the video's name, or the start of its id.")
    ] = None,
    limit: PageSize = 100,
    cursor: ListCursor = None,
) -> Response:
    """Your videos, newest first."""
    async with quota.list_reads:
        videos, next_cursor = await backend.videos.list_page(
            owner, min(limit, MAX_LIST_PAGE_SIZE), int(cursor) if cursor else None, query=q
        )
        link = link_next_page(request, root_path, next_cursor)
        return create_json_response(await quota.run_in_thread(encode_video_page, videos, link))


@router.get("/v1/videos/{video_id}", responses=describe_errors(404))
async def get_video(backend: BackendDep, video: VideoDep) -> replies.Video:
    """One video's name, dimensions and frame rate."""
    return describe_video(video, await backend.videos.read_details(video))


@router.delete("/v1/videos/{video_id}", status_code=204, responses=describe_errors(404, 409))
async def delete_video(
    backend: BackendDep,
    owner: OwnerDep,
    video_id: str,
    cascade: Annotated[bool, Query(description="Also cancel and delete its jobs.")] = False,
) -> None:
    """Delete a video that no job refers to, or with `cascade` the video and all its jobs."""
    await backend.videos.delete(owner, video_id, cascade=cascade)


@router.get(
    "/v1/videos/{video_id}/frames/{frame}",
    operation_id="get_picture",  # Generated clients name their method after it.
    response_class=Response,
    responses=describe_file_response("image/jpeg") | describe_errors(404),
)
async def get_frame(
    request: Request,
    decoders: DecodersDep,
    quota: QuotaDep,
    video: VideoDep,
    frame: FramePath,
    max_size: Annotated[
        int | None, Query(ge=1, lt=2**31, description="Scale down to this longer side, for a thumbnail.")
    ] = None,
) -> Response:
    """One frame as a JPEG, upright and, without `max_size`, in the coordinate system of the boxes."""
    async with _queue_for_frame(request, quota.frame_reads, video, frame):
        jpeg = await decoders.read_jpeg(video.owner, video.id, frame, max_size)
    return Response(jpeg, 200, {"Cache-Control": "private, max-age=3600, immutable"}, "image/jpeg")


@router.post(
    "/v1/videos/{video_id}/frames/{frame}/segment",
    response_model=replies.Segmentation,
    responses=describe_errors(400, 404, 408, 413),
    openapi_extra=describe_request_body(json=SegmentRequest),
)
async def segment_frame(
    request: Request,
    backend: BackendDep,
    decoders: DecodersDep,
    quota: QuotaDep,
    video: VideoDep,
    frame: FramePath,
) -> Response:
    """The box and outline of the object at some points. It needs the SAM 2.1 model."""
    points = parse_json_body(SegmentRequest, await read_body(request, backend.settings)).points
    check_points(points, video.info.width, video.info.height)
    async with _queue_for_frame(request, quota.segmentations, video, frame):
        return create_json_response(await decoders.segment_points(video.owner, video.id, frame, points))


@asynccontextmanager
async def _queue_for_frame(
    request: Request, semaphore: asyncio.Semaphore, video: VideoRecord, frame: int
) -> AsyncIterator[None]:
    """Hold `semaphore` while the block decodes `frame` of `video`, unless `request` is abandoned first."""
    try:
        video.info.check_frame(frame)
        async with semaphore:
            if await request.is_disconnected():  # A client that scrubs or clicks again aborts its request.
                raise ClientDisconnect
            yield
    except FrameOutOfRangeError as error:
        raise FrameNotFoundError(str(error)) from None


@router.get("/v1/sample")
async def get_sample(decoders: DecodersDep, root_path: RootPathDep) -> replies.Sample:
    """The URL of a generated sample clip, and the box to submit with it."""
    box, _ = await decoders.get_sample()
    return replies.Sample(url=root_path + _SAMPLE_PATH, name="sample.mp4", box=BoxFields(**box._asdict()))


@router.get(_SAMPLE_PATH, response_class=Response, responses=describe_file_response("video/mp4"))
async def get_sample_video(decoders: DecodersDep) -> Response:
    """The sample clip."""
    _, clip = await decoders.get_sample()
    return Response(clip, media_type="video/mp4")
