"""The appearance model, which estimates the position and size of the target in a search window."""

from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple

from tracker.core.features.extractor import FEATURE_CHANNELS, FeatureConfig
from tracker.core.features.grid import Grid, WindowConfig
from tracker.core.features.projection import Projection
from tracker.core.features.window import Window, WindowReader
from tracker.core.filters.kcf import KcfConfig
from tracker.core.filters.protocol import FilterConfig
from tracker.core.filters.response import CENTRE_PEAK, Peak, find_peak
from tracker.core.filters.scale import ScaleConfig, ScaleFilter, ScaleMatch
from tracker.core.numeric.fft import recentre_spectrum
from tracker.core.numeric.simd import LANES
from tracker.core.protocol import TrackerSetup
from tracker.core.recovery.memory import Memory, MemoryConfig, Observation, change
from tracker.core.refinement.edges import Edges
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage

_SAME_PEAK_DISTANCE = 1.5  # The L1 distance, in cells, below which two peaks are of the same object.
# Learning rates after an illumination change.
_ILLUMINATION_COLOUR_RATE = 0.7
_ILLUMINATION_FILTER_RATE = 0.3


@dataclass(frozen=True)
class AppearanceConfig:
    """The components of an appearance model. The defaults are the paper's."""

    window: WindowConfig = WindowConfig()
    features: FeatureConfig = FeatureConfig()
    filter: FilterConfig = KcfConfig()
    scale: ScaleConfig = ScaleConfig()
    memory: MemoryConfig | None = None

    def build_model(self, setup: TrackerSetup) -> "AppearanceModel":
        """Return an untrained model for `setup`."""
        return AppearanceModel(Region.from_box(setup.initial_box), self, setup.is_gray)


class Match(NamedTuple):
    """The best-matching region, `target`, in the `window` around `search_region`.

    `psr` is that of the translation filter's response alone. `observation` is None if the model has no
    memory. `jumped` is true if `search_region` is not the motion model's prediction.
    """

    target: Region
    peak: Peak
    psr: float
    observation: Observation | None
    window: Window
    search_region: Region
    jumped: bool = False

    @property
    def memory_observation(self) -> Observation:
        """`observation`, for callers that require a model with a memory."""
        assert self.observation
        return self.observation

    @property
    def score(self) -> float:
        """The memory's log odds that `target` is on the target."""
        return self.memory_observation.score


class AppearanceModel(Stateful):
    """A translation filter, a scale filter and, if configured, a long-term memory."""

    STATE_ATTRIBUTES = ("projection", "filter", "scale", "_memory", "_skip_next_scale")

    def __init__(self, target: Region, config: AppearanceConfig, is_gray: bool) -> None:
        self._config = config
        self._skip_next_scale = False
        component_count = config.features.hog_components
        self.projection = Projection(component_count) if component_count else None
        self.grid = Grid(target, config.window, LANES if self.projection else FEATURE_CHANNELS)
        self._memory = Memory(self.grid, config.memory) if config.memory else None
        omit_colour_names = is_gray and not self._memory
        features = replace(config.features, colour_name_weight=0.0) if omit_colour_names else config.features
        colour_model = self._memory.colours if self._memory else None
        self.windows = WindowReader(self.grid, features, colour_model, self.projection)
        self.scale = ScaleFilter(target, config.scale, features.noise_floor)
        channel_count = 32 if omit_colour_names else 42  # 31 of HOG, 1 of gray and 10 colour names.
        self.filter = config.filter.build_filter(self.grid, channel_count)

    @property
    def memory(self) -> Memory:
        """The long-term memory, for components that require one."""
        assert self._memory, "AppearanceConfig.memory is None, but this component requires a memory."
        return self._memory

    def initialize(self, image: PlanarImage, target: Region) -> None:
        """Train every component on `target` in `image`, the first frame."""
        window = self.windows.read_window(image, target)
        features = window.features
        colours = window.colours
        if memory := self._memory:
            memory.colours.update_model(memory.colours.compute_histograms(colours, CENTRE_PEAK), 1.0)
            memory.refiner.start(image, target)
        if self.projection:
            self.projection.fit(self.windows.transform_features(features, colours).features, self.grid.taper)
        self._train_models(image, target, self.windows.transform_features(features, colours), 1.0)

    def retrain_on_region(self, image: PlanarImage, target: Region, learning_rate: float) -> None:
        """Train every component at `learning_rate` on `target`, which is known to be correct in `image`."""
        self._train_models(image, target, self.windows.read_window(image, target), learning_rate)
        if self._memory:
            self._memory.refiner.edges = Edges()

    def _train_models(self, image: PlanarImage, target: Region, window: Window, learning_rate: float) -> None:
        self.filter.update_model(window.spectrum, learning_rate)
        self.scale.train_on_region(image, target, learning_rate)
        if self._memory:
            self._memory.train(window, learning_rate)

    def locate_target(self, image: PlanarImage, search_region: Region, hann_power: int = 0) -> Match:
        """Return the best match in the window of `image` around `search_region`.

        With a memory, the response is weighted by a Hann window raised to `hann_power`, so a higher value
        favours the centre.
        """
        window = self.windows.read_window(image, search_region)
        response = self.filter.compute_response(window.spectrum)
        filter_peak = find_peak(response)
        peak = filter_peak
        observation = None
        if memory := self._memory:
            memory_response = memory.add_responses(window, response)
            peak = find_peak(response * self.grid.hann**hann_power if hann_power else response)
            observation = memory.observe(window, memory_response, peak)
            # The memory's responses peak slightly off centre, which would make an unchanged target drift.
            if abs(filter_peak.dy - peak.dy) + abs(filter_peak.dx - peak.dx) < _SAME_PEAK_DISTANCE:
                peak = filter_peak.interpolate(peak, change(observation.similarity))
        target = self.grid.apply_displacement(search_region, peak).clamp_to_frame(image)
        return Match(target, peak, filter_peak.psr, observation, window, search_region)

    def adapt_to_illumination(self, image: PlanarImage, match: Match) -> Match:
        """Retrain the colour model and both translation filters on `match`; return a new match in `image`."""
        self.memory.colours.update_model(match.memory_observation.histograms, _ILLUMINATION_COLOUR_RATE)
        spectrum = self.windows.transform_features(match.window.features, match.window.colours).spectrum
        recentre_spectrum(spectrum, match.peak.dy, match.peak.dx)
        self.filter.update_model(spectrum, _ILLUMINATION_FILTER_RATE)
        self.memory.filter.update_model(spectrum, _ILLUMINATION_FILTER_RATE)
        return self.locate_target(image, match.target)

    def fit_scale(self, image: PlanarImage, match: Match) -> tuple[Region, ScaleMatch | None]:
        """Return `match.target` at its best size in `image`, and the scale filter's match unless skipped.

        This also recentres `match.window.spectrum` on the peak, in place, as a training sample.
        """
        recentre_spectrum(match.window.spectrum, match.peak.dy, match.peak.dx)
        resized = match.target
        scale_match = None
        if self._skip_next_scale:
            self._skip_next_scale = False
        else:
            scale_match = self.scale.estimate_scale(image, resized)
            resized = resized.scale_size(scale_match.factor, scale_match.factor)
            self._skip_next_scale = abs(log(scale_match.factor)) < self._config.scale.skip_threshold
        if not resized.is_valid_resize(match.target, image):
            return match.target, scale_match
        return resized, scale_match

    def refine_region(self, image: PlanarImage, target: Region, match: Match) -> Region:
        """Run the box regressor on `target`, the filters' region for a visible `match` in `image`.

        If the filters have drifted from the regressed region, retrain them on it and return it. Otherwise
        return `target`.
        """
        memory = self._memory
        if not memory:
            return target
        observation = match.memory_observation
        if not memory.refiner.update(image, target, change(observation.like_first)):
            return target
        config = memory.config.refiner
        refined = self.get_output_region(target).clamp_to_frame(image)
        has_shrunk = refined.mean_side < target.mean_side
        is_partly_occluded = has_shrunk and observation.response_fall > config.covered_fall
        # Border pixels are replicated outside the frame, so an object there appears to extend further.
        is_border_artefact = refined.mean_side > target.mean_side and refined.is_leaving_frame(image)
        if is_partly_occluded or is_border_artefact or not refined.is_valid_resize(target, image):
            return target
        self.retrain_on_region(image, refined, config.relocate_rate)
        return refined

    def get_output_region(self, target: Region) -> Region:
        """Return `target`, the filters' region, with the box regressor's correction if there is one."""
        return self._memory.refiner.edges.apply(target) if self._memory else target
