"""The Redis records of videos, jobs and renderings: ids, numbers and states, but no user-supplied text."""

import hashlib
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel, Json

from keepsight_client.enums import Status as Status
from keepsight_client.enums import WebhookStatus as WebhookStatus
from keepsight_client.models import Failure as Failure
from tracker.errors import InvalidBoxError, KeepsightError
from tracker.exports.renderings import RenderOptions, TargetSpan
from tracker.shapes import ProfileName
from tracker.video.info import VideoInfo
from worker.errors import UploadIncompleteError

FORMAT_VERSION = 3


class Queue(StrEnum):
    """Which workers may claim a task: any, or those that have the `deep` profile's model."""

    GENERAL = "general"
    DEEP = "deep"


def make_failure(error: KeepsightError) -> Failure:
    """Copy the code and message of `error`, replacing a message that quotes the plan."""
    if isinstance(error, InvalidBoxError):
        return Failure(code=error.code, detail="A keyframe's box is outside the frame as it was decoded.")
    return Failure(code=error.code, detail=str(error))


class Record(BaseModel):
    """The fields of every record. `sequence` orders one owner's records.

    `details_revision` identifies the current details file, if the original has been replaced.
    """

    id: str
    owner: str
    sequence: int
    created_at: datetime
    details_size: int = 0
    details_revision: str | None = None

    @property
    def description_size(self) -> int:
        """The approximate size of the record's API representation, in bytes."""
        return self.details_size


class VideoRecord(Record):
    """A stored video of `size` bytes."""

    size: int
    info: Json[VideoInfo]


class UploadRecord(BaseModel):
    """A resumable upload that has `offset` of its `length` bytes, and a `video_id` once it is finished."""

    id: str
    owner: str
    length: int
    offset: int
    expires_at: datetime
    video_id: str | None = None

    def get_video_id(self) -> str:
        """Return `video_id`, or raise `UploadIncompleteError`."""
        if self.video_id is None:
            raise UploadIncompleteError(
                f"The upload has {self.offset} of {self.length} bytes, and no video yet. Resume it with HEAD."
            )
        return self.video_id


class TaskRecord(Record):
    """A unit of work that a worker performs under a lease."""

    status: Status
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: Json[Failure] | None = None
    attempts: int = 0
    frames_done: int = 0
    frames_total: int | None = None


class JobRecord(TaskRecord):
    """A tracking job. `edges`, which `SpanIndex` parses, is set when it ends.

    `settled_before` is the first frame whose rows are not finalized. One job at most has `owns_video` for a
    video that was uploaded with a job; deleting that job passes ownership to another, or deletes the video.
    """

    video_id: str
    owns_video: bool = False
    info: Json[VideoInfo]
    profile: ProfileName
    target_count: int
    damaged_packets: int = 0
    settled_before: int = 0
    chunks: int = 0
    checkpoint: str | None = None
    edges: str = ""
    has_overlap_edges: bool = False
    webhook_status: WebhookStatus | None = None
    webhook_attempts: int = 0

    @property
    def lacks_overlap_edges(self) -> bool:
        """Whether the job has ended with rows that have not been checked for overlapping targets."""
        return self.status.ended and self.target_count > 1 and self.chunks > 0 and not self.has_overlap_edges

    @property
    def description_size(self) -> int:
        """The approximate size of the job's API representation with its plan and summary, in bytes."""
        return self.details_size + 3 * len(self.edges)


class RenderingRecord(TaskRecord):
    """A video or a data set made from a job, whose id it has. It has a file once it has succeeded."""

    options: Json[RenderOptions]
    file: str | None = None
    size: int | None = None
    images: int = 0
    frames_left_out: int = 0
    frames_fully_blurred: int = 0
    fully_blurred_spans: Json[list[TargetSpan]] | None = None
    unblurred_spans: Json[list[TargetSpan]] | None = None


class Idempotency(NamedTuple):
    """A client's key, and digests of the fields that identify its request.

    `fingerprint` covers the video's content. `url_fingerprint` covers its `video_url` instead, so that a
    retry is recognised without fetching a URL that may have expired.
    """

    key: str
    fingerprint: str
    url_fingerprint: str | None = None


def get_idempotency_record_key(kind: str, owner: str, key: str) -> str:
    """Return the Redis key that records `owner`'s first request for a `kind` with the idempotency `key`."""
    return f"idempotency:{kind}:{hashlib.sha256(ascii((owner, key)).encode()).hexdigest()}"
