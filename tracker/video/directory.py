"""A directory of images, read as a video."""

import io
from collections.abc import Callable
from pathlib import Path

import cv2
import imagesize
import numpy as np

from tracker.errors import UnreadableVideoError
from tracker.video.frame_order import sort_frame_names
from tracker.video.images import ImageSequence
from tracker.video.info import IMAGE_SUFFIXES, TIFF_SUFFIXES, check_pixel_limit
from tracker.video.levels import Samples

# With these flags OpenCV applies the EXIF orientation, but drops the alpha channel.
_ORIENTED_FLAGS = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
_JPEG_SIGNATURE = b"\xff\xd8"


class ImageDirectory(ImageSequence):
    """The images in `directory`, sorted by name. Hidden files and other file types are ignored."""

    def __init__(
        self, directory: Path, max_pixels: int, fps: float | None, on_progress: Callable[[], object]
    ) -> None:
        image_paths = (path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
        names = sort_frame_names([path.name for path in image_paths if not path.name.startswith(".")])
        if not names:
            raise UnreadableVideoError(
                f"The directory {directory} has no images ({', '.join(IMAGE_SUFFIXES)})."
            )
        self.frame_names = self._names = names
        self._directory = directory
        self._max_pixels = max_pixels
        super().__init__(len(names), fps, on_progress)

    def _read_image(self, number: int) -> Samples:
        path = self._directory / self._names[number]
        try:
            content = path.read_bytes()
            if not content:
                raise UnreadableVideoError("The file is empty.")
            if path.suffix.lower() in TIFF_SUFFIXES and content.startswith((b"II", b"MM")):
                from tracker.video.tiff import read_single_page  # tifffile is slow to import.

                return read_single_page(io.BytesIO(content), self._max_pixels)
            return _decode_image(content, self._max_pixels)
        except (OSError, UnreadableVideoError, cv2.error) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error).strip()
            raise UnreadableVideoError(f"The image {path} cannot be read. {cause}") from None


def _decode_image(content: bytes, max_pixels: int) -> Samples:
    """Decode any image but a TIFF, keeping its alpha channel, in the orientation that `cv2.imread` gives."""
    width, height = imagesize.get(io.BytesIO(content))
    check_pixel_limit(int(width), int(height), max_pixels)
    is_jpeg = content.startswith(_JPEG_SIGNATURE)
    flags = _ORIENTED_FLAGS if is_jpeg else cv2.IMREAD_UNCHANGED
    pixels, block_types, blocks = cv2.imdecodeWithMetadata(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise UnreadableVideoError("It is damaged, or is not an image.")
    exif = dict(zip(np.ravel(block_types), blocks, strict=True)).get(cv2.IMAGE_METADATA_EXIF)
    if is_jpeg or exif is None or not np.size(exif):
        return pixels
    # OpenCV orients an image only while decoding it, so each channel makes a round trip as a gray PNG.
    encoded_channels = (
        cv2.imencodeWithMetadata(".png", channel, [cv2.IMAGE_METADATA_EXIF], [exif])[1]
        for channel in cv2.split(pixels)
    )
    return cv2.merge([np.asarray(cv2.imdecode(encoded, _ORIENTED_FLAGS)) for encoded in encoded_channels])
