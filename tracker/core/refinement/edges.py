"""A correction of a box, edge by edge."""

from typing import NamedTuple

from tracker.core.region import Region

_LEAST_SHARE = 0.3


class Edges(NamedTuple):
    """How far outward each edge is to move, as a share of the box's width or height."""

    left: float = 0.0
    right: float = 0.0
    top: float = 0.0
    bottom: float = 0.0

    @classmethod
    def between(cls, box: Region, other: Region) -> "Edges":
        """The correction that turns `box` into `other`."""
        right, down = (other.x - box.x) / box.width, (other.y - box.y) / box.height
        wider, taller = (other.width / box.width - 1) / 2, (other.height / box.height - 1) / 2
        return cls(wider - right, wider + right, taller - down, taller + down)

    def apply(self, box: Region, share: float = 1.0) -> Region:
        """The box with this `share` of the correction."""
        left, right, top, bottom = self
        x, y, width, height = box
        return Region(
            x + share * (right - left) * width / 2,
            y + share * (bottom - top) * height / 2,
            width * max(1 + share * (left + right), _LEAST_SHARE),
            height * max(1 + share * (top + bottom), _LEAST_SHARE),
        )
