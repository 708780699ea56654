"""A forward-only decoder that assigns each frame its number and time."""

import errno
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import av

from tracker.errors import TooManyPixelsError
from tracker.video.container import Container, Packet
from tracker.video.index import PacketAddress, SeekPoint
from tracker.video.info import ASSUMED_FPS, check_pixel_limit
from tracker.video.lost_frames import LostFrameFiller
from tracker.video.read_ahead import ReadAhead

_MAX_READ_AHEAD_FRAMES = 24
_MAX_READ_AHEAD_PIXELS = 24_000_000
_CLOCK_RESET_SECONDS = 1  # A timestamp that goes back further than this starts a new timeline.


class ThreadedDecodeError(Exception):
    """A threaded decoder hit damaged data, and may have dropped valid frames. Retry with one thread."""


class DecodedFrame(NamedTuple):
    """A frame in its stored orientation and pixel format. `time` is in seconds after frame 0."""

    number: int
    time: float | None
    image: av.VideoFrame


class Cursor:
    """An iterator over the frames of `container`.

    It passes each decoded I-frame to `on_seek_point`, and adds each damaged packet's `pts` to `damaged_pts`.
    """

    def __init__(
        self, container: Container, on_seek_point: Callable[[SeekPoint], None], damaged_pts: set[int]
    ) -> None:
        self.container = container
        self.next_number = 0
        self.exhausted = False  # Set after the last frame or an exception.
        self._on_seek_point = on_seek_point
        self._damaged_pts = damaged_pts
        self._thread_count = container.decoder.thread_count
        # FFmpeg's threads buffer only one frame each, which does not cover the caller's longer pauses.
        pixel_count = max(container.decoder.width * container.decoder.height, 1)
        read_ahead_depth = min(_MAX_READ_AHEAD_PIXELS // pixel_count, _MAX_READ_AHEAD_FRAMES)
        self._read_ahead = ReadAhead(read_ahead_depth if self._thread_count > 1 else 0)
        self._ticks_per_frame = round(1 / (container.fps or ASSUMED_FPS) / container.seconds_per_tick)
        self._key_packets: dict[int | None, PacketAddress] = {}  # By `pts`, until their frames are decoded.
        self._lost_frame_filler = LostFrameFiller(container, self._record_damage)
        self._was_size_rejected = False
        self._peeked_frame: DecodedFrame | None = None
        self._frames = self._number_frames(self._decode_packets(container.read_packets()), 0)

    def __iter__(self) -> Iterator[DecodedFrame]:
        return self

    def __next__(self) -> DecodedFrame:
        self.exhausted = True
        frame = self._peeked_frame or next(self._frames)
        self.exhausted = False
        self.next_number = frame.number + 1
        self._peeked_frame = None
        return frame

    def peek_image(self) -> av.VideoFrame | None:
        """Return the next frame's image without consuming it, or None at the end."""
        frame = next(self, None)
        if frame is None:
            return None
        self.next_number = frame.number
        self._peeked_frame = frame
        return frame.image

    def move_to(self, point: SeekPoint, *, seek: bool) -> bool:
        """Move to `point`, by seeking if `seek` is set and otherwise by skipping packets.

        Return whether that succeeded. After a failure the cursor must be closed.
        """
        self._read_ahead.stop()
        position, pts, dts = point.address
        if seek and not self.container.seek(dts):
            return False
        packets = self.container.read_packets()
        key_packets = (packet for packet in packets if packet.is_keyframe and not packet.is_discard)
        packet = next(
            (packet for packet in key_packets if (packet.pos or 0) >= position and (packet.pts or 0) >= pts),
            None,
        )
        if packet is None or PacketAddress.from_packet(packet)[:2] != (position, pts):
            return False
        self.next_number = point.number
        self._peeked_frame = None
        self._key_packets.clear()
        self._lost_frame_filler = LostFrameFiller(self.container, self._record_damage)
        images = self._decode_packets(chain([packet], packets))
        key_image = next((image for image in images if image.key_frame or (image.pts or 0) > pts), None)
        if key_image is None or key_image.pts != pts or key_image.is_corrupt:
            return False
        self._frames = self._number_frames(chain([key_image], images), point.ticks)
        return True

    def close(self) -> None:
        """Release the decoder and its container."""
        self._read_ahead.stop()
        self._frames = iter(())
        self._peeked_frame = None
        self.container.close()

    def _decode_packets(self, packets: Iterator[Packet]) -> Iterator[av.VideoFrame]:
        pending_pts: deque[int | None] = deque(maxlen=self._thread_count)
        for packet, images in self._read_ahead.map(self._decode_packet, packets):
            if packet.is_keyframe and packet.pts is not None:
                self._key_packets[packet.pts] = PacketAddress.from_packet(packet)
            if not packet.is_discard:
                pending_pts.append(packet.pts)
            self._lost_frame_filler.add_packet(packet)
            for image in images:
                if image.pts in pending_pts:
                    pending_pts.remove(image.pts)
                yield image
        flushed_images = self._decode_packet(None)
        # Threads defer the errors of the last packets, and PyAV ends a flush at an error without raising.
        if self._thread_count > 1 and set(pending_pts) - {image.pts for image in flushed_images}:
            raise ThreadedDecodeError
        yield from flushed_images

    def _decode_packet(self, packet: "Packet | None") -> list[av.VideoFrame]:
        try:
            images = self.container.decoder.decode(packet)
        except av.FFmpegError as error:
            self._record_damage(None if packet is None else packet.pts)
            self._check_size_rejection(error)
            return []
        self._was_size_rejected = False
        return images

    def _check_size_rejection(self, error: av.FFmpegError) -> None:
        """Raise if `error` is due to the pixel limit, since skipping such frames would misnumber the rest.

        A decoder that rejects a size either keeps it, sets its width to 0, or reports `ERANGE`. One damaged
        header can declare any size, so the next packet must fail as well.
        """
        decoder = self.container.decoder
        max_pixels = self.container.max_pixels
        if self._was_size_rejected:
            raise TooManyPixelsError(
                f"From about frame {self.next_number}, frames exceed the limit of {max_pixels:,} pixels. "
                "Scale the video down."
            )
        self._was_size_rejected = (
            (error.errno == errno.EINVAL and not decoder.width)
            or error.errno == errno.ERANGE
            or decoder.width * decoder.height > max_pixels
        )

    def _record_damage(self, pts: int | None) -> None:
        if self._thread_count > 1:
            raise ThreadedDecodeError
        self._damaged_pts.add(pts or 0)

    def _number_frames(self, images: Iterator[av.VideoFrame], ticks: int) -> Iterator[DecodedFrame]:
        """Number `images` from `next_number`. `ticks` is the time of the first one after frame 0."""
        container = self.container
        first_number = self.next_number
        last_timestamp = None
        for number, (pts, image) in enumerate(self._lost_frame_filler.fill_gaps(images), first_number):
            check_pixel_limit(image.width, image.height, container.max_pixels)
            timestamp = None
            if container.has_timestamps:
                timestamp = pts if container.has_valid_pts else image.dts
            if number == first_number:
                last_timestamp = timestamp
            elif (
                timestamp is None
                or last_timestamp is None
                or (last_timestamp - timestamp) * container.seconds_per_tick > _CLOCK_RESET_SECONDS
            ):
                ticks += self._ticks_per_frame
                last_timestamp = timestamp
            elif timestamp > last_timestamp:
                ticks += timestamp - last_timestamp
                last_timestamp = timestamp
            key_address = self._key_packets.pop(pts, None)
            if image.is_corrupt:
                self._record_damage(pts)
            elif key_address and image.key_frame and image.pts == pts:
                self._on_seek_point(SeekPoint(number, ticks, key_address))
            yield DecodedFrame(number, ticks * container.seconds_per_tick, image)
