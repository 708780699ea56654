"""The trackers of one process, which receive frames in batches."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from tracker.core.state import StateDict
from tracker.estimate import Estimate
from tracker.frame_cache import FrameCache
from tracker.image import PlanarImage
from tracker.run.hindsight import HindsightTracker

DecodeFrames = Callable[[range], Iterator[PlanarImage]]
"""Decodes the frames with the given numbers, which may be descending."""

_CACHE_MEMORY_BYTES = 64 * 2**20
# Trackers always require a few frames of history but rarely read them, so these are not written to disk.
_MAX_UNWRITTEN_FRAMES = 8


class Batch(NamedTuple):
    """Consecutive `images` in tracking order, and their `frame_numbers`."""

    frame_numbers: range
    images: list[PlanarImage]


class TrackerGroup:
    """Trackers by id, and a cache of the earlier frames that they may read again.

    `frame_bytes` is the size of a frame. Frames that are not cached come from `decode_frames`.
    `on_progress` is called regularly while a batch is tracked.
    """

    def __init__(
        self, frame_bytes: int, decode_frames: DecodeFrames, on_progress: Callable[[], object]
    ) -> None:
        self._decode_frames = decode_frames
        self._on_progress = on_progress
        self._trackers: dict[int, HindsightTracker] = {}
        self._cache = FrameCache(_CACHE_MEMORY_BYTES // frame_bytes)
        self._previous_frame_numbers = range(0)

    def add_tracker(self, tracker_id: int, tracker: HindsightTracker) -> None:
        """Add `tracker` under `tracker_id`."""
        self._trackers[tracker_id] = tracker

    def import_tracker(self, tracker_id: int, state: StateDict) -> None:
        """Add a tracker from a `state` that `export_tracker` returned."""
        self.add_tracker(tracker_id, HindsightTracker.from_state(state))

    def export_tracker(self, tracker_id: int) -> StateDict:
        """Return a tracker's state."""
        return self._trackers[tracker_id].export_state()

    def remove_tracker(self, tracker_id: int) -> None:
        """Discard a tracker."""
        del self._trackers[tracker_id]

    def flush_tracker(self, tracker_id: int) -> list[Estimate]:
        """Return the estimates that a tracker has buffered."""
        return self._trackers[tracker_id].flush()

    def skip_to_frame(self, tracker_id: int, image: PlanarImage) -> None:
        """Prepare a flushed tracker for `image`, which does not follow its previous frame."""
        self._trackers[tracker_id].skip_to_frame(image)

    def track_batch(self, tracker_ids: list[int], batch: Batch) -> dict[int, list[Estimate]]:
        """Run these trackers over `batch`, and return the estimates that each has finalized.

        Each tracker processes the whole batch in turn, which keeps its model in the CPU cache.
        """
        previous = self._previous_frame_numbers
        if (previous.stop, previous.step) != (batch.frame_numbers.start, batch.frame_numbers.step):
            self._cache.clear()
        estimates: dict[int, list[Estimate]] = {tracker_id: [] for tracker_id in tracker_ids}
        for tracker_id in tracker_ids:
            tracker = self._trackers[tracker_id]
            for index, image in enumerate(batch.images):
                read_history = partial(self._read_earlier_frames, batch, index)
                estimates[tracker_id] += tracker.track_frame(image, read_history)
            self._on_progress()
        history_length = max(
            (self._trackers[tracker_id].history_frame_count for tracker_id in tracker_ids), default=0
        )
        if history_length <= _MAX_UNWRITTEN_FRAMES:
            history_length = min(history_length, self._cache.memory_frame_count)
        self._cache.extend(batch.images, max_count=history_length)
        self._previous_frame_numbers = batch.frame_numbers
        return estimates

    def close(self) -> None:
        """Release the frame cache."""
        self._cache.close()

    def _read_earlier_frames(self, batch: Batch, index: int, count: int) -> Iterator[PlanarImage]:
        """Yield the `count` frames before the one at `index` in `batch`, from newest to oldest."""
        yield from islice(reversed(batch.images[:index]), count)
        step = batch.frame_numbers.step
        numbers = range(batch.frame_numbers[0] - step, batch.frame_numbers[index] - step * (count + 1), -step)
        for image in islice(self._cache.iter_newest_first(), len(numbers)):
            self._on_progress()
            yield image
        if uncached_numbers := numbers[len(self._cache) :]:
            yield from self._decode_frames(uncached_numbers)
