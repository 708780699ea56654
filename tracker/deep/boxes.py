"""Segmentation of the object in a box, which gives masks for the rows of any profile."""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.deep.crop import compute_crop_box, extract_crop, to_relative_box
from tracker.deep.guided_filter import refine_logits
from tracker.deep.model import SEGMENTATION_CROP_SIZE
from tracker.deep.network import FloatArray, ImageEncoding, Segmentation, load_network
from tracker.deep.polygons import trace_mask
from tracker.image import Pixels, PlanarImage
from tracker.prompts import ObjectMask
from tracker.shapes import Box

_CONTEXT = 1.2
_KEYFRAME_VIEWS = ((_CONTEXT, False), (0.6, True))  # The context of each crop, and whether it is mirrored.
_SOFTMAX_TEMPERATURE = 0.2  # Of the candidates' weights, in units of predicted IoU.
# Below 0, so that a part that only some candidates include, such as a vehicle's rider, stays in the mask.
_BOX_LOGIT_THRESHOLD = -1.0
_MEMORY_LOGIT_THRESHOLD = 0.3
_MIN_PRESENCE = 1.0  # In log odds. Below it, the keyframe's object is not recognized.
_MIN_INSIDE_FRACTION = 0.9  # Of a mask's area. With less inside the box, the mask may include a distractor.
# A box holds a whole object if its own mask reaches this predicted IoU, and this IoU with the box.
_MIN_WHOLE_OBJECT_SCORE = 0.8
_MIN_WHOLE_OBJECT_IOU = 0.8
_MIN_AREA_FRACTION = 0.02

_Corners = tuple[float, float, float, float]
"""A box's left, top, right and bottom, as fractions of a crop."""


class KeyframeMemory(NamedTuple):
    """An object in n crops of a keyframe: `memories` of shape (n, tokens, 64) and `pointers` of (n, 256)."""

    memories: FloatArray
    pointers: FloatArray


class _Crop(NamedTuple):
    box: Box  # In frame pixels.
    pixels: Pixels
    encoding: ImageEncoding
    prompt: _Corners


class _Prediction(NamedTuple):
    logits: FloatArray  # Positive on the object.
    score: float


class BoxSegmenter:
    """Segments objects by box prompts. It is stateless. Raises `ModelUnavailableError` without the model."""

    def __init__(self) -> None:
        self._network = load_network(SEGMENTATION_CROP_SIZE)

    def encode_keyframe(self, image: PlanarImage, box: Box) -> KeyframeMemory | None:
        """Return the memory of the object that `box` fits in `image`, or None if the model finds none."""
        box = box.intersection(image.box)
        if not box.area:
            return None
        memories = []
        pointers = []
        for context, is_mirrored in _KEYFRAME_VIEWS:
            crop = self._encode_crop(image, box, context, is_mirrored)
            segmentation = self._network.segment_box(crop.encoding, crop.prompt)
            logits = _average_candidates(segmentation, _BOX_LOGIT_THRESHOLD).logits
            bitmap = cv2.resize(logits, (SEGMENTATION_CROP_SIZE,) * 2) > 0
            if bitmap.any():
                memories.append(self._network.encode_memory(crop.encoding, bitmap.astype(np.float32)))
                pointers.append(segmentation.pointers[segmentation.predicted_ious.argmax()])
        return KeyframeMemory(np.array(memories), np.array(pointers)) if memories else None

    def segment_box(self, image: PlanarImage, box: Box, memory: KeyframeMemory | None = None) -> ObjectMask:
        """Return the mask of the object in `box` of `image`.

        With `memory` from `encode_keyframe`, the mask has the same parts as on the keyframe, even if `box` is
        inexact. If the model finds no object, the result is the part of `box` in `image`, with a score of 0.
        """
        box = box.intersection(image.box)
        if not box.area:
            return ObjectMask.from_box(box)
        crop = self._encode_crop(image, box, _CONTEXT)
        prediction = self._predict_from_memory(crop, memory) if memory else None
        inside_fraction = _compute_inside_fraction(prediction.logits, crop.prompt) if prediction else 0
        mask = _trace_prediction(prediction, crop) if prediction and inside_fraction else None
        if mask and inside_fraction >= _MIN_INSIDE_FRACTION:
            return mask

        # Either `box` omits a part of the object, or memory attention has included a similar object.
        segmentation = self._network.segment_box(crop.encoding, crop.prompt)
        box_mask = _trace_prediction(_average_candidates(segmentation, _BOX_LOGIT_THRESHOLD), crop)
        if box_mask and _is_whole_object(box_mask, box):
            return box_mask
        return mask or box_mask or ObjectMask.from_box(box)

    def _encode_crop(self, image: PlanarImage, box: Box, context: float, is_mirrored: bool = False) -> _Crop:
        crop_box = compute_crop_box(image, box, context)
        pixels = extract_crop(image, crop_box, (SEGMENTATION_CROP_SIZE,) * 2)
        x, y, width, height = to_relative_box(box, crop_box)
        if is_mirrored:
            pixels = np.ascontiguousarray(pixels[:, ::-1])
            x = 1 - x - width
        return _Crop(crop_box, pixels, self._network.encode_image(pixels), (x, y, x + width, y + height))

    def _predict_from_memory(self, crop: _Crop, memory: KeyframeMemory) -> _Prediction | None:
        """Segment the object of `memory` in `crop`, without a prompt. Returns None if it is absent."""
        segmentation = self._network.segment_from_keyframe(crop.encoding, *memory)
        if segmentation.presence < _MIN_PRESENCE:
            return None
        return _average_candidates(segmentation, _MEMORY_LOGIT_THRESHOLD)


def _average_candidates(segmentation: Segmentation, threshold: float) -> _Prediction:
    """Average the masks of `segmentation`, weighted by predicted IoU, and subtract the logit `threshold`."""
    weights = np.exp(segmentation.predicted_ious / _SOFTMAX_TEMPERATURE)
    logits = np.average(segmentation.masks, axis=0, weights=weights)
    return _Prediction(logits - threshold, float(np.average(segmentation.predicted_ious, weights=weights)))


def _trace_prediction(prediction: _Prediction, crop: _Crop) -> ObjectMask | None:
    logits = refine_logits(prediction.logits, crop.pixels)
    return trace_mask(logits, crop.box, prediction.score, _MIN_AREA_FRACTION)


def _is_whole_object(mask: ObjectMask, prompt_box: Box) -> bool:
    return mask.score > _MIN_WHOLE_OBJECT_SCORE and mask.box.compute_iou(prompt_box) > _MIN_WHOLE_OBJECT_IOU


def _compute_inside_fraction(logits: FloatArray, corners: _Corners) -> float:
    """Return the fraction of the positive `logits` that are inside the box `corners`, or 0 if none is."""
    left, top, right, bottom = (round(value * len(logits)) for value in corners)
    bitmap = logits > 0
    return int(bitmap[top:bottom, left:right].sum()) / max(int(bitmap.sum()), 1)
