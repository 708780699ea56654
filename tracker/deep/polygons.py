"""Conversion between mask logits, polygons and bitmaps."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.deep.network import FloatArray
from tracker.prompts import ObjectMask, Polygon
from tracker.shapes import Box

_GRID_SIZE = 896  # The logits are upsampled to this side, which gives smooth, sub-pixel contours.
_SIMPLIFICATION_TOLERANCE = 1.0  # In pixels of that grid.
_MIN_SIDE = 2  # In frame pixels. A smaller box cannot be tracked.
_FRACTIONAL_BITS = 4


def trace_mask(logits: FloatArray, crop: Box, score: float, min_area_fraction: float) -> ObjectMask | None:
    """Trace the region where `logits`, a 2D map that covers `crop`, is positive. Returns None if it is empty.

    Components with less than `min_area_fraction` of the largest one's area are dropped.
    """
    bitmap = (cv2.resize(logits, (_GRID_SIZE, _GRID_SIZE)) > 0).astype(np.uint8)
    contours, _ = cv2.findContours(bitmap, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    simplified = [cv2.approxPolyDP(contour, _SIMPLIFICATION_TOLERANCE, closed=True) for contour in contours]
    contours = sorted(filter(cv2.contourArea, simplified), key=cv2.contourArea, reverse=True)
    if not contours:
        return None
    min_area = min_area_fraction * cv2.contourArea(contours[0])
    scale = np.array([crop.width, crop.height]) / (_GRID_SIZE - 1)
    vertex_arrays = [
        (contour[:, 0] * scale + (crop.x, crop.y)).round(2)
        for contour in contours
        if cv2.contourArea(contour) >= min_area
    ]
    vertices = np.concatenate(vertex_arrays)
    box = Box(*vertices.min(axis=0).tolist(), *np.ptp(vertices, axis=0).round(2).tolist())
    if min(box.width, box.height) <= _MIN_SIDE:
        return None
    return ObjectMask(box, [[(x, y) for x, y in array.tolist()] for array in vertex_arrays], round(score, 3))


def rasterize_polygons(polygons: Sequence[Polygon], width: int, height: int) -> NDArray[np.bool_]:
    """Return a (`height`, `width`) bitmap of the union of `polygons`, including their boundary pixels."""
    bitmap = np.zeros((height, width), np.uint8)
    for polygon in polygons:
        # OpenCV's integer coordinates are pixel centres, and ours are pixel corners.
        vertices = np.rint((np.array(polygon) - 0.5) * 2**_FRACTIONAL_BITS).astype(np.int32)
        cv2.fillPoly(bitmap, [vertices], 1, shift=_FRACTIONAL_BITS)
    return bitmap.astype(np.bool_)


def merge_polygons(polygons: Sequence[Polygon]) -> Polygon:
    """Join `polygons` into one of the same area, by zero-width bridges between their nearest vertices."""
    merged = list(polygons[0])
    for polygon in polygons[1:]:
        distances = np.linalg.norm(np.array(merged)[:, None] - np.array(polygon), axis=2)
        merged_index, index = divmod(int(distances.argmin()), len(polygon))
        loop = polygon[index:] + polygon[: index + 1]
        merged = merged[: merged_index + 1] + loop + merged[merged_index:]
    return merged
