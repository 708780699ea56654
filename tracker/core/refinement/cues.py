"""Maps of what sets a target apart from its surroundings, whatever it is: colour, outline and motion."""

import numpy as np

from tracker.core.features.colour_model import ColourModel
from tracker.core.features.extractor import COLOUR_SAMPLES_PER_CELL
from tracker.core.features.grid import Grid, WindowConfig
from tracker.core.features.sampling import ColourIndices, sample_colours
from tracker.core.filters.response import CENTRE_PEAK
from tracker.core.numeric.fft import blend_in_place
from tracker.core.numeric.jit import FloatArray, allocate_empty, allocate_zeros, inline, jit
from tracker.core.numeric.simd import LANES, load, load_scalar, store
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage

SIDE = 32
CUES = (
    *("likelihood", "likelihood_by_keyframe", "mean_likelihood", "keyframe_likelihood", "keyframe_edges"),
    *("edges", "edges_of_mean", "unlike_last", "unlike_mean", "unlike_keyframe"),
)

_GRID = Grid(Region(0, 0, 1, 1), WindowConfig(ratio=2, cells_per_side=SIDE))
_AREA, _POINTS = SIDE * SIDE, SIDE * COLOUR_SAMPLES_PER_CELL
_EDGES = CUES.index("edges")
_SURROUND_WEIGHT = 1.5
_COLOUR_RATE, _MEAN_RATE = 0.1, 0.2
_NOISE = 0.4  # In steps of 8 levels.


class CueMaps(Stateful):
    """Describes a window of twice the box's width and height by the channels named in `CUES`, from 0 to 1.

    The likelihoods are by colour histograms of recent frames and of the keyframe. Windows follow the target,
    so it stays sharp in their running mean while the background smears.
    """

    STATE_ATTRIBUTES = ("_colours", "_keyframe_colours", "_crops", "_kept")

    def __init__(self) -> None:
        self._colours, self._keyframe_colours = (ColourModel(_GRID, _SURROUND_WEIGHT) for _ in range(2))
        self._crops = allocate_zeros(
            3, 3, SIDE, SIDE
        )  # The last, the mean and the keyframe's; red, green and blue.
        self._kept = allocate_zeros(3, SIDE, SIDE)  # The three cues that do not depend on the present frame.

    def start(self, picture: PlanarImage, target: Region) -> None:
        """Take this box as the keyframe's."""
        colours = sample_colours(picture, _GRID.get_search_window(target), (_POINTS, _POINTS))
        for model in (self._colours, self._keyframe_colours):
            model.update_model(model.compute_histograms(colours, CENTRE_PEAK), 1.0)
        self._crops[:] = _crop(colours)
        self._kept[:] = self.describe(picture, target)[[0, 0, _EDGES]]

    def describe(self, picture: PlanarImage, place: Region, learn: bool = False) -> FloatArray:
        """The maps, of shape (cues, rows, columns). With `learn`, the place is then taken for the target."""
        colours = sample_colours(picture, _GRID.get_search_window(place), (_POINTS, _POINTS))
        likelihoods = self._colours.back_project(colours), self._keyframe_colours.back_project(colours)
        maps = _describe(colours, *likelihoods, self._crops, self._kept, learn)
        if learn:
            self._colours.update_model(self._colours.compute_histograms(colours, CENTRE_PEAK), _COLOUR_RATE)
        return maps


@jit("float32[:,:,::1](uint16[:,::1])")
def _crop(colours: ColourIndices) -> FloatArray:
    """Each cell's red, green and blue, less the mean of the box's middle, so that the light matters less."""
    crop = np.empty((3, SIDE, SIDE), np.float32)
    for channel in range(3):
        plane = crop[channel]
        for row in range(SIDE):
            for column in range(SIDE):
                at, level = COLOUR_SAMPLES_PER_CELL * (row * _POINTS + column), np.int32(0)
                for point in (at, at + 1, at + _POINTS, at + _POINTS + 1):
                    level += np.int32(load_scalar(colours, point) >> 5 * channel & 31)
                plane[row, column] = np.float32(level) * np.float32(0.25)
        plane -= np.float32(plane[10:-10, 10:-10].mean())
    return crop


@inline
def _edges(crop: FloatArray, out: FloatArray) -> None:
    """How much each cell's opposite neighbours differ; 0 on the border."""
    flat = out.reshape(-1)
    for at in range(SIDE, _AREA - SIDE):
        total = np.float32(0)
        for cell in (at, at + _AREA, at + 2 * _AREA):
            total += abs(load_scalar(crop, cell + 1) - load_scalar(crop, cell - 1))
            total += abs(load_scalar(crop, cell + SIDE) - load_scalar(crop, cell - SIDE))
        flat[at] = total * np.float32(1 / 6)
    out[0] = out[-1] = out[:, 0] = out[:, -1] = 0


@inline
def _compare(crop: FloatArray, earlier: FloatArray, out: FloatArray) -> None:
    """Fill the last five cues, each against the window's own contrast."""
    _edges(crop, out[0])
    _edges(earlier[1], out[1])
    flat = out.reshape(-1)
    for index in range(3):
        for at in range(_AREA):
            total = np.float32(0)
            for cell in (at, at + _AREA, at + 2 * _AREA):
                total += abs(load_scalar(crop, cell) - load_scalar(earlier, 3 * index * _AREA + cell))
            flat[(2 + index) * _AREA + at] = total * np.float32(1 / 3)
    contrast = np.float32(_NOISE + 1.5 * out[0].mean())
    for at in range(flat.size):
        flat[at] /= flat[at] + contrast


@inline
def _copy(source: FloatArray, target: FloatArray) -> None:
    """Many times quicker than Numba's assignment to a slice."""
    for at in range(0, source.size, LANES):
        store(target, at, load(source, at))


@jit(
    "float32[:,:,::1](uint16[:,::1], float32[:,::1], float32[:,::1], float32[:,:,:,::1], float32[:,:,::1],"
    " boolean)"
)
def _describe(
    colours: ColourIndices,
    likelihood: FloatArray,
    by_keyframe: FloatArray,
    crops: FloatArray,
    kept: FloatArray,
    learn: bool,
) -> FloatArray:
    maps, crop = allocate_empty(len(CUES), SIDE, SIDE), _crop(colours)
    _copy(likelihood, maps[0])
    _copy(by_keyframe, maps[1])
    _copy(kept, maps[2:_EDGES])
    _compare(crop, crops, maps[_EDGES:])
    if learn:
        _copy(crop, crops[0])
        blend_in_place(crops[1], crop, _MEAN_RATE)
        blend_in_place(kept[:1], maps[:1], _MEAN_RATE)
    return maps
