"""Replacing the frames that are lost to damage, so that a decode numbers frames as a packet scan does."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import av

from tracker.video.container import Container, Packet
from tracker.video.index import can_count_packets, is_single_frame

# The limit of H.264 and HEVC. If a file's timestamps are wrong, an image can be this late without being lost.
_MAX_REORDERED_FRAMES = 16


class FrameImage(NamedTuple):
    """The `image` for the frame at `pts`. For a lost frame it is the previous image, with another `pts`."""

    pts: int | None
    image: av.VideoFrame


class LostFrameFiller:
    """Finds the packets of `container` that a scan counts as a frame, but that give no image.

    `on_lost_frame` is called with the `pts` of each.
    """

    def __init__(self, container: Container, on_lost_frame: Callable[[int], None]) -> None:
        self._container = container
        self._on_lost_frame = on_lost_frame
        self._pending_pts: set[int] = set()

    def add_packet(self, packet: Packet) -> None:
        """Record that `packet` was sent to the decoder."""
        if packet.pts is not None and not packet.is_discard and is_single_frame(packet, self._container):
            self._pending_pts.add(packet.pts)

    def fill_gaps(self, images: Iterator[av.VideoFrame]) -> Iterator[FrameImage]:
        """Yield `images`, and repeat the previous one for each lost frame."""
        queue: deque[av.VideoFrame] = deque()
        previous = None
        for image in chain(images, [None]):
            if image is not None:
                queue.append(image)
                self._pending_pts -= {image.pts}
            may_reorder = image is not None and self._container.decoder.has_b_frames
            while queue:
                if previous is not None:
                    missing_pts = self._find_missing_pts(previous, queue[0].pts)
                    if missing_pts and may_reorder and len(queue) <= _MAX_REORDERED_FRAMES:
                        break
                    yield from self._repeat_image(previous, missing_pts)
                previous = queue.popleft()
                self._discard_pts_before(previous.pts)
                yield FrameImage(previous.pts, previous)
        if previous is not None:
            yield from self._repeat_image(previous, self._find_missing_pts(previous, math.inf))

    def _repeat_image(self, image: av.VideoFrame, lost_pts: list[int]) -> Iterator[FrameImage]:
        for pts in lost_pts:
            self._on_lost_frame(pts)
            yield FrameImage(pts, image)

    def _find_missing_pts(self, previous: av.VideoFrame, next_pts: float | None) -> list[int]:
        """Return the sorted `pts` of the packets between `previous` and `next_pts` that have no image yet."""
        if previous.pts is None or next_pts is None:
            return []
        missing_pts = sorted(pts for pts in self._pending_pts if previous.pts < pts < next_pts)
        return missing_pts if missing_pts and can_count_packets(self._container, previous) else []

    def _discard_pts_before(self, min_pts: int | None) -> None:
        if min_pts is not None:
            self._pending_pts = {pts for pts in self._pending_pts if pts >= min_pts}
