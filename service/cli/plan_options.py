"""The options of `keepsight track` that define its plan."""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from service.cli.commands.options import add_hindsight_option
from tracker.errors import FrameOutOfRangeError, InvalidPlanError
from tracker.plan import VIDEO_END, Direction, Keyframe, Plan, describe_first_error, parse_box, parse_plan
from tracker.prompts import PromptPoint
from tracker.shapes import Box, ProfileName

BoxLookup = Callable[[int, list[PromptPoint]], Box]
"""Returns the box of the object that points select on a frame."""

_PLAN_OPTIONS = ("profile", "direction", "start_frame", "end_frame", "hindsight")
_REQUEST_FIELDS = ("video_id", "video_url", "webhook_url", "metadata")  # In a job request but not its plan.
_FRAME_OR_TIME = re.compile(r"\s*(?:(?P<frame>\d+)|(?P<time>\d*\.?\d+)\s*s)\s*")
_RANGE_SEPARATOR = re.compile("[-\N{EN DASH}]")


class _TargetOption(argparse.Action):
    """Collects, in order, the options whose meaning depends on which `--box` they follow."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: Any = None) -> None:
        namespace.target_options = [*namespace.target_options, (self.dest, values)]


def add_plan_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `build_plan` reads to `parser`."""
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # So that `--box -5,0,40,40` is not an option.
    parser.set_defaults(target_options=[])
    group = parser.add_argument_group(
        "targets",
        "Each --box or --click is a target, which the options after it describe. WHEN is a frame, or 1.5s.",
    )
    for name, value_type, metavar, help_text in (
        ("--box", str, "X,Y,W,H", "in pixels from the top-left corner"),
        ("--click", str, "X,Y", "instead of --box: a point on the object. Needs the model"),
        ("--include", str, "X,Y", "after --click: another point on the object; repeatable"),
        ("--exclude", str, "X,Y", "after --click: a point that is not on it; repeatable"),
        ("--frame", int, "N", "the frame that it was drawn on (default: 0)"),
        ("--time", float, "SECONDS", "instead of --frame"),
        ("--keyframe", str, "WHEN:X,Y,W,H", "its box on another frame"),
        ("--not-here", str, "WHEN[-WHEN]", "it is absent in this range, or else until its next keyframe"),
        ("--label", str, "TEXT", "its name in exports and on the overlay"),
        ("--class", str, "TEXT", "its class in data sets and exports (default: the label)"),
    ):
        group.add_argument(name, action=_TargetOption, type=value_type, metavar=metavar, help=help_text)
    group.add_argument("--plan", type=Path, metavar="FILE", help="a job as JSON, as POST /v1/jobs takes it")

    group = parser.add_argument_group("tracking")
    group.add_argument("--profile", choices=get_args(ProfileName), help="default: standard")
    group.add_argument("--direction", choices=get_args(Direction), help="default: forward")
    group.add_argument("--start-frame", type=int, metavar="N", help="default: 0")
    group.add_argument("--end-frame", type=int, metavar="N", help="inclusive; default: the last")
    add_hindsight_option(group)


def build_plan(
    arguments: argparse.Namespace, find_frame: Callable[[float], int], find_box: BoxLookup
) -> Plan:
    """Build the plan from `--plan` and the options that override it.

    `find_frame` resolves its times, and `find_box` its clicks.
    """
    fields = _read_plan_file(arguments.plan) if arguments.plan else {}
    fields |= {name: value for name in _PLAN_OPTIONS if (value := getattr(arguments, name)) is not None}
    if arguments.target_options:
        if "targets" in fields:
            raise InvalidPlanError("The plan has its own targets. Give them there or with --box, not both.")
        fields["targets"] = _build_targets(arguments.target_options, find_frame)
        for target in fields["targets"]:
            keyframe = target["keyframes"][0]
            if points := target.pop("points", None):
                keyframe["box"] = find_box(_resolve_frame(keyframe, find_frame), points)
    if "targets" not in fields:
        raise InvalidPlanError("Specify a target with --box X,Y,W,H, such as --box 120,80,64,48.")
    return parse_plan(fields).resolve(find_frame)


def _read_plan_file(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise InvalidPlanError(f"The plan {path} is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise InvalidPlanError(f'The plan {path} must be a JSON object, such as {{"targets": [...]}}.')
    return {name: value for name, value in fields.items() if name not in _REQUEST_FIELDS}


def _build_targets(
    options: list[tuple[str, Any]], find_frame: Callable[[float], int]
) -> list[dict[str, Any]]:
    """Options before the first `--box` describe it, but a `--frame` or `--time` there applies to all."""
    first_box_index = next(
        (index for index, (option, _) in enumerate(options) if option in ("box", "click")), 0
    )
    leading_options = options[:first_box_index]
    defaults = {option: value for option, value in leading_options if option in ("frame", "time")}
    ordered_options = [
        options[first_box_index],
        *((option, value) for option, value in leading_options if option not in defaults),
        *options[first_box_index + 1 :],
    ]
    targets: list[dict[str, Any]] = []
    for option, value in ordered_options:
        if option == "box":
            targets.append({"keyframes": [{"box": parse_box(value)}]})
        elif option == "click":
            targets.append({"keyframes": [{"box": None}], "points": [_parse_point(option, value)]})
        elif option in ("include", "exclude"):
            if not targets or "points" not in targets[-1]:
                raise InvalidPlanError(f"--{option} refines a click. Put it after --click X,Y.")
            targets[-1]["points"].append(_parse_point(option, value))
        elif not targets:
            name = option.replace("_", "-")
            raise InvalidPlanError(f"--{name} describes a target. Give one with --box X,Y,W,H.")
        elif option in ("label", "class"):
            targets[-1][option] = value
        elif option in ("frame", "time"):
            targets[-1]["keyframes"][0][option] = value
        elif option == "keyframe":
            targets[-1]["keyframes"].append(_parse_keyframe(value))
        else:
            targets[-1]["keyframes"].append(_parse_absence(value, find_frame))
    for target in targets:
        first_keyframe = target["keyframes"][0]
        if first_keyframe.keys() == {"box"}:
            first_keyframe |= defaults
    return targets


def _resolve_frame(keyframe_fields: dict[str, Any], find_frame: Callable[[float], int]) -> int:
    try:
        return Keyframe.model_validate(keyframe_fields).resolve(find_frame).frame or 0
    except ValidationError as error:
        raise InvalidPlanError(describe_first_error(error)) from None


def _parse_point(option: str, text: str) -> PromptPoint:
    try:
        x, y = map(float, re.split(r"\s*,\s*|\s+", text.strip("[]() ")))
        return PromptPoint(x=x, y=y, positive=option != "exclude")
    except ValueError:
        raise InvalidPlanError(f"--{option} takes two numbers, X,Y, such as 120,80, not {text!r}.") from None


def _parse_keyframe(text: str) -> dict[str, Any]:
    position_text, _, box_text = text.rpartition(":")
    position = _FRAME_OR_TIME.fullmatch(position_text)
    if not position:
        raise InvalidPlanError(
            f"The keyframe {text!r} must be N:X,Y,W,H, such as 210:400,95,90,66, or 7.5s:400,95,90,66."
        )
    return position.groupdict() | {"box": parse_box(box_text)}


def _parse_absence(text: str, find_frame: Callable[[float], int]) -> dict[str, Any]:
    """Parse `WHEN` or `WHEN-WHEN`. Both ends must have the same unit, since `2-3s` is ambiguous."""
    bounds = [_FRAME_OR_TIME.fullmatch(bound) for bound in _RANGE_SEPARATOR.split(text, maxsplit=1)]
    start = bounds[0]
    end = bounds[-1]
    if not start or not end or start.lastgroup != end.lastgroup:
        raise InvalidPlanError(
            "--not-here takes a range of frames or of times, such as 60-89 or 2s-2.9s, or only its start, "
            f"not {text!r}."
        )
    keyframe: dict[str, Any] = start.groupdict() | {"box": None}
    if len(bounds) == 2:
        try:
            keyframe["end_frame"] = end["frame"] or find_frame(float(end["time"]))
        except FrameOutOfRangeError:
            keyframe["end_frame"] = VIDEO_END - 1
    return keyframe
