"""The inputs and outputs of interactive segmentation. Importing this module does not load the model."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from tracker.errors import KeepsightError
from tracker.shapes import Box

MAX_POINT_COUNT = 32

Polygon = list[tuple[float, float]]


class InvalidPointsError(KeepsightError, ValueError):
    """The prompt points cannot select an object on the frame."""

    code = "invalid_points"


class PromptPoint(BaseModel):
    """A point in pixels from the frame's top-left corner: on the object if `positive`, otherwise off it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    x: float
    y: float
    positive: bool = True


class ObjectMask(NamedTuple):
    """One object's mask, in frame pixels."""

    box: Box  # The bounding box of `polygons`.
    polygons: list[Polygon]  # The outer contours as (x, y) vertices, largest first. Holes are filled.
    score: float  # The model's predicted IoU, from 0 to 1.

    @classmethod
    def from_box(cls, box: Box) -> Self:
        """Return the rectangle `box` with a score of 0, which is the result if the model finds no object."""
        right = box.x + box.width
        bottom = box.y + box.height
        return cls(box, [[(box.x, box.y), (right, box.y), (right, bottom), (box.x, bottom)]], 0.0)


def check_points(points: Sequence[PromptPoint], width: int, height: int) -> None:
    """Raise `InvalidPointsError` unless `points` are a valid prompt on a `width` x `height` frame."""
    if len(points) > MAX_POINT_COUNT:
        raise InvalidPointsError(f"`points` has {len(points)} points; the maximum is {MAX_POINT_COUNT}.")
    if not any(point.positive for point in points):
        raise InvalidPointsError("`points` must contain at least one positive point, which is on the object.")
    for index, point in enumerate(points):
        if not (0 <= point.x <= width and 0 <= point.y <= height):
            raise InvalidPointsError(
                f"`points[{index}]` is at ({point.x:g}, {point.y:g}), outside the {width} x {height} frame. "
                "Give x and y in pixels from the top-left corner."
            )
