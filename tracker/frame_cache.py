"""The most recent frames of a sequence, for reading in reverse."""

import pickle
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from tracker.image import PlanarImage
from tracker.scratch import ScratchFile

_HEADER_BYTES = 4096  # An upper bound on the size of a pickled image without its pixels.


class FrameCache:
    """Holds consecutive frames: the newest `memory_frame_count` in memory, and older ones in a scratch file.

    Writing a frame costs about a tenth as much as decoding it. When the scratch budget or the disk runs out,
    the oldest frames are evicted, and the caller has to decode them again.
    """

    def __init__(self, memory_frame_count: int) -> None:
        self.memory_frame_count = memory_frame_count
        self._in_memory: deque[PlanarImage] = deque()
        self._scratch: ScratchFile | None = None
        self._can_grow = True
        # The file is divided into slots of equal size, which are identified by their offsets.
        self._slot_bytes = 0
        self._used_slots: deque[int] = deque()  # From the oldest frame to the newest.
        self._free_slots: list[int] = []

    def __len__(self) -> int:
        return len(self._in_memory) + len(self._used_slots)

    def extend(self, images: Iterable[PlanarImage], max_count: int = sys.maxsize) -> None:
        """Append `images`, and evict the oldest frames until at most `max_count` remain."""
        self._in_memory.extend(images)
        while len(self) > max_count:
            if self._used_slots:
                self._free_slots.append(self._used_slots.popleft())
            else:
                self._in_memory.popleft()
        while len(self._in_memory) > self.memory_frame_count:
            try:
                self._write_image(self._in_memory.popleft())
            except OSError:
                self._close_file()

    def iter_newest_first(self) -> Iterator[PlanarImage]:
        """Yield the cached frames from newest to oldest. The cache must not change meanwhile."""
        yield from reversed(self._in_memory)
        if self._scratch:
            for offset in reversed(self._used_slots):
                self._scratch.file.seek(offset)
                yield pickle.load(self._scratch.file)

    def clear(self) -> None:
        """Evict all frames. The file is kept, since overwriting its pages is faster than allocating more."""
        self.extend((), max_count=0)
        self._can_grow = True

    def close(self) -> None:
        """Evict all frames and delete the file."""
        self.clear()
        self._close_file()

    def _write_image(self, image: PlanarImage) -> None:
        size = _HEADER_BYTES + image.byte_count
        if size > self._slot_bytes:
            self._close_file()
            self._slot_bytes = size
        if self._scratch is None:
            self._scratch = ScratchFile()
        if not self._free_slots and self._can_grow:
            file_size = len(self._used_slots) * self._slot_bytes
            self._can_grow = self._scratch.reserve(file_size + self._slot_bytes)
            if self._can_grow:
                self._free_slots.append(file_size)
        if not (self._free_slots or self._used_slots):
            return
        offset = self._free_slots.pop() if self._free_slots else self._used_slots.popleft()
        self._scratch.file.seek(offset)
        pickle.dump(image, self._scratch.file, protocol=5)
        self._scratch.file.flush()
        self._used_slots.append(offset)

    def _close_file(self) -> None:
        if self._scratch:
            self._scratch.close()
        self._scratch = None
        self._used_slots.clear()
        self._free_slots.clear()
