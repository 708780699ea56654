"""An index of the I-frames at which decoding can start, numbered as a sequential decode numbers them."""

import math
from bisect import bisect
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import av

from tracker.video.container import Container, Packet

# Codecs that give one frame for each undamaged packet, apart from the cases in `is_single_frame`.
_COUNTABLE_CODECS = {"h264", "hevc", "av1", "vp8", "vp9", "mpeg4", "mpeg2video", "h263", "flv1", "gif"}
_MAX_MPEG4_PLACEHOLDER_BYTES = 8


class PacketAddress(NamedTuple):
    """Identifies a packet by its byte `position`, which is 0 if the demuxer gives none, and its `pts`."""

    position: int
    pts: int
    dts: int

    @classmethod
    def from_packet(cls, packet: Packet) -> "PacketAddress":
        """Return the address of `packet`."""
        pts = packet.pts or 0
        return cls(packet.pos or 0, pts, pts if packet.dts is None else packet.dts)


class SeekPoint(NamedTuple):
    """An I-frame. `ticks` is its time after frame 0, in the stream's time base."""

    number: int
    ticks: int
    address: PacketAddress


PacketScan = Generator[SeekPoint, None, tuple[int, int] | None]


class SeekIndex:
    """Sorted seek points, found by a cheap scan of the packets where possible and otherwise by decoding.

    The scan stops at the first packet that may not be exactly one frame.
    """

    def __init__(self) -> None:
        self.points: list[SeekPoint] = []
        self.frame_count: int | None = None
        self.last_frame_ticks = 0
        self._scan: PacketScan | None = None
        self._last_scanned_number = 0  # Frame 0 needs no seek point.

    def set_scan(self, scan: PacketScan) -> None:
        """Take seek points from `scan`, lazily."""
        self._scan = scan

    @property
    def is_scannable(self) -> bool:
        """Whether each packet scanned so far was exactly one frame."""
        return self._scan is not None

    def scan_incrementally(self, number: float) -> Iterator[None]:
        """Scan as far as frame `number`, yielding after each seek point."""
        while self._scan and self.frame_count is None and self._last_scanned_number < number:
            try:
                point = next(self._scan)
            except StopIteration as stop:
                if stop.value is None:
                    self.close()
                else:
                    self.frame_count, self.last_frame_ticks = stop.value
            else:
                self._last_scanned_number = point.number
                self.add_point(point)
                yield

    def scan_to(self, number: float) -> None:
        """Scan as far as frame `number`."""
        for _ in self.scan_incrementally(number):
            pass

    def find_point(self, number: int) -> SeekPoint | None:
        """Return the last seek point at or before frame `number`."""
        self.scan_to(number)
        index = bisect(self.points, number, key=lambda point: point.number)
        return self.points[index - 1] if index else None

    def find_point_at_ticks(self, ticks: float) -> SeekPoint | None:
        """Return the last seek point at or before the time `ticks` after frame 0."""
        for _ in self.scan_incrementally(math.inf):
            if self.points and self.points[-1].ticks > ticks:
                break
        index = bisect(self.points, ticks, key=lambda point: point.ticks)
        return self.points[index - 1] if index else None

    def add_point(self, point: SeekPoint) -> None:
        """Add `point`. If it contradicts a scanned point, discard that one and all later ones."""
        index = bisect(self.points, point.number - 1, key=lambda existing: existing.number)
        for neighbour_index in range(max(index - 1, 0), min(index + 1, len(self.points))):
            neighbour = self.points[neighbour_index]
            if (neighbour.number == point.number) != (neighbour.address[:2] == point.address[:2]):
                index = neighbour_index
                self.replace_points(self.points[:index])
                break
        if point.number and index == len(self.points):
            self.points.append(point)

    def replace_points(self, points: list[SeekPoint]) -> None:
        """Replace the seek points with `points`, and find further ones only by decoding."""
        self.points = points
        self.frame_count = None
        self.close()

    def close(self) -> None:
        """Stop the scan."""
        if self._scan:
            self._scan.close()
        self._scan = None


def may_store_fields(container: Container, first_image: av.VideoFrame) -> bool:
    """Return whether a packet of `container` may hold one field of a frame, as in H.264 PAFF."""
    return container.decoder.codec.name == "h264" and first_image.interlaced_frame


def can_count_packets(container: Container, first_image: av.VideoFrame) -> bool:
    """Return whether packets of `container` can normally be counted in place of frames."""
    codec = container.decoder.codec
    is_countable = codec.canonical_name in _COUNTABLE_CODECS or codec.intra_only
    return container.has_valid_pts and is_countable and not may_store_fields(container, first_image)


def scan_packets(open_container: Callable[[], Container], first_pts: int) -> PacketScan:
    """Yield the seek points of `open_container()` without decoding. `first_pts` is that of frame 0.

    Return the frame count and the last frame's ticks, or None at a packet that may not be one frame.
    """
    with closing(open_container()) as container:
        frame_count = 0
        max_pts = previous_gop_max_pts = first_pts - 1
        point = None
        for packet in container.read_packets():
            if packet.pts is None:
                return None
            if packet.is_discard or (point is None and packet.pts < first_pts):
                continue
            if packet.pts <= (max_pts if packet.is_keyframe else previous_gop_max_pts):
                return None
            if not is_single_frame(packet, container):
                return None
            if packet.is_keyframe:
                if point:
                    yield point
                    previous_gop_max_pts = max_pts
                point = SeekPoint(frame_count, packet.pts - first_pts, PacketAddress.from_packet(packet))
            elif point and packet.pts < point.address.pts:  # A leading frame of an open GOP.
                point = point._replace(number=point.number + 1)
            frame_count += 1
            max_pts = max(max_pts, packet.pts)
        if point:
            yield point
        return frame_count, max_pts - first_pts


def is_single_frame(packet: Packet, container: Container) -> bool:
    """Return whether `packet` counts as one frame, provided that `can_count_packets` for `container`."""
    if packet.is_corrupt:
        return False
    codec_name = container.decoder.codec.canonical_name
    if codec_name == "vp8":
        return bool(memoryview(packet)[0] & 0x10)  # The show_frame bit.
    return codec_name != "mpeg4" or packet.size > _MAX_MPEG4_PLACEHOLDER_BYTES
