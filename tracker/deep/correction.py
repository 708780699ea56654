"""Hindsight: what a look corrected is spread back over the frames since the look before."""

from typing import NamedTuple

from tracker.deep.crop import UNIT_BOX, to_absolute_box, to_relative_box
from tracker.estimate import Estimate
from tracker.shapes import Box

APART_OVERLAP = 0.15
"""Boxes that overlap less are of different things."""


class Correction(NamedTuple):
    """A look moved the box from `before` to `after`, so many `frames` after the previous look."""

    before: Box
    after: Box
    frames: int

    def spread(self, estimates: list[Estimate]) -> None:
        """Revise, in place, those between the two looks. The last is this look's, and the first is final.

        Each gets a share of the correction, and of the look's confidence. If the filter had lost the target,
        its boxes are replaced by the line between the looks.
        """
        before, after, frames = self
        earlier, confidence = estimates[-1 - frames :][0].box, estimates[-1].confidence
        for age in range(1, min(frames, len(estimates) - 1)):
            old, share = estimates[-1 - age], 1 - age / frames
            if before.compute_iou(after) > APART_OVERLAP:
                box = to_absolute_box(UNIT_BOX.interpolate(to_relative_box(after, before), share), old.box)
            else:
                box = earlier.interpolate(after, share)
            revised = old.confidence + share * (confidence - old.confidence)
            estimates[-1 - age] = old._replace(box=box, confidence=revised)
