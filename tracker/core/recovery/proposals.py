"""Region proposals for re-detection over a wide area, from colour likelihood and frame differences."""

import cv2
import numpy as np

from tracker.core.features.colour_model import ColourModel
from tracker.core.features.sampling import sample_colours, sample_points
from tracker.core.numeric.jit import FloatArray
from tracker.core.recovery.scene import Scene
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import Pixels, PlanarImage

_SAMPLE_SHAPE = (64, 64)
_NEIGHBOURHOOD_SIDE = 14.0  # In target sides.
# The motion map rises linearly from 0 to 1 between these differences in gray level.
_MIN_DIFFERENCE = 8
_MAX_DIFFERENCE = 24
_MIN_CONTRAST = 0.04
_MAX_PROPOSALS = 2
_SUPPRESSION_RADIUS = 0.7  # In target sizes.


class Proposals(Stateful):
    """Generates proposals. It holds the previous frame's pixels around the target, to detect motion."""

    STATE_ATTRIBUTES = ("_neighbourhood", "_previous_pixels")

    def __init__(self, target: Region, colours: ColourModel, scene: Scene) -> None:
        self._colours = colours
        self._scene = scene
        self._neighbourhood = target
        self._previous_pixels = np.zeros(_SAMPLE_SHAPE, np.uint8)

    def save_neighbourhood(self, image: PlanarImage, target: Region) -> None:
        """Save the pixels of `image` around `target`, for the next frame's `find_nearby`."""
        side = _NEIGHBOURHOOD_SIDE * target.mean_side
        width = min(side, image.width)
        height = min(side, image.height)
        x = min(max(target.x, width / 2), image.width - width / 2)
        y = min(max(target.y, height / 2), image.height - height / 2)
        self._neighbourhood = Region(x, y, width, height)
        self._previous_pixels = sample_points(image, self._neighbourhood, _SAMPLE_SHAPE)

    def find_nearby(
        self, image: PlanarImage, target: Region, camera_shift: tuple[float, float] = (0, 0)
    ) -> list[Region]:
        """Return proposals of the size of `target` in the saved neighbourhood of `image`, best first.

        `camera_shift` is (dx, dy) in pixels since the previous frame.
        """
        dx, dy = camera_shift
        area = self._neighbourhood.translate(round(dx), round(dy))
        pixels = sample_points(image, area, _SAMPLE_SHAPE)
        return self._find_blobs(image, area, target, self._previous_pixels, pixels)

    def find_in_frame(self, image: PlanarImage, target: Region) -> list[Region]:
        """Return proposals of the size of `target` anywhere in `image`, best first."""
        area = Region.from_frame(image)
        return self._find_blobs(image, area, target, self._scene.previous, self._scene.current)

    def _find_blobs(
        self, image: PlanarImage, area: Region, target: Region, previous: Pixels, current: Pixels
    ) -> list[Region]:
        """Return the regions of `area` with the highest centre-surround contrast, other than `target`.

        `previous` and `current` are gray samples of `area` in consecutive frames, (rows, columns).
        """
        rows, columns = current.shape
        likelihood = self._colours.get_likelihoods(sample_colours(image, area, (rows, columns)))
        difference = cv2.absdiff(previous, current).astype(np.float32)
        motion = np.clip((difference - _MIN_DIFFERENCE) / (_MAX_DIFFERENCE - _MIN_DIFFERENCE), 0, 1)
        cell_width = area.width / columns
        cell_height = area.height / rows
        size = round_to_odd(min(target.width / cell_width, columns), min(target.height / cell_height, rows))
        contrast = compute_surround_contrast(likelihood + motion * (0.5 + likelihood), size)

        radius_x = size[0] * _SUPPRESSION_RADIUS
        radius_y = size[1] * _SUPPRESSION_RADIUS
        proposals: list[Region] = []
        for _ in range(_MAX_PROPOSALS):
            suppressed = proposals[-1] if proposals else target
            column = (suppressed.x - area.x) / cell_width + columns / 2
            row = (suppressed.y - area.y) / cell_height + rows / 2
            top_left = (int(column - radius_x), int(row - radius_y))
            bottom_right = (int(column + radius_x), int(row + radius_y))
            cv2.rectangle(contrast, top_left, bottom_right, 0, cv2.FILLED)
            _, peak_value, _, (peak_column, peak_row) = cv2.minMaxLoc(contrast)
            if peak_value < _MIN_CONTRAST:
                break
            x = area.x + (peak_column + 0.5 - columns / 2) * cell_width
            y = area.y + (peak_row + 0.5 - rows / 2) * cell_height
            proposals.append(target.move_to(x, y))
        return proposals


def round_to_odd(width: float, height: float) -> tuple[int, int]:
    """Return `width` and `height` rounded to the nearest odd integers, so that a kernel has a centre cell."""
    return int(width / 2) * 2 + 1, int(height / 2) * 2 + 1


def compute_surround_contrast(values: FloatArray, size: tuple[int, int]) -> FloatArray:
    """Return the box mean of `values` over `size` (width, height), minus that over three times `size`."""
    width, height = size
    return np.asarray(cv2.blur(values, size) - cv2.blur(values, (3 * width, 3 * height)), np.float32)
