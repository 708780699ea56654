"""An audio track of a rendering: copied AAC packets, or any other audio transcoded to AAC."""

import math
from fractions import Fraction
from typing import TypeAlias

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

AudioPacket: TypeAlias = "av.Packet[av.AudioStream]"

_AAC_SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_AAC_LAYOUTS = {1: "mono", 6: "5.1"}
_SAMPLE_FORMAT = "fltp"
_BITS_PER_SAMPLE = 2
_MAX_DRIFT_SECONDS = 0.1  # Smaller timestamp errors are jitter, and correcting them would cause clicks.
_MAX_SILENCE_SECONDS = 60  # A longer gap, as in a motion-triggered recording, is a jump in the timestamps.


class CopiedTrack:
    """Copies the AAC packets of `source` to a new stream of `output`."""

    def __init__(self, source: av.AudioStream, output: OutputContainer) -> None:
        self._output = output
        self._stream = output.add_stream_from_template(source)
        _copy_track_metadata(source, self._stream)
        self._last_time = -math.inf

    def write_packet(self, packet: AudioPacket, time: float) -> None:
        """Write `packet` at `time` seconds, unless that is not after the previous one, which MP4 forbids."""
        if time > self._last_time + 1 / self._stream.sample_rate + packet.time_base:
            self._last_time = time
            packet.pts = packet.dts = round(time / packet.time_base)
            packet.stream = self._stream
            self._output.mux(packet)

    def flush(self) -> None:
        """Do nothing: packets are not buffered."""


class TranscodedTrack:
    """Decodes `source`, whose format may change mid-stream, into a continuous AAC stream of `output`."""

    def __init__(self, source: av.AudioStream, output: OutputContainer) -> None:
        self._source = source
        self._output = output
        self._rate = source.sample_rate if source.sample_rate in _AAC_SAMPLE_RATES else _AAC_SAMPLE_RATES[-1]
        self._stream = output.add_stream(
            "aac", self._rate, layout=_AAC_LAYOUTS.get(source.channels, "stereo")
        )
        self._stream.bit_rate = _BITS_PER_SAMPLE * self._rate * self._stream.channels
        self._stream.codec_context.time_base = Fraction(1, self._rate)
        _copy_track_metadata(source, self._stream)
        self._resampler = self._create_resampler()
        self._input_format: tuple[str, str, int] | None = None
        self._needs_mono_downmix = False
        self._input_end_time = -math.inf
        self._next_pts = 0

    def write_packet(self, packet: AudioPacket, time: float) -> None:
        """Transcode `packet`, which starts at `time` seconds. A damaged packet becomes a gap."""
        try:
            frames = self._source.decode(packet)
        except av.FFmpegError:
            return
        for frame in frames:
            if time >= self._input_end_time - _MAX_DRIFT_SECONDS:
                self._write_frame(frame, time)
            time += frame.samples / frame.sample_rate

    def flush(self) -> None:
        """Write the samples that the resampler and the encoder still buffer."""
        self._resample_and_encode(None)
        self._output.mux(self._stream.encode())

    def _write_frame(self, frame: av.AudioFrame, time: float) -> None:
        frame.pts = None
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        if self._input_format is None:
            self._next_pts = min(round(time * self._rate), 0)
        if input_format != self._input_format or time > self._input_end_time + _MAX_DRIFT_SECONDS:
            self._resample_and_encode(None)
            self._write_silence_until(round(time * self._rate))
            self._input_end_time = self._next_pts / self._rate
            self._input_format = input_format
            self._needs_mono_downmix = not self._can_resample(frame)
            self._resampler = self._create_resampler()
        self._input_end_time += frame.samples / frame.sample_rate
        self._resample_and_encode(_downmix_to_mono(frame) if self._needs_mono_downmix else frame)

    def _create_resampler(self) -> av.AudioResampler:
        return av.AudioResampler(_SAMPLE_FORMAT, self._stream.layout, self._rate)

    def _can_resample(self, frame: av.AudioFrame) -> bool:
        """Return whether FFmpeg can remix the channels of `frame`. It rejects unusual or unknown layouts."""
        try:
            self._create_resampler().resample(frame)
        except av.FFmpegError:
            return False
        return True

    def _resample_and_encode(self, frame: av.AudioFrame | None) -> None:
        """Encode `frame`, or for None the samples that the resampler buffers."""
        for resampled in self._resampler.resample(frame):
            self._encode_frame(resampled)

    def _write_silence_until(self, pts: int) -> None:
        if pts - self._next_pts > _MAX_SILENCE_SECONDS * self._rate:
            self._next_pts = pts
        while self._next_pts < pts:
            samples = np.zeros((self._stream.channels, min(pts - self._next_pts, self._rate)), np.float32)
            frame = av.AudioFrame.from_ndarray(samples, _SAMPLE_FORMAT, self._stream.layout.name)
            frame.sample_rate = self._rate
            self._encode_frame(frame)

    def _encode_frame(self, frame: av.AudioFrame) -> None:
        frame.time_base = Fraction(1, self._rate)
        frame.pts = self._next_pts
        self._next_pts += frame.samples
        self._output.mux(self._stream.encode(frame))


def _downmix_to_mono(frame: av.AudioFrame) -> av.AudioFrame:
    """Return the mean of the channels of `frame`, in the same sample format."""
    samples = frame.to_ndarray()
    by_channel = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
    mean = by_channel.mean(axis=0, keepdims=True).astype(samples.dtype)
    mono = av.AudioFrame.from_ndarray(mean, frame.format.name, "mono")
    mono.sample_rate = frame.sample_rate
    return mono


def _copy_track_metadata(source: av.AudioStream, destination: av.AudioStream) -> None:
    """Copy what a player selects a track by: its language and the default flag."""
    destination.disposition = source.disposition & Disposition.default
    if source.language:
        destination.metadata["language"] = source.language
