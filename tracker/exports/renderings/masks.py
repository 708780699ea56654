"""Segmentation of the targets on a rendering's frames, prompted by their boxes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tracker.image import PlanarImage
from tracker.prompts import ObjectMask
from tracker.rows import Row
from tracker.shapes import Box
from tracker.video.reader import VideoReader

if TYPE_CHECKING:
    from tracker.deep.boxes import KeyframeMemory


class MaskFinder:
    """Segments objects in the frames of `video`. Raises `ModelUnavailableError` without the model."""

    def __init__(self, video: VideoReader) -> None:
        from tracker.deep.boxes import BoxSegmenter  # Slow to import, and most renderings do not need it.

        self._segmenter = BoxSegmenter()
        self._video = video

    def find_mask(
        self, image: PlanarImage, box: Box, memory: "KeyframeMemory | None" = None
    ) -> ObjectMask | None:
        """Return the mask of the object in `box` of the upright `image`, or None if the model finds none.

        `memory` is as in `BoxSegmenter.segment_box`.
        """
        self._video.on_progress()
        mask = self._segmenter.segment_box(image, box, memory)
        return mask if mask.score else None


class TargetMaskFinder(MaskFinder):
    """Conditions each mask on its target's nearest keyframe, among all the `rows` of a result for `video`.

    It keeps one keyframe's memory for each target. A mask does not depend on which other frames are sampled.
    """

    def __init__(self, video: VideoReader, rows: Iterable[Row]) -> None:
        super().__init__(video)
        self._keyframe_boxes: defaultdict[int, dict[int, Box]] = defaultdict(dict)  # By target, then frame.
        for row in rows:
            if row.is_keyframe and row.box:
                self._keyframe_boxes[row.target][row.frame] = row.box
        self._loaded_frames: dict[int, int] = {}
        self._memories: dict[int, KeyframeMemory | None] = {}
        self._tracked_targets: set[int] = set()  # Those that use a memory on the current frame.

    def load_keyframes(self, frame_rows: Iterable[Row]) -> Iterator[None]:
        """Prepare the masks of one frame's `frame_rows`, yielding often so that the caller can cancel."""
        self._tracked_targets.clear()
        for row in frame_rows:
            boxes = self._keyframe_boxes[row.target]
            if row.box is None or row.is_keyframe or not boxes:
                continue
            _, nearest_frame = min((abs(frame - row.frame), frame) for frame in boxes)
            if self._loaded_frames.get(row.target) != nearest_frame:
                yield from self._video.seek_incrementally(nearest_frame)
                image = PlanarImage.from_array(self._video.read_array(nearest_frame))
                self._video.on_progress()
                self._memories[row.target] = self._segmenter.encode_keyframe(image, boxes[nearest_frame])
                self._loaded_frames[row.target] = nearest_frame
                yield
            self._tracked_targets.add(row.target)

    def find_target_mask(self, image: PlanarImage, box: Box, target: int | None) -> ObjectMask | None:
        """Call `find_mask` for `target` on the frame of the latest `load_keyframes`.

        `target` is None if `box` may be on another target. Then no keyframe is used.
        """
        if target is None or target not in self._tracked_targets:
            return self.find_mask(image, box)
        return self.find_mask(image, box, self._memories[target])
