"""Pydantic models of the request bodies, as multipart forms and as JSON."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
)

from service.api.bodies import parse_json, validate_fields
from service.errors import InvalidRequestError
from tracker.plan import Direction, FrameNumber, Name, Plan, Seconds, parse_box
from tracker.prompts import PromptPoint
from tracker.shapes import Box, ProfileName

_MAX_METADATA_BYTES = 16 * 2**10
_MAX_METADATA_DEPTH = 32
_METADATA_DESCRIPTION = "Your own data: a JSON object of up to 16 KiB, returned with the job and its webhook."


def _get_children(json_value: object) -> Iterable[object]:
    if isinstance(json_value, dict):
        return json_value.values()
    return json_value if isinstance(json_value, list) else ()


def _check_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    values_at_depth: list[Any] = [metadata]
    for _ in range(_MAX_METADATA_DEPTH):
        values_at_depth = [child for value in values_at_depth for child in _get_children(value)]
    if values_at_depth:
        raise InvalidRequestError(f"metadata is nested more than {_MAX_METADATA_DEPTH} levels deep.")
    try:
        size = len(json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode())
    except ValueError:
        raise InvalidRequestError("metadata contains NaN, an infinity or text that is not Unicode.") from None
    if size > _MAX_METADATA_BYTES:
        raise InvalidRequestError(f"metadata has {size} bytes, and the limit is {_MAX_METADATA_BYTES}.")
    return metadata


Url = Annotated[str, Field(min_length=1, max_length=8192)]
Metadata = Annotated[dict[str, Any], AfterValidator(_check_metadata)]
MetadataText = Annotated[
    Metadata,
    BeforeValidator(lambda text: parse_json(text, "The field `metadata`")),
    WithJsonSchema({"type": "string"}),
]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LinkRequest(_Request):
    """The path and query to sign."""

    url: Url = Field(description="A path under /v1/ with its query, with or without the root path.")


class SegmentRequest(_Request):
    """Points on the object, and optionally negative points off it."""

    points: list[PromptPoint] = Field(fail_fast=True)


class TargetNames(_Request):
    """A target's new names. A field that is omitted keeps its value, and null removes it."""

    label: Name | None = None
    class_: Name | None = Field(None, alias="class")

    def merge_names(self, label: str | None, class_name: str | None) -> tuple[str | None, str | None]:
        """Return the new label and class of a target that now has `label` and `class_name`."""
        names = {"label": label, "class_": class_name} | self.model_dump(exclude_unset=True)
        return names["label"], names["class_"]


class RenameRequest(_Request):
    """One entry for each of the job's targets, in order."""

    targets: list[TargetNames] = Field(fail_fast=True)


class VideoRequest(_Request):
    """The file `video`, or a `video_url`."""

    video_url: Url | None = Field(
        None, description="A URL to download the video from. The operator must have allowed its host."
    )


class _JobFields(VideoRequest):
    video_id: str | None = Field(None, min_length=1, max_length=200, description="From `POST /v1/videos`.")
    upload_id: str | None = Field(
        None, min_length=1, max_length=200, description="A finished upload, whose video the job then owns."
    )
    webhook_url: Url | None = Field(
        None, description="Receives a POST when the job ends. The operator must have allowed its host."
    )


class JobRequest(Plan, _JobFields):
    """A plan, and one of `video_id`, `upload_id` and `video_url`."""

    metadata: Metadata | None = Field(None, description=_METADATA_DESCRIPTION)

    def build_plan(self) -> Plan:
        """Return the fields that are the plan."""
        return Plan.model_construct(**{name: getattr(self, name) for name in Plan.model_fields})


class JobForm(_JobFields):
    """One of `video`, `video_id`, `upload_id` and `video_url`, and one of `box` and `targets`."""

    box: Annotated[Box, PlainValidator(parse_box, json_schema_input_type=str)] | None = Field(
        None, description="x,y,width,height in pixels from the top-left corner, such as 90,190,64,88."
    )
    frame: FrameNumber | None = Field(
        None, description="The frame that `box` refers to. By default, frame 0."
    )
    time: Seconds | None = Field(None, description="Instead of `frame`: seconds after frame 0.")
    label: str | None = Field(None, description="A name for the box's target.")
    class_: str | None = Field(
        None, alias="class", description="The object class, for exports. By default, the label."
    )
    targets: str | None = Field(None, description="The `targets` of a JSON request, as JSON text.")
    profile: ProfileName | None = None
    direction: Direction | None = None
    start_frame: FrameNumber | None = None
    end_frame: FrameNumber | None = None
    hindsight: bool | None = None
    metadata: MetadataText | None = Field(None, description=_METADATA_DESCRIPTION)

    def build_plan(self) -> Plan:
        """Build the plan that the fields describe."""
        options = self.model_dump(include=set(Plan.model_fields), exclude_none=True)
        return validate_fields(Plan, options | {"targets": self._build_targets()})

    def _build_targets(self) -> Any:
        if self.targets is not None:
            if self.model_fields_set & {"box", "frame", "time", "label", "class_"}:
                raise InvalidRequestError(
                    "Send `targets`, or `box` with its `frame`, `time`, `label` and `class`; not both."
                )
            return parse_json(self.targets, "The field `targets`")
        if self.box is None:
            raise InvalidRequestError(
                "The field `box` is missing. Specify the target: -F box=x,y,width,height."
            )
        keyframe = {"frame": self.frame, "time": self.time, "box": self.box}
        return [{"label": self.label, "class": self.class_, "keyframes": [keyframe]}]
