"""High-bit-depth, float and transparent images from microscopes, thermal cameras and graphics programs."""

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests import footage
from tests.tracker.video.pixels import compute_fingerprints, get_planes, to_bgr
from tracker.plan import Keyframe, Plan, Target
from tracker.run import Run
from tracker.video import open_video

SCENE = footage.make_moving_scene(24, size=(321, 239))
GRAY = np.array([cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in SCENE.render_frames()])
DEPTHS = {
    "8-bit": GRAY,
    "16-bit": GRAY.astype(np.uint16) * 257,
    "12-bit in 16": np.rint(GRAY * (4095 / 255)).astype(np.uint16),
    "8-bit in 16": GRAY.astype(np.uint16),
    "narrow 16-bit": GRAY.astype(np.uint16) * 4 + 29_000,
    "signed": GRAY.astype(np.int16) * 3 - 400,
    "32-bit": GRAY.astype(np.uint32) * 1000 + 2**30,
    "float to 1": GRAY / np.float32(255),
    "float to 255": GRAY.astype(np.float32),
    "kelvin": GRAY / np.float32(20) + 293,
    "tiny doubles": GRAY * 1e-9,
}


def write_directory(directory, frames, suffix="tif"):
    directory.mkdir()
    for number, frame in enumerate(frames):
        (tifffile.imwrite if suffix == "tif" else cv2.imwrite)(directory / f"{number}.{suffix}", frame)
    return directory


def write_stack(path, frames):
    tifffile.imwrite(path, frames, photometric="minisblack")
    return path


def write_lossless(path, frames, source_format, stored_format=None, codec="ffv1"):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, {"g": "5"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = stored_format or source_format
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, source_format)))
        container.mux(stream.encode())
    return path


def read_lumas(source):
    with open_video(source) as video:
        return np.array([get_planes(frame.image)[0] for frame in video.read_frames()])


def track_target(source):
    with open_video(source) as video:
        plan = Plan(targets=[Target(keyframes=[Keyframe(box=SCENE.boxes[0])])])
        return sorted((row.frame, row.box, row.psr) for rows in Run(video, plan) for row in rows)


@pytest.mark.parametrize("depth", DEPTHS)
def test_pixels_are_equal_at_any_bit_depth(tmp_path, depth):
    assert np.array_equal(read_lumas(write_directory(tmp_path / "images", DEPTHS[depth])), GRAY)
    assert np.array_equal(read_lumas(write_stack(tmp_path / "stack.tif", DEPTHS[depth])), GRAY)


def test_narrow_and_float_footage_gives_the_same_rows_as_8_bits(tmp_path):
    expected = track_target(write_directory(tmp_path / "plain", GRAY, "png"))
    assert expected[-1][1].compute_iou(SCENE.boxes[-1]) > 0.7
    assert (
        track_target(write_lossless(tmp_path / "thermal.mkv", DEPTHS["narrow 16-bit"], "gray16le"))
        == expected
    )
    assert track_target(write_directory(tmp_path / "pngs", DEPTHS["narrow 16-bit"], "png")) == expected
    assert track_target(write_stack(tmp_path / "stack.tif", DEPTHS["kelvin"])) == expected


@pytest.mark.parametrize("stored", ["gray12le", "gray16le", "gbrp16le", "yuv420p16le"])
def test_narrow_range_keeps_its_contrast_in_any_high_depth_format(tmp_path, stored):
    frames = (GRAY[:4, :238, :320].astype(np.uint16) * 16 + 29_000).copy()
    with open_video(write_lossless(tmp_path / "clip.mkv", frames, "gray16le", stored)) as video:
        decoded = cv2.imdecode(np.frombuffer(video.read_jpeg(2), np.uint8), cv2.IMREAD_GRAYSCALE)
        assert np.abs(to_bgr(next(video.read_frames(2)).image)[..., 1] - GRAY[2, :238, :320]).mean() < 2
    assert np.abs(decoded - GRAY[2, :238, :320].astype(int)).mean() < 3


@pytest.mark.parametrize("kind", ["video", "stack"])
def test_rising_levels_keep_their_contrast_and_are_independent_of_access_order(tmp_path, kind):
    frames = DEPTHS["narrow 16-bit"] + np.arange(24, dtype=np.uint16)[:, None, None] * 40
    frames[0] = 29_000  # The shutter is closed.
    source = (
        write_lossless(tmp_path / "a.mkv", frames, "gray16le")
        if kind == "video"
        else write_stack(tmp_path / "a.tif", frames)
    )
    assert (
        min(
            np.corrcoef(luma.ravel(), gray.ravel())[0, 1]
            for luma, gray in zip(read_lumas(source)[1:], GRAY[1:], strict=True)
        )
        > 0.99
    )
    with open_video(source) as video:
        expected = compute_fingerprints(video.read_frames())
    with open_video(source) as video:
        assert compute_fingerprints(video.read_frames(17)) == expected[17:]
    with open_video(source) as video:
        assert compute_fingerprints(video.read_frames_backward(23)) == expected[::-1]


def test_outlier_pixels_telemetry_rows_and_nan_do_not_affect_the_range(tmp_path):
    frames = DEPTHS["kelvin"][:3].copy()
    frames[:, 50, 50], frames[:, 90, 90], frames[:, -1] = 9000, 0, 65_535
    frames[:, 100:110, :10], frames[:, 120, 0] = np.nan, np.inf
    assert np.mean(read_lumas(write_stack(tmp_path / "stack.tif", frames)) == GRAY[:3]) > 0.99


def draw_shapes(depth=np.uint8):
    """BGRA: a black square and a white one. Transparent pixels are black."""
    image = np.zeros((48, 64, 4), depth)
    image[8:24, 8:24, 3] = image[8:24, 40:56] = np.iinfo(depth).max
    return image


@pytest.mark.parametrize(
    "write",
    [
        lambda directory: write_directory(directory / "a", [draw_shapes()], "png"),
        lambda directory: write_directory(directory / "a", [draw_shapes(np.uint16)], "png"),
        lambda directory: write_directory(directory / "a", [draw_shapes()], "tif"),
        lambda directory: Image.fromarray(draw_shapes()).convert("LA").save(directory / "0.png") or directory,
        lambda directory: (
            Image.fromarray(draw_shapes()).save(directory / "a.gif", disposal=2) or directory / "a.gif"
        ),
        lambda directory: write_lossless(directory / "a.mov", [draw_shapes()], "bgra", "rgba", "png"),
        lambda directory: write_lossless(
            directory / "a.mov", [draw_shapes()], "bgra", "yuva444p10le", "prores_ks"
        ),
        lambda directory: write_lossless(
            directory / "a.webm", [draw_shapes()], "bgra", "yuva420p", "libvpx-vp9"
        ),
    ],
    ids=["png", "16-bit png", "tiff", "gray png", "gif", "png in mov", "prores", "webm"],
)
def test_black_and_white_are_both_visible_on_a_transparent_background(tmp_path, write):
    with open_video(write(tmp_path)) as video:
        image = to_bgr(next(video.read_frames()).image)
    assert image[16, [16, 32, 48]].mean(axis=1) == pytest.approx([0, 128, 255], abs=8)


def test_transparent_webm_gives_the_same_frames_after_a_seek(tmp_path):
    frames = [np.roll(draw_shapes(), number, axis=0) for number in range(17)]
    path = write_lossless(tmp_path / "a.webm", frames, "bgra", "yuva420p", "libvpx-vp9")
    with open_video(path) as video:
        expected = compute_fingerprints(video.read_frames())
    with open_video(path) as video:
        assert compute_fingerprints(video.read_frames_backward(16)) == expected[::-1]
        assert video.seek_points is None  # The packet scan succeeded.
