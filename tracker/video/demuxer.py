"""Demuxing an untrusted file, with no access to other files or to the network."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TypeVar, cast

import av
from av.container import InputContainer
from av.stream import Stream

from tracker.errors import UnreadableVideoError
from tracker.video.file_view import FileView

_StreamType = TypeVar("_StreamType", bound=Stream)

# Self-contained formats only. Playlists and concat scripts would read other files.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,dv,rm,wtv,dhav,gif,apng,"
    "h263,h264,hevc,vvc,m4v,mpegvideo,mjpeg,ivf,obu,yuv4mpegpipe"
)
_SANDBOX_OPTIONS = {"format_whitelist": _ALLOWED_FORMATS, "protocol_whitelist": "none"}
_BUFFER_SIZE = 256 * 1024
# MP4 and MOV, Matroska, AVI, ASF, WTV, MXF and FLV.
_VIDEO_SIGNATURE = re.compile(
    rb"(?s)\0...(ftyp|moov|wide)|....mdat|\x1a\x45\xdf\xa3|RIFF....AVI "
    rb"|\x30\x26\xb2\x75|\xb7\xd8\x00\x20|\x06\x0e\x2b\x34|FLV\x01"
)
_MJPEG_PROBE_BYTES = 8 * 2**20
_MAX_IMAGES_PER_PHOTO = 4  # A photo may be followed by its previews, depth map and gain map.
_DAV_COUNTER_OFFSET = 20
_DAV_COUNTER_PERIOD = 2**16


class Demuxer:
    """The streams and packets of `file`. `format` is FFmpeg's first name for its container.

    Unless `header_only` is set, FFmpeg decodes a few frames, of up to `max_pixels`, to analyse the streams.
    """

    def __init__(self, file: BinaryIO, max_pixels: int, *, header_only: bool = False) -> None:
        self.view = FileView(file)
        self.input = _open_input(file, max_pixels, header_only)
        self.format: str = self.input.format.name.split(",")[0]
        self._dav_counter_origin = None
        if self.format == "dhav" and self.input.streams.video:
            with _open_input(file, max_pixels, header_only) as second_input:
                self._dav_counter_origin = self._find_dav_counter_origin(second_input)

    def read_packets(self, *streams: _StreamType) -> "Iterator[av.Packet[_StreamType]]":
        """Yield the non-empty packets of `streams` from the current position."""
        for packet in self.input.demux(list(streams)):
            if packet.size:
                if self._dav_counter_origin is not None and packet.pts is not None:
                    error = packet.pts - self._dav_counter_origin - self._read_dav_counter(packet.pos)
                    packet.pts -= (error + _DAV_COUNTER_PERIOD // 2) % _DAV_COUNTER_PERIOD
                    packet.pts += _DAV_COUNTER_PERIOD // 2
                yield cast("av.Packet[_StreamType]", packet)

    def close(self) -> None:
        """Close the demuxer. The file stays open."""
        self.input.close()

    def _find_dav_counter_origin(self, container: InputContainer) -> int | None:
        """Return the `pts` at which a DAV's millisecond counter was 0, or None if it does not advance.

        FFmpeg rounds `pts` to the wall clock whenever its second changes, which leaves a false gap in a
        recording that starts mid-second. The counter in each packet's header is even, but wraps.
        """
        packets = list(islice(container.demux(video=0), 2))
        counters = [self._read_dav_counter(packet.pos) for packet in packets]
        return (packets[0].pts or 0) - counters[0] if len(set(counters)) == 2 else None

    def _read_dav_counter(self, packet_offset: int | None) -> int:
        return int.from_bytes(self.view.read_at((packet_offset or 0) + _DAV_COUNTER_OFFSET, 2), "little")


def make_decoder_options(max_pixels: int) -> dict[str, str]:
    """Limit a decoder to twice `max_pixels`, as it counts its padding. `check_pixel_limit` is exact."""
    return {"max_pixels": str(min(2 * max_pixels, 2**31 - 1))}


def _is_mjpeg_stream(view: FileView) -> bool:
    """Return whether the file is concatenated JPEGs. FFmpeg treats them as a still if they are JFIF."""
    if view.read_at(0, 2) != b"\xff\xd8":
        return False
    return view.read_at(0, _MJPEG_PROBE_BYTES).count(b"\xff\xd9\xff\xd8") >= _MAX_IMAGES_PER_PHOTO


def _open_input(file: BinaryIO, max_pixels: int, header_only: bool) -> InputContainer:
    view = FileView(file)
    if not view.size:
        raise UnreadableVideoError("The file is empty.")
    try:
        return av.open(
            view,
            "r",
            format="mjpeg" if _is_mjpeg_stream(view) else None,
            options=make_decoder_options(max_pixels),
            container_options=_SANDBOX_OPTIONS | ({"codec_whitelist": "none"} if header_only else {}),
            buffer_size=_BUFFER_SIZE,
            metadata_errors="replace",
        )
    except av.FFmpegError:
        if _VIDEO_SIGNATURE.match(view.read_at(0, 12)):
            raise UnreadableVideoError(
                "The video is incomplete: its index or header is missing. The copy or the recording may "
                "have been truncated. Send the complete file."
            ) from None
        raise UnreadableVideoError(
            "The file is not a video. Expected a format such as MP4, MOV, MKV, WebM, AVI or multi-page TIFF; "
            "still images, playlists and concat scripts are not supported."
        ) from None
