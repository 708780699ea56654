"""A frame as the tracker reads it: the decoder's planes or an OpenCV array, wrapped without a copy."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tracker.errors import InvalidFrameError
from tracker.shapes import Box

Pixels = NDArray[np.uint8]

# The luma coefficients of red and blue.
BT601 = (0.299, 0.114)
BT709 = (0.2126, 0.0722)
BT2020 = (0.2627, 0.0593)

_BGR_TO_RGB = np.array([[0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0]], np.float32)
_MID_GRAY = 128


class Plane(NamedTuple):
    """One channel in flat memory: the sample at (x, y) is `data[y * row_step + x * column_step]`."""

    data: Pixels
    width: int
    height: int
    row_step: int
    column_step: int = 1

    @property
    def pixels(self) -> Pixels:
        """A view of shape (height, width)."""
        return as_strided(self.data, (self.height, self.width), (self.row_step, self.column_step))


class PlanarImage:
    """One plane (gray) or three, of which the first has the image's size and the others may be subsampled.

    `to_rgb` is a matrix of shape (3, 4) that maps the planes' values and a 1 to red, green and blue from 0 to
    255. `packed_bgr` means that the planes are the interleaved blue, green and red of one array. The pixels
    must not change, since results that are computed from an image may be cached with it.
    """

    def __init__(self, planes: tuple[Plane, ...], to_rgb: NDArray[np.float32]) -> None:
        self.planes = planes
        self.to_rgb = to_rgb
        self.width = planes[0].width
        self.height = planes[0].height
        self.box = Box(0, 0, self.width, self.height)
        self.packed_bgr = len(planes) > 1 and planes[0].column_step > 1

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle packed BGR as one array, of which the three planes are views."""
        if self.packed_bgr:
            return PlanarImage.from_packed_bgr, (self.planes[0],)
        return PlanarImage, (self.planes, self.to_rgb)

    @property
    def byte_count(self) -> int:
        """The size of the pixel data, including row padding."""
        return self.planes[0].data.size if self.packed_bgr else sum(plane.data.size for plane in self.planes)

    def mask_box(self, box: Box) -> "PlanarImage":
        """Return a copy that is mid-gray inside `box`."""
        x, y, width, height = box.intersection(self.box)
        planes = [plane._replace(data=plane.data.copy()) for plane in self.planes]
        if self.packed_bgr:
            planes = list(self.from_packed_bgr(planes[0]).planes)
        for plane in planes:
            scale_x = plane.width / self.width
            scale_y = plane.height / self.height
            rows = plane.pixels[int(y * scale_y) : int((y + height) * scale_y)]
            rows[:, int(x * scale_x) : int((x + width) * scale_x)] = _MID_GRAY
        return PlanarImage(tuple(planes), self.to_rgb)

    @classmethod
    def from_yuv(
        cls, planes: tuple[Plane, ...], *, full_range: bool, weights: tuple[float, float] = BT601
    ) -> "PlanarImage":
        """Wrap 8-bit Y, U and V `planes`, or Y alone.

        `full_range` means that luma runs from 0 to 255, not 16 to 235. `weights` are the luma coefficients of
        red and blue.
        """
        return cls(planes, _compute_yuv_to_rgb_matrix(full_range, weights, len(planes)))

    @classmethod
    def from_array(cls, frame: Pixels) -> "PlanarImage":
        """Wrap `frame`, a uint8 array of shape (height, width) for gray, or (height, width, 3) for BGR."""
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8:
            actual = f"an array of {frame.dtype}" if isinstance(frame, np.ndarray) else type(frame).__name__
            raise InvalidFrameError(f"A frame must be a NumPy array of uint8, not {actual}.")
        if frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,), (4,)) or frame.size == 0:
            raise InvalidFrameError(
                f"A frame must have the shape (height, width) or (height, width, 3), not {frame.shape}."
            )
        height, width = frame.shape[:2]
        channel_count = frame.size // (height * width)
        row_bytes = width * channel_count
        if frame.strides[0] > row_bytes and frame[0].flags.c_contiguous:  # A crop, or rows with padding.
            row_step = frame.strides[0]
            data = as_strided(frame, ((height - 1) * row_step + row_bytes,), (1,))
        else:
            row_step = row_bytes
            data = frame.ravel()
        plane = Plane(data, width, height, row_step, channel_count)
        return cls.from_packed_bgr(plane) if channel_count > 1 else cls.from_yuv((plane,), full_range=True)

    @classmethod
    def from_packed_bgr(cls, blue: Plane) -> "PlanarImage":
        """Wrap interleaved pixels, given their `blue` plane."""
        data, *layout = blue
        return cls((blue, Plane(data[1:], *layout), Plane(data[2:], *layout)), _BGR_TO_RGB)


@cache
def _compute_yuv_to_rgb_matrix(
    full_range: bool, weights: tuple[float, float], plane_count: int
) -> NDArray[np.float32]:
    red, blue = weights
    green = 1 - red - blue
    matrix = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )
    matrix[:, plane_count:] = 0
    if not full_range:
        matrix *= (255 / 219, 255 / 224, 255 / 224)
    black = (0 if full_range else 16, 128, 128)
    return np.column_stack([matrix, -matrix @ black]).astype(np.float32)
