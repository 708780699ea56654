"""The API's enumerations, which the server imports too."""

from enum import StrEnum
from typing import Literal

ProfileName = Literal["paper", "standard", "accurate", "deep"]


Direction = Literal["forward", "backward", "both"]


ReviewReason = Literal["low_confidence", "target_overlap", "pass_disagreement"]


WebhookStatus = Literal["pending", "retrying", "delivered", "abandoned"]


class Status(StrEnum):
    """The lifecycle state of a job or a rendering."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        """Whether the status is final."""
        return self not in (Status.QUEUED, Status.RUNNING)


class State(StrEnum):
    """Where a row's box comes from. An absent target, which the user said is not there, has none."""

    # Stored rows refer to a state by its index, so the order must not change.
    KEYFRAME = "keyframe"
    TRACKED = "tracked"
    OCCLUDED = "occluded"
    LOST = "lost"
    ABSENT = "absent"

    @property
    def hidden(self) -> bool:
        """Whether the target is not visible, which rows report as `occluded`."""
        return self in _HIDDEN_STATES


_HIDDEN_STATES = frozenset({State.OCCLUDED, State.LOST, State.ABSENT})
