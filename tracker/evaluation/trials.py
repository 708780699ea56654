"""The units of work of an evaluation. Importing this module does not load the tracker."""

from typing import NamedTuple

from tracker.evaluation.dataset import Clip
from tracker.evaluation.protocols import ProtocolName, list_starts
from tracker.evaluation.resets import Segment
from tracker.evaluation.scores import Trajectory
from tracker.shapes import ProfileName


class TrackerConfig(NamedTuple):
    """A keepsight configuration to evaluate. If `hindsight` is None, the profile's default applies."""

    profile: ProfileName
    hindsight: bool | None = None

    @property
    def name(self) -> str:
        """The tracker's name in reports."""
        from tracker.profiles import PROFILES

        hindsight = PROFILES[self.profile].hindsight if self.hindsight is None else self.hindsight
        return f"{self.profile} + hindsight" if hindsight else self.profile


class Trial(NamedTuple):
    """All of a protocol's runs on one clip: the unit of work that is distributed to processes."""

    config: TrackerConfig
    protocol: ProtocolName
    clip: Clip

    @property
    def frame_count(self) -> int:
        """The total number of frames in its runs."""
        return sum(len(self.clip) - start.frame for start in list_starts(self.clip, self.protocol))


class TrialResult(NamedTuple):
    """A trial's trajectories, or its segments under `vot`, and its CPU time including decoding."""

    runs: list[Trajectory] | list[list[Segment]]
    cpu_seconds: float
