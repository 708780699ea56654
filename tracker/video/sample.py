"""A generated sample clip, in which a balloon approaches the camera and passes behind a lighthouse."""

from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import ArrayLike

from tracker.image import Pixels
from tracker.shapes import Box

WIDTH = 960
HEIGHT = 540
FPS = 30
FRAME_COUNT = 210
_SUPERSAMPLING = 2  # Layers are drawn at this scale and then downsampled, for antialiasing.
_LIGHTHOUSE_BOX = Box(440, 40, 170, 470)


def get_sample_box(frame: int = 0) -> Box:
    """Return the balloon's box on `frame`."""
    progress = frame / (FRAME_COUNT - 1)
    width = 64 * 1.6**progress
    x = 90 + 700 * progress
    y = 190 - 30 * progress + 34 * float(np.sin(progress * 7))
    return Box(x, y, width, width * 1.375)


def write_sample(path: Path) -> Box:
    """Write the clip to `path` as H.264 in MP4, and return the balloon's box on frame 0."""
    background = _draw_background()
    lighthouse = _draw_lighthouse()
    balloon = _draw_balloon()
    with av.open(str(path), "w", format="mp4", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", FPS, {"crf": "20", "preset": "veryfast", "g": "30"})
        stream.width = WIDTH
        stream.height = HEIGHT
        stream.codec_context.thread_count = 1  # More would make the pixels depend on the machine.
        for number in range(FRAME_COUNT):
            image = background.copy()
            _composite_sprite(image, balloon, get_sample_box(number))
            _composite_sprite(image, lighthouse, _LIGHTHOUSE_BOX)
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", threads=1)))
        container.mux(stream.encode())
    return get_sample_box()


def _composite_sprite(image: Pixels, sprite: Pixels, box: Box) -> None:
    """Draw a premultiplied RGBA `sprite` into `box` of `image`, with subpixel accuracy."""
    left = int(box.x)
    top = int(box.y)
    width = int(box.width) + 2
    height = int(box.height) + 2
    scale_x = box.width / sprite.shape[1]
    scale_y = box.height / sprite.shape[0]
    transform = np.array([[scale_x, 0, box.x - left], [0, scale_y, box.y - top]]) * _SUPERSAMPLING
    patch = _downsample(cv2.warpAffine(sprite, transform, (width * _SUPERSAMPLING, height * _SUPERSAMPLING)))
    destination = image[top : top + height, left : left + width]
    transparency = cv2.merge([255 - patch[..., 3]] * 3)
    destination[:] = cv2.add(cv2.multiply(destination, transparency, scale=1 / 255), patch[..., :3])


def _downsample(image: ArrayLike) -> Pixels:
    scale = 1 / _SUPERSAMPLING
    return np.asarray(cv2.resize(np.asarray(image), None, None, scale, scale, cv2.INTER_AREA), np.uint8)


def _blend_colour(image: Pixels, colour: tuple[int, int, int], opacity: ArrayLike) -> None:
    """Blend `colour` into `image`. `opacity` has shape (height, width) and values from 0 to 255."""
    weight = np.asarray(opacity, np.float32) / 255
    image[:] = cv2.blendLinear(np.full_like(image, colour), image, weight, 1 - weight)


def _draw_background() -> Pixels:
    """Draw a dawn sky, clouds, three ranges of hills and the sea."""
    random = np.random.default_rng(4)
    width = WIDTH * _SUPERSAMPLING
    height = HEIGHT * _SUPERSAMPLING
    colours = np.array([(52, 104, 178), (126, 176, 222), (250, 222, 190), (255, 190, 140)])
    rows = [np.interp(range(height), (0, 380, 660, 820), channel) for channel in colours.T]
    image = np.stack(rows, axis=-1).astype(np.uint8)[:, None].repeat(width, axis=1)

    cloud_opacity = np.zeros((height, width), np.uint8)
    for centre in ((260, 190), (720, 110), (1420, 200), (1780, 90), (560, 560), (1620, 590)):
        for x, y, radius in random.normal((*centre, 34), (75, 10, 9), (16, 3)):
            cv2.ellipse(
                cloud_opacity, ((x, y - radius * 0.2), (4 * radius, 1.6 * radius), 0), [190], cv2.FILLED
            )
    _blend_colour(image, (255, 250, 244), cv2.GaussianBlur(cloud_opacity, (0, 0), 9))

    cv2.circle(image, (330, 700), 62, (255, 244, 214), cv2.FILLED)
    columns = np.arange(0, width + 8, 8)
    for level, colour in ((730, (168, 160, 190)), (790, (112, 122, 164)), (850, (66, 92, 130))):
        waves = [np.sin(columns * 0.004 * 2**n + random.uniform(0, 7)) * 36 / 2**n for n in range(5)]
        ridge = np.column_stack([columns, level + np.sum(waves, axis=0)])
        cv2.fillPoly(image, [np.vstack([(0, height), ridge, (width, height)]).astype(np.int32)], colour)
    image[900:] = 40, 84, 128
    reflection_opacity = np.zeros_like(cloud_opacity)
    for x, y, length in random.uniform((0, 908, 20), (width, height, 90), (170, 3)).astype(int):
        reflection_opacity[y - 1 : y + 2, x : x + length] = 60
    _blend_colour(image, (255, 224, 190), reflection_opacity)
    cv2.ellipse(image, ((1045, 1107), (710, 245), 0), (38, 52, 62), cv2.FILLED)
    return _downsample(image)


def _draw_lighthouse() -> Pixels:
    image = np.zeros((940, 340, 4), np.uint8)
    metal_colour = (40, 48, 62, 255)
    for y in range(190, 940):
        half_width = 112 + (y - 190) * 0.07
        colour = np.array((244, 240, 232, 255) if (y - 190) // 150 % 2 == 0 else (36, 110, 120, 255))
        image[y, round(170 - half_width) : round(170 + half_width)] = colour
        image[y, round(170 + half_width * 0.45) : round(170 + half_width), :3] = colour[:3] * 0.8
    for top, bottom, thickness in ((256, 280, 34), (556, 580, 34), (860, 980, 62)):
        cv2.line(image, (163, top), (163, bottom), metal_colour, thickness)
    image[76:171, 105:236] = 255, 226, 140, 255
    for x in range(105, 236, 43):
        image[76:171, x - 2 : x + 4] = metal_colour
    for x in range(44, 297, 28):
        image[130:171, x - 1 : x + 3] = metal_colour
    image[128:133, 42:299] = image[168:193, 36:305] = metal_colour
    cv2.fillPoly(image, [np.array([(84, 80), (170, 8), (256, 80)], np.int32)], metal_colour)
    return image


def _draw_balloon() -> Pixels:
    """Draw a shaded envelope with coloured stripes, over a basket."""
    y, x = np.mgrid[0:264, -96:96] + 0.5
    dome = np.sqrt(np.clip(96**2 - (y - 96) ** 2, 1e-6, None))
    half_width = np.where(y < 150, dome, np.interp(y, (150, 215), (79, 22)))
    relative_x = np.clip(x / half_width, -1, 1)
    stripe_index = np.floor(np.arcsin(relative_x) / np.pi * 7 + 0.5).astype(int)
    palette = np.array([(228, 52, 48), (255, 204, 64), (255, 248, 236), (40, 56, 120)])
    colour = palette[stripe_index % 2 + 2 * ((y > 112) & (y < 138))]
    inside = (abs(x) < half_width) & (y < 215)
    light = inside * (1 - 0.22 * (relative_x + 0.3) ** 2 - 0.15 * (y / 215) ** 2)
    image = np.dstack([colour * light[..., None], 255 * inside]).astype(np.uint8)
    for top, bottom in ((76, 82), (116, 110)):
        cv2.line(image, (top, 214), (bottom, 240), (60, 44, 36, 255), 2)
    image[238:264, 78:115] = 124, 80, 44, 255
    return image
