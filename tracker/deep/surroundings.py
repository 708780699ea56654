"""What was round the target when it was last seen. A look-alike that was there then is not the target."""

import cv2
import numpy as np

from tracker.core.state import Stateful
from tracker.deep.crop import UNIT_BOX, compute_crop_box, extract_crop, to_relative_box
from tracker.deep.model import CROP_SIZE
from tracker.image import Pixels, PlanarImage
from tracker.shapes import Box

_SIZE = 320
_CONTEXT = 9.0


class Surroundings(Stateful):
    """A wide crop of one picture, at `box`, with the target painted out."""

    STATE_ATTRIBUTES = ("box", "_pixels")

    def __init__(self) -> None:
        self.box, self._pixels = UNIT_BOX, np.zeros((_SIZE, _SIZE, 3), np.uint8)

    def keep(self, picture: PlanarImage, target: Box, whole: Box) -> None:
        """Keep those of `target`, which may be a part of the `whole`, in place of the last."""
        self.box = compute_crop_box(picture, whole, _CONTEXT)
        self._pixels = extract_crop(picture, self.box, (_SIZE, _SIZE))
        x, y, width, height = (round(share * _SIZE) for share in to_relative_box(target, self.box))
        cv2.rectangle(self._pixels, (x - 1, y - 1, width + 2, height + 2), cv2.mean(self._pixels), cv2.FILLED)

    def pixels(self, crop: Box) -> Pixels:
        """What `extract_crop` would have given then, as far as it was kept."""
        x, y, width, height = (share * _SIZE for share in to_relative_box(crop, self.box))
        to_kept = np.array([[width / CROP_SIZE, 0, x], [0, height / CROP_SIZE, y]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(self._pixels, to_kept, (CROP_SIZE, CROP_SIZE), flags=flags), np.uint8
        )
