"""Buffering decoded frames so that they can be read in reverse, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracker.frame_cache import FrameCache
from tracker.image import PlanarImage

MEMORY_BYTES = 32 * 2**20
_MAX_UNINTERRUPTED_FRAMES = 250


class Frame(NamedTuple):
    """A frame for the tracker, in its stored orientation. `time` is in seconds after frame 0."""

    number: int
    time: float | None
    image: PlanarImage


class ReverseFrameBuffer:
    """Reverses sequences of frames. Caches are reused, so that their files' pages are allocated once."""

    def __init__(self) -> None:
        self._idle_caches: list[FrameCache] = []

    def reverse(self, frames: Iterable[Frame], frame_bytes: int) -> Iterator[Frame | None]:
        """Yield as many of `frames`, of `frame_bytes` each, as the cache can hold, from newest to oldest.

        While a long sequence is buffered, None is yielded for each frame, so that the caller can pause.
        """
        cache = (
            self._idle_caches.pop() if self._idle_caches else FrameCache(max(MEMORY_BYTES // frame_bytes, 1))
        )
        numbers_and_times = []
        try:
            for number, time, image in frames:
                cache.extend([image])
                numbers_and_times.append((number, time))
                if len(numbers_and_times) > _MAX_UNINTERRUPTED_FRAMES:
                    yield None
            for image in cache.iter_newest_first():
                yield Frame(*numbers_and_times.pop(), image)
        finally:
            cache.clear()
            self._idle_caches.append(cache)

    def close(self) -> None:
        """Delete the scratch files."""
        while self._idle_caches:
            self._idle_caches.pop().close()
