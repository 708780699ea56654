"""A bound on the distance between a box and its target, accumulated over the frames since a keyframe."""

import math
from array import array

from tracker.rows import REVIEW_CONFIDENCE_THRESHOLD, Row
from tracker.shapes import Box, State

# Higher values expose less of a target and blur more of the frame.
_TRUSTED_CONFIDENCE = 0.9  # At or above this confidence, a step adds no error.
_HIDDEN_UNCERTAINTY = 2.0  # The multiple of its length that a step adds while the target is hidden.
_MIN_STEP_LENGTH = 0.01  # Added to each step, in box sizes, since a box on the background does not move.
_SLOW_DECAY = 0.99  # The fraction of the bound that remains after a step. At 1 it would grow without limit.
_FAST_DECAY = 0.9  # The same at confidence 1.


class DriftEstimator:
    """Bounds the error of one target's boxes by dead reckoning: each low-confidence step adds to it.

    A row's own confidence is insufficient, since a tracker that has drifted to the background or to a
    distractor soon regains confidence. The state takes at most 12 bytes per row.
    """

    def __init__(self) -> None:
        self._bounds = array("f")
        self._step_errors = array("f")  # Since the last keyframe.
        self._step_decays = array("f")
        self._previous_row: Row | None = None
        self._has_earlier_keyframe = False
        self._popped_count = 0

    def add_row(self, row: Row) -> None:
        """Add the next row. All rows must be added, in order of frame, before `pop_bound` is called."""
        previous_row = self._previous_row
        self._previous_row = row
        if previous_row and previous_row.box and row.box:
            uncertainty = max(_compute_uncertainty(previous_row), _compute_uncertainty(row))
            self._step_errors.append(_compute_step_length(previous_row.box, row.box) * max(uncertainty, 0))
            self._step_decays.append(_SLOW_DECAY + (_SLOW_DECAY - _FAST_DECAY) * min(uncertainty, 0))
            self._bounds.append(self._bounds[-1] * self._step_decays[-1] + self._step_errors[-1])
        else:
            self._bounds.append(0)
        if row.state is State.KEYFRAME:
            self._propagate_backward()
        if row.state in (State.KEYFRAME, State.ABSENT):
            del self._step_errors[:]
            del self._step_decays[:]
            self._has_earlier_keyframe = True

    def pop_bound(self) -> float:
        """Return the bound of the next row, starting with the first, in pixels."""
        self._popped_count += 1
        return self._bounds[self._popped_count - 1]

    def _propagate_backward(self) -> None:
        """Recompute the bounds before a keyframe from it, up to half of the error since the previous one."""
        self._bounds[-1] = 0
        remaining_error = sum(self._step_errors) / 2 if self._has_earlier_keyframe else math.inf
        for index in range(-1, -len(self._step_errors) - 1, -1):
            remaining_error -= self._step_errors[index]
            if remaining_error < 0:
                return
            self._bounds[index - 1] = (
                self._bounds[index] * self._step_decays[index] + self._step_errors[index]
            )


def _compute_uncertainty(row: Row) -> float:
    """Interpolate linearly from 1 at the review threshold, through 0 at `_TRUSTED_CONFIDENCE`, to -1 at 1."""
    if row.state.hidden:
        return _HIDDEN_UNCERTAINTY
    reference = REVIEW_CONFIDENCE_THRESHOLD if row.confidence < _TRUSTED_CONFIDENCE else 1
    return (_TRUSTED_CONFIDENCE - row.confidence) / abs(_TRUSTED_CONFIDENCE - reference)


def _compute_step_length(start: Box, end: Box) -> float:
    centres = [(box.x + box.width / 2, box.y + box.height / 2) for box in (start, end)]
    return math.dist(*centres) + _MIN_STEP_LENGTH * math.sqrt(end.area)
