"""A tracker's result for one frame."""

from collections.abc import Sequence
from typing import NamedTuple

from tracker.shapes import Box, State

_STATES = list(State)


class Estimate(NamedTuple):
    """The tracker's result for one frame.

    `psr` is the peak-to-sidelobe ratio of the filter's response. `confidence` runs from 0 to 1. `cut` is true
    if the frame is the first of a new shot.
    """

    box: Box
    psr: float
    confidence: float
    state: State
    cut: bool = False

    @property
    def occluded(self) -> bool:
        """Whether the target is not visible, so that `box` is not measured."""
        return self.state.hidden

    def to_numbers(self) -> tuple[float, ...]:
        """Return the fields as a flat tuple of numbers, for a checkpoint."""
        return (*self.box, self.psr, self.confidence, _STATES.index(self.state), self.cut)

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> "Estimate":
        """Build an estimate from the `numbers` that `to_numbers` returned."""
        *box, psr, confidence, state, cut = numbers
        return cls(Box(*box), psr, confidence, _STATES[int(state)], bool(cut))
