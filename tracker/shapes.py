"""The types that every package shares: a box, a row's state and the profile names."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from keepsight_client.enums import ProfileName as ProfileName
from keepsight_client.enums import State as State
from tracker.errors import InvalidBoxError

MIN_VISIBLE_SIDE = 2.0
MAX_COORDINATE = 100_000.0

Numbers = TypeVar("Numbers", bound=tuple[float, ...])


def interpolate_fields(start: Numbers, end: Iterable[float], fraction: float) -> Numbers:
    """Interpolate each field of the named tuple `start` linearly: `fraction` 0 is `start`, and 1 is `end`."""
    constructor: Callable[..., Numbers] = type(start)
    return constructor(*[old + (new - old) * fraction for old, new in zip(start, end, strict=True)])


class Box(NamedTuple):
    """A rectangle in pixels from the frame's top-left corner, which is (0, 0)."""

    x: float
    y: float
    width: float
    height: float

    def check(self) -> None:
        """Raise `InvalidBoxError` unless the coordinates are in range and the size is positive."""
        if not all(abs(value) <= MAX_COORDINATE for value in self):
            raise InvalidBoxError(
                f"The box {self} must be four finite numbers, none larger than {MAX_COORDINATE:g}."
            )
        if self.width <= 0 or self.height <= 0:
            raise InvalidBoxError(
                f"The box {self} needs a positive width and height: it is x,y,width,height."
            )

    def check_inside(self, width: int, height: int) -> None:
        """Raise `InvalidBoxError` if too little of the box is inside a `width` x `height` frame."""
        self.check()
        if min(self.intersection(Box(0, 0, width, height))[2:]) < MIN_VISIBLE_SIDE:
            raise InvalidBoxError(
                f"The box {self} has less than 2 x 2 pixels inside the {width} x {height} frame. "
                "Give x,y,width,height in pixels from the top-left corner."
            )

    def intersection(self, other: "Box") -> "Box":
        """Return the intersection with `other`. Its area is 0 if the boxes are disjoint."""
        left = max(self.x, other.x)
        top = max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(left, top, max(right - left, 0.0), max(bottom - top, 0.0))

    def compute_iou(self, other: "Box") -> float:
        """Return the intersection over union with `other`, from 0 to 1."""
        intersection_area = self.intersection(other).area
        return intersection_area / (self.area + other.area - intersection_area)

    def interpolate(self, other: "Box", fraction: float) -> "Box":
        """Interpolate linearly: `fraction` 0 is this box, and 1 is `other`."""
        return interpolate_fields(self, other, fraction)

    @property
    def area(self) -> float:
        """The area in square pixels."""
        return self.width * self.height

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)
