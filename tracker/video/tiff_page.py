"""Decoding one page of a TIFF. tifffile locates its data, and OpenCV decompresses it.

OpenCV reaches a page only through all earlier ones, and needs the whole file in memory. tifffile has random
access, but the LZW decoder that it uses crashes on damaged data.
"""

import itertools
import struct
from typing import Any

import cv2
import numpy as np
from tifffile import PHOTOMETRIC, PREDICTOR, SAMPLEFORMAT, TIFF, TiffPage

from tracker.errors import UnreadableVideoError
from tracker.video.info import check_pixel_limit
from tracker.video.levels import Samples, get_full_scale
from tracker.video.orientation import Orientation

# The tags that are needed to decode a page's data.
_DECODING_TAGS = (
    *("ImageWidth", "ImageLength", "BitsPerSample", "SamplesPerPixel", "ExtraSamples", "SampleFormat"),
    *("Compression", "FillOrder", "T4Options", "T6Options", "Predictor", "JPEGTables"),
    *("PhotometricInterpretation", "ColorMap", "YCbCrSubSampling"),
    *("PlanarConfiguration", "RowsPerStrip", "TileWidth", "TileLength"),
)
_GRAY_TAGS = {"SamplesPerPixel": 1, "PhotometricInterpretation": 1, "PlanarConfiguration": 1}
_LONG_TYPE_CODE = 4


def decode_page(page: TiffPage, max_pixels: int, byte_offset: int = 0) -> Samples:
    """Decode `page`, of at most `max_pixels`, upright. `byte_offset` is added to the offsets of its data."""
    check_pixel_limit(page.imagewidth, page.imagelength, max_pixels)
    check_pixel_limit(page.tilewidth, page.tilelength, max(max_pixels, 1024 * 1024))
    is_gray = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    max_samples_per_pixel = 1 + any(page.extrasamples) if is_gray else 4
    if page.samplesperpixel > max_samples_per_pixel or page.imagedepth > 1:
        raise UnreadableVideoError("A page holds several images. Save it as gray or RGB, one frame per page.")
    file = page.parent.filehandle
    extents = [
        (offset + byte_offset, size)
        for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True)
    ]
    if max(sum(page.databytecounts), *map(sum, extents)) > file.size:
        raise ValueError("its data extends past the end of the file")

    if is_gray and page.ndim == 2 and page.is_final and page.size and page.dtype and page.dtype.kind in "uif":
        # Uncompressed gray, as microscopes write it, is several times faster to read without a decoder.
        file.seek(extents[0][0])
        stored_dtype = page.dtype.newbyteorder(page.parent.byteorder)
        pixels = file.read_array(stored_dtype, page.size).reshape(page.shape)
    else:
        segments = []
        for offset, size in extents:
            file.seek(offset)
            segments.append(file.read(size))
        pixels = _decode_channels(page, segments, is_gray)
    if pixels.dtype == np.float16:
        pixels = pixels.astype(np.float32)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = get_full_scale(pixels) - pixels if pixels.dtype.kind == "f" else ~pixels
    code = page.tags.valueof("Orientation", 1)
    return Orientation.from_tiff_tag(page.imagewidth, page.imagelength, code).to_displayed_array(pixels)


def _decode_channels(page: TiffPage, segments: list[bytes], is_gray: bool) -> Samples:
    """Decode the strips or tiles of `page`, without applying its orientation or MinIsWhite."""
    tags = {tag.name: tag.value for tag in page.tags if tag.name in _DECODING_TAGS}
    if is_gray:  # OpenCV inverts MinIsWhite only at some bit depths.
        tags["PhotometricInterpretation"] = PHOTOMETRIC.MINISBLACK
    byte_order = page.parent.byteorder
    is_planar = page.axes[0] == "S"
    is_float16 = page.dtype == np.float16
    if not is_float16 and (not is_planar or page.bitspersample == 8):
        return _decode_segments(segments, tags, byte_order)

    # OpenCV rejects float16, and scrambles planar channels of over 8 bits. Decode each plane as a gray page.
    tags |= _GRAY_TAGS | {"BitsPerSample": page.bitspersample, "SampleFormat": page.sampleformat}
    tags.pop("ExtraSamples", None)
    plane_count = page.samplesperpixel if is_planar else 1
    segment_count = len(segments) // plane_count
    planes = []
    for index in range(plane_count):
        plane_segments = segments[index * segment_count : (index + 1) * segment_count]
        if is_float16:
            channel_count = page.samplesperpixel // plane_count
            planes.append(_decode_float16(plane_segments, tags, byte_order, channel_count))
        else:
            planes.append(_decode_segments(plane_segments, tags, byte_order))
    channels = np.dstack(planes)
    return np.ascontiguousarray(channels[..., 0] if is_gray else channels[..., 2::-1])


def _decode_float16(
    segments: list[bytes], tags: dict[str, Any], byte_order: str, channel_count: int
) -> Samples:
    """Decompress `segments` as bytes, and return float16 of shape (height, width, `channel_count`)."""
    width = tags["ImageWidth"]
    segment_width = tags.get("TileWidth", width)
    row_bytes = segment_width * channel_count * 2
    byte_tags = tags | {"BitsPerSample": 8, "SampleFormat": SAMPLEFORMAT.UINT, "Predictor": PREDICTOR.NONE}
    byte_tags["ImageWidth"] = -(-width // segment_width) * row_bytes
    if "TileWidth" in tags:
        byte_tags["TileWidth"] = row_bytes
    rows = _decode_segments(segments, byte_tags, byte_order).reshape(-1, 2 * segment_width, channel_count)
    predictor = tags.get("Predictor", PREDICTOR.NONE)
    if predictor == PREDICTOR.FLOATINGPOINT:  # Differenced bytes: each row's high bytes, then its low bytes.
        rows = np.cumsum(rows, axis=1, dtype=np.uint8).reshape(len(rows), 2, -1).transpose(0, 2, 1)
        byte_order = ">"
    elif predictor != PREDICTOR.NONE:
        raise ValueError(f"predictor {predictor} is not supported for float16")
    values = np.frombuffer(rows.tobytes(), f"{byte_order}f2").astype(np.float16)
    return values.reshape(tags["ImageLength"], -1, channel_count)[:, :width]


def _decode_segments(segments: list[bytes], tags: dict[str, Any], byte_order: str) -> Samples:
    """Decode strips or tiles by wrapping them in a single-page TIFF with `tags`. `byte_order` is < or >."""
    sizes = list(map(len, segments))
    *offsets, directory_offset = itertools.accumulate(sizes, initial=8)
    segment_type = "Tile" if "TileWidth" in tags else "Strip"
    tags = tags | {f"{segment_type}Offsets": offsets, f"{segment_type}ByteCounts": sizes}
    directory = struct.pack(f"{byte_order}H", len(tags))
    arrays_offset = directory_offset + 6 + 12 * len(tags)
    arrays = b""
    for code, value in sorted((TIFF.TAGS[name], value) for name, value in tags.items()):
        values = np.ravel(bytearray(value) if isinstance(value, bytes) else value).astype(f"{byte_order}u4")
        value_or_offset = arrays_offset + len(arrays) if values.size > 1 else values[0]
        directory += struct.pack(f"{byte_order}HHII", code, _LONG_TYPE_CODE, values.size, value_or_offset)
        arrays += values.tobytes()
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HI", 42, directory_offset)
    content = np.frombuffer(b"".join([header, *segments, directory, bytes(4), arrays]), np.uint8)
    if (pixels := cv2.imdecode(content, cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("its data is damaged, or in a format that OpenCV does not decode")
    return pixels
