"""Synthetic clips with known ground truth, and with each frame's number encoded in its pixels."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tracker.shapes import Box

SIZE = (320, 240)
FPS = 30
STAMP_BITS = 20

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real footage in ../shared")


@dataclass(frozen=True)
class Scene:
    """Textured targets over a textured background. `tracks[target][frame]` is a ground-truth box.

    `size` is (width, height) in pixels. On `occluded_frames`, an occluder covers the first target.
    `background_seed` selects the background texture. With `identical_targets`, targets share one texture.
    """

    tracks: tuple[list[Box], ...]
    size: tuple[int, int] = SIZE
    occluded_frames: range = range(0)
    background_seed: int = 0
    identical_targets: bool = False

    @property
    def boxes(self):
        """The first target's ground-truth boxes."""
        return self.tracks[0]

    def __len__(self):
        return len(self.boxes)

    def render_frame(self, number):
        """Return frame `number` as a BGR array of shape (height, width, 3)."""
        image = _make_texture(-self.background_seed % 10_000, self.size, 24, (70, 150)).copy()
        for index, track in enumerate(self.tracks):
            seed = 1 if self.identical_targets else index + 1
            _paste_texture(image, _make_texture(seed, (96, 96), 12, (0, 256)), track[number])
        if number in self.occluded_frames:
            x, y, width, height = self.boxes[number]
            occluder_box = Box(x - width / 2, y - height / 2, width * 2, height * 2)
            _paste_texture(image, _make_texture(1000 + number, (96, 96), 32, (100, 125)), occluder_box)
        return stamp_frame_number(np.array(image), number)

    def render_frames(self):
        return map(self.render_frame, range(len(self)))

    def write(self, path, **video_options):
        """Encode the scene with `write_video`'s `video_options`, and return `path`."""
        return write_video(path, self.render_frames(), **video_options)


def interpolate_boxes(start, end, count):
    """Return `count` boxes interpolated linearly from `start` to `end`, both included."""
    return [Box(*start).interpolate(Box(*end), index / max(count - 1, 1)) for index in range(count)]


def make_curved_trajectory(count, size=SIZE, phase=0.0, side=44):
    """Return `count` square boxes on a Lissajous curve inside `size`, moving up to about 3 px per frame."""
    angles = np.arange(count) * 7 / size[0] + phase
    lefts = (size[0] - side) * (0.5 + 0.4 * np.sin(angles))
    tops = (size[1] - side) * (0.55 + 0.3 * np.sin(1.7 * angles + phase))
    return [Box(round(x, 2), round(y, 2), side, side) for x, y in np.column_stack([lefts, tops]).tolist()]


def make_moving_scene(count=60, size=SIZE):
    return Scene((interpolate_boxes((40, 60, 48, 40), (200, 140, 48, 40), count),), size)


def make_scaling_scene(count=60, start=40, end=72):
    """Return a scene whose target stays centred while its side goes from `start` to `end` pixels."""
    first, last = ((160 - side / 2, 130 - side / 2, side, side) for side in (start, end))
    return Scene((interpolate_boxes(first, last, count),))


def make_occlusion_scene(count=90, occluded_frames=range(35, 50)):
    track = interpolate_boxes((80, 100, 48, 40), (170, 120, 48, 40), count)
    return Scene((track,), occluded_frames=occluded_frames)


def make_distractor_scene(count=110, occluded_frames=range(30, 70)):
    """Return a scene in which an identical distractor stays visible while the target is occluded."""
    target = interpolate_boxes((80, 70, 40, 40), (130, 70, 40, 40), count)
    distractor = interpolate_boxes((90, 150, 40, 40), (120, 150, 40, 40), count)
    return Scene((target, distractor), occluded_frames=occluded_frames, identical_targets=True)


def make_static_scene(count=60):
    return Scene(([Box(130, 100, 48, 40)] * count,))


def make_two_target_scene(count=60):
    """Return a scene with two targets that never overlap."""
    upper = interpolate_boxes((30, 40, 44, 40), (200, 60, 44, 40), count)
    lower = interpolate_boxes((240, 170, 40, 44), (70, 150, 40, 44), count)
    return Scene((upper, lower))


def stamp_frame_number(image, number):
    """Write `number` in binary along the top of `image`, in blocks that survive compression and scaling."""
    bit_indices = np.arange(image.shape[1]) * STAMP_BITS // image.shape[1]
    bits = (number >> bit_indices) & 1
    image[: image.shape[0] // 16] = (bits * 255).reshape(-1, *[1] * (image.ndim - 2))
    return image


def read_frame_number(image):
    """Return the number stamped on `image`, an upright array or Pillow image."""
    image = np.asarray(image)
    columns = ((np.arange(STAMP_BITS) + 0.5) * image.shape[1] / STAMP_BITS).astype(int)
    samples = image[image.shape[0] // 32, columns].reshape(STAMP_BITS, -1).mean(axis=1)
    return sum(1 << bit for bit, value in enumerate(samples) if value > 127)


def write_video(
    path,
    frames,
    *,
    codec="libx264",
    pixel_format="yuv420p",
    fps=FPS,
    times=None,
    rotation=0,
    mirror=False,
    pixel_aspect=None,
    options=None,
    container_options=None,
):
    """Encode BGR arrays into the container that the path's suffix names, and return the path.

    `times` are in seconds. With `rotation` (degrees anticlockwise) and `mirror` (left to right, after the
    rotation), the pixels are stored with the inverse transform, so that a player shows `frames` as given.
    """
    stored = (np.rot90(frame[:, ::-1] if mirror else frame, -rotation // 90) for frame in frames)
    first = next(stored)
    defaults = {"crf": "18", "preset": "veryfast"} if codec == "libx264" else {}
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=fps, options=defaults | (options or {}))
        stream.height, stream.width = first.shape[:2]
        stream.pix_fmt = pixel_format
        stream.codec_context.thread_count = 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for number, pixels in enumerate(chain([first], stored)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="bgr24")
            frame = frame.reformat(format=pixel_format, threads=1)
            frame.pts = number if times is None else round(times[number] * 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@lru_cache(32)
def _make_texture(seed, size, cell_size, value_range):
    """Return smooth noise of `size` (width, height), with one random colour per `cell_size` pixels."""
    shape = (size[1] // cell_size, size[0] // cell_size, 3)
    noise = np.random.default_rng(seed).integers(*value_range, shape, np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def _paste_texture(image, texture, box):
    """Draw `texture` into `box` of `image`, with subpixel accuracy."""
    left = int(np.floor(box.x))
    top = int(np.floor(box.y))
    x_scale = texture.width / box.width
    y_scale = texture.height / box.height
    patch = texture.convert("RGBA").transform(
        (int(box.width) + 2, int(box.height) + 2),
        Image.Transform.AFFINE,
        (x_scale, 0, (left - box.x) * x_scale, 0, y_scale, (top - box.y) * y_scale),
        Image.Resampling.BILINEAR,
    )
    image.paste(patch, (left, top), patch)
