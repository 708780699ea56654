"""A rectangle in centre format, which the correlation filters use in place of a top-left `Box`."""

from typing import NamedTuple

from tracker.image import PlanarImage
from tracker.shapes import Box

_MIN_INSIDE_FRACTION = 0.8
_MIN_SIDE = 4  # In pixels.
_MAX_FRAME_RATIO = 1.5  # Of a region's side to the frame's.


class Region(NamedTuple):
    """A rectangle with its centre at (`x`, `y`). All fields are in pixels."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_box(cls, box: Box) -> "Region":
        """Convert `box` from top-left format to centre format."""
        return cls(box.x + box.width / 2, box.y + box.height / 2, box.width, box.height)

    @classmethod
    def from_frame(cls, image: PlanarImage) -> "Region":
        """Return the region that covers all of `image`."""
        return cls(image.width / 2, image.height / 2, image.width, image.height)

    @property
    def box(self) -> Box:
        """The same rectangle in top-left format."""
        return Box(self.x - self.width / 2, self.y - self.height / 2, self.width, self.height)

    @property
    def mean_side(self) -> float:
        """The geometric mean of `width` and `height`."""
        return float((self.width * self.height) ** 0.5)

    def move_to(self, x: float, y: float) -> "Region":
        """Return a region of the same size, centred on (`x`, `y`)."""
        return Region(x, y, self.width, self.height)

    def clamp_to_frame(self, image: PlanarImage) -> "Region":
        """Return the nearest region of the same size whose centre is inside `image`."""
        if 0 <= self.x <= image.width and 0 <= self.y <= image.height:
            return self
        return self.move_to(min(max(self.x, 0), image.width), min(max(self.y, 0), image.height))

    def is_leaving_frame(self, image: PlanarImage) -> bool:
        """Return whether less than `_MIN_INSIDE_FRACTION` of the area is inside `image`."""
        box = self.box
        return box.intersection(image.box).area < _MIN_INSIDE_FRACTION * box.area

    def is_valid_resize(self, previous: "Region", image: PlanarImage) -> bool:
        """Return whether each side is within the limits for `image`, or no further out than `previous`."""
        min_width = min(previous.width, _MIN_SIDE)
        min_height = min(previous.height, _MIN_SIDE)
        max_width = max(previous.width, _MAX_FRAME_RATIO * image.width)
        max_height = max(previous.height, _MAX_FRAME_RATIO * image.height)
        return min_width <= self.width <= max_width and min_height <= self.height <= max_height

    def translate(self, dx: float, dy: float) -> "Region":
        """Return a region of the same size, shifted by (`dx`, `dy`) pixels."""
        return Region(self.x + dx, self.y + dy, self.width, self.height)

    def scale_size(self, width_factor: float, height_factor: float) -> "Region":
        """Return a region with the same centre, scaled by `width_factor` and `height_factor`."""
        return Region(self.x, self.y, self.width * width_factor, self.height * height_factor)
