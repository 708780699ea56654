"""The frames and boxes with which each protocol initializes a tracker."""

from typing import Literal, NamedTuple

import numpy as np

from tracker.evaluation.dataset import Clip
from tracker.shapes import Box

ProtocolName = Literal["ope", "tre", "sre", "vot"]
TITLES: dict[ProtocolName, str] = {
    "ope": "One pass (OPE)",
    "tre": "Temporal robustness (TRE)",
    "sre": "Spatial robustness (SRE)",
    "vot": "With resets (VOT)",
}

TEMPORAL_START_COUNT = 20
MIN_SEGMENT_FRAMES = 20

# How far the left, top, right and bottom edges move, in tenths of the box's size, in the OTB toolkit's order.
EDGE_SHIFTS = (
    (-1, 0, -1, 0),  # shifted left
    (1, 0, 1, 0),  # right
    (0, -1, 0, -1),  # up
    (0, 1, 0, 1),  # down
    (-1, -1, 0, 0),  # top-left corner pulled out
    (0, -1, 1, 0),  # top-right
    (-1, 0, 0, 1),  # bottom-left
    (0, 0, 1, 1),  # bottom-right
    (1, 1, -1, -1),  # scaled by 0.8
    (0.5, 0.5, -0.5, -0.5),  # 0.9
    (-0.5, -0.5, 0.5, 0.5),  # 1.1
    (-1, -1, 1, 1),  # 1.2
)


class Start(NamedTuple):
    """The frame and box that a run is initialized with."""

    frame: int
    box: Box


def list_starts(clip: Clip, protocol: ProtocolName, first_frame: int = 0) -> list[Start]:
    """List the runs that `protocol` makes on `clip` from `first_frame` on. Each runs to the clip's end."""
    visible_frames = (first_frame + np.flatnonzero(clip.present[first_frame:])).tolist()
    frames = _select_temporal_starts(visible_frames, len(clip)) if protocol == "tre" else visible_frames[:1]
    boxes = clip.boxes
    starts = [Start(frame, Box(*boxes[frame].tolist())) for frame in frames]
    if protocol == "sre":
        return [Start(frame, _move_edges(box, *shift)) for frame, box in starts for shift in EDGE_SHIFTS]
    return starts


def _select_temporal_starts(visible_frames: list[int], frame_count: int) -> list[int]:
    """Select evenly spaced `visible_frames` that leave a minimum segment of `frame_count`, as OTB does."""
    candidates = [frame for frame in visible_frames if frame_count - frame >= MIN_SEGMENT_FRAMES]
    candidates = candidates or visible_frames[:1]
    step_count = TEMPORAL_START_COUNT - 1
    indices = [step * len(candidates) // step_count for step in range(step_count)]
    return [candidates[index] for index in [*indices, -1]]


def _move_edges(box: Box, left: float, top: float, right: float, bottom: float) -> Box:
    x_step = box.width / 10
    y_step = box.height / 10
    return Box(
        box.x + left * x_step,
        box.y + top * y_step,
        box.width + (right - left) * x_step,
        box.height + (bottom - top) * y_step,
    )
