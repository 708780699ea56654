"""Detecting a truncated file from its container's structure, which FFmpeg does not report."""

import re
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from enum import Enum, auto
from typing import BinaryIO, cast

import av

from tracker.video.demuxer import Demuxer
from tracker.video.file_view import FileView, PaddedFileView
from tracker.video.info import MAX_PIXELS

_HEAD_BYTES = 64 * 1024
_TAIL_BYTES = (2**16, 2**20, 2**24)  # Searched in turn for the last packet's header.
_MAX_HEADER_BYTES = 27 + 255  # An Ogg page has the longest.
_FIXED_PACKET_SIZES = {"mpegts": (188, 192, 204), "dv": (120_000, 144_000)}
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_INDEX_GUID = bytes.fromhex("90080033b1e5cf1189f400a0c90349cb")
_ASF_DATA_HEADER_BYTES = 50
_ASF_PACKET_PREFIX = b"\x82\0\0"
_NUT_INDEX_START_CODE = bytes.fromhex("4e58dd672f23e64e")
_MXF_KEY_PREFIX = b"\x06\x0e\x2b\x34"

_LengthParser = Callable[[bytes], int]
"""Takes the bytes at the start of a packet, and returns its total length, or 0 if they are no header."""


class Truncation(Enum):
    """How a file is truncated."""

    MISSING_DATA = auto()
    """It is shorter than its format requires or its header declares."""
    PARTIAL_PACKET = auto()
    """It declares no length and ends inside a packet, as an interrupted live recording does."""


def detect_truncation(view: FileView, format_name: str, stream: av.VideoStream) -> Truncation | None:
    """Return how the file in `view` is truncated, or None if its structure shows no truncation.

    `format_name` is FFmpeg's name for the container, and `stream` is its video stream.
    """
    declared_size = _read_declared_size(view, format_name)
    if declared_size:
        return Truncation.MISSING_DATA if declared_size > view.size else None
    if _is_data_missing(view, format_name, stream):
        return Truncation.MISSING_DATA
    return Truncation.PARTIAL_PACKET if _ends_inside_packet(view, format_name, stream) else None


def _read_declared_size(view: FileView, format_name: str) -> int:
    """Return the minimum file size that the header implies, or 0 if it has none, as in a live recording."""
    head = view.read_at(0, _HEAD_BYTES)
    if format_name == "matroska":
        segment_offset = _parse_ebml_length(head)
        header_length, content_length = _parse_ebml_header(head[segment_offset:])
        return segment_offset + header_length + content_length if content_length else 0
    if format_name == "avi":
        return _find_end_offset(view, 0, _parse_riff_length)
    if format_name == "asf" and (offset := head.find(_ASF_FILE_PROPERTIES_GUID)) >= 0:
        is_broadcast = int.from_bytes(head[offset + 88 : offset + 89]) & 1
        return 0 if is_broadcast else int.from_bytes(head[offset + 40 : offset + 48], "little")
    if format_name == "flv" and (match := re.search(rb"(?s)\0\x08filesize\0([\x40-\x42].{7})", head)):
        return int(struct.unpack(">d", match[1])[0])
    if format_name == "mxf" and (offset := head.find(_MXF_KEY_PREFIX)) >= 0:
        footer_field = offset + _parse_klv_header(head[offset:])[0] + 24
        return int.from_bytes(head[footer_field : footer_field + 8])
    return 0


def _is_data_missing(view: FileView, format_name: str, stream: av.VideoStream) -> bool:
    if format_name == "mov":
        return any(entry.pos + entry.size > view.size for entry in stream.index_entries[-1:])
    if format_name == "apng":
        return b"IEND" not in _read_tail(view, _TAIL_BYTES[0])
    return format_name == "gif" and _read_tail(view, 2) != b"\0;" and _find_gif_end(view) > view.size


def _ends_inside_packet(view: FileView, format_name: str, stream: av.VideoStream) -> bool:
    if format_name in _FIXED_PACKET_SIZES:
        return all(view.size % packet_size for packet_size in _FIXED_PACKET_SIZES[format_name])
    if format_name in _SYNC_PATTERNS:
        pattern, parse_length = _SYNC_PATTERNS[format_name]
        for byte_count in _TAIL_BYTES:
            tail = _read_tail(view, byte_count)
            if offsets := [match.start() for match in re.finditer(pattern, tail, re.DOTALL)]:
                return _find_end_offset(view, view.size - len(tail) + offsets[-1], parse_length) > view.size
    if format_name == "mov":
        return _find_end_offset(view, 0, _parse_box_length) > view.size
    if format_name == "ivf":
        return _find_end_offset(view, 32, _parse_ivf_length) > view.size
    if format_name == "obu":
        return _find_end_offset(view, 0, _parse_obu_length) > view.size
    if format_name == "asf":
        return _ends_inside_asf_packet(view)
    if format_name == "nut":
        return _ends_inside_nut_packet(view)
    if format_name == "flv":  # Each tag is followed by its own length.
        tag_length = int.from_bytes(_read_tail(view, 4))
        return 11 + int.from_bytes(view.read_at(view.size - 4 - tag_length, 4)[1:]) != tag_length
    if format_name == "yuv4mpegpipe" and stream.duration:  # FFmpeg counts the complete frames.
        data_length = view.size - view.read_at(0, _HEAD_BYTES).find(b"FRAME")
        return view.read_at(view.size - data_length // stream.duration, 5) != b"FRAME"
    if format_name == "mjpeg":  # The last start-of-image marker has no end-of-image marker.
        tail = _read_tail(view, _TAIL_BYTES[0])
        return tail.rfind(b"\xff\xd9") <= tail.rfind(b"\xff\xd8\xff")
    return False


def _ends_inside_asf_packet(view: FileView) -> bool:
    """ASF packets have a fixed size, and only an index or an end marker follows them."""
    head = view.read_at(0, _HEAD_BYTES)
    properties_offset = head.find(_ASF_FILE_PROPERTIES_GUID)
    packet_size = int.from_bytes(head[properties_offset + 92 : properties_offset + 96], "little")
    if properties_offset < 0 or not packet_size or _ASF_INDEX_GUID in _read_tail(view, _TAIL_BYTES[1]):
        return False
    first_packet_offset = int.from_bytes(head[16:24], "little") + _ASF_DATA_HEADER_BYTES
    partial_packet = _read_tail(view, (view.size - first_packet_offset) % packet_size)
    return partial_packet.startswith(_ASF_PACKET_PREFIX)


def _ends_inside_nut_packet(view: FileView) -> bool:
    """Return whether the file has no index, and its last packet would consume one more byte.

    A NUT packet's length is coded through a table in the file's header, so FFmpeg parses it.
    """
    if _NUT_INDEX_START_CODE in _read_tail(view, _TAIL_BYTES[1]):
        return False
    return _count_last_gop_bytes(PaddedFileView(view)) > _count_last_gop_bytes(view)


def _count_last_gop_bytes(view: FileView) -> int:
    """Return the total size of all streams' packets from the last I-frame, as far as they can be demuxed."""
    byte_count = 0
    with (
        suppress(av.FFmpegError),
        closing(Demuxer(cast(BinaryIO, view), MAX_PIXELS, header_only=True)) as demuxer,
    ):
        demuxer.input.seek(demuxer.input.duration or 0)
        for packet in demuxer.read_packets(*demuxer.input.streams):
            byte_count += packet.size
    return byte_count


def _read_tail(view: FileView, byte_count: int) -> bytes:
    return view.read_at(max(view.size - byte_count, 0), byte_count)


def _find_end_offset(view: FileView, offset: int, parse_length: _LengthParser) -> int:
    """Skip the consecutive packets from `offset`, and return where the last one should end."""
    while offset < view.size:
        length = parse_length(view.read_at(offset, _MAX_HEADER_BYTES).ljust(_MAX_HEADER_BYTES, b"\0"))
        if not length:
            break
        offset += length
    return offset


def _parse_box_length(header: bytes) -> int:
    """Parse a top-level MP4 box. Some cameras append data of their own, which is not a box."""
    if header[4:8] not in b"ftyp styp moov moof mdat free skip wide sidx uuid".split():
        return 0
    length = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if length == 1 else length


def _parse_ebml_header(header: bytes) -> tuple[int, int]:
    """Return a Matroska element's header length and content length. The latter is 0 if it is unknown."""
    id_length = 9 - int.from_bytes(header[:1]).bit_length()
    if id_length > 4:
        return 0, 0
    size_length = 9 - int.from_bytes(header[id_length : id_length + 1]).bit_length()
    all_ones = (1 << 7 * size_length) - 1
    content_length = int.from_bytes(header[id_length : id_length + size_length]) & all_ones
    return id_length + size_length, 0 if content_length == all_ones else content_length


def _parse_ebml_length(header: bytes) -> int:
    return sum(_parse_ebml_header(header))


def _parse_riff_length(header: bytes) -> int:
    """Parse an AVI's top-level chunk, whose size is all ones in a live recording."""
    is_sized = header.startswith(b"RIFF") and header[4:8] != b"\xff" * 4
    return 8 + int.from_bytes(header[4:8], "little") if is_sized else 0


def _parse_avi_packet_length(header: bytes) -> int:
    return 8 + int.from_bytes(header[4:8], "little") if header[:2].isdigit() else 0


def _parse_klv_header(header: bytes) -> tuple[int, int]:
    """Return an MXF packet's header length and content length, which is BER-encoded after a 16-byte key."""
    first_byte = int.from_bytes(header[16:17])
    if first_byte < 0x80:
        return 17, first_byte
    header_length = 17 + first_byte - 0x80
    return header_length, int.from_bytes(header[17:header_length])


def _parse_klv_length(header: bytes) -> int:
    return sum(_parse_klv_header(header)) if header.startswith(_MXF_KEY_PREFIX) else 0


def _parse_program_stream_length(header: bytes) -> int:
    if not header.startswith(b"\0\0\1") or header[3] < 0xBA:
        return 0
    if header[3] > 0xBA:
        return 6 + int.from_bytes(header[4:6])
    is_mpeg2_pack = header[4] >> 6 == 1
    return 14 + (header[13] & 7) if is_mpeg2_pack else 12


def _parse_ogg_page_length(header: bytes) -> int:
    segment_count = header[26]
    return 27 + segment_count + sum(header[27 : 27 + segment_count]) if header.startswith(b"OggS") else 0


def _parse_ivf_length(header: bytes) -> int:
    return 12 + int.from_bytes(header[:4], "little")


def _parse_obu_length(header: bytes) -> int:
    """Parse an AV1 OBU: a type byte, an optional extension byte, and the content length as LEB128."""
    if header[0] & 0x83 != 0x02:  # Of the forbidden, has-size and reserved bits, only has-size is set.
        return 0
    size_offset = 2 if header[0] & 0x04 else 1
    content_length = 0
    for index, byte in enumerate(header[size_offset : size_offset + 8]):
        content_length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return size_offset + index + 1 + content_length
    return 0


def _parse_dav_length(header: bytes) -> int:
    return int.from_bytes(header[12:16], "little") if header.startswith(b"DHAV") else 0


def _find_gif_end(view: FileView) -> int:
    """Skip a GIF's blocks, and return where the last one should end."""

    def read_palette_length(flags_offset: int) -> int:
        flags = int.from_bytes(view.read_at(flags_offset, 1))
        return 3 * 2 ** ((flags & 7) + 1) if flags & 0x80 else 0

    offset = 13 + read_palette_length(10)
    while (introducer := view.read_at(offset, 1)) in (b"!", b","):
        offset += 2 if introducer == b"!" else 11 + read_palette_length(offset + 9)
        while sub_block_length := int.from_bytes(view.read_at(offset, 1)):
            offset += 1 + sub_block_length
        offset += 1
    return offset


# For each format, the pattern that marks a packet boundary, and the parser of the packets that follow it.
_SYNC_PATTERNS: dict[str, tuple[bytes, _LengthParser]] = {
    "matroska": (rb"\x1f\x43\xb6\x75.{1,8}[\xe7\xbf]", _parse_ebml_length),
    "avi": (rb"0\d(dc|db|wb)...\0", _parse_avi_packet_length),
    "mxf": (rb"\x06\x0e\x2b\x34\x01\x02\x01\x01\x0d", _parse_klv_length),
    "mpeg": (rb"\0\0\x01\xba", _parse_program_stream_length),
    "ogg": (rb"OggS\0", _parse_ogg_page_length),
    "dhav": (rb"DHAV[\xf0-\xfd]", _parse_dav_length),
}
