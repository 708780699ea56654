"""The outlines that a blur can cover, each as a distance field."""

import math
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.deep.polygons import rasterize_polygons
from tracker.exports.renderings.blur_regions import expand_box
from tracker.prompts import ObjectMask
from tracker.shapes import Box

Floats = NDArray[np.float32]


class Outline(Protocol):
    """An area of a frame to cover completely."""

    @property
    def bounds(self) -> Box:
        """The bounding box of the area."""

    def compute_distances(self, columns: range, rows: range) -> Floats:
        """Return each pixel's distance from the area, with shape (rows, columns). It is at most 0 inside."""


class Rectangle(NamedTuple):
    """All of `bounds`."""

    bounds: Box

    def compute_distances(self, columns: range, rows: range) -> Floats:
        dx, dy = _compute_centre_offsets(self.bounds, columns, rows)
        outside_x = np.maximum(dx - self.bounds.width / 2, 0)
        outside_y = np.maximum(dy - self.bounds.height / 2, 0)
        return np.asarray(np.sqrt(outside_x**2 + outside_y**2), np.float32)


class Ellipse(NamedTuple):
    """The ellipse inscribed in `bounds`."""

    bounds: Box

    @classmethod
    def from_region(cls, region: Box, box: Box, padding: float) -> "Ellipse":
        """Return the ellipse inscribed in `region`, enlarged until its corners omit only padding.

        `region` includes a margin of `padding` times the size of `box` on each side. The rest of it is where
        the target may be, so the ellipse contains that.
        """
        unpadded_width = region.width - 2 * padding * box.width
        unpadded_height = region.height - 2 * padding * box.height
        growth = max(math.hypot(unpadded_width / region.width, unpadded_height / region.height) - 1, 0)
        return cls(expand_box(region, growth * region.width / 2, growth * region.height / 2))

    def compute_distances(self, columns: range, rows: range) -> Floats:
        dx, dy = _compute_centre_offsets(self.bounds, columns, rows)
        radius_x = self.bounds.width / 2
        radius_y = self.bounds.height / 2
        # A first-order estimate from the normalized radius and its gradient. It is never too large.
        radii = np.sqrt((dx / radius_x) ** 2 + (dy / radius_y) ** 2)
        gradients = np.sqrt((dx / radius_x**2) ** 2 + (dy / radius_y**2) ** 2)
        return np.asarray((radii - 1) * radii / np.maximum(gradients, 1e-12), np.float32)


class DilatedMask(NamedTuple):
    """All pixels within `margin` pixels of `mask`."""

    mask: ObjectMask
    margin: float

    @classmethod
    def from_region(cls, region: Box, box: Box, mask: ObjectMask) -> "DilatedMask":
        """Dilate `mask` by the smallest margin between `box` and `region`: its padding and uncertainty."""
        left = box.x - region.x
        top = box.y - region.y
        return cls(mask, min(left, top, region.width - box.width - left, region.height - box.height - top))

    @property
    def bounds(self) -> Box:
        return expand_box(self.mask.box, self.margin, self.margin)

    def compute_distances(self, columns: range, rows: range) -> Floats:
        polygons = [
            [(x - columns.start, y - rows.start) for x, y in polygon] for polygon in self.mask.polygons
        ]
        is_outside = ~rasterize_polygons(polygons, len(columns), len(rows))
        distances = cv2.distanceTransform(is_outside.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        return np.asarray(distances, np.float32) - self.margin


def _compute_centre_offsets(box: Box, columns: range, rows: range) -> tuple[Floats, Floats]:
    """Return the absolute offsets of pixel centres from that of `box`, as (1, columns) and (rows, 1)."""
    dx = np.abs(np.arange(columns.start, columns.stop, dtype=np.float32) + (0.5 - box.x - box.width / 2))
    dy = np.abs(np.arange(rows.start, rows.stop, dtype=np.float32) + (0.5 - box.y - box.height / 2))
    return dx[None], dy[:, None]
