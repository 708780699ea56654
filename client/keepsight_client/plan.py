"""A job's plan, as the client sends and receives it.

These models keep unknown fields and check only types. The service validates a plan, so that a client can work
with a later version of it.
"""

from typing import Any, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_serializer,
)

from .enums import Direction, ProfileName


class Box(NamedTuple):
    """A rectangle in pixels from the top-left corner of the frame as displayed."""

    x: float
    y: float
    width: float
    height: float


class _PlanModel(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, populate_by_name=True)


class _SparsePlanModel(_PlanModel):
    """Serializes as the API does: with `class` for `class_`, and with no null field but `label` and `box`."""

    @model_serializer(mode="wrap")
    def _serialize_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {
            name.removesuffix("_"): value
            for name, value in serialize(self).items()
            if value is not None or name in ("label", "box")
        }


class Keyframe(_SparsePlanModel):
    """A target's `box` on `frame`, or at `time` in seconds.

    With `box=None`, the target is absent from there through `end_frame`, or else until its next keyframe.
    """

    frame: int | None = None
    time: float | None = None
    box: Box | None
    end_frame: int | None = None

    @field_serializer("box")
    def _serialize_box(self, box: Box | None) -> dict[str, float] | None:
        return None if box is None else box._asdict()


class Target(_SparsePlanModel):
    """One object to track. It may have its own direction, and its own range within the plan's."""

    label: str | None = None
    class_: str | None = Field(default=None, validation_alias="class")
    direction: Direction | None = None
    start_frame: int | None = None
    end_frame: int | None = None
    keyframes: list[Keyframe]


class Plan(_PlanModel):
    """Everything that determines a job's rows. `submit(video, **dict(plan))` submits it again."""

    profile: ProfileName = "standard"
    direction: Direction = "forward"
    start_frame: int = 0
    end_frame: int | None = None
    hindsight: bool | None = None
    targets: list[Target]
