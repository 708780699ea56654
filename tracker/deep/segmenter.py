"""Detection of one target with SAM 2.1, conditioned on the target's memory bank."""

from dataclasses import dataclass
from typing import NamedTuple

from tracker.core.state import Stateful
from tracker.deep.crop import (
    UNIT_BOX,
    compute_crop_box,
    extract_crop,
    is_truncated_by_crop,
    recentre_box,
    to_absolute_box,
    to_relative_box,
)
from tracker.deep.masks import Descriptor, Mask
from tracker.deep.memory_bank import MemoryBank, MemoryEntry
from tracker.deep.network import FloatArray, ImageEncoding, Network, Segmentation
from tracker.deep.surroundings import Surroundings
from tracker.image import Pixels, PlanarImage
from tracker.shapes import Box

_ALL_MASK_INDICES = (0, 1, 2, 3)
_TRACKING_MASK_INDICES = (1, 2, 3)


@dataclass(frozen=True)
class SegmenterConfig:
    """The parameters of mask selection and scoring."""

    attended_memory_count: int = 3  # Each adds about 2% to the cost of an inference.
    bank_capacity: int = 8  # Entries kept for appearance comparison. Higher makes checkpoints larger.
    prior_iou_weight: float = 1.5  # In mask selection, against predicted IoU. Higher follows the filter more.
    min_prompt_iou: float = 0.4  # A box-prompted mask with a lower IoU with its prompt is discarded.
    margin_weight: float = 0.6  # The fraction kept of the initial box's margins around its mask.
    reprompt_iou: float = 0.25  # If a detection's IoU with the prior is lower, the prior is segmented too.
    prior_bonus: float = 1.0  # Added to that mask's score. Higher stays with the filter longer.
    distractor_score_ratio: float = 0.75  # Of a detection's score. Higher finds fewer distractors.
    feature_weight: float = 2.4  # In the score. Higher is stricter about a change of pose.
    colour_weight: float = 0.8  # In the score. Higher is stricter about a change of illumination.
    presence_weight: float = 0.5  # In the score. Higher accepts more objects of the target's class.


class Crop(NamedTuple):
    """The region `box` of a frame, with its resized RGB `pixels` and their `encoding`."""

    box: Box
    pixels: Pixels
    encoding: ImageEncoding


class Detection(NamedTuple):
    """An unverified candidate for the target, from one inference."""

    box: Box  # The mask's bounding box, with the initial box's margins.
    predicted_iou: float
    presence: float  # The network's log odds that the target is in the crop.
    score: float  # A weighted sum of appearance similarities and `presence`.
    is_truncated: bool  # By an edge of the crop.
    mask: Mask
    descriptor: Descriptor
    pointer: FloatArray
    crop: Crop
    prior_box: Box  # Where the target was expected.
    is_distractor: bool = False


class Segmenter(Stateful):
    """Runs `network` with one target's memory bank. `initial_iou` is the first mask's IoU with its prompt.

    A method's `context` sets the size of its crop, as in `compute_crop_box`.
    """

    STATE_ATTRIBUTES = ("bank", "surroundings", "initial_iou", "_margins")

    def __init__(self, network: Network, config: SegmenterConfig) -> None:
        self._network = network
        self._config = config
        self._margins = UNIT_BOX
        self.bank = MemoryBank(config.bank_capacity)
        self.initial_iou = 0.0
        self.surroundings = Surroundings()

    def initialize(self, image: PlanarImage, box: Box, context: float) -> None:
        """Segment the object in `box` of `image`, and store it as the bank's permanent entry."""
        box = box.intersection(image.box)
        crop = self._encode_crop(image, box, context)
        segmentation = self._segment_box(crop, box)
        index, mask = self._select_mask(segmentation, _ALL_MASK_INDICES, crop, box)
        self.surroundings.keep(image, box, box)
        self.initial_iou = mask.box.compute_iou(box)
        if self.initial_iou < self._config.min_prompt_iou:
            mask = Mask.from_ellipse(box, crop.box)
        self._margins = UNIT_BOX.interpolate(to_relative_box(box, mask.box), self._config.margin_weight)
        memory = self._network.encode_memory(crop.encoding, mask.bitmap)
        descriptor = Descriptor.from_mask(mask, crop.pixels, crop.encoding)
        self.bank.add_entry(MemoryEntry(memory, segmentation.pointers[index], *descriptor, box, mask.area, 0))

    def detect_target(
        self, image: PlanarImage, prior_box: Box, context: float, is_prior_trusted: bool = False
    ) -> Detection:
        """Detect the target at or near `prior_box` in `image`.

        Memory attention confuses similar objects. If its mask is away from `prior_box`, the object in
        `prior_box` is segmented too, and gets `prior_bonus` if `is_prior_trusted`.
        """
        config = self._config
        detection = self.scan_region(image, prior_box, context)
        if detection.presence < 0 or detection.box.compute_iou(prior_box) > config.reprompt_iou:
            return detection
        segmentation = self._segment_box(detection.crop, prior_box)._replace(presence=detection.presence)
        prompted = self._build_detection(image, segmentation, _ALL_MASK_INDICES, detection.crop, prior_box)
        matches_prompt = prompted.box.compute_iou(prior_box) > config.min_prompt_iou
        prompted_score = prompted.score + is_prior_trusted * config.prior_bonus
        return prompted if matches_prompt and prompted_score > detection.score else detection

    def scan_region(self, image: PlanarImage, prior_box: Box, context: float) -> Detection:
        """Return the best match for the memory bank in a crop of `image` around `prior_box`."""
        return self._detect_in_crop(image, self._encode_crop(image, prior_box, context), prior_box)

    def is_known_distractor(self, image: PlanarImage, detection: Detection) -> bool | None:
        """Return whether a similar object was at `detection` while the target was visible elsewhere.

        Returns None if the stored surroundings cover less than half of `detection.box`.
        """
        if detection.box.intersection(self.surroundings.box).area < detection.box.area / 2:
            return None
        pixels = self.surroundings.pixels(detection.crop.box)
        earlier_crop = Crop(detection.crop.box, pixels, self._network.encode_image(pixels))
        earlier_detection = self._detect_in_crop(image, earlier_crop, detection.box)
        return earlier_detection.score > self._config.distractor_score_ratio * detection.score

    def update_memory(self, image: PlanarImage, detection: Detection, box: Box, frame: int) -> None:
        """Add a verified `detection` to the bank. `box` is the target's box on `image`, number `frame`."""
        memory = self._network.encode_memory(detection.crop.encoding, detection.mask.bitmap)
        self.bank.add_entry(
            MemoryEntry(memory, detection.pointer, *detection.descriptor, box, detection.mask.area, frame)
        )
        largest_box, _ = self.bank.get_largest_recent_size()
        self.surroundings.keep(image, box, recentre_box(largest_box, box))

    def _encode_crop(self, image: PlanarImage, prior_box: Box, context: float) -> Crop:
        box = compute_crop_box(image, prior_box, context)
        pixels = extract_crop(image, box)
        return Crop(box, pixels, self._network.encode_image(pixels))

    def _detect_in_crop(self, image: PlanarImage, crop: Crop, prior_box: Box) -> Detection:
        memories = self.bank.memories[: self._config.attended_memory_count]
        segmentation = self._network.segment_from_memory(crop.encoding, memories, self.bank.pointers)
        return self._build_detection(image, segmentation, _TRACKING_MASK_INDICES, crop, prior_box)

    def _segment_box(self, crop: Crop, box: Box) -> Segmentation:
        x, y, width, height = to_relative_box(box, crop.box)
        return self._network.segment_box(crop.encoding, (x, y, x + width, y + height))

    def _select_mask(
        self, segmentation: Segmentation, indices: tuple[int, ...], crop: Crop, prior_box: Box
    ) -> tuple[int, Mask]:
        masks = {index: Mask.from_logits(segmentation.masks[index], crop.box, prior_box) for index in indices}

        def score_mask(index: int) -> float:
            prior_iou = to_absolute_box(self._margins, masks[index].box).compute_iou(prior_box)
            return float(segmentation.predicted_ious[index]) + self._config.prior_iou_weight * prior_iou

        best_index = max(indices, key=score_mask)
        return best_index, masks[best_index]

    def _build_detection(
        self,
        image: PlanarImage,
        segmentation: Segmentation,
        indices: tuple[int, ...],
        crop: Crop,
        prior_box: Box,
    ) -> Detection:
        config = self._config
        index, mask = self._select_mask(segmentation, indices, crop, prior_box)
        descriptor = Descriptor.from_mask(mask, crop.pixels, crop.encoding)
        feature_similarity, colour_similarity = self.bank.compute_similarities(descriptor)
        similarity = config.feature_weight * feature_similarity + config.colour_weight * colour_similarity
        return Detection(
            box=to_absolute_box(self._margins, mask.box),
            predicted_iou=float(segmentation.predicted_ious[index]),
            presence=segmentation.presence,
            score=similarity + config.presence_weight * segmentation.presence,
            is_truncated=is_truncated_by_crop(image, crop.box, mask.box),
            mask=mask,
            descriptor=descriptor,
            pointer=segmentation.pointers[index],
            crop=crop,
            prior_box=prior_box,
        )
