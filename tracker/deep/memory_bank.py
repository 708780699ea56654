"""A target's SAM 2.1 memory bank: the initial entry and the most recent trusted ones."""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.core.state import Stateful
from tracker.deep.masks import COLOUR_LEVELS, Descriptor
from tracker.deep.model import CROP_SIZE
from tracker.deep.network import FloatArray
from tracker.deep.token_order import TOKEN_STRIDE
from tracker.shapes import Box

_MEMORY_CHANNELS = 64
_CHANNELS = 256
_RECENT_ENTRY_COUNT = 3
# Noise floors of the cosine distances.
_FEATURE_NOISE = 0.03
_COLOUR_NOISE = 0.015


class MemoryEntry(NamedTuple):
    """The target on one frame. `memory` and `pointer` are network outputs, and `area` is the mask's."""

    memory: FloatArray
    pointer: FloatArray
    features: FloatArray
    colours: FloatArray
    box: Box
    area: float
    frame: int


class MemoryBank(Stateful):
    """Up to `capacity` entries in fixed-size arrays: the initial entry, then from newest to oldest."""

    _COLUMNS = ("_memories", "_pointers", "_features", "_colours", "_boxes", "_areas", "_frames")
    STATE_ATTRIBUTES = (*_COLUMNS, "_entry_count")

    def __init__(self, capacity: int) -> None:
        self._memories = np.zeros((capacity, (CROP_SIZE // TOKEN_STRIDE) ** 2, _MEMORY_CHANNELS), np.float32)
        self._pointers = np.zeros((capacity, _CHANNELS), np.float32)
        self._features = np.zeros((capacity, _CHANNELS), np.float32)
        self._colours = np.zeros((capacity, COLOUR_LEVELS**3), np.float32)
        self._boxes = np.zeros((capacity, 4))
        self._areas = np.zeros(capacity)
        self._frames = np.zeros(capacity, np.int64)
        self._entry_count = 0

    @property
    def memories(self) -> FloatArray:
        """The memory encoder's outputs, of shape (entries, tokens, 64)."""
        return self._memories[: self._entry_count]

    @property
    def pointers(self) -> FloatArray:
        """The object pointers, of shape (entries, 256)."""
        return self._pointers[: self._entry_count]

    @property
    def mean_histogram(self) -> FloatArray:
        """The mean of the entries' colour histograms."""
        return np.asarray((self._colours[: self._entry_count] ** 2).mean(axis=0), np.float32)

    def estimate_velocity(self) -> NDArray[np.float64]:
        """Return the mean (dx, dy) of the box's centre over the non-initial entries, in pixels per frame."""
        indices = [1, self._entry_count - 1] if self._entry_count > 2 else [0, 0]
        newest, oldest = self._boxes[indices, :2] + self._boxes[indices, 2:] / 2
        return np.asarray((newest - oldest) / max(np.ptp(self._frames[indices]), 1))

    def get_largest_recent_size(self) -> tuple[Box, float]:
        """Return the box and mask area of the largest recent entry, which is the least occluded."""
        recent_areas = self._areas[1 : min(self._entry_count, 1 + _RECENT_ENTRY_COUNT)]
        index = 1 + recent_areas.argmax() if len(recent_areas) else 0
        return Box(*self._boxes[index].tolist()), self._areas[index].item()

    def add_entry(self, entry: MemoryEntry) -> None:
        """Add `entry`. If the bank is full, evict the oldest entry other than the initial one."""
        for name, value in zip(self._COLUMNS, entry, strict=True):
            column = getattr(self, name)
            column[2:] = column[1:-1]
            column[min(self._entry_count, 1)] = value
        self._entry_count = min(self._entry_count + 1, len(self._frames))

    def remove_entries_since(self, frame: int) -> None:
        """Remove the entries from `frame` on, except the initial one."""
        while self._entry_count > 1 and self._frames[1] >= frame:
            for name in self._COLUMNS:
                column = getattr(self, name)
                column[1:-1] = column[2:]
            self._entry_count -= 1

    def compute_similarities(self, descriptor: Descriptor) -> tuple[float, float]:
        """Return -log(cosine distance) from `descriptor` to the nearest entry, for features and colours."""
        features = (self._features[: self._entry_count] * descriptor.features).sum(axis=1).max()
        colours = (self._colours[: self._entry_count] * descriptor.colours).sum(axis=1).max()
        return -log(1 + _FEATURE_NOISE - features), -log(1 + _COLOUR_NOISE - colours)
