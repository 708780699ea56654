"""The long-term model of the target, learnt from trusted frames, which scores any place as the target."""

from dataclasses import dataclass
from math import exp, log
from operator import mul
from typing import NamedTuple

import numpy as np

from tracker.core.features.colour_model import ColourMatch, ColourModel
from tracker.core.features.extractor import FEATURE_CHANNELS
from tracker.core.features.grid import Grid
from tracker.core.features.hog import HOG_CHANNELS
from tracker.core.features.window import Window
from tracker.core.filters.regularised import RegularisedConfig, RegularisedFilter
from tracker.core.filters.response import CENTRE_PEAK, Peak, find_local_maximum
from tracker.core.fitted import SCORE_WEIGHTS
from tracker.core.numeric.fft import blend_in_place, dot
from tracker.core.numeric.jit import FloatArray, allocate_empty, allocate_zeros, jit
from tracker.core.numeric.simd import LANES, broadcast_pair, load, store
from tracker.core.refinement.refiner import BoxRefiner, RefinerConfig
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage
from tracker.shapes import interpolate_fields

_PRESENCE_SCALE = 0.75  # The regressor's log odds spread wider than the score.
_USUAL_RATE = 0.05
_CHANGED, _UNCHANGED = 0.85, 0.95


@dataclass(frozen=True)
class MemoryConfig:
    """The long-term model. Its two weights are shares in the response, against the translation filter's 1."""

    filter: RegularisedConfig = RegularisedConfig(support=1.2, iteration_count=2, aligned=False)
    refiner: RefinerConfig = RefinerConfig()
    filter_weight: float = 1.0  # Higher resists drift, and follows a change of look less well.
    rate: float = 0.09  # The slow filter's. Higher forgets the first look sooner.
    interval: int = 6  # It learns one trusted frame in so many. Higher is quicker, and forgets later.
    template_rates: tuple[float, ...] = (0.0, 0.02, 0.15)  # Higher ones accept an occluder sooner.
    score_weights: tuple[float, ...] = SCORE_WEIGHTS  # For `Observation.inputs`.
    doubtful_scores: tuple[float, float] = (-6.0, 3.0)  # The regressor is asked within. Wider costs time.
    presence_weight: float = 0.6  # Its share in the result. Higher takes other objects for the target.
    presence_cost: float = 2.5  # Taken off its log odds. Higher finds fewer changed targets.
    colour_weight: float = 0.7  # Higher follows a change of shape, and is drawn to like-coloured neighbours.
    colour_rate: float = 0.03  # Higher adapts to the light sooner, and to an occluder too.
    surround_weight: float = 6.0  # Higher discounts colours that are also found around the target.


class Cues(NamedTuple):
    """What a place's score is made of, each on a logarithmic scale."""

    response: float  # Of the slow filter.
    shape: float  # The similarity to the nearest HOG template.
    colour: float  # The overlap with the target's histogram.
    inside: float  # The colour likelihood in the box.
    around: float  # And around it.


class Observation(NamedTuple):
    """One place as the memory sees it, which is also all that it needs to learn that place.

    `score` is the log odds that it is the target. `similarity` is its cosine with the nearest HOG template,
    and `like_first` with the keyframe's. `usual` is what the cues have lately been on the target.
    """

    score: float
    similarity: float
    like_first: float
    colours: ColourMatch
    cues: Cues
    usual: Cues
    hog: FloatArray
    histograms: FloatArray

    @property
    def inputs(self) -> tuple[float, ...]:
        """The score's regressors."""
        return (*self.cues, *self.usual, 1.0)

    @property
    def response_fall(self) -> float:
        """How far the slow filter's response is below the usual, as a logarithm."""
        return max(self.usual.response - self.cues.response, 0.0)


class Memory(Stateful):
    """Colour histograms, a slow filter that knows the background, HOG templates and a box refiner."""

    STATE_ATTRIBUTES = ("colours", "filter", "refiner", "_templates", "_usual", "_trusted")

    def __init__(self, grid: Grid, config: MemoryConfig) -> None:
        self.config, self._hann = config, grid.hann
        self.colours = ColourModel(grid, config.surround_weight)
        self.filter = RegularisedFilter(grid, config.filter)
        self.refiner = BoxRefiner(config.refiner)
        self._template_size = rows, columns = tuple(2 * reach for reach in grid.target_radius)
        self._templates = allocate_zeros(len(config.template_rates), rows, columns, HOG_CHANNELS)
        self._usual, self._trusted = Cues(0.0, 0.0, 0.0, 0.0, 0.0), 0

    def train(self, window: Window, rate: float) -> None:
        """Learn the middle of a window, which is known to be the target. A rate of 1 forgets all else."""
        self.colours.update_model(
            histograms := self.colours.compute_histograms(window.colours, CENTRE_PEAK), rate
        )
        if not self._trusted:
            self._usual = Cues(0.0, 0.0, 0.0, *_likelihood_cues(self.colours.compare_histograms(histograms)))
        self.filter.update_model(window.spectrum, rate)
        hog = _crop(window.features, 0, 0, *self._template_size)
        for template, own_rate in zip(self._templates, self.config.template_rates, strict=True):
            if own_rate or rate == 1:
                blend_in_place(template, hog, rate)

    def add_responses(self, window: Window, response: FloatArray) -> FloatArray:
        """Add the slow filter's and the colours' responses to `response`, and return the former."""
        config, remembered = self.config, self.filter.compute_response(window.spectrum)
        coloured = self.colours.compute_response(window.likelihood)
        _fuse(response, remembered, config.filter_weight, coloured, config.colour_weight, self._hann)
        return remembered

    def observe(self, window: Window, response: FloatArray, peak: Peak) -> Observation:
        """Score the place at `peak`. `response` is `self.filter`'s to the window."""
        down, right = round(peak.dy), round(peak.dx)
        hog, like_first, similarity = _match_templates(self._templates, window.features, down, right)
        histograms = self.colours.compute_histograms(window.colours, peak)
        colours = self.colours.compare_histograms(histograms)
        cues = Cues(
            log(find_local_maximum(response, down, right) + 0.03),
            -log(1.03 - similarity),
            -log(1.03 - colours.target_similarity),
            *_likelihood_cues(colours),
        )
        # The first frame matches itself perfectly, so it shows only how distinct the colours usually are.
        usual = self._usual
        if not self._trusted:
            usual = cues._replace(inside=usual.inside, around=usual.around)
        score = sum(map(mul, (*cues, *usual, 1.0), self.config.score_weights))
        return Observation(score, similarity, like_first, colours, cues, usual, hog, histograms)

    def support(self, picture: PlanarImage, place: Region, score: float) -> float:
        """What the box regressor's opinion of a place adds to its score, if that is doubtful.

        The score compares with what was learnt. The regressor also knows what any object looks like, and so
        recognises a target that has turned or changed while it was hidden.
        """
        config = self.config
        least, most = config.doubtful_scores
        if not least < score < most:
            return 0.0
        opinion = _PRESENCE_SCALE * self.refiner.assess(picture, place).presence - config.presence_cost
        return min((most - score) / 2, 1.0) * config.presence_weight * (opinion - score)

    def share_of_usual(self, observation: Observation) -> tuple[float, float]:
        """A place's template similarity and colour overlap, each over what the target's usually is."""
        shape, colour = (
            max(1.03 - exp(-cue), 0.05) if self._trusted else 0.9
            for cue in (self._usual.shape, self._usual.colour)
        )
        return observation.similarity / shape, observation.colours.target_similarity / colour

    def learn_colours(self, observation: Observation) -> None:
        """Update the colour histograms."""
        self.colours.update_model(observation.histograms, self.config.colour_rate)

    def learn_shape(self, observation: Observation, spectrum: FloatArray) -> None:
        """Update the templates and the slow filter. `spectrum` is of the window centred on the place."""
        config = self.config
        self._trusted += 1
        self._usual = interpolate_fields(self._usual, observation.cues, max(_USUAL_RATE, 1 / self._trusted))
        for index, rate in enumerate(config.template_rates):
            if rate:
                blend_in_place(self._templates[index], observation.hog, rate)
        updates, skipped = divmod(self._trusted, config.interval)
        if not skipped:
            self.filter.update_model(spectrum, max(config.rate, 1 / (updates + 2)))


def change(similarity: float) -> float:
    """From a cosine with a template to 0 for a place that looks just the same, rising to 1 as it differs."""
    return min(max((_UNCHANGED - similarity) / (_UNCHANGED - _CHANGED), 0.0), 1.0)


def _likelihood_cues(colours: ColourMatch) -> tuple[float, float]:
    return log(colours.target_likelihood + 0.05), log(colours.surround_likelihood + 0.05)


@jit("float32[:,:,::1](float32[:,:,::1], intp, intp, intp, intp)")
def _crop(features: FloatArray, down: int, right: int, rows: int, columns: int) -> FloatArray:
    """The HOG of the cells around a place, less each channel's mean."""
    out, channels = allocate_empty(rows, columns, HOG_CHANNELS), HOG_CHANNELS
    top = min(max((features.shape[0] - rows) // 2 + down, 0), features.shape[0] - rows)
    left = min(max((features.shape[1] - columns) // 2 + right, 0), features.shape[1] - columns)
    for lane in range(0, channels, LANES):
        sums = broadcast_pair(0, 0)
        for row in range(rows):
            for column in range(columns):
                cell = load(
                    features, ((top + row) * features.shape[1] + left + column) * FEATURE_CHANNELS + lane
                )
                store(out, (row * columns + column) * channels + lane, cell)
                sums += cell
        for at in range(lane, out.size, channels):
            store(out, at, load(out, at) - sums * (1 / (rows * columns)))
    return out


@jit("Tuple((float32[:,:,::1], float64, float64))(float32[:,:,:,::1], float32[:,:,::1], intp, intp)")
def _match_templates(
    templates: FloatArray, features: FloatArray, down: int, right: int
) -> tuple[FloatArray, float, float]:
    """The `_crop` of a place, its cosine with the first template, and the highest with any."""
    crop = _crop(features, down, right, templates.shape[1], templates.shape[2])
    cosines, length = np.empty(len(templates)), np.sqrt(dot(crop, crop))
    for index in range(len(templates)):
        template = templates[index]
        cosines[index] = dot(template, crop) / (length * np.sqrt(dot(template, template)) + 1e-6)
    return crop, cosines[0], max(cosines.max(), 0.0)


@jit("void(float32[:,::1], float32[:,::1], float32, float32[:,::1], float32, float32[:,::1])")
def _fuse(
    response: FloatArray,
    remembered: FloatArray,
    filter_weight: float,
    coloured: FloatArray,
    colour_weight: float,
    hann: FloatArray,
) -> None:
    """The response to colour is tapered here, as the others' windows were."""
    for row in range(response.shape[0]):
        for column in range(response.shape[1]):
            response[row, column] += filter_weight * remembered[row, column]
            response[row, column] += colour_weight * coloured[row, column] * hann[row, column]
