"""Multi-page TIFFs, as their usual writers save them."""

import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests import footage
from tests.tracker.video.pixels import to_bgr
from tracker.errors import TooManyPixelsError, UnreadableVideoError, VideoTruncatedError
from tracker.video import open_video, probe_video

BGR = np.array(list(footage.make_moving_scene(6).render_frames()))
RGB = BGR[..., ::-1]
GRAY = BGR[..., 1]


def write_page_by_page(path):
    with tifffile.TiffWriter(path) as writer:
        for frame in GRAY:
            writer.write(frame)
            writer.write(frame[::8, ::8], subfiletype=1)


def make_pillow_writer(mode):
    first, *others = (Image.fromarray(frame).convert(mode) for frame in RGB)
    return lambda path: first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


def make_tifffile_writer(frames, **options):
    return lambda path: tifffile.imwrite(path, frames, **options)


def write_predicted_float16(path):
    """Write with predictor 3 of TIFF Technical Note 3, which tifffile cannot encode without imagecodecs."""
    big_endian_bytes = GRAY.astype(">f2").view(np.uint8).reshape(*GRAY.shape, 2)
    byte_planes = big_endian_bytes.swapaxes(-1, -2).reshape(*GRAY.shape[:2], -1)
    differences = np.diff(byte_planes, prepend=np.uint8(0))
    with tifffile.TiffWriter(path) as writer:
        for page in differences.view(np.float16):
            writer.write(page, compression="zlib", extratags=[(318, "H", 1, 3, False)], metadata=None)
    # tifffile rejects an explicit Predictor tag (317), so the next tag code was written in its place.
    placeholder_tag, predictor_tag = (struct.pack("<HHIH", code, 3, 1, 3) for code in (318, 317))
    path.write_bytes(path.read_bytes().replace(placeholder_tag, predictor_tag))


INVERTED_PALETTE = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
WRITERS = {
    "opencv": (lambda path: cv2.imwritemulti(path, list(BGR)), BGR),
    "pillow": (make_pillow_writer("RGB"), BGR),
    "cmyk": (make_pillow_writer("CMYK"), BGR),
    "page by page, with thumbnails": (write_page_by_page, GRAY),
    "imagej": (make_tifffile_writer(GRAY, imagej=True, byteorder=">", metadata={"axes": "TYX"}), GRAY),
    "imagej past 4 GB": (
        make_tifffile_writer(GRAY * np.uint16(257), imagej=True, byteorder=">", truncate=True),
        GRAY,
    ),
    "ome": (make_tifffile_writer(RGB, ome=True, metadata={"axes": "TYXS"}), BGR),
    "bigtiff in tiles": (make_tifffile_writer(GRAY, bigtiff=True, tile=(64, 64), compression="zlib"), GRAY),
    "planar": (make_tifffile_writer(np.moveaxis(RGB, 3, 1), photometric="rgb", planarconfig="separate"), BGR),
    "planar, 16 bits": (
        make_tifffile_writer(
            np.moveaxis(RGB, 3, 1) * np.uint16(257), photometric="rgb", planarconfig="separate"
        ),
        BGR,
    ),
    "float colour": (make_tifffile_writer(RGB / np.float32(255), photometric="rgb"), BGR),
    "differenced, 16 bits": (
        make_tifffile_writer(GRAY * np.uint16(257), byteorder=">", compression="zlib", predictor=True),
        GRAY,
    ),
    "packbits": (
        lambda path: cv2.imwritemulti(path, list(GRAY), [cv2.IMWRITE_TIFF_COMPRESSION, 32773]),
        GRAY,
    ),
    "white is zero": (make_tifffile_writer(~GRAY, photometric="miniswhite"), GRAY),
    "white is zero, 16 bits": (make_tifffile_writer(~GRAY * np.uint16(257), photometric="miniswhite"), GRAY),
    "white is zero, 16 bits, compressed": (
        make_tifffile_writer(~GRAY * np.uint16(257), photometric="miniswhite", compression="zlib"),
        GRAY,
    ),
    "white is zero, float": (make_tifffile_writer(~GRAY / np.float32(255), photometric="miniswhite"), GRAY),
    "white is zero, one bit": (
        make_tifffile_writer(GRAY <= 110, photometric="miniswhite"),
        (GRAY > 110) * 255,
    ),
    "float16": (make_tifffile_writer(GRAY.astype(np.float16)), GRAY),
    "float16, compressed": (
        make_tifffile_writer(GRAY.astype(np.float16), compression="zlib", byteorder=">"),
        GRAY,
    ),
    "float16 colour in tiles": (
        make_tifffile_writer(RGB.astype(np.float16), photometric="rgb", compression="zlib", tile=(48, 48)),
        BGR,
    ),
    "float16 with a predictor": (write_predicted_float16, GRAY),
    "palette": (make_tifffile_writer(~GRAY, colormap=INVERTED_PALETTE), GRAY),
    "one bit": (make_tifffile_writer(GRAY > 110, photometric="minisblack"), (GRAY > 110) * 255),
    "rotated": (make_tifffile_writer(np.rot90(GRAY, axes=(1, 2)), extratags=[(274, "H", 1, 6, False)]), GRAY),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_page_is_a_frame(tmp_path, writer):
    write, expected = WRITERS[writer]
    write(tmp_path / "stack.tif")
    with open_video(io.BytesIO((tmp_path / "stack.tif").read_bytes())) as video:
        assert (video.info.frame_count, video.info.fps, video.info.truncated) == (6, None, False)
        images = np.array([to_bgr(frame.image) for frame in video.read_frames_backward(5)])[::-1]
    assert np.array_equal(images, np.broadcast_to(expected.reshape(6, 240, 320, -1), images.shape))


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}], ids=str)
def test_hyperstack_is_rejected(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", GRAY.reshape(3, 2, 240, 320), metadata={"axes": "TCYX"}, **options)
    with pytest.raises(UnreadableVideoError, match=r"hyperstack of [23] .* by [23] "):
        probe_video(tmp_path / "a.tif")


@pytest.mark.parametrize("writer", ["opencv", "page by page, with thumbnails", "imagej", "imagej past 4 GB"])
def test_truncated_stack_is_flagged_and_yields_its_complete_pages(tmp_path, writer):
    WRITERS[writer][0](tmp_path / "stack.tif")
    content = (tmp_path / "stack.tif").read_bytes()
    frames = []
    with (
        open_video(io.BytesIO(content[: len(content) * 6 // 10])) as video,
        pytest.raises(VideoTruncatedError),
    ):
        assert video.info.truncated
        for frame in video.read_frames():
            frames.append(footage.read_frame_number(to_bgr(frame.image)))
    assert frames == [0, 1, 2]


def test_jpeg_pages_and_gray_with_alpha(tmp_path):
    first, *others = map(Image.fromarray, RGB)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression="jpeg", quality=95)
    with open_video(tmp_path / "a.tif") as video:
        assert np.abs(to_bgr(next(video.read_frames(4)).image) - BGR[4]).mean() < 3
    make_pillow_writer("LA")(tmp_path / "a.tif")
    with open_video(tmp_path / "a.tif") as video:
        assert footage.read_frame_number(to_bgr(next(video.read_frames(4)).image)) == 4


def test_errors_name_their_cause(tmp_path):
    tifffile.imwrite(tmp_path / "0.tif", GRAY[0])
    with pytest.raises(UnreadableVideoError, match="one page"):
        probe_video(tmp_path / "0.tif")
    tifffile.imwrite(tmp_path / "0.tif", GRAY)
    with pytest.raises(TooManyPixelsError, match="320 x 240"):
        probe_video(tmp_path / "0.tif", max_pixels=1000)
    with pytest.raises(UnreadableVideoError, match=r"0\.tif cannot be read\. It has 6 pages"):
        probe_video(tmp_path)


def test_damaged_stack_is_read_or_rejected_without_a_crash(tmp_path):
    cv2.imwritemulti(tmp_path / "a.tif", list(GRAY[:, 100:108, :8]))
    original = (tmp_path / "a.tif").read_bytes()
    random = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(300):
        content = np.frombuffer(original, np.uint8).copy()
        content[random.integers(4, len(content), 3)] = random.integers(0, 256, 3)
        try:
            (tmp_path / "a.tif").write_bytes(content)
            with open_video(tmp_path / "a.tif", max_pixels=10_000) as video:
                list(video.read_frames())
        except (UnreadableVideoError, VideoTruncatedError, TooManyPixelsError):
            rejected_count += 1
    assert 0 < rejected_count < 300


def test_progress_callback_can_abort_the_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY)
    with pytest.raises(ZeroDivisionError):
        open_video(tmp_path / "a.tif", on_progress=lambda: 1 / 0)


def test_cyclic_page_offsets_are_rejected(tmp_path):
    cv2.imwritemulti(tmp_path / "a.tif", list(GRAY))
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        last_offset_field = tiff.pages.next_page_offset
    content = bytearray((tmp_path / "a.tif").read_bytes())
    content[last_offset_field : last_offset_field + 4] = content[4:8]
    with pytest.raises(UnreadableVideoError, match=r"Page 7 .* form a cycle"):
        probe_video(io.BytesIO(content))
