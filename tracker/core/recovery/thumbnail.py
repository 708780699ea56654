"""Gray thumbnails of whole frames, and measures of the change between two of them.

These do not depend on the target, so they are cached per frame and shared by all trackers.
"""

from math import hypot
from typing import Any
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from tracker.core.features.sampling import ColourIndices, sample_colours, sample_points
from tracker.core.numeric.jit import FloatArray, jit
from tracker.core.region import Region
from tracker.image import Pixels, PlanarImage

THUMBNAIL_SHAPE = (96, 128)  # Rows, columns.

_CHROMA_SAMPLE_SHAPE = (9, 12)  # Rows, columns.
_LAYOUT_SIZE = (32, 24)  # Width, height.
_HANN_WINDOW = cv2.createHanningWindow(THUMBNAIL_SHAPE[::-1], cv2.CV_32F)
_SAME_SHOT_CORRELATION = 0.8  # No measured pair of unrelated shots had a higher correlation.
_STATIC_CORRELATION = 0.985
_FLOW_POINTS = np.array([(x, y) for y in (16, 48, 80) for x in (16, 48, 80, 112)], np.float32)
_FLOW_OPTIONS: dict[str, Any] = {"winSize": (16, 16), "maxLevel": 1, "criteria": (3, 8, 0.03)}


class Transition:
    """The change from thumbnail `previous` to `current`. `similarity` compares their layouts, from 0 to 1."""

    def __init__(self, previous: Pixels, current: Pixels) -> None:
        self.previous = previous
        self.current = current
        correlation = _compute_correlation(previous, current)
        self.is_static = correlation > _STATIC_CORRELATION
        is_same_shot = correlation > _SAME_SHOT_CORRELATION
        self.similarity = 1.0 if is_same_shot else compute_layout_similarity(previous, current)
        self._shift: tuple[float, float] | None = (0.0, 0.0) if self.is_static else None
        self._zoom: float | None = None

    def estimate_shift(self) -> tuple[float, float]:
        """Return the dominant translation (dx, dy) in thumbnail pixels, by phase correlation."""
        if self._shift is None:
            previous = cv2.blur(self.previous.astype(np.float32), (2, 2))
            current = cv2.blur(self.current.astype(np.float32), (2, 2))
            (dx, dy), _ = cv2.phaseCorrelate(previous, current, _HANN_WINDOW)
            self._shift = (dx, dy)
        return self._shift

    def estimate_zoom(self) -> float:
        """Return the dominant scale factor by optical flow, or 1 if the flow is inconsistent."""
        if self._zoom is None:
            moved_points, status, _ = cv2.calcOpticalFlowPyrLK(
                self.previous, self.current, _FLOW_POINTS, _FLOW_POINTS.copy(), **_FLOW_OPTIONS
            )
            is_tracked = status.ravel() > 0
            starts = _FLOW_POINTS[is_tracked]
            ends = np.asarray(moved_points[is_tracked], np.float32)
            self._zoom = _compute_median_scale(starts, ends) if len(starts) > len(_FLOW_POINTS) // 2 else 1.0
        return self._zoom


class Thumbnail:
    """The gray `pixels` of `image`, with shape `THUMBNAIL_SHAPE`, and its mean `chroma`."""

    def __init__(self, image: PlanarImage) -> None:
        frame_region = Region.from_frame(image)
        self.pixels = sample_points(image, frame_region, THUMBNAIL_SHAPE)
        self.chroma = _compute_mean_chroma(sample_colours(image, frame_region, _CHROMA_SAMPLE_SHAPE))
        self._transition: Transition | None = None

    def get_transition(self, previous: Pixels) -> Transition:
        """Return the transition from `previous`, another thumbnail's pixels. The last result is cached."""
        if not self._transition or self._transition.previous is not previous:
            self._transition = Transition(previous, self.pixels)
        return self._transition


_THUMBNAILS: WeakKeyDictionary[PlanarImage, Thumbnail] = WeakKeyDictionary()


def get_thumbnail(image: PlanarImage) -> Thumbnail:
    """Return the thumbnail of `image`, which is cached for the lifetime of `image`."""
    return _THUMBNAILS.get(image) or _THUMBNAILS.setdefault(image, Thumbnail(image))


@jit("float64(float32[:,::1], float32[:,::1])")
def _compute_median_scale(starts: FloatArray, ends: FloatArray) -> float:
    """Return the median ratio of the pairwise distances of `ends` to those of `starts`, both (points, 2).

    Returns 1 if the interquartile range of the ratios is large relative to the change of scale.
    """
    ratios = np.array(
        [
            hypot(ends[i, 0] - ends[j, 0], ends[i, 1] - ends[j, 1])
            / hypot(starts[i, 0] - starts[j, 0], starts[i, 1] - starts[j, 1])
            for i in range(len(starts))
            for j in range(i)
        ]
    )
    ratios.sort()
    median = ratios[len(ratios) // 2]
    interquartile_range = ratios[-len(ratios) // 4] - ratios[len(ratios) // 4]
    return float(median) if interquartile_range < 0.6 * abs(median - 1) and median > 0 else 1.0


@jit("float64(uint16[:,::1])")
def _compute_mean_chroma(colours: ColourIndices) -> float:
    """Return the mean of |red - green| + |blue - green| over 5-bit `colours`, plus a noise floor."""
    chroma = 0
    for colour in colours.ravel():
        red = np.int64(colour) & 31
        green = np.int64(colour) >> 5 & 31
        blue = np.int64(colour) >> 10
        chroma += int(abs(red - green) + abs(blue - green))
    return chroma / colours.size + 0.3


def compute_layout_similarity(first: Pixels, second: Pixels) -> float:
    """Return the maximum correlation, over shifts, of the local contrast of thumbnails `first` and `second`.

    It is insensitive to illumination changes and to pans.
    """
    template = _compute_local_contrast(first)[5:-5, 7:-7]
    correlations = cv2.matchTemplate(_compute_local_contrast(second), template, cv2.TM_CCOEFF_NORMED)
    return float(correlations.max())


def _compute_local_contrast(thumbnail: Pixels) -> FloatArray:
    resized = cv2.resize(thumbnail, _LAYOUT_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    high_pass = resized - cv2.blur(resized, (7, 7))
    magnitude = np.abs(high_pass)
    return np.asarray(high_pass / (magnitude + (cv2.mean(magnitude)[0] + 0.5)), np.float32)


def compute_histogram_similarity(first: Pixels, second: Pixels) -> float:
    """Return the Bhattacharyya coefficient of the gray histograms of thumbnails `first` and `second`."""
    first_counts = cv2.calcHist([first], [0], None, [32], [0, 256])
    second_counts = cv2.calcHist([second], [0], None, [32], [0, 256])
    return float(np.sqrt(first_counts * second_counts).sum() / first.size)


@jit("float64(uint8[:,::1], uint8[:,::1])")
def _compute_correlation(first: Pixels, second: Pixels) -> float:
    """Return the Pearson correlation of every third row of `first` and `second`; 1 if both are uniform."""
    count = sum_x = sum_y = sum_xx = sum_yy = sum_xy = np.int64(0)
    for row in range(0, first.shape[0], 3):
        for column in range(first.shape[1]):
            x = np.int64(first[row, column])
            y = np.int64(second[row, column])
            count += 1
            sum_x += x
            sum_y += y
            sum_xx += x * x
            sum_yy += y * y
            sum_xy += x * y
    # Each term is scaled by count^2.
    noise = 4.0 * count * count
    covariance = count * sum_xy - sum_x * sum_y + noise
    variance_x = count * sum_xx - sum_x * sum_x + noise
    variance_y = count * sum_yy - sum_y * sum_y + noise
    return float(covariance / np.sqrt(variance_x * variance_y))
