"""Building a video's plan from its manifest rows, and splitting a plan's targets over several jobs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from service.cli.batch.manifest import ManifestRow, RowProblem
from service.errors import ManifestError
from tracker.errors import FrameOutOfRangeError, KeepsightError
from tracker.plan import VIDEO_END, Plan, Target, parse_plan
from tracker.video import VideoInfo

FrameLookup = Callable[[float], int]
"""Returns the frame that is displayed at a time in seconds."""

_PLAN_FIELDS = ("direction", "start_frame", "end_frame")
_TARGET_FIELDS = ("label", "class_", *_PLAN_FIELDS)


def build_plan(
    rows: list[ManifestRow], video: VideoInfo, find_frame: FrameLookup, defaults: Mapping[str, Any]
) -> tuple[Plan | None, list[RowProblem]]:
    """Return the plan of the `rows` that are valid for `video`, and a problem for each of the others.

    `defaults` are the plan's fields where no row sets them. The plan is None if no target is valid.
    """
    problems = []
    rows_by_target: dict[str | int, list[ManifestRow]] = defaultdict(list)
    for row in rows:
        try:
            resolved_row = _resolve_row(row, video, find_frame)
        except KeepsightError as error:
            problems.append(RowProblem(row.line, str(error)))
        else:
            rows_by_target[row.target or row.line].append(resolved_row)
    targets = []
    for target_rows in rows_by_target.values():
        try:
            targets.append(_build_target(target_rows))
        except KeepsightError as error:
            problems.append(RowProblem(target_rows[0].line, str(error)))
    plan = _combine_targets(targets, defaults) if targets else None
    return plan, problems


def split_plan(plan: Plan, max_targets: int) -> list[Plan]:
    """Split the targets of `plan`, in order and evenly, over the fewest plans of at most `max_targets`."""
    target_count = len(plan.targets)
    plan_count = math.ceil(target_count / max_targets)
    bounds = (target_count * index // plan_count for index in range(plan_count + 1))
    return [plan.model_copy(update={"targets": plan.targets[start:end]}) for start, end in pairwise(bounds)]


def join_plans(plans: list[Plan]) -> Plan:
    """Invert `split_plan`. If `plans` differ in range or direction, each target keeps its own plan's."""
    first = plans[0]
    if all(getattr(plan, name) == getattr(first, name) for plan in plans for name in _PLAN_FIELDS):
        return first.model_copy(update={"targets": [target for plan in plans for target in plan.targets]})
    targets = []
    for plan in plans:
        for target in plan.targets:
            start_frame, end_frame = plan.get_frame_range(target)
            fields = {
                "direction": target.direction or plan.direction,
                "start_frame": start_frame,
                "end_frame": None if end_frame == VIDEO_END else end_frame,
            }
            targets.append(target.model_copy(update=fields))
    return _combine_targets(targets, {"profile": first.profile, "hindsight": first.hindsight})


def _combine_targets(targets: list[Target], defaults: Mapping[str, Any]) -> Plan:
    """Move the fields that all `targets` share to the plan, where they also set the range of a rendering."""
    shared_fields = {}
    for name in _PLAN_FIELDS:
        values = {getattr(target, name) for target in targets}
        if len(values) == 1 and None not in values:
            shared_fields[name] = values.pop()
    targets = [target.model_copy(update=dict.fromkeys(shared_fields)) for target in targets]
    return parse_plan({**defaults, **shared_fields, "targets": targets})


def _resolve_row(row: ManifestRow, video: VideoInfo, find_frame: FrameLookup) -> ManifestRow:
    """Convert the times of `row` to frames, and check its keyframe against `video`."""
    keyframe = row.keyframe.resolve(find_frame)
    keyframe.check_against(video)
    fields: dict[str, Any] = {"keyframe": keyframe}
    for bound in ("start", "end"):
        time = getattr(row, f"{bound}_time")
        if time is None:
            continue
        if getattr(row, f"{bound}_frame") is not None:
            raise ManifestError(f"The row has both {bound}_frame and {bound}_time. Keep one.")
        try:
            fields[f"{bound}_frame"] = find_frame(time)
        except FrameOutOfRangeError:
            if bound == "start":  # An end_time past the video's end means its last frame.
                raise
    return row.model_copy(update=fields)


def _build_target(rows: list[ManifestRow]) -> Target:
    """Merge the `rows` of one target. Each of its fields may be set on any of them, with one value."""
    range_ends = {row.end_frame for row in rows if row.keyframe.box}
    keyframes = []
    field_rows = []
    for row in rows:
        # On a "not here" row, end_frame ends the absence, unless it only repeats the target's own.
        if row.keyframe.box is None and row.end_frame not in range_ends:
            keyframes.append(dict(row.keyframe) | {"end_frame": row.end_frame})
            field_rows.append(row.model_copy(update={"end_frame": None}))
        else:
            keyframes.append(dict(row.keyframe))
            field_rows.append(row)
    fields: dict[str, Any] = {"keyframes": keyframes}
    for name in _TARGET_FIELDS:
        lines_by_value = {value: row.line for row in field_rows if (value := getattr(row, name)) is not None}
        if len(lines_by_value) > 1:
            conflict = " and ".join(f"{value!r} on line {line}" for value, line in lines_by_value.items())
            raise ManifestError(
                f"The target {rows[0].target!r} has the {name.rstrip('_')} {conflict}. Keep one."
            )
        fields[name] = next(iter(lines_by_value), None)
    return parse_plan({"targets": [fields]}).targets[0]
