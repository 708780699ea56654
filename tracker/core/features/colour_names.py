"""The colour-name feature: a probability for each of the 11 basic English colour terms."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

# sRGB prototypes. A name's weight is a Gaussian of the CIELAB distance to its nearest prototype.
_PROTOTYPES = {
    "black": "000000 1c1c1c 141428",
    "blue": "0000ff 1e3cdc 0064ff 102878 3c78b4 78b4f0 00c8f0 aad2f0 1e5a78 50e6f0",
    "brown": "784614 502d14 a0733c 8c6450 6e5a28 b49664",
    "grey": "505050 787878 a0a0a0 bebebe 6e7882",
    "green": "00ff00 149628 145014 78c850 648c3c a0e6a0 14c88c 28785a a0e61e 8caa82 50f0b4",
    "orange": "ff8200 e66419 ffa53c f08c5a",
    "pink": "ff78b4 ff1496 fab4c8 e68291 ff50dc e63c78",
    "purple": "8214b4 50146e aa64dc c800ff 8c5096 b496dc 8c1e6e 641ed2",
    "red": "ff0000 b41419 781419 dc3c3c",
    "white": "ffffff e6e6e6 f5f0e1",
    "yellow": "ffff00 e6cd1e faf078 beb428 f0e6a0",
}
_SIGMA = 14.0
_RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def create_colour_palette() -> NDArray[np.float64]:
    """Return the (32768, 3) sRGB bin centres of the colour indices `R//8 + 32 * (G//8) + 1024 * (B//8)`."""
    return np.asarray((np.arange(32**3)[:, None] >> np.array([0, 5, 10]) & 31) * 8 + 3.5)


@cache
def compute_name_probabilities() -> NDArray[np.float64]:
    """Return a (32768, 11) table with a row for each colour index and a column for each name."""
    colours = _convert_rgb_to_lab(create_colour_palette())
    weights = []
    for prototypes in _PROTOTYPES.values():
        centres = _convert_rgb_to_lab(
            np.array([list(bytes.fromhex(code)) for code in prototypes.split()], np.float64)
        )
        squared_distances = sum((colours[axis] - centres[axis][:, None]) ** 2 for axis in range(3))
        weights.append(np.exp(-np.min(squared_distances, axis=0) / (2 * _SIGMA**2)))
    return np.transpose(weights / np.sum(weights, axis=0))


def _convert_rgb_to_lab(rgb: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert `rgb` from sRGB of shape (n, 3) to CIELAB of shape (3, n)."""
    linear = np.where(rgb > 10.3, ((rgb / 255 + 0.055) / 1.055) ** 2.4, rgb / 255 / 12.92)
    xyz = np.einsum("ij,nj->in", _RGB_TO_XYZ / _RGB_TO_XYZ.sum(axis=1, keepdims=True), linear)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])
