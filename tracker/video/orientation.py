"""The eight combinations of rotation and mirroring between a stored frame and its display."""

from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.shapes import Box

_Scalar = TypeVar("_Scalar", bound=np.generic)


class Orientation(NamedTuple):
    """A stored frame of `width` x `height` is displayed by transposing it, then flipping the result."""

    width: int
    height: int
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_matrix(cls, width: int, height: int, matrix: bytes) -> "Orientation":
        """Parse FFmpeg's display `matrix`, which maps the point (x, y) to (ax + cy, bx + dy)."""
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(width, height, True, c < 0, b < 0)
        return cls(width, height, False, a < 0, d < 0)

    @classmethod
    def from_tiff_tag(cls, width: int, height: int, code: int) -> "Orientation":
        """Parse a TIFF orientation `code`, from 1 to 8."""
        return cls(width, height, code in (5, 6, 7, 8), code in (2, 3, 6, 7), code in (3, 4, 7, 8))

    @property
    def displayed_size(self) -> tuple[int, int]:
        """The width and height of the displayed frame."""
        return (self.height, self.width) if self.transpose else (self.width, self.height)

    def to_displayed_box(self, box: Box) -> Box:
        """Convert `box` from stored to displayed coordinates."""
        return self._flip_box(self._transpose_box(box))

    def to_stored_box(self, box: Box) -> Box:
        """Convert `box` from displayed to stored coordinates."""
        return self._transpose_box(self._flip_box(box))

    def to_displayed_array(self, pixels: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Orient stored `pixels` of shape (height, width, ...). They are copied unless already upright."""
        oriented = cv2.transpose(pixels) if self.transpose else pixels  # type: ignore[arg-type]
        if self.flip_x or self.flip_y:
            flip_code = -1 if self.flip_x and self.flip_y else int(self.flip_x)
            oriented = cv2.flip(oriented, flip_code)  # type: ignore[arg-type]
        return np.asarray(oriented, pixels.dtype)

    def _transpose_box(self, box: Box) -> Box:
        return Box(box.y, box.x, box.height, box.width) if self.transpose else box

    def _flip_box(self, box: Box) -> Box:
        width, height = self.displayed_size
        x = width - box.x - box.width if self.flip_x else box.x
        y = height - box.y - box.height if self.flip_y else box.y
        return Box(x, y, box.width, box.height)
