"""Places anywhere in a picture that have a hidden target's colours."""

import numpy as np

from tracker.core.recovery.proposals import compute_surround_contrast, round_to_odd
from tracker.core.state import Stateful
from tracker.deep.crop import extract_crop
from tracker.deep.masks import compute_colour_bins
from tracker.deep.network import FloatArray
from tracker.image import PlanarImage
from tracker.shapes import Box

_CELLS = 6  # To the target's side.
_MOST_CELLS = 480  # To the picture's longer side.
_BACKGROUND_WEIGHT = 4
_DISTANCE_POWER = 0.5
_REMEMBERED = 3


class ColourSearch(Stateful):
    """Proposes one place after another, leaving out the last few that it proposed."""

    STATE_ATTRIBUTES = ("_proposed",)

    def __init__(self) -> None:
        self._proposed = np.full((_REMEMBERED, 2), np.inf)

    def restart(self) -> None:
        """Forget what has been proposed."""
        self._proposed[:] = np.inf

    def propose(self, picture: PlanarImage, histogram: FloatArray, anchor: Box, frames: int) -> Box:
        """The box that stands out most for the `histogram`'s colours, and is near where the target was.

        That was at `anchor`, so many `frames` ago. The box has the size of `anchor`.
        """
        whole, side = picture.box, anchor.area**0.5
        step = max(side / _CELLS, max(whole) / _MOST_CELLS, 1)
        columns, rows = (int(length / step) or 1 for length in whole[2:])
        bins = compute_colour_bins(extract_crop(picture, whole, (columns, rows)))
        background = np.bincount(bins.ravel(), minlength=len(histogram)) / bins.size
        likelihoods = (histogram / (histogram + _BACKGROUND_WEIGHT * background + 1e-6)).astype(np.float32)
        contrast = compute_surround_contrast(
            likelihoods[bins], round_to_odd(anchor.width / step, anchor.height / step)
        )

        lefts = (np.arange(columns) + 0.5) * whole.width / columns - anchor.width / 2
        tops = (np.arange(rows)[:, None] + 0.5) * whole.height / rows - anchor.height / 2
        distances = ((lefts - anchor.x) ** 2 + (tops - anchor.y) ** 2) / anchor.area
        merit = contrast / (1 + distances / frames) ** _DISTANCE_POWER
        for x, y in self._proposed:
            merit[
                (abs(lefts - x) < (anchor.width + side) / 2) & (abs(tops - y) < (anchor.height + side) / 2)
            ] = 0
        row, column = divmod(merit.argmax(), columns)
        place = anchor._replace(x=lefts[column].item(), y=tops[row].item())
        self._proposed[1:], self._proposed[0] = self._proposed[:-1], place[:2]
        return place
