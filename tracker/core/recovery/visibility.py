"""The interface of a visibility detector, and the paper's implementation: a threshold on the PSR."""

from dataclasses import dataclass
from math import log
from typing import Protocol

from tracker.core.appearance import AppearanceModel, Match
from tracker.core.motion import MotionModel
from tracker.core.numeric.probability import sigmoid
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage

_EVEN_ODDS_PSR = 10.0


class Visibility(Protocol):
    """A `Stateful` visibility detector. For each frame, the methods from `revise_match` on run in order.

    `cut` is true on the first frame of a shot, and `out_of_shot` from then until the target is re-detected.
    `confidence` is the probability that the box is correct, and `smoothed_score` the match's log odds.
    """

    hidden: bool
    cut: bool
    out_of_shot: bool
    confidence: float
    smoothed_score: float

    def initialize(self, image: PlanarImage, target: Region, /) -> None:
        """Set the target as visible at `target` in `image`."""

    def skip_to_frame(self, image: PlanarImage, /) -> None:
        """Set `image`, a later frame, as the previous frame, so that the gap is not detected as a cut."""

    def revise_match(self, image: PlanarImage, previous_target: Region, match: Match, /) -> Match:
        """Return `match`, or a better one in `image`. `previous_target` is the previous frame's region."""

    def accept_match(self, match: Match, /) -> bool:
        """Update the visibility from this frame's `match`, and return whether the box moves to it."""

    def update_model(self, match: Match, /) -> None:
        """Update any long-term model with the accepted `match`."""

    def redetect_target(self, image: PlanarImage, target: Region, /, may_search: bool) -> Region | None:
        """Return a region of `image` that matches better than `target`, if `may_search` and there is one."""


class VisibilityConfig(Protocol):
    """The parameters of a visibility detector."""

    @property
    def psr_threshold(self) -> float:
        """The paper's T1: the translation filter is updated only by a match with a higher PSR."""

    def build_detector(self, target: Region, appearance: AppearanceModel, motion: MotionModel) -> Visibility:
        """Return an uninitialized detector for `target`, which uses the `appearance` and `motion` models."""


@dataclass(frozen=True)
class PsrGateConfig:
    """The parameters of a `PsrGate`."""

    psr_threshold: float = 8.0  # Hidden at or below this. Higher flags more occlusions and more correct rows.

    def build_detector(self, target: Region, appearance: AppearanceModel, motion: MotionModel) -> Visibility:
        """Return a `PsrGate`, which needs none of the arguments."""
        return PsrGate(self.psr_threshold)


class PsrGate(Stateful):
    """The paper's `Visibility`: the box always follows the peak, and a low PSR means hidden."""

    STATE_ATTRIBUTES = ()
    cut = False
    out_of_shot = False

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.hidden = False
        self.confidence = 1.0
        self.smoothed_score = 0.0

    def initialize(self, image: PlanarImage, target: Region) -> None:
        """Do nothing: the gate has no state."""

    def skip_to_frame(self, image: PlanarImage) -> None:
        """Do nothing: the gate has no state."""

    def revise_match(self, image: PlanarImage, previous_target: Region, match: Match) -> Match:
        """Return `match` unchanged."""
        return match

    def accept_match(self, match: Match) -> bool:
        """Set `hidden` and `confidence` from `match.psr`, and return True."""
        self.hidden = match.psr <= self._threshold
        self.smoothed_score = 3 * log((match.psr + 1e-3) / _EVEN_ODDS_PSR)
        self.confidence = sigmoid(self.smoothed_score)
        return True

    def update_model(self, match: Match) -> None:
        """Do nothing: the gate has no long-term model."""

    def redetect_target(self, image: PlanarImage, target: Region, may_search: bool) -> Region | None:
        """Return None: the gate has no re-detection."""
