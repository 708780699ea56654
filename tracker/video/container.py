"""A file's video stream: its packets, its decoder and its header's metadata."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO, TypeAlias, cast

import av
from av.format import Flags
from av.stream import Disposition

from tracker.errors import UnreadableVideoError
from tracker.video.conversion import CropMargins
from tracker.video.demuxer import Demuxer, make_decoder_options
from tracker.video.file_view import FileView
from tracker.video.info import check_pixel_limit

Packet: TypeAlias = "av.Packet[av.VideoStream]"

_STILL_IMAGE_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders drop WebM's alpha.
_MAX_THREADED_PIXELS = 4096 * 2304 * 4  # Summed over all threads, since each buffers its own frames.
_LOG_LEVEL_LOCK = threading.Lock()


class Container:
    """The first video stream of `file`, with an unused decoder of up to `threads` threads.

    `on_packet` is called for each packet read. `max_pixels` and `header_only` are as in `Demuxer`.
    """

    def __init__(
        self,
        file: BinaryIO,
        max_pixels: int,
        on_packet: Callable[[], object],
        threads: int = 1,
        *,
        header_only: bool = False,
    ) -> None:
        self.max_pixels = max_pixels
        self._on_packet = on_packet
        self._demuxer = (
            Demuxer(file, max_pixels, header_only=True) if header_only else _open_demuxer(file, max_pixels)
        )
        self._input = self._demuxer.input
        self.format = self._demuxer.format
        streams = [
            stream
            for stream in self._input.streams.video
            if not stream.disposition & _STILL_IMAGE_DISPOSITIONS
        ]
        if not streams:
            raise UnreadableVideoError("The file has no video stream. Audio and cover art cannot be tracked.")
        self.stream: av.VideoStream = streams[0]
        self.decoder = _create_decoder(self.stream, max_pixels, threads)
        self.has_timestamps = Flags.no_timestamps not in Flags(self._input.format.flags)
        # AVI stores no presentation timestamps, and FFmpeg's guesses are wrong around B-frames.
        self.has_valid_pts = self.has_timestamps and not (self.format == "avi" and self.decoder.has_b_frames)
        self.seconds_per_tick = float(self.stream.time_base or 1)
        self.has_demux_error = False

    @property
    def fps(self) -> float | None:
        """The frame rate in the header, or FFmpeg's guess."""
        rate = (self.has_timestamps and self.stream.average_rate) or self.stream.guessed_rate
        return float(rate) if rate else None

    @property
    def duration(self) -> float | None:
        """The duration in the header, in seconds."""
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return self._input.duration / av.time_base if self._input.duration else None

    def read_crop_margins(self) -> CropMargins:
        """Read the crop of a MOV `clap` box or of Matroska, which decoders do not apply.

        PyAV has no accessor for a stream's side data, so this parses FFmpeg's format dump.
        """
        with _LOG_LEVEL_LOCK:
            log_level = av.logging.get_level()
            av.logging.set_level(av.logging.INFO)
            try:
                format_dump = self._input.dumps_format()  # type: ignore[attr-defined]
            finally:
                av.logging.set_level(log_level)
        stream_pattern = rf"(?m)^ +Stream #0:{self.stream.index}\D.*\n(?: {{4}}.*\n)*?"
        match = re.search(stream_pattern + r" +Frame [Cc]ropping: (\d+)/(\d+)/(\d+)/(\d+)$", format_dump)
        return CropMargins(*map(int, match.groups())) if match else CropMargins()

    def sample_frames(self, count: int) -> Iterator[av.VideoFrame]:
        """Yield a few of the first frames, then the I-frames nearest to `count` evenly spaced times."""
        yield from islice(self._decode_until_error(), 0, 16, 3)
        if not self.duration:
            return
        for index in range(1, count):
            ticks = self.duration * index / (count - 1) / self.seconds_per_tick
            if self.seek((self.stream.start_time or 0) + int(ticks)):
                self.decoder.flush_buffers()
                yield from islice(self._decode_until_error(), 1)

    def read_packets(self) -> Iterator[Packet]:
        """Yield packets from the current position. A packet's `pts` always identifies its frame."""
        try:
            for packet in self._demuxer.read_packets(self.stream):
                self._on_packet()
                if not self.has_valid_pts:
                    packet.pts = packet.pos
                yield packet
        except av.FFmpegError:
            self.has_demux_error = True

    def seek(self, timestamp: int) -> bool:
        """Seek to an I-frame at or before `timestamp`, in ticks. Return whether that succeeded."""
        try:
            self._input.seek(timestamp, stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def close(self) -> None:
        """Close the demuxer. The file stays open."""
        self._demuxer.close()

    def _decode_until_error(self) -> Iterator[av.VideoFrame]:
        with suppress(av.FFmpegError):
            for packet in chain(self.read_packets(), [None]):
                yield from self.decoder.decode(packet)


def _open_demuxer(file: BinaryIO, max_pixels: int) -> Demuxer:
    """Skip stream analysis for an MP4 or MOV whose sample table gives the frame rate and reorder depth."""
    if FileView(file).read_at(4, 4) == b"ftyp":
        demuxer = Demuxer(file, max_pixels, header_only=True)
        if all(stream.frames for stream in demuxer.input.streams.video):
            return demuxer
        demuxer.close()
    return Demuxer(file, max_pixels)


def _create_decoder(stream: av.VideoStream, max_pixels: int, threads: int) -> av.VideoCodecContext:
    decoder = stream.codec_context
    if decoder is None:
        raise UnreadableVideoError("There is no decoder for this video's codec. Convert it to H.264.")
    check_pixel_limit(decoder.width, decoder.height, max_pixels)
    pixel_count = max(decoder.width * decoder.height, 1)
    has_alpha = "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE"))
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r"))
    decoder.options = make_decoder_options(max_pixels)
    decoder.thread_count = max(min(threads, _MAX_THREADED_PIXELS // pixel_count), 1)
    decoder.thread_type = "FRAME"
    return decoder
