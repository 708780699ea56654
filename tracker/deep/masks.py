"""Post-processing of the tracking masks: their bounding boxes and appearance descriptors."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker.deep.crop import pad_box, to_absolute_box, to_relative_box
from tracker.deep.model import CROP_SIZE
from tracker.deep.network import FloatArray, ImageEncoding
from tracker.deep.token_order import TOKEN_STRIDE, compute_nested_order
from tracker.image import Pixels
from tracker.shapes import Box

COLOUR_LEVELS = 8  # Histogram bins for each channel.

_MIN_COMPONENT_FRACTION = 0.15  # Of the main component's area. Smaller components are noise.
_MAX_COMPONENT_GAP = 0.3  # In lengths of the main component. A more distant one is another object.
_TOKEN_ORDER = compute_nested_order(CROP_SIZE, TOKEN_STRIDE)


class Mask(NamedTuple):
    """An object's mask in a crop."""

    bitmap: FloatArray  # (CROP_SIZE, CROP_SIZE): 1 on the object and 0 elsewhere.
    box: Box  # The bounding box, in frame pixels.
    area: float  # In square frame pixels.

    @classmethod
    def from_logits(cls, logits: FloatArray, crop: Box, prior_box: Box) -> "Mask":
        """Threshold the `logits` of `crop`, and keep the components of one object, preferably at `prior_box`.

        If no logit is positive, the mask is the pixel with the highest logit.
        """
        logits = np.asarray(cv2.resize(logits, (CROP_SIZE, CROP_SIZE)), np.float32)
        bitmap = (logits >= min(logits.max(), 0)).astype(np.uint8)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(bitmap)
        boxes = [Box(*values) for values in (statistics[1:, :4] / CROP_SIZE).tolist()]
        areas = statistics[1:, cv2.CC_STAT_AREA]
        is_selected = _select_components(boxes, areas, to_relative_box(prior_box, crop))
        bitmap *= np.r_[True, is_selected][labels]
        relative_box = Box(*(value / CROP_SIZE for value in cv2.boundingRect(bitmap)))
        area = float(bitmap.mean() * crop.area)
        return cls(bitmap.astype(np.float32), to_absolute_box(relative_box, crop), area)

    @classmethod
    def from_ellipse(cls, box: Box, crop: Box) -> "Mask":
        """Return the mask, in `crop`, of the ellipse that is inscribed in `box`."""
        centres = (np.arange(CROP_SIZE) + 0.5) / CROP_SIZE
        x = (crop.x + centres * crop.width - box.x) / box.width - 0.5
        y = (crop.y + centres * crop.height - box.y) / box.height - 0.5
        bitmap = (np.hypot(y[:, None], x) <= 0.5).astype(np.float32)
        return cls(bitmap, box, box.area * np.pi / 4)


class Descriptor(NamedTuple):
    """An object's appearance, as two unit vectors."""

    features: FloatArray  # (256,): the image encoder's tokens, pooled over the mask.
    colours: FloatArray  # (COLOUR_LEVELS**3,): the square root of the RGB histogram under the mask.

    @classmethod
    def from_mask(cls, mask: Mask, pixels: Pixels, encoding: ImageEncoding) -> "Descriptor":
        """Describe the area under `mask` of a crop that has these RGB `pixels` and this `encoding`."""
        side = CROP_SIZE // TOKEN_STRIDE
        coverage = cv2.resize(mask.bitmap, (side, side), interpolation=cv2.INTER_AREA).ravel()[_TOKEN_ORDER]
        features = ((coverage[:, None] ** 2 + 1e-9) * encoding.features[0]).sum(axis=0)
        bins = compute_colour_bins(pixels)[mask.bitmap == mask.bitmap.max()]
        histogram = np.bincount(bins, minlength=COLOUR_LEVELS**3).astype(np.float32)
        return cls(features / np.sqrt((features**2).sum()), np.sqrt(histogram / histogram.sum()))


def compute_colour_bins(pixels: Pixels) -> NDArray[np.intp]:
    """Return the histogram bin index of each pixel of `pixels`, which is RGB of shape (height, width, 3)."""
    return (pixels // (256 // COLOUR_LEVELS)).astype(np.intp) @ COLOUR_LEVELS ** np.arange(2, -1, -1)


def _select_components(boxes: list[Box], areas: NDArray[Any], prior_box: Box) -> NDArray[np.bool_]:
    """Select the largest component and its neighbours. Area inside `prior_box` counts up to double."""
    main_index = (areas * [1 + box.intersection(prior_box).area / box.area for box in boxes]).argmax()
    main_box = boxes[main_index]
    neighbourhood = pad_box(main_box, _MAX_COMPONENT_GAP * max(main_box.width, main_box.height))
    is_near = np.array([box.intersection(neighbourhood).area > 0 for box in boxes])
    return np.asarray(is_near & (areas >= _MIN_COMPONENT_FRACTION * areas[main_index]), np.bool_)
