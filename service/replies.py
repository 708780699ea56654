"""The API's response models: those of `keepsight_client.models`, and those that only the server needs."""

from typing import Literal

from pydantic import BaseModel, Field

from keepsight_client.models import JobVideo as JobVideo
from keepsight_client.models import JobWithoutPlan as JobWithoutPlan
from keepsight_client.models import Profile as Profile
from keepsight_client.models import Profiles as Profiles
from keepsight_client.models import Progress as Progress
from keepsight_client.models import Rendering as Rendering
from keepsight_client.models import Timestamp
from keepsight_client.models import Video as Video
from keepsight_client.models import Webhook as Webhook
from tracker.plan import BoxFields, Plan
from tracker.shapes import State


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: this is the field for programs to test.")
    detail: str = Field(description="The cause, and what to change.")


class Job(JobWithoutPlan):
    """The tracking of some targets through one video."""

    plan: Plan = Field(description="Add `video_id` and it is the request for the same job.")


class WebhookEvent(BaseModel):
    """The body that is posted to a job's `webhook_url` when the job ends."""

    type: Literal["job.succeeded", "job.failed", "job.cancelled"]
    timestamp: Timestamp = Field(description="When the job ended.")
    data: Job


class Row(BaseModel):
    """One target on one frame."""

    frame: int
    time: float | None = Field(description="Seconds after frame 0. Null in a TIFF stack, which has no rate.")
    target: int = Field(description="The target's index in the plan, from 0.")
    box: BoxFields | None = Field(description="Null where the target is absent.")
    psr: float | None = Field(description="The peak-to-sidelobe ratio. Null on a keyframe, and where absent.")
    confidence: float = Field(ge=0, le=1)
    occluded: bool
    state: State
    passes_disagree: bool = Field(
        default=False,
        description="Present if tracking from the keyframes before and after gave different boxes.",
    )


class Paged(BaseModel):
    """One page of a list. It may be short, or empty, and still be followed by more."""

    next: str | None = Field(description="The URL of the next page. Null after the last page.")
    next_cursor: str | None = Field(default=None, description="The same position, to send as `cursor`.")


class Frames(Paged):
    """A page of a job's rows."""

    frames: list[Row]


class Jobs(Paged):
    """A page of jobs, newest first."""

    jobs: list[Job]


class Videos(Paged):
    """A page of videos, newest first."""

    videos: list[Video]


class Segmentation(BaseModel):
    """The object that some points select, in pixels from the frame's top-left corner."""

    box: BoxFields = Field(description="The bounding box of `polygons`, to use as a keyframe.")
    polygons: list[list[tuple[float, float]]] = Field(
        description="Outlines as [x, y] vertices, largest first."
    )
    score: float = Field(
        description="The predicted IoU. It is 0 if no object was found; `box` is then a guess."
    )


class Link(BaseModel):
    """A path and query that can be fetched with no key."""

    url: str


class Sample(BaseModel):
    """A generated sample clip, and a box on its frame 0."""

    url: str
    name: str
    box: BoxFields


class Health(BaseModel):
    """The result of a successful health check."""

    status: Literal["alive", "ready"]
