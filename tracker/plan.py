"""What to track: the targets, their keyframes, the range of frames and the direction."""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from keepsight_client.enums import Direction as Direction
from tracker.errors import InvalidBoxError, InvalidPlanError
from tracker.shapes import Box, ProfileName
from tracker.video.info import VideoInfo

VIDEO_END = 2**31  # Represents the last frame, and is greater than any frame number.
FrameNumber = Annotated[int, Field(ge=0, le=VIDEO_END - 1)]
Name = Annotated[str, Field(max_length=200)]
Seconds = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]


def parse_box(text: str) -> Box:
    """Parse `text` as x, y, width and height: `1,2,3,4`, `1 2 3 4`, `[1, 2, 3, 4]` or `(1, 2, 3, 4)`."""
    try:
        x, y, width, height = map(float, re.split(r"\s*[,;]\s*|\s+", text.strip("[]()\"' \t\r\n")))
    except ValueError:
        raise InvalidBoxError(
            f"The box {text[:80]!r} must be four numbers, x,y,width,height, such as 120,80,64,48."
        ) from None
    box = Box(x, y, width, height)
    box.check()
    return box


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True)


_ModelT = TypeVar("_ModelT", bound=_Model)


class BoxFields(_Model):
    """A rectangle in pixels from the top-left corner of the frame as displayed."""

    x: float
    y: float
    width: float = Field(json_schema_extra={"exclusiveMinimum": 0})
    height: float = Field(json_schema_extra={"exclusiveMinimum": 0})


def _validate_box(value: object) -> Box:
    fields = BoxFields.model_validate(value._asdict() if isinstance(value, Box) else value)
    box = Box(fields.x, fields.y, fields.width, fields.height)
    box.check()
    return box


BoxField = Annotated[
    Box,
    PlainValidator(_validate_box, json_schema_input_type=BoxFields),
    PlainSerializer(lambda box: BoxFields(**box._asdict()), return_type=BoxFields),
]


def _is_none(value: object) -> bool:
    return value is None


class Keyframe(_Model):
    """A target's box on one frame, or the start of a range of frames on which it is absent."""

    frame: FrameNumber | None = Field(
        default=None, exclude_if=_is_none, description="By default the frame displayed at `time`, or else 0."
    )
    time: Seconds | None = Field(
        default=None,
        exclude_if=_is_none,
        description="Seconds after frame 0, instead of `frame`. A job's plan has both.",
    )
    box: BoxField | None = Field(
        description="Null means not here: the target is absent up to `end_frame`, or else the next keyframe."
    )
    end_frame: FrameNumber | None = Field(
        default=None,
        exclude_if=_is_none,
        description="With a null `box`: the last absent frame. After it, the target is searched for again.",
    )

    @model_validator(mode="before")
    @classmethod
    def _default_to_frame_0(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("frame") is None and fields.get("time") is None:
            return fields | {"frame": 0}
        return fields

    @model_validator(mode="after")
    def _check_end_frame(self) -> Self:
        if self.end_frame is None:
            return self
        if self.box:
            raise InvalidPlanError(
                f'A keyframe has both a box and end_frame ({self.end_frame}), which is only for "not here". '
                "To stop tracking there, set the target's end_frame."
            )
        if self.frame is not None and self.end_frame < self.frame:
            raise InvalidPlanError(
                f'"Not here" has end_frame {self.end_frame}, which is before its frame, {self.frame}.'
            )
        return self

    def resolve(self, frame_at: Callable[[float], int]) -> "Keyframe":
        """Return the keyframe with `frame` set to `frame_at(time)`. Raise if `frame` has another value."""
        if self.time is None:
            return self
        frame = frame_at(self.time)
        if self.frame not in (None, frame):
            raise InvalidPlanError(
                f"A keyframe has frame {self.frame} and time {self.time:g}, which is frame {frame}. "
                "Give one of the two."
            )
        return _validate_model(Keyframe, dict(self) | {"frame": frame})

    def check_against(self, video: VideoInfo) -> None:
        """Raise if the box or the frame is outside `video`."""
        if self.box:
            self.box.check_inside(video.width, video.height)
        if self.frame is not None:
            video.check_frame(self.frame)


class Target(_Model):
    """One object to follow. It may have its own direction, and its own range within the plan's."""

    label: Name | None = None
    class_: Name | None = Field(
        default=None,
        validation_alias="class",
        serialization_alias="class",
        exclude_if=_is_none,
        description="The kind of object, for exports that have classes. By default, the label.",
    )
    direction: Direction | None = Field(default=None, exclude_if=_is_none)
    start_frame: FrameNumber | None = Field(default=None, exclude_if=_is_none)
    end_frame: FrameNumber | None = Field(default=None, exclude_if=_is_none)
    keyframes: list[Keyframe] = Field(min_length=1, fail_fast=True)

    @field_validator("keyframes")
    @classmethod
    def _sort_keyframes(cls, keyframes: list[Keyframe]) -> list[Keyframe]:
        if not any(keyframe.box for keyframe in keyframes):
            raise InvalidPlanError('A target has only "not here" keyframes. Give it one with a box.')
        ordered = sorted(keyframes, key=lambda keyframe: (keyframe.frame is None, keyframe.frame or 0))
        for earlier, later in pairwise(ordered):
            if later.frame is not None and earlier.frame == later.frame:
                raise InvalidPlanError(f"A target has two keyframes on frame {later.frame}. Keep one.")
            if later.frame is not None and earlier.end_frame is not None and earlier.end_frame >= later.frame:
                raise InvalidPlanError(
                    f'"Not here" on frames {earlier.frame} to {earlier.end_frame} includes the keyframe on '
                    f"frame {later.frame}. Remove that keyframe, or end the range before it."
                )
        return ordered

    @property
    def class_name(self) -> str | None:
        """The class, which defaults to the label."""
        return self.class_ or self.label

    @property
    def boxes(self) -> dict[int, Box | None]:
        """The keyframes' boxes by frame, in order. Keyframes with an unresolved `time` are omitted."""
        return {keyframe.frame: keyframe.box for keyframe in self.keyframes if keyframe.frame is not None}


class Extent(NamedTuple):
    """The first and last frames on which a target has rows. `last` is `VIDEO_END` if nothing limits it."""

    first: int
    last: int


class Plan(_Model):
    """Everything that determines a result, apart from the video."""

    profile: ProfileName = "standard"
    direction: Direction = Field(
        default="forward", description="Which way to track beyond each target's keyframes."
    )
    start_frame: FrameNumber = 0
    end_frame: FrameNumber | None = Field(
        default=None, description="Inclusive. By default, the video's last frame."
    )
    hindsight: bool | None = Field(
        default=None, description="Let later frames improve earlier rows. On by default, except for `paper`."
    )
    targets: list[Target] = Field(min_length=1, fail_fast=True)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for target in self.targets:
            start, end = self.get_frame_range(target)
            if end < start:
                raise InvalidPlanError(f"end_frame ({end}) must not be before start_frame ({start}).")
            for frame in target.boxes:
                if frame < start:
                    raise InvalidPlanError(
                        f"The keyframe on frame {frame} is before start_frame ({start}). "
                        "Say which frame the box was drawn on, or widen the range."
                    )
                if frame > end:
                    raise InvalidPlanError(
                        f"The keyframe on frame {frame} is after end_frame ({end}). "
                        "Remove it, or widen the range."
                    )
        return self

    def get_frame_range(self, target: Target) -> tuple[int, int]:
        """Return the first and last frames that are in both the plan's range and the target's."""
        ends = (end for end in (self.end_frame, target.end_frame) if end is not None)
        return max(self.start_frame, target.start_frame or 0), min(ends, default=VIDEO_END)

    @property
    def keyframes(self) -> list[Keyframe]:
        """The keyframes of all targets."""
        return [keyframe for target in self.targets for keyframe in target.keyframes]

    @property
    def times(self) -> list[float]:
        """The distinct `time` values of the keyframes, in order."""
        return sorted({keyframe.time for keyframe in self.keyframes if keyframe.time is not None})

    def resolve(self, frame_at: Callable[[float], int]) -> "Plan":
        """Return the plan with a frame on every keyframe. `frame_at` maps seconds to a frame number."""
        frames = {time: frame_at(time) for time in self.times}
        if not frames:
            return self
        targets = [
            dict(target)
            | {"keyframes": [keyframe.resolve(frames.__getitem__) for keyframe in target.keyframes]}
            for target in self.targets
        ]
        return parse_plan(dict(self) | {"targets": targets})

    def get_extent(self, index: int) -> Extent:
        """Return the frames on which the target at `index` of a resolved plan has rows."""
        target = self.targets[index]
        start, end = self.get_frame_range(target)
        direction = target.direction or self.direction
        if direction == "forward":
            start = min(target.boxes)
        elif direction == "backward":
            end = min(end, target.keyframes[-1].end_frame or max(target.boxes))
        return Extent(start, end)

    def get_absent_ranges(self, index: int) -> list[range]:
        """Return the sorted ranges of frames on which the target at `index` of a resolved plan is absent."""
        target = self.targets[index]
        frames = [*target.boxes, self.get_extent(index).last + 1]
        return [
            range(
                frame, next_frame if keyframe.end_frame is None else min(keyframe.end_frame + 1, next_frame)
            )
            for keyframe, (frame, next_frame) in zip(target.keyframes, pairwise(frames), strict=True)
            if keyframe.box is None
        ]

    def count_frames_in_range(self, video: VideoInfo) -> int | None:
        """Count the video's frames that are in the range, if that is known."""
        ends = [video.frame_count, None if self.end_frame is None else self.end_frame + 1]
        return min((end - self.start_frame for end in ends if end is not None), default=None)

    def check_against(self, video: VideoInfo) -> None:
        """Raise if a keyframe is outside `video`. An `end_frame` past its last frame is accepted."""
        for keyframe in self.keyframes:
            keyframe.check_against(video)


def parse_plan(fields: Mapping[str, Any]) -> Plan:
    """Validate a plan's `fields`, and raise the first error as an `InvalidPlanError`."""
    return _validate_model(Plan, fields)


def _validate_model(model: type[_ModelT], fields: Mapping[str, Any]) -> _ModelT:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidPlanError(describe_first_error(error)) from None


def describe_first_error(error: ValidationError) -> str:
    """Describe the first of `error`'s errors: our validator's message, or else the field and pydantic's."""
    details = error.errors()[0]
    field_path = ".".join(map(str, details["loc"]))
    return str(details.get("ctx", {}).get("error") or f"{field_path}: {details['msg']}.")
