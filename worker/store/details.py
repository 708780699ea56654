"""The user-supplied data of a video or a job: names, labels, URLs, metadata and the plan.

Each record has one immutable details file. In Redis, the append-only file would retain this data after a
delete, and a large plan would block the server's single thread.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, Field

from tracker.plan import Plan
from tracker.shapes import ProfileName
from worker.errors import FormatVersionError

_HEADER = b"keepsight details 2\n"


class Details(BaseModel):
    """A file of a header line and a line of JSON."""

    def encode(self) -> bytes:
        """Return the file's content."""
        return _HEADER + self.model_dump_json().encode() + b"\n"

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Parse `content` that `encode` returned."""
        if not content.startswith(_HEADER):
            raise FormatVersionError(
                "A later keepsight release stored this record. Upgrade this installation."
            )
        return cls.model_validate_json(content[len(_HEADER) : content.index(b"\n", len(_HEADER))])

    @abstractmethod
    def get_searchable_texts(self) -> list[str | None]:
        """Return the texts that a search query is matched against."""


class VideoDetails(Details):
    """The client's file name for a video."""

    name: str | None

    def get_searchable_texts(self) -> list[str | None]:
        """Return the name."""
        return [self.name]


class TargetOutline(BaseModel):
    """The fields of a target that summaries and searches need."""

    label: str | None
    class_name: str | None
    keyframe_frames: list[int]


class JobDetails(Details):
    """A job's request. The plan follows on a third line, and is served without being parsed."""

    video_name: str | None
    webhook_url: str | None
    metadata: dict[str, Any]
    profile: ProfileName
    targets: list[TargetOutline]
    plan_json: bytes = Field(b"", exclude=True)

    @classmethod
    def from_plan(
        cls,
        plan: Plan,
        video_name: str | None = None,
        webhook_url: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Self:
        """Create the details for `plan`, in which keyframe times are already resolved to frames."""
        return cls(
            video_name=video_name,
            webhook_url=webhook_url,
            metadata=metadata or {},
            profile=plan.profile,
            targets=[
                TargetOutline(label=target.label, class_name=target.class_, keyframe_frames=[*target.boxes])
                for target in plan.targets
            ],
            plan_json=plan.model_dump_json().encode(),
        )

    def encode(self) -> bytes:
        """Return the file's content."""
        return super().encode() + self.plan_json

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Parse `content` that `encode` returned."""
        details = super().decode(content)
        details.plan_json = content.rpartition(b"\n")[2]
        return details

    def copy_with_target_names(self, names: Sequence[tuple[str | None, str | None]]) -> Self:
        """Return a copy with one (label, class) of `names` for each target. This calls `parse_plan`."""
        plan = self.parse_plan()
        targets = [
            target.model_copy(update={"label": label, "class_": class_name})
            for target, (label, class_name) in zip(plan.targets, names, strict=True)
        ]
        plan = plan.model_copy(update={"targets": targets})
        return self.from_plan(plan, self.video_name, self.webhook_url, self.metadata)

    def parse_plan(self) -> Plan:
        """Parse the plan. The largest take seconds, so call this outside the event loop."""
        return Plan.model_validate_json(self.plan_json)

    def get_searchable_texts(self) -> list[str | None]:
        """Return the video's name, the profile, and the targets' classes and displayed labels."""
        labels = [target.label or f"Target {number}" for number, target in enumerate(self.targets, 1)]
        class_names = [target.class_name for target in self.targets]
        return [self.video_name, self.profile, *labels, *class_names]
