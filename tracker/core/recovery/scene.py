"""Detection of global changes between consecutive frames: cuts, illumination changes and camera motion."""

from dataclasses import dataclass
from math import log

import numpy as np

from tracker.core.recovery.thumbnail import (
    THUMBNAIL_SHAPE,
    Transition,
    compute_histogram_similarity,
    compute_layout_similarity,
    get_thumbnail,
)
from tracker.core.state import Stateful
from tracker.image import Pixels, PlanarImage

_BASELINE_RECOVERY = 0.1  # The maximum rise per frame of the baseline similarity.


@dataclass(frozen=True)
class SceneConfig:
    """Thresholds for comparing two frames. Similarities run from 0 to 1."""

    cut_threshold: float = 0.45  # A cut has a lower layout similarity. Higher mistakes more pans for cuts.
    cut_margin: float = 0.3  # It is also this far below the baseline. Higher misses cuts in busy footage.
    layout_threshold: float = 0.6  # Higher detects fewer returns to a shot, and fewer illumination changes.
    min_log_zoom: float = 0.016  # Per frame. A smaller zoom is left to the scale filter. Higher lags more.
    zoom_interval: int = 12  # Frames between checks for a zoom. Higher is faster, and lags more.
    zoom_check_speedup: int = 6  # Divides `zoom_interval` while the target's size is changing.
    min_chroma_ratio: float = 0.6  # A lower ratio is an illumination change. Higher detects more.
    histogram_threshold: float = 0.97  # A lower similarity is an illumination change. Higher detects more.


class Scene(Stateful):
    """Holds gray thumbnails of the current frame, the previous one, and the end of the target's last shot."""

    STATE_ATTRIBUTES = ("current", "_target_shot", "_baseline_similarity", "_zoom_countdown", "_chroma")

    def __init__(self, config: SceneConfig) -> None:
        self._config = config
        self.current = np.zeros(THUMBNAIL_SHAPE, np.uint8)
        self._target_shot = np.zeros(THUMBNAIL_SHAPE, np.uint8)
        self._transition: Transition
        self._zoom_countdown = 0
        self._chroma = 0.0
        self._chroma_ratio = 1.0
        self._baseline_similarity = 1.0
        self.may_be_cut = False

    @property
    def previous(self) -> Pixels:
        """The thumbnail of the frame before that of the last `update`."""
        return self._transition.previous

    def update(self, image: PlanarImage) -> None:
        """Compare `image`, the next frame, with the previous one, and set `may_be_cut`."""
        config = self._config
        thumbnail = get_thumbnail(image)
        self._transition = thumbnail.get_transition(self.current)
        self._chroma_ratio = min(self._chroma, thumbnail.chroma) / max(self._chroma, thumbnail.chroma)
        self.current = thumbnail.pixels
        self._chroma = thumbnail.chroma
        similarity = self._transition.similarity
        threshold = min(config.cut_threshold, self._baseline_similarity - config.cut_margin)
        self.may_be_cut = similarity < threshold
        self._baseline_similarity = min(similarity, self._baseline_similarity + _BASELINE_RECOVERY)

    def set_frame(self, image: PlanarImage) -> None:
        """Set `image` as the current frame, without comparing it with the previous one."""
        thumbnail = get_thumbnail(image)
        self.current = thumbnail.pixels
        self._chroma = thumbnail.chroma

    def estimate_camera_shift(self, image: PlanarImage) -> tuple[float, float]:
        """Return the dominant translation (dx, dy) since the previous frame, in pixels of `image`."""
        dx, dy = self._transition.estimate_shift()
        return dx * image.width / THUMBNAIL_SHAPE[1], dy * image.height / THUMBNAIL_SHAPE[0]

    def estimate_camera_zoom(self, is_likely: bool) -> float | None:
        """Return the dominant scale factor since the previous frame, or None if no zoom is detected.

        A check that finds no zoom suspends checks for `zoom_interval` frames, or fewer while `is_likely`.
        """
        decrement = self._config.zoom_check_speedup if is_likely else 1
        self._zoom_countdown = max(self._zoom_countdown - decrement, 0)
        if self._transition.is_static or self.may_be_cut or self._zoom_countdown:
            return None
        factor = self._transition.estimate_zoom()
        if abs(log(factor)) < self._config.min_log_zoom:
            self._zoom_countdown = self._config.zoom_interval
            return None
        return factor

    def has_illumination_changed(self) -> bool:
        """Return whether the chroma or the gray histogram changed while the layout did not."""
        config = self._config
        return self._transition.similarity > config.layout_threshold and (
            self._chroma_ratio < config.min_chroma_ratio
            or compute_histogram_similarity(self.previous, self.current) < config.histogram_threshold
        )

    def save_target_shot(self) -> None:
        """Save the previous frame's thumbnail as the reference for `is_target_shot`."""
        self._target_shot[:] = self.previous

    def is_target_shot(self) -> bool:
        """Return whether the current frame matches the shot in which the target was last visible."""
        return (
            compute_histogram_similarity(self._target_shot, self.current) > self._config.histogram_threshold
            or compute_layout_similarity(self._target_shot, self.current) > self._config.layout_threshold
        )
