"""Conversion of decoded frames in any pixel format to planar YUV, gray or BGR at 8 bits."""

from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from tracker.image import BT601, BT709, BT2020, Pixels, PlanarImage, Plane
from tracker.video.levels import LevelMapper, Samples

_PLANAR_YUV_FORMATS = {f"yuv{j}{layout}p" for j in ("", "j") for layout in (410, 411, 420, 422, 440, 444)}

# Colour matrices are identified by their ITU-T H.273 codes.
_BT709_MATRIX = 1
_UNSPECIFIED_MATRIX = 2
_BT2020_MATRIX = 9
_LUMA_WEIGHTS = {_BT709_MATRIX: BT709, _BT2020_MATRIX: BT2020}
_SWSCALE_MATRICES = {0, 1, 2, 4, 5, 6, 7, 9}
_RGB_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_LMS_TO_ICTCP = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
_CUSTOM_MATRICES = {  # From RGB, for the codes that swscale does not support.
    8: np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4,  # YCgCo
    14: _LMS_TO_ICTCP @ _RGB_TO_LMS,  # ICtCp is defined in linear light, so this is an approximation.
}


class CropMargins(NamedTuple):
    """The pixels that a container crops from each side of the stored frame."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0


class FrameConverter:
    """Converts each frame to the size of `first_image`, cropped by `margins`, in one opaque 8-bit `format`.

    `format` is planar YUV, `gray` or `bgr24`. A frame that already matches is not copied. `matrix` is the
    H.273 code of the frames' colour matrix, or of the one that they should be encoded with.
    """

    def __init__(
        self, first_image: av.VideoFrame, level_mapper: LevelMapper, margins: CropMargins | None = None
    ) -> None:
        self._stored_size = first_image.width, first_image.height
        self._left, self._top, self.width, self.height = _compute_crop(first_image, margins or CropMargins())
        self.format = _choose_format(first_image)
        self.matrix = _BT709_MATRIX
        if self.format.startswith("yuv"):
            self.matrix = _normalize_matrix(first_image).colorspace
        self._level_mapper = level_mapper
        self._reformatter = VideoReformatter()

    def convert_frame(self, image: av.VideoFrame) -> av.VideoFrame:
        """Return `image` as a `width` x `height` frame in `format`."""
        image = _normalize_matrix(image)
        if _needs_level_mapping(image):
            image = _copy_colour_tags(image, to_video_frame(self._level_mapper.to_8_bits(to_samples(image))))
        if (image.width, image.height, image.format.name) != (*self._stored_size, self.format):
            image = self._reformatter.reformat(image, *self._stored_size, self.format, threads=1)
        return image if (self.width, self.height) == self._stored_size else self._crop_frame(image)

    def _crop_frame(self, image: av.VideoFrame) -> av.VideoFrame:
        cropped = av.VideoFrame(self.width, self.height, self.format)
        cropped.colorspace = image.colorspace
        cropped.color_range = image.color_range
        for plane, source_plane in zip(get_plane_arrays(cropped), get_plane_arrays(image), strict=True):
            top = self._top * source_plane.shape[0] // image.height
            left = self._left * source_plane.shape[1] // image.width
            plane[:] = source_plane[top : top + plane.shape[0], left : left + plane.shape[1]]
        return _copy_colour_tags(image, cropped)


def to_planar_image(image: av.VideoFrame) -> PlanarImage:
    """Wrap a converted `image` for the tracker. BGR has the same layout as from `PlanarImage.from_array`."""
    format_name = image.format.name
    if format_name == "bgr24" or image.planes[0].line_size < 0:
        return PlanarImage.from_array(np.asarray(image.to_ndarray(format="bgr24", threads=1), np.uint8))
    planes = []
    for plane in image.planes:
        data = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
        data.flags.writeable = False  # The decoder uses this memory as a reference frame.
        planes.append(Plane(data, plane.width, plane.height, plane.line_size))
    full_range = image.color_range == ColorRange.JPEG or format_name.startswith(("yuvj", "gray"))
    weights = _LUMA_WEIGHTS.get(image.colorspace, BT601)
    return PlanarImage.from_yuv(tuple(planes), full_range=full_range, weights=weights)


def get_plane_arrays(image: av.VideoFrame) -> list[Pixels]:
    """Return views of a converted `image`'s planes: (height, width), or (height, width, 3) for `bgr24`."""
    if image.format.name in ("bgr24", "gray"):
        return [np.asarray(image.to_ndarray(), np.uint8)]
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))  # type: ignore[arg-type]
        for plane in image.planes
    ]


def to_video_frame(pixels: Pixels) -> av.VideoFrame:
    """Copy gray or BGR `pixels` into a frame."""
    return av.VideoFrame.from_ndarray(pixels, "gray" if pixels.ndim == 2 else "bgr24")


def to_samples(image: av.VideoFrame) -> Samples:
    """Return `image` as gray, BGR or BGRA, without reducing its bit depth."""
    image = _normalize_matrix(image)
    pixel_format = image.format
    is_high_depth = _is_high_depth(pixel_format)
    if _has_alpha(pixel_format):
        format_name = "bgra64le" if is_high_depth else "bgra"
    elif not _is_gray(pixel_format):
        format_name = "bgr48le" if is_high_depth else "bgr24"
    elif pixel_format.name.startswith("grayf"):
        format_name = "grayf32le"
    else:
        format_name = "gray16le" if is_high_depth else "gray"
    return image.to_ndarray(format=format_name, threads=1)


def _choose_format(image: av.VideoFrame) -> str:
    pixel_format = image.format
    if _is_gray(pixel_format):
        return "gray"
    if not _is_yuv(pixel_format) or _is_high_depth(pixel_format) or image.colorspace in _CUSTOM_MATRICES:
        return "bgr24"
    return pixel_format.name if pixel_format.name in _PLANAR_YUV_FORMATS else "yuv420p"


def _compute_crop(image: av.VideoFrame, margins: CropMargins) -> tuple[int, int, int, int]:
    """Return left, top, width and height, rounded down to whole chroma samples as the ffmpeg program does."""
    step_x = 4 // image.format.chroma_width(4)
    step_y = 4 // image.format.chroma_height(4)
    width = (image.width - margins.left - margins.right) // step_x * step_x
    height = (image.height - margins.top - margins.bottom) // step_y * step_y
    if not any(margins) or min(width, height) <= 0:
        return 0, 0, image.width, image.height
    return margins.left // step_x * step_x, margins.top // step_y * step_y, width, height


def _needs_level_mapping(image: av.VideoFrame) -> bool:
    """Return whether `image` has high bit depth or may be transparent. YUVA that is opaque stays YUV."""
    pixel_format = image.format
    if pixel_format.name in _PLANAR_YUV_FORMATS:
        return False
    if _is_high_depth(pixel_format):
        return True
    if not pixel_format.name.startswith("yuva"):
        return _has_alpha(pixel_format)
    alpha_plane = image.planes[3]
    bits = pixel_format.components[3].bits
    values = np.frombuffer(alpha_plane, np.uint8 if bits == 8 else np.uint16)  # type: ignore[call-overload]
    min_alpha = values.reshape(alpha_plane.height, -1)[:, : alpha_plane.width].min()
    return bool(min_alpha < 2**bits - 2 ** (bits - 8))


def _is_gray(pixel_format: av.VideoFormat) -> bool:
    return len(pixel_format.components) < 3 and not pixel_format.has_palette


def _is_yuv(pixel_format: av.VideoFormat) -> bool:
    return len(pixel_format.components) >= 3 and not pixel_format.is_rgb


def _is_high_depth(pixel_format: av.VideoFormat) -> bool:
    """Return whether a format may hold sensor measurements. YUV of up to 12 bits is graded video."""
    bits = pixel_format.bits_per_pixel if pixel_format.is_bayer else pixel_format.components[0].bits
    return bits > (12 if _is_yuv(pixel_format) else 8)


def _has_alpha(pixel_format: av.VideoFormat) -> bool:
    return pixel_format.has_palette or len(pixel_format.components) in (2, 4)


def _normalize_matrix(image: av.VideoFrame) -> av.VideoFrame:
    """Convert or retag `image` if swscale does not support its colour matrix."""
    if image.colorspace in _CUSTOM_MATRICES and _is_yuv(image.format):
        return _copy_colour_tags(image, to_video_frame(_convert_custom_matrix(image)))
    if image.colorspace not in _SWSCALE_MATRICES:
        image.colorspace = _BT2020_MATRIX if image.colorspace >= _BT2020_MATRIX else _UNSPECIFIED_MATRIX
    return image


def _convert_custom_matrix(image: av.VideoFrame) -> Pixels:
    """Convert `image`, whose colour matrix is in `_CUSTOM_MATRICES`, to BGR."""
    planar = image.reformat(format="yuv444p", src_colorspace="ITU709", dst_colorspace="ITU709", threads=1)
    full_range = image.color_range == ColorRange.JPEG
    gains = 1 if full_range else 255 / np.array([219, 224, 224])
    to_bgr = np.linalg.inv(_CUSTOM_MATRICES[image.colorspace])[::-1] * gains
    affine = np.column_stack([to_bgr, -to_bgr @ (0 if full_range else 16, 128, 128)])
    return np.asarray(cv2.transform(cv2.merge(get_plane_arrays(planar)), affine), np.uint8)


def _copy_colour_tags(source: av.VideoFrame, destination: av.VideoFrame) -> av.VideoFrame:
    destination.color_trc = source.color_trc
    destination.color_primaries = source.color_primaries
    return destination
