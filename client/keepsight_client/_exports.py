"""The package's public names."""

from .async_client import AsyncClient
from .enums import Direction, ProfileName, ReviewReason, State, Status, WebhookStatus
from .errors import (
    InvalidArgumentError,
    JobFailedError,
    KeepsightError,
    ServiceError,
    ServiceUnreachableError,
)
from .models import (
    Failure,
    Job,
    JobVideo,
    Profile,
    Progress,
    Rendering,
    ReviewSpan,
    Segmentation,
    Span,
    TargetSpan,
    TargetSummary,
    Video,
    VideoReference,
    Webhook,
)
from .plan import Box, Keyframe, Plan, Target
from .rows import Row
from .sync_client import Client

__all__ = [
    "AsyncClient",
    "Box",
    "Client",
    "Direction",
    "Failure",
    "InvalidArgumentError",
    "Job",
    "JobFailedError",
    "JobVideo",
    "KeepsightError",
    "Keyframe",
    "Plan",
    "Profile",
    "ProfileName",
    "Progress",
    "Rendering",
    "ReviewReason",
    "ReviewSpan",
    "Row",
    "Segmentation",
    "ServiceError",
    "ServiceUnreachableError",
    "Span",
    "State",
    "Status",
    "Target",
    "TargetSpan",
    "TargetSummary",
    "Video",
    "VideoReference",
    "Webhook",
    "WebhookStatus",
]
