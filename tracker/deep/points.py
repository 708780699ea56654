"""Segmentation of the object at positive and negative points, so that a click can replace a box.

The search is coarse to fine. It starts with the whole frame, and zooms in on the first positive point while
the object is small in the crop. The crops depend only on that point, so further points reuse their encodings.
In each crop, that point selects an object, and each further point corrects the mask of the points before it.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from tracker.deep.crop import extract_crop, fit_crop_box, is_truncated_by_crop
from tracker.deep.model import SEGMENTATION_CROP_SIZE
from tracker.deep.network import FloatArray, ImageEncoding, load_network
from tracker.deep.polygons import trace_mask
from tracker.image import PlanarImage
from tracker.prompts import ObjectMask, PromptPoint, check_points
from tracker.shapes import Box

_ZOOM_FACTORS = (3, 8)  # The frame's longer side over the side of each further crop.
_SMALL_OBJECT_FRACTION = 0.25  # Of the crop's side. A smaller object is segmented again in the next crop.
_BACKGROUND_EDGE_COUNT = 3  # A mask that touches this many edges of its crop may be the background.
_STABILITY_OFFSET = 1.0  # In logits.
_MIN_STABILITY_RATIO = 0.5  # Of the most stable candidate's stability.
_CONFIDENT_SCORE = 0.9  # A predicted IoU.
_MIN_REMAINING_FRACTION = 0.5  # Of a mask's area, after a negative point on its outline.
_MIN_AREA_FRACTION = 0.05
_FALLBACK_SIDE = 16  # In pixels.
_ENCODING_CACHE_SIZE = 9  # An encoding takes about 5 MB with its key.
_CANDIDATE_CACHE_SIZE = 12  # The results of the latest prompts, each of about 0.7 MB with its key.


class _Candidate(NamedTuple):
    mask: ObjectMask
    logits: FloatArray


class PointSegmenter:
    """Segments objects by point prompts. Raises `ModelUnavailableError` without the model.

    It caches the encodings and masks of recent crops by their pixels. The caches do not affect results.
    """

    def __init__(self) -> None:
        self._network = load_network(SEGMENTATION_CROP_SIZE)
        self._encode_cached = lru_cache(_ENCODING_CACHE_SIZE)(self._encode_pixels)
        self._segment_cached = lru_cache(_CANDIDATE_CACHE_SIZE)(self._segment_pixels)

    def segment_points(self, image: PlanarImage, points: Sequence[PromptPoint]) -> ObjectMask:
        """Return the mask of the object in `image` that `points` select. Raises `InvalidPointsError`.

        If the model finds no object, the result is a square at the first positive point, with a score of 0.
        """
        check_points(points, image.width, image.height)
        positive_points = [point for point in points if point.positive]
        centre = positive_points[0]
        points = [centre, *(point for point in points if point != centre)]
        crop = image.box
        mask = self._segment_crop(image, crop, points)
        for zoom_factor in _ZOOM_FACTORS:
            is_object = mask is not None and not _is_background(mask.box, image.box)
            if mask and is_object and not _is_small(mask.box, crop):
                break
            side = max(image.width, image.height) / zoom_factor
            crop = fit_crop_box(image, centre.x, centre.y, side, side)
            if not all(_contains_point(crop, point) for point in positive_points):
                break
            zoomed_mask = self._segment_crop(image, crop, points)
            if zoomed_mask and not is_truncated_by_crop(image, crop, zoomed_mask.box):
                mask = zoomed_mask
            elif is_object:
                break
        fallback_box = fit_crop_box(image, centre.x, centre.y, _FALLBACK_SIDE, _FALLBACK_SIDE)
        return mask or ObjectMask.from_box(fallback_box)

    def _segment_crop(
        self, image: PlanarImage, crop: Box, points: Sequence[PromptPoint]
    ) -> ObjectMask | None:
        """Segment `crop` of `image` with those of `points` that are inside it. The first is positive."""
        pixels = extract_crop(image, crop, (SEGMENTATION_CROP_SIZE,) * 2).tobytes()
        points_in_crop = tuple(point for point in points if _contains_point(crop, point))
        candidate = self._segment_cached(pixels, crop, points_in_crop)
        return candidate.mask if candidate else None

    def _segment_pixels(self, pixels: bytes, crop: Box, points: tuple[PromptPoint, ...]) -> _Candidate | None:
        """Segment the RGB `pixels` of `crop`, prompted by `points` and the mask of all but the last one."""
        previous = self._segment_cached(pixels, crop, points[:-1]) if len(points) > 1 else None
        coordinates = [
            ((point.x - crop.x) / crop.width, (point.y - crop.y) / crop.height) for point in points
        ]
        segmentation = self._network.segment_points(
            self._encode_cached(pixels),
            coordinates,
            [point.positive for point in points],
            previous.logits if previous else None,
        )
        # SAM 2.1 is trained to give a correction as its first output, and the alternatives for one point
        # as the others. An alternative that excludes a negative point is often a small part of the object.
        indices = [0] if len(points) > 1 else range(1, len(segmentation.masks))
        candidates = []
        for index in indices:
            logits = segmentation.masks[index]
            mask = trace_mask(logits, crop, float(segmentation.predicted_ious[index]), _MIN_AREA_FRACTION)
            if mask:
                candidates.append(_Candidate(mask, logits))
        selected = _select_candidate(candidates, points[0], crop) if candidates else None
        is_removal = not points[-1].positive
        if previous and is_removal and _is_overcorrection(previous, selected, *coordinates[-1]):
            return previous
        return selected

    def _encode_pixels(self, pixels: bytes) -> ImageEncoding:
        shape = (SEGMENTATION_CROP_SIZE, SEGMENTATION_CROP_SIZE, 3)
        return self._network.encode_image(np.frombuffer(pixels, np.uint8).reshape(shape))


def _compute_stability(logits: FloatArray) -> float:
    """Return the IoU of the masks that `logits` gives at the thresholds +/- `_STABILITY_OFFSET`.

    It is near 1 for a sharp outline, and near 0 for a mask that consists of logits close to 0.
    """
    inner_area = np.count_nonzero(logits > _STABILITY_OFFSET)
    outer_area = np.count_nonzero(logits > -_STABILITY_OFFSET)
    return float(inner_area / outer_area)


def _select_candidate(candidates: list[_Candidate], point: PromptPoint, crop: Box) -> _Candidate:
    """Return the largest stable one of `candidates`, preferring those that contain the positive `point`.

    Next in priority, a mask that may be the background of `crop` is avoided.
    """
    ranks = [(_is_inside_mask(point, mask), not _is_background(mask.box, crop)) for mask, _ in candidates]
    candidates = [candidate for candidate, rank in zip(candidates, ranks, strict=True) if rank == max(ranks)]
    # The predicted IoU is unreliable here: it can be high for a mask that is scattered over several objects,
    # and near 0 for an exact mask of the whole object if the point is on a distinct part, such as a stripe.
    stabilities = [_compute_stability(logits) for _, logits in candidates]
    min_stability = _MIN_STABILITY_RATIO * max(stabilities)
    candidates = [
        candidate
        for candidate, stability in zip(candidates, stabilities, strict=True)
        if stability >= min_stability
    ]
    if any(mask.score >= _CONFIDENT_SCORE for mask, _ in candidates):
        # Beside a confident mask, a less confident one of several components is a group of similar objects.
        candidates = [
            candidate
            for candidate in candidates
            if candidate.mask.score >= _CONFIDENT_SCORE or len(candidate.mask.polygons) == 1
        ]
    return max(candidates, key=lambda candidate: candidate.mask.box.area)


def _is_overcorrection(previous: _Candidate, corrected: _Candidate | None, x: float, y: float) -> bool:
    """Return whether to discard `corrected`, the result of a negative point at (`x`, `y`) on `previous`.

    That is so if the point was already outside the mask, for example in a hole that the polygons fill, or if
    it was on the outline and removed most of the mask. `x` and `y` are fractions of the crop.
    """
    side = len(previous.logits)
    neighbourhood = cv2.getRectSubPix(previous.logits, (3, 3), (x * side - 0.5, y * side - 0.5))
    if neighbourhood[1, 1] < 0:
        return True
    is_on_outline = neighbourhood.min() < 0
    remaining_area = np.count_nonzero(corrected.logits > 0) if corrected else 0
    min_area = _MIN_REMAINING_FRACTION * np.count_nonzero(previous.logits > 0)
    return bool(is_on_outline and remaining_area < min_area)


def _contains_point(box: Box, point: PromptPoint) -> bool:
    return box.x <= point.x <= box.x + box.width and box.y <= point.y <= box.y + box.height


def _is_small(box: Box, crop: Box) -> bool:
    return max(box.width / crop.width, box.height / crop.height) < _SMALL_OBJECT_FRACTION


def _is_background(box: Box, crop: Box) -> bool:
    left = box.x - crop.x
    top = box.y - crop.y
    margins = (left, top, crop.width - left - box.width, crop.height - top - box.height)
    return sum(margin < 1 for margin in margins) >= _BACKGROUND_EDGE_COUNT


def _is_inside_mask(point: PromptPoint, mask: ObjectMask) -> bool:
    contours = (np.array(polygon, np.float32) for polygon in mask.polygons)
    return any(cv2.pointPolygonTest(contour, (point.x, point.y), False) >= 0 for contour in contours)
