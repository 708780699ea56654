"""The API's response models. The server builds its responses and its OpenAPI document from these."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from .enums import ProfileName, ReviewReason, Status, WebhookStatus
from .plan import Box, Plan


def _format_time(timestamp: datetime) -> str:
    """Format `timestamp` with a fixed width, so that timestamps sort lexicographically."""
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


Timestamp = Annotated[datetime, PlainSerializer(_format_time, when_used="json")]


class Failure(BaseModel):
    """Why a job or a rendering failed."""

    code: str
    detail: str


class Span(BaseModel):
    """A range of frames, both ends included."""

    start_frame: int
    end_frame: int


class ReviewSpan(Span):
    """A range of frames whose rows are not flagged as hidden but may be wrong."""

    reason: ReviewReason = Field(
        default="low_confidence",
        description="`target_overlap`: the box coincides with that of a target that it was apart from. "
        "`pass_disagreement`: tracking from the keyframes before and after gave different boxes. "
        "Where several reasons apply, the first of these is given.",
    )


class TargetSpan(Span):
    """A range of one target's frames, with both ends inclusive."""

    target: int


class TargetSummary(BaseModel):
    """How many rows a target has, where it was hidden, and where it may be wrong."""

    target: int
    label: str | None
    frames: int = 0
    hidden_frames: int = 0
    hidden_spans: list[Span] = Field(default=[], description="Where it is occluded, lost or absent.")
    review_spans: list[ReviewSpan] = Field(
        default=[],
        description="Rows that are not flagged but may be wrong. The spans are sorted and disjoint.",
    )


class VideoProperties(BaseModel):
    """A video as displayed: after rotation and mirroring, before any pixel-aspect stretch."""

    model_config = ConfigDict(frozen=True)

    width: int
    height: int
    fps: float | None = Field(default=None, description="The average frame rate. Null for an image sequence.")
    frame_count: int | None = Field(default=None, description="Null until known.")
    duration: float | None = Field(default=None, description="In seconds. Null if the file declares none.")
    pixel_aspect: float = Field(
        default=1.0, description="The displayed width of a pixel divided by its height."
    )
    codec: str | None = None
    truncated: bool = Field(default=False, description="Whether the end of the file is missing.")


class VideoReference(VideoProperties):
    """A stored video, as displayed: after rotation and mirroring, before pixel-aspect scaling."""

    id: str
    name: str | None = Field(description="The client's file name. It is never used as a path.")


class JobVideo(VideoReference):
    """The video that a job runs on."""

    sent_with_job: bool = Field(default=False, description="If true, the video is deleted with its last job.")


class Video(VideoReference):
    """An uploaded video, as displayed: after rotation and mirroring, before pixel-aspect scaling."""

    size: int = Field(description="In bytes.")
    created_at: Timestamp


class Progress(BaseModel):
    """The progress of a job or a rendering."""

    frames_done: int
    frames_total: int | None = Field(description="Null until known.")


class Webhook(BaseModel):
    """A job's webhook URL and its delivery status."""

    url: str
    status: WebhookStatus
    attempts: int


class JobWithoutPlan(BaseModel):
    """A job without its plan, which may be megabytes long and is served as it was stored."""

    id: str
    status: Status
    profile: ProfileName
    video: JobVideo
    progress: Progress
    created_at: Timestamp
    started_at: Timestamp | None
    finished_at: Timestamp | None
    error: Failure | None
    damaged_packets: int = Field(description="Packets that could not be decoded and were skipped.")
    summary: list[TargetSummary] | None = Field(description="One for each target, once the job has ended.")
    webhook: Webhook | None
    metadata: dict[str, Any] = Field(default={}, description="The caller's own data, as it was sent.")


class Job(JobWithoutPlan):
    """The tracking of some targets through one video."""

    plan: Plan


class Rendering(BaseModel):
    """A video or a data set that is made from a job's rows."""

    status: Status
    progress: Progress
    error: Failure | None
    url: str | None = Field(description="The file's URL, once the rendering has succeeded.")
    images: int | None = Field(default=None, description="The number of frames in a finished data set.")
    frames_left_out: int | None = Field(
        default=None, description="The number of sampled frames omitted for an occluded or uncertain target."
    )
    frames_fully_blurred: int | None = Field(
        default=None, description="The number of frames that a finished blur covers entirely."
    )
    fully_blurred_spans: list[TargetSpan] | None = Field(
        default=None, description="Those frames, by the target whose position was unknown."
    )
    unblurred_spans: list[TargetSpan] | None = Field(
        default=None, description="The frames on which a finished blur does not cover a target."
    )


class Segmentation(BaseModel):
    """The object that a click selected: its `box`, its outlines, and the predicted IoU, or 0 for none."""

    box: Box
    polygons: list[list[tuple[float, float]]]
    score: float


class Profile(BaseModel):
    """A profile, and whether this service can run it now."""

    name: ProfileName
    available: bool
    max_targets: int = Field(description="The maximum number of targets in a job.")
    detail: str | None = Field(description="What the operator must do, if it is not available.")


class Profiles(BaseModel):
    """Every profile."""

    profiles: list[Profile]
