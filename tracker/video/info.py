"""A video's metadata. Importing this module loads no decoder."""

from keepsight_client.models import VideoProperties
from tracker.errors import FrameOutOfRangeError, TooManyPixelsError, VideoTruncatedError

MAX_PIXELS = 8192 * 8192
ASSUMED_FPS = 25.0  # Used where an output format needs a frame rate and the source has none.
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", *TIFF_SUFFIXES, ".webp", ".ppm", ".pgm")


class VideoInfo(VideoProperties):
    """A video's properties, with the checks that depend on them."""

    def check_frame(self, number: int) -> None:
        """Raise `FrameOutOfRangeError` if frame `number` is known to be past the end."""
        if self.frame_count is not None and number >= self.frame_count:
            raise self.make_out_of_range_error(number)

    def make_out_of_range_error(self, number: int) -> FrameOutOfRangeError:
        """Return the error for a frame `number` that is past the end."""
        detail = f"frames are 0 to {self.frame_count - 1}" if self.frame_count else "frames end before it"
        return FrameOutOfRangeError(f"There is no frame {number}: the video's {detail}.")


def make_truncation_error(last_frame: int) -> VideoTruncatedError:
    """Return the error for a file that is truncated after frame `last_frame`."""
    return VideoTruncatedError(f"The video is truncated after frame {last_frame}. Send the complete file.")


def check_pixel_limit(width: int, height: int, max_pixels: int) -> None:
    """Raise `TooManyPixelsError` if `width` times `height` exceeds `max_pixels`."""
    if width * height > max_pixels:
        raise TooManyPixelsError(
            f"Frames of {width} x {height} exceed the limit of {max_pixels:,} pixels. Scale the video down."
        )
