"""Reference conversions of a `PlanarImage`, independent of the optimized ones."""

import zlib

import numpy as np


def get_planes(image):
    return [
        np.lib.stride_tricks.as_strided(
            plane.data, (plane.height, plane.width), (plane.row_step, plane.column_step)
        )
        for plane in image.planes
    ]


def to_bgr(image):
    rows = np.arange(image.height)
    columns = np.arange(image.width)
    channels = [
        plane[rows * plane.shape[0] // image.height][:, columns * plane.shape[1] // image.width]
        for plane in get_planes(image)
    ]
    return (np.dstack(channels) @ image.to_rgb[:, : len(channels)].T + image.to_rgb[:, 3])[..., ::-1]


def compute_fingerprints(frames):
    """Return values that are equal only for frames with the same number, time and pixels."""
    return [
        (frame.number, frame.time, [zlib.crc32(plane.tobytes()) for plane in get_planes(frame.image)])
        for frame in frames
    ]
