import io
import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests import footage
from tests.footage import read_frame_number
from tests.tracker.video.pixels import to_bgr
from tracker.errors import InvalidPlanError, TooManyPixelsError, UnreadableVideoError, VideoTruncatedError
from tracker.image import PlanarImage
from tracker.video import open_video, probe_video, reverse

SCENE = footage.make_moving_scene(12)


def make_image(number):
    return Image.fromarray(SCENE.render_frame(number)[..., ::-1])


def test_images_are_read_in_natural_order_without_times(tmp_path):
    for number in range(12):
        make_image(number).save(tmp_path / f"shot {number}.{'JPG' if number % 2 else 'png'}")
    (tmp_path / "groundtruth.txt").write_text("1,2,3,4")
    (tmp_path / "._shot 0.png").write_text("AppleDouble metadata")
    with open_video(tmp_path) as video:
        frames = list(video.read_frames())
        assert (video.info.frame_count, video.info.fps) == (12, None)
        assert [read_frame_number(to_bgr(frame.image)) for frame in video.read_frames_backward(11, 9)] == [
            11,
            10,
            9,
        ]
        assert read_frame_number(Image.open(io.BytesIO(video.read_jpeg(10)))) == 10
    assert [(frame.time, read_frame_number(to_bgr(frame.image))) for frame in frames] == [
        (None, n) for n in range(12)
    ]
    assert np.array_equal(to_bgr(frames[4].image), SCENE.render_frame(4))


def test_images_are_upright_and_scaled_to_the_first_size(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    make_image(0).rotate(90, expand=True).save(tmp_path / "0.jpg", exif=exif)
    make_image(1).resize((200, 100)).save(tmp_path / "1.png")
    make_image(2).convert("L").save(tmp_path / "2.png")
    make_image(3).convert("P").save(tmp_path / "3.png")
    Image.fromarray(np.asarray(make_image(4).convert("L"), np.uint16) * 257).save(tmp_path / "4.png")
    with open_video(tmp_path) as video:
        images = [to_bgr(frame.image) for frame in video.read_frames()]
    assert [(image.shape, read_frame_number(image)) for image in images] == [
        ((240, 320, 3), number) for number in range(5)
    ]


def test_errors_name_their_cause(tmp_path):
    with pytest.raises(UnreadableVideoError, match="has no images"):
        probe_video(tmp_path)
    make_image(0).save(tmp_path / "0.png")
    with pytest.raises(TooManyPixelsError, match="320 x 240"):
        probe_video(tmp_path, max_pixels=1000)
    (tmp_path / "0.png").write_text("not an image")
    with pytest.raises(UnreadableVideoError, match=r"0\.png cannot be read"):
        probe_video(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    make_image(5).save(tmp_path / f"0.{suffix}", exif=exif, lossless=True)
    with open_video(tmp_path) as video, Image.open(tmp_path / f"0.{suffix}") as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored))[..., ::-1]
        assert np.abs(to_bgr(next(video.read_frames()).image) - expected).mean() < 1


def test_colour_images_have_the_array_layout_forward_and_backward(tmp_path, monkeypatch):
    monkeypatch.setattr(reverse, "MEMORY_BYTES", 1)
    for number in range(3):
        make_image(number).save(tmp_path / f"{number}.png")
    video_file = footage.write_video(
        tmp_path / "rgb.mkv", map(SCENE.render_frame, range(3)), codec="ffv1", pixel_format="bgr0"
    )
    for source in (tmp_path, video_file):
        with open_video(source) as video:
            for number, _, image in [*video.read_frames(), *video.read_frames_backward(2)]:
                assert image.packed_bgr
                for plane, expected in zip(
                    image.planes, PlanarImage.from_array(SCENE.render_frame(number)).planes, strict=True
                ):
                    assert plane[1:] == expected[1:] and np.array_equal(plane.data, expected.data)


def test_frames_have_file_names_and_times_from_fps(tmp_path):
    for number in (1, 2, 4):
        make_image(number).save(tmp_path / f"{number}.jpg")
    with open_video(tmp_path, fps=0.5) as video:
        assert video.frame_names == ["1.jpg", "2.jpg", "4.jpg"]
        assert ([frame.time for frame in video.read_frames()], video.info.duration) == ([0, 2, 4], 6)
        assert [video.find_frame_at_time(time) for time in (0, 1.9, 2, 5.9)] == [0, 0, 1, 2]
    with open_video(tmp_path) as video, pytest.raises(InvalidPlanError, match="no timestamps"):
        video.find_frame_at_time(1)
    with pytest.raises(InvalidPlanError, match="positive number"):
        open_video(tmp_path, fps=0)
    with pytest.raises(InvalidPlanError, match="its own timestamps"):
        open_video(footage.make_static_scene(2).write(tmp_path / "clip.mp4"), fps=30)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp", "ppm"])
@pytest.mark.parametrize("kept_fraction", [0, 0.002, 0.5])
def test_unreadable_image_is_named_after_the_preceding_frames(tmp_path, suffix, kept_fraction):
    for number in range(4):
        make_image(number).save(tmp_path / f"{number}.{suffix}")
    content = (tmp_path / f"2.{suffix}").read_bytes()
    numbers = []
    (tmp_path / f"2.{suffix}").write_bytes(content[: int(len(content) * kept_fraction)])
    with (
        open_video(tmp_path) as video,
        pytest.raises(VideoTruncatedError, match=rf"2\.{suffix} cannot be read"),
    ):
        for frame in video.read_frames():
            numbers.append(frame.number)
    assert numbers == [0, 1]


def make_exif(byte_order, type_code, *, thumbnail_only):
    """Return an EXIF block with orientation 6 as a SHORT (3) or LONG (4), in IFD0 or the thumbnail's IFD1."""
    value = struct.pack(byte_order + {3: "H2x", 4: "I"}[type_code], 6)
    directory = struct.pack(f"{byte_order}HHHI", 1, 274, type_code, 1) + value + bytes(4)
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HI", 42, 8)
    empty_directory = struct.pack(f"{byte_order}HI", 0, 14) if thumbnail_only else b""
    return b"Exif\0\0" + header + empty_directory + directory


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(
    ("byte_order", "type_code", "thumbnail_only"), [("<", 4, False), (">", 4, False), ("<", 3, True)]
)
def test_unusual_exif_orientation_matches_imread(tmp_path, suffix, byte_order, type_code, thumbnail_only):
    path = tmp_path / f"0.{suffix}"
    make_image(5).save(path, exif=make_exif(byte_order, type_code, thumbnail_only=thumbnail_only))
    with open_video(tmp_path) as video:
        assert np.array_equal(video.read_array(0), cv2.imread(path))


def test_exif_orientation_keeps_the_alpha_channel(tmp_path):
    pixels = np.zeros((4, 6, 4), np.uint8)
    pixels[0, :, 3] = 255
    Image.fromarray(pixels).save(tmp_path / "0.png", exif=make_exif("<", 3, thumbnail_only=False))
    with open_video(tmp_path) as video:
        assert video.read_array(0)[..., 0].tolist() == [[128, 128, 128, 0]] * 6
