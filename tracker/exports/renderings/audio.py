"""Writing a video's audio tracks into a rendering, synchronized with its frames."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import av
from av.container import OutputContainer
from av.stream import Discard

from tracker.exports.renderings.audio_tracks import AudioPacket, CopiedTrack, TranscodedTrack
from tracker.video.reader import VideoReader

_CLOCK_RESET_SECONDS = 1
_MAX_INTERLEAVE_SECONDS = 1  # How far one track's packets may lag another's in the source.
_MAX_AAC_PACKET_SAMPLES = 2048
_MAX_JITTER_SECONDS = 0.03


class _TimedPacket(NamedTuple):
    """A packet and its start `time`, in seconds after the video's frame 0."""

    time: float
    packet: AudioPacket


class AudioWriter:
    """Adds each audio track of `video` to `output`, which must not have been written to yet.

    With `allow_copy`, AAC is copied if an MP4 can hold it unchanged. All other audio is transcoded to AAC.
    Times are in seconds after the video's frame 0, and `start_time` is that of the rendering's first frame.
    """

    def __init__(self, video: VideoReader, output: OutputContainer, *, allow_copy: bool) -> None:
        copyable_indices = _find_copyable_streams(video) if allow_copy else set()
        self._reader = _AudioReader(video)
        self._tracks = {
            stream.index: (CopiedTrack if stream.index in copyable_indices else TranscodedTrack)(
                stream, output
            )
            for stream in self._reader.streams
        }
        self._packets = self._reader.read_packets(self._reader.streams)
        self._next_packet = next(self._packets, None)

    def write_until(self, start_time: float, end_time: float, lookahead: float = 0) -> None:
        """Write the packets that start before `end_time`, searching `lookahead` seconds beyond it."""
        while self._next_packet and self._next_packet.time < end_time + lookahead:
            time, packet = self._next_packet
            self._next_packet = next(self._packets, None)
            # A decoder needs one packet before the first audible one.
            if start_time - 2 * _get_duration(packet) <= time < end_time:
                self._tracks[packet.stream.index].write_packet(packet, time - start_time)

    def finish(self, start_time: float, end_time: float) -> None:
        """Write the rest of each track up to `end_time`, and flush the encoders."""
        self.write_until(start_time, end_time, _MAX_INTERLEAVE_SECONDS)
        for track in self._tracks.values():
            track.flush()

    def close(self) -> None:
        """Close the source's demuxer."""
        self._reader.close()


class _AudioReader:
    """The decodable audio `streams` of `video`, on a demuxer of their own."""

    def __init__(self, video: VideoReader) -> None:
        self._video = video
        self._demuxer = video.open_demuxer()
        self.streams: list[av.AudioStream] = []
        for stream in self._demuxer.input.streams if self._demuxer else ():
            if isinstance(stream, av.AudioStream) and stream.codec_context and stream.sample_rate:
                self.streams.append(stream)
            else:
                stream.discard = Discard.all

    def read_packets(self, streams: list[av.AudioStream]) -> Iterator[_TimedPacket]:
        """Yield the packets of `streams`, up to any truncation. Times continue across a clock reset."""
        if not (self._demuxer and streams):
            return
        end_times: dict[int, float] = {}
        clock_offsets = {stream.index: -self._video.start_time for stream in streams}
        with suppress(av.FFmpegError):
            for packet in self._demuxer.read_packets(*streams):
                self._video.on_progress()
                index = packet.stream.index
                time = end_times.get(index, 0.0)
                if packet.pts is not None:
                    timestamp = float(packet.pts * packet.time_base)
                    if (
                        timestamp + clock_offsets[index]
                        < end_times.get(index, -math.inf) - _CLOCK_RESET_SECONDS
                    ):
                        clock_offsets[index] = time - timestamp
                    time = timestamp + clock_offsets[index]
                end_times[index] = time + _get_duration(packet)
                yield _TimedPacket(time, packet)

    def close(self) -> None:
        """Close the demuxer."""
        if self._demuxer:
            self._demuxer.close()


def _find_copyable_streams(video: VideoReader) -> set[int]:
    """Return the indices of the AAC streams that have no gap and one configuration, as an MP4 track must."""
    with closing(_AudioReader(video)) as reader:
        streams = [stream for stream in reader.streams if stream.codec_context.codec.canonical_name == "aac"]
        copyable_indices = {stream.index for stream in streams}
        previous_packets: dict[int, _TimedPacket] = {}
        for current in reader.read_packets(streams):
            stream = current.packet.stream
            previous = previous_packets.get(stream.index, current)
            previous_packets[stream.index] = current
            max_interval = _MAX_AAC_PACKET_SAMPLES / stream.sample_rate + _MAX_JITTER_SECONDS
            if (
                current.time - previous.time > max_interval
                or current.packet.has_sidedata("new_extradata")
                or _read_adts_configuration(current.packet) != _read_adts_configuration(previous.packet)
            ):
                copyable_indices.discard(stream.index)
        return copyable_indices


def _read_adts_configuration(packet: AudioPacket) -> int | None:
    """Return the profile, sample rate and channel bits of the packet's ADTS header, if it has one."""
    header = int.from_bytes(memoryview(packet)[:4])
    return header & 0xFDC0 if header >> 20 == 0xFFF else None


def _get_duration(packet: AudioPacket) -> float:
    return float((packet.duration or 0) * packet.time_base)
