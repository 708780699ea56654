"""The methods of both clients, as operations. The clients reuse their signatures and docstrings."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from ._requests import Connection, Model, parse_response
from ._steps import Operation, Page, Result
from ._transfers import File, ProgressCallback, UploadSource, open_upload, save_download
from ._tus import PART_BYTES, ResumableUpload
from .enums import Direction, ProfileName, Status
from .errors import InvalidArgumentError, JobFailedError, ServiceError
from .models import Job, Profile, Profiles, Rendering, Segmentation, Video, VideoReference
from .plan import Box, Keyframe, Target
from .rows import Row

_MAX_POLL_SECONDS = 30
_ROWS_PER_PAGE = 10_000


class _PageResponse(BaseModel, extra="allow"):
    next_cursor: str | None


class Operations:
    """The API's calls on one `connection`. Each is safe to retry."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def upload(
        self,
        path: File | None = None,
        *,
        video_url: str | None = None,
        idempotency_key: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Operation[Video]:
        """Store a video to run any number of jobs on: a path or a binary file object, or else `video_url`.

        `on_progress` is called with the bytes sent and the file's size. Calls with one `idempotency_key`
        store one video.
        """
        fields = _drop_none(video_url=video_url)
        with ExitStack() as stack:
            source = None if path is None else (yield from open_upload(stack, path, on_progress))
            if source and source.size > PART_BYTES and video_url is None:
                _, video = yield from self._upload_resumably(source, "video", idempotency_key)
                return video
            return (yield from self._create(Video, "/v1/videos", fields, source, idempotency_key))

    def submit(
        self,
        video: File | VideoReference | None = None,
        box: Sequence[float] | None = None,
        *,
        video_url: str | None = None,
        frame: int | None = None,
        time: float | None = None,
        label: str | None = None,
        class_: str | None = None,
        targets: Sequence[BaseModel | Mapping[str, Any]] = (),
        profile: ProfileName | None = None,
        direction: Direction | None = None,
        start_frame: int | None = None,
        end_frame: int | None = None,
        hindsight: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
        webhook_url: str | None = None,
        idempotency_key: str | None = None,
        on_progress: ProgressCallback | None = None,
        wait: int = 0,
    ) -> Operation[Job]:
        """Start a job, and return it when it has ended or after `wait` seconds.

        `video` is a path, a binary file object or an uploaded video; `video_url` replaces it. The first
        target is `box` (x, y, width, height in pixels) on `frame` or at `time` in seconds, with `label` and
        `class_`. `targets` adds others, as `Target` or as JSON objects. `idempotency_key` and `on_progress`
        are as in `upload`, and the other parameters are the fields of `POST /v1/jobs`.
        """
        if box is not None:
            keyframe = Keyframe(frame=frame, time=time, box=_parse_box(box))
            targets = [Target(label=label, class_=class_, keyframes=[keyframe]), *targets]
        fields = _drop_none(
            video_url=video_url,
            targets=[target if isinstance(target, BaseModel) else dict(target) for target in targets],
            profile=profile,
            direction=direction,
            start_frame=start_frame,
            end_frame=end_frame,
            hindsight=hindsight,
            metadata=None if metadata is None else dict(metadata),
            webhook_url=webhook_url,
        )
        if isinstance(video, VideoReference):
            fields["video_id"] = video.id
            video = None
        with ExitStack() as stack:
            source = None if video is None else (yield from open_upload(stack, video, on_progress))
            if source and source.size > PART_BYTES and video_url is None:
                return (yield from self._submit_large_file(source, fields, idempotency_key, wait))
            return (yield from self._create(Job, "/v1/jobs", fields, source, idempotency_key, wait))

    def job(self, job_id: str) -> Operation[Job]:
        """Return the current state of the job `job_id`."""
        return self._fetch(Job, "GET", _build_path("jobs", job_id))

    def wait(self, job_id: str, timeout: float | None = None) -> Operation[Job]:
        """Return the job `job_id` once it has ended, or raise TimeoutError after `timeout` seconds."""
        deadline = monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = max(0, min(deadline - monotonic(), _MAX_POLL_SECONDS))
            job = yield from self._fetch(Job, "GET", _build_path("jobs", job_id), wait_seconds=seconds)
            if job.status.ended:
                return job
            if monotonic() >= deadline:
                raise TimeoutError(f"The job {job_id} is still {job.status} after {timeout:g} s.")

    def rows(
        self,
        job_id: str,
        *,
        start_frame: int | None = None,
        end_frame: int | None = None,
        target: int | None = None,
    ) -> Operation[Page[Row]]:
        """Yield the rows of the job `job_id` by frame and then target, as they become final.

        `start_frame`, `end_frame` (inclusive) and `target` filter them. If the job fails or is cancelled,
        JobFailedError is raised after the rows that it has.
        """

        def check_job() -> Operation[Page[Row]]:
            _check_succeeded((yield from self.job(job_id)))
            return Page([], None)

        query = _drop_none(limit=_ROWS_PER_PAGE, start_frame=start_frame, end_frame=end_frame, target=target)
        path = _build_path("jobs", job_id, "frames")
        return self._fetch_page(path, query, Row.from_json, _MAX_POLL_SECONDS, check_job())

    def export(
        self, job_id: str, format: str, destination: File, *, target: int | None = None, partial: bool = False
    ) -> Operation[None]:
        """Wait for the job `job_id`, and save its result in `format` to a path or a binary file object.

        `target` selects one target. A failed or cancelled job raises JobFailedError unless `partial`.
        """
        job = yield from self.wait(job_id)
        if not partial:
            _check_succeeded(job)
        query = _drop_none(format=format, target=target)
        yield from self._download(_build_path("jobs", job_id, "export"), query, destination)

    def overlay(
        self,
        job_id: str,
        destination: File,
        *,
        style: str | None = None,
        padding: float | None = None,
        target: int | Sequence[int] | None = None,
        shape: str | None = None,
        fill: str | None = None,
        aspect: str | None = None,
        height: int | None = None,
        audio: bool | None = None,
    ) -> Operation[Rendering]:
        """Wait for the job `job_id`, and save an MP4 to a path or a binary file object.

        `style` is `boxes`, `blur` or `crop`. `target` is the one that a crop follows, or those that a blur
        covers. The other parameters are the query of `POST …/overlay`.
        """
        if isinstance(target, Sequence):
            target = list(target)
            if not target:  # An empty list would vanish from the query, and select all targets.
                raise InvalidArgumentError("`target` is empty. Give at least one index, or omit it.")
        query = _drop_none(
            style=style,
            padding=padding,
            target=target,
            shape=shape,
            fill=fill,
            aspect=aspect,
            height=height,
            audio=audio,
        )
        return self._render(job_id, "overlay", query, destination)

    def dataset(
        self,
        job_id: str,
        format: str,
        destination: File,
        *,
        every: int | None = None,
        masks: bool | None = None,
    ) -> Operation[Rendering]:
        """Wait for the job `job_id`, and save a zip of `every` Nth frame to a path or a binary file object.

        `format` is `yolo` or `coco`, and `masks` labels each object with a mask. The result counts the images
        and the frames left out.
        """
        return self._render(
            job_id, "dataset", _drop_none(format=format, every=every, masks=masks), destination
        )

    def picture(self, video_id: str, frame: int) -> Operation[bytes]:
        """Return `frame` of the video `video_id` as a JPEG, whose pixels are the boxes' coordinates."""
        path = _build_path("videos", video_id, "frames", str(frame))
        response = yield from self._connection.send_request("GET", path)
        return response.content

    def segment(
        self,
        video_id: str,
        frame: int,
        points: Sequence[tuple[float, float]],
        negative_points: Sequence[tuple[float, float]] = (),
    ) -> Operation[Segmentation]:
        """Return the object on `frame` of the video `video_id` at `points` but not at `negative_points`.

        Each point is (x, y) in pixels. The result's `box` can be passed to `submit`.
        """
        prompt = [{"x": float(x), "y": float(y), "positive": True} for x, y in points]
        prompt += [{"x": float(x), "y": float(y), "positive": False} for x, y in negative_points]
        path = _build_path("videos", video_id, "frames", str(frame), "segment")
        return self._fetch(Segmentation, "POST", path, fields={"points": prompt})

    def jobs(
        self, status: Status | None = None, *, video_id: str | None = None, q: str | None = None
    ) -> Operation[Page[Job]]:
        """Yield the jobs with `status` and `video_id`, newest first. `q` searches names and labels."""
        return self._fetch_page(
            "/v1/jobs", _drop_none(status=status, video_id=video_id, q=q), Job.model_validate
        )

    def video(self, video_id: str) -> Operation[Video]:
        """Return the description of the video `video_id`."""
        return self._fetch(Video, "GET", _build_path("videos", video_id))

    def videos(self, *, q: str | None = None) -> Operation[Page[Video]]:
        """Yield the videos whose name contains `q`, newest first."""
        return self._fetch_page("/v1/videos", _drop_none(q=q), Video.model_validate)

    def profiles(self) -> Operation[list[Profile]]:
        """Return the profiles, each with whether the service can run it now."""
        response = yield from self._fetch(Profiles, "GET", "/v1/profiles")
        return response.profiles

    def cancel(self, job_id: str) -> Operation[Job]:
        """Stop the job `job_id`, and keep its rows."""
        return self._fetch(Job, "POST", _build_path("jobs", job_id, "cancel"))

    def delete(self, job_id: str) -> Operation[None]:
        """Delete the job `job_id` and its rows, and its video if that was sent with it."""
        yield from self._connection.send_request("DELETE", _build_path("jobs", job_id))

    def delete_video(self, video_id: str, *, cascade: bool = False) -> Operation[None]:
        """Delete the video `video_id`. One that has jobs needs `cascade`, which deletes them too."""
        query = {"cascade": True} if cascade else None
        yield from self._connection.send_request("DELETE", _build_path("videos", video_id), query=query)

    def _fetch(self, model: type[Model], method: str, path: str, **options: Any) -> Operation[Model]:
        response = yield from self._connection.send_request(method, path, **options)
        return parse_response(model, response)

    def _create(
        self,
        model: type[Model],
        path: str,
        fields: dict[str, Any],
        source: UploadSource | None,
        idempotency_key: str | None,
        wait_seconds: float = 0,
    ) -> Operation[Model]:
        """POST `fields` to `path`, with `source` if there is one, and create at most one resource."""
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        return self._fetch(
            model, "POST", path, headers=headers, fields=fields, upload=source, wait_seconds=wait_seconds
        )

    def _upload_resumably(
        self, source: UploadSource, key_scope: str, idempotency_key: str | None
    ) -> Operation[tuple[str, Video]]:
        """Return the upload's id and its video. As in the API, jobs and videos have separate keys."""
        upload = ResumableUpload(self._connection, source)
        if idempotency_key:
            upload_key = yield from upload.derive_key(f"{key_scope} {idempotency_key}")
        else:
            upload_key = str(uuid.uuid4())
        video = yield from upload.send_file(upload_key)
        return upload.upload_id, video

    def _submit_large_file(
        self, source: UploadSource, fields: dict[str, Any], idempotency_key: str | None, wait_seconds: float
    ) -> Operation[Job]:
        """Upload `source` and create its job. As with a form, the video is kept only if the job uses it."""
        upload_id, video = yield from self._upload_resumably(source, "job", idempotency_key)
        fields = fields | {"upload_id": upload_id}
        try:
            job = yield from self._create(Job, "/v1/jobs", fields, None, idempotency_key, wait_seconds)
        except ServiceError:
            with suppress(ServiceError):
                yield from self.delete_video(video.id)
            raise
        if job.video.id != video.id:  # `idempotency_key` matched a job that was made from an earlier upload.
            yield from self.delete_video(video.id)
        return job

    def _fetch_page(
        self,
        path: str,
        query: dict[str, Any],
        parse_item: Callable[[Any], Result],
        wait_seconds: float = 0,
        final_operation: Operation[Page[Result]] | None = None,
    ) -> Operation[Page[Result]]:
        """Fetch a page of the list at `path`. `final_operation` follows the last page."""
        page = yield from self._fetch(_PageResponse, "GET", path, query=query, wait_seconds=wait_seconds)
        list_name = path.rpartition("/")[2]
        items = list(map(parse_item, getattr(page, list_name)))
        if page.next_cursor is None:
            return Page(items, final_operation)
        next_query = query | {"cursor": page.next_cursor}
        return Page(items, self._fetch_page(path, next_query, parse_item, wait_seconds, final_operation))

    def _render(
        self, job_id: str, kind: str, query: dict[str, Any], destination: File
    ) -> Operation[Rendering]:
        yield from self.wait(job_id)
        path = _build_path("jobs", job_id, kind)
        rendering = yield from self._fetch(Rendering, "POST", path, query=query)
        while not rendering.status.ended:
            rendering = yield from self._fetch(
                Rendering, "GET", f"{path}/status", query=query, wait_seconds=_MAX_POLL_SECONDS
            )
        yield from self._download(path, query, destination)
        return rendering

    def _download(self, path: str, query: dict[str, Any], destination: File) -> Operation[object]:
        return save_download(
            destination, lambda sink: self._connection.send_request("GET", path, query=query, sink=sink)
        )


def _build_path(*segments: str) -> str:
    return "/".join(["/v1", *(quote(segment, safe="") for segment in segments)])


def _drop_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _parse_box(values: Sequence[float]) -> Box:
    try:
        return Box(*map(float, values))
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            f"`box` is {values!r}; expected four numbers: x, y, width, height."
        ) from None


def _check_succeeded(job: Job) -> None:
    if job.error:
        raise JobFailedError(job.error.code, f"The job {job.id} failed: {job.error.detail}")
    if job.status is Status.CANCELLED:
        raise JobFailedError("job_cancelled", f"The job {job.id} was cancelled.")
