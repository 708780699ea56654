"""The parameters of the `deep` profile."""

from dataclasses import dataclass

from tracker.core.filter_tracker import FilterProfile
from tracker.core.protocol import TrackerSetup
from tracker.deep.deep_tracker import DeepTracker, FusionConfig
from tracker.deep.network import load_network
from tracker.deep.schedule import LookSchedule, ScheduleConfig
from tracker.deep.segmenter import Segmenter, SegmenterConfig
from tracker.deep.verifier import Verifier, VerifierConfig


@dataclass(frozen=True)
class DeepProfile:
    """The parameters of the `filter` that runs on every frame, and of the network that corrects it."""

    filter: FilterProfile
    segmenter: SegmenterConfig = SegmenterConfig()
    verifier: VerifierConfig = VerifierConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    fusion: FusionConfig = FusionConfig()
    hindsight: bool = True

    def build_tracker(self, setup: TrackerSetup) -> DeepTracker:
        """Return an uninitialized tracker for `setup`. Raises `ModelUnavailableError` without the model."""
        return DeepTracker(
            setup.initial_box,
            self.filter.build_tracker(setup),
            self.filter.appearance.build_model(setup),
            Segmenter(load_network(), self.segmenter),
            Verifier(self.verifier),
            LookSchedule(self.schedule),
            self.fusion,
        )
