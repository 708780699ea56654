"""Checking rendering options against a job. Importing this module loads no decoder."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracker.errors import InvalidExportError
from tracker.exports.renderings.options import MAX_ENCODED_PIXELS, DatasetOptions, RenderOptions
from tracker.plan import VIDEO_END, Plan
from tracker.video.info import VideoInfo

_MAX_REPORTED_GAPS = 5


class _Gap(NamedTuple):
    """Frames `first` to `last`, inclusive, on which `target` has no rows. `last` may be `VIDEO_END`."""

    target: int
    first: int
    last: int


def check_rendering(options: RenderOptions, plan: Plan, info: VideoInfo, rows_end: int | None = None) -> None:
    """Raise `InvalidExportError` if `options` cannot be rendered for a job with `plan` and `info`.

    For a job that stopped early, `rows_end` is the first frame that may lack rows. No row or frame is read.
    """
    if isinstance(options, DatasetOptions):
        return
    last_target = len(plan.targets) - 1
    if options.style == "crop" and options.target is None and last_target:
        raise InvalidExportError(
            f"A crop follows one target. Set `target` to a value from 0 to {last_target}."
        )
    if options.target and max(options.target) > last_target:
        raise InvalidExportError(f"There is no target {max(options.target)}: expected 0 to {last_target}.")
    if options.style != "blur":
        return
    if info.width * info.height > MAX_ENCODED_PIXELS:
        raise InvalidExportError(
            f"Frames of {info.width} x {info.height} are too large to blur: the limit is "
            f"{MAX_ENCODED_PIXELS:,} pixels (8192 x 4320). Scale the video down."
        )
    targets = options.target or range(len(plan.targets))
    if gaps := list(_find_gaps(plan, info, targets, VIDEO_END + 1 if rows_end is None else rows_end)):
        descriptions = [
            f"target {target} on frames {first} to {'the end' if last == VIDEO_END else last}"
            for target, first, last in gaps[:_MAX_REPORTED_GAPS]
        ]
        if len(gaps) > _MAX_REPORTED_GAPS:
            descriptions.append(f"and {len(gaps) - _MAX_REPORTED_GAPS} more")
        advice = _format_advice(plan, gaps[0])
        if rows_end is not None and gaps[0].last >= rows_end:
            advice = f"The job stopped at frame {rows_end}. Run it to completion."
        raise InvalidExportError(
            f"A blur would expose what was not tracked: {'; '.join(descriptions)}. {advice}"
        )


def _find_gaps(plan: Plan, info: VideoInfo, targets: Sequence[int], rows_end: int) -> Iterator[_Gap]:
    frame_count = plan.count_frames_in_range(info)
    end_frame = VIDEO_END if frame_count is None else plan.start_frame + frame_count - 1
    for target in targets:
        first, last = plan.get_extent(target)
        last = min(last, rows_end - 1)
        gaps = [_Gap(target, plan.start_frame, end_frame)]
        if first <= last:
            gaps = [_Gap(target, plan.start_frame, first - 1), _Gap(target, last + 1, end_frame)]
        yield from (gap for gap in gaps if gap.first <= gap.last)


def _format_advice(plan: Plan, gap: _Gap) -> str:
    """Describe the changes to `plan` that give rows on `gap`, and that leave all other frames covered."""
    target = plan.targets[gap.target]
    advice = "Track with direction=both"
    if target.start_frame is not None or target.end_frame is not None:
        advice += f" and without the start_frame and end_frame of target {gap.target}"
    keyframe = {"frame": gap.first, "box": None}
    flag = f"--not-here {gap.first}"
    if gap.last != VIDEO_END:
        keyframe["end_frame"] = gap.last
        flag += f"-{gap.last}"
    return (
        f"{advice}, or narrow the job's range. Only if target {gap.target} is not in view on those frames, "
        f'mark them "not here": {json.dumps(keyframe)}, or {flag}.'
    )
