"""Whether a sighting is the target, or an occluder, a part or a look-alike."""

from dataclasses import dataclass, replace
from math import inf, log, log1p
from typing import NamedTuple

from tracker.core.state import Stateful
from tracker.deep.crop import project_onto_trajectory, recentre_box
from tracker.deep.segmenter import Detection
from tracker.shapes import Box

_FIRST_LEVEL = 10.0
_SAME_PLACE_OVERLAP, _AGREEING_SHARE = 0.1, 0.6
_EARLY_FRAMES = 40
_CLEAN_QUALITY = 0.85
_SURE_PRESENCE = 7.5
_USUAL_SIZE_CHANGE = 0.3  # As the log of a ratio of areas.
_FORGETTING_FRAMES = 200  # Over so long an absence, the target may have changed in size and look.
_MOST_DISTANCE_COST, _MOST_SUPPORT = 3.5, 3.0


@dataclass(frozen=True)
class VerifierConfig:
    """The bars are shares of the level, which is what the target's score has lately been."""

    keep_bar: float = 0.42  # Where the filter has followed it. Higher flags more sudden changes of look.
    doubt_bar: float = 0.55  # Where the filter has just lost it. Higher does the same.
    return_bar: float = 0.68  # Anywhere else. Higher takes fewer strangers, and misses more returns.
    trust_bar: float = 0.68  # To be learnt, or to change size at once. Higher adapts less.
    presence_bar: float = 0.85  # Above it the network's doubt is ignored. Higher flags more thin targets.
    level_rate: float = 0.15  # Higher lets a slow occlusion lower the bars.
    least_quality: float = 0.2  # Of any mask that counts. Higher flags more blurred targets.
    distance_cost: float = 0.7  # Against far places. Higher finds a target that has gone far more slowly.
    stranger_cost: float = 0.6  # Of the network's doubt, at another place. Higher takes fewer strangers.
    size_cost: float = 2.5  # Against a return at another size. Higher waits until all of it shows.
    sure_score: float = 3.3  # The filter's score above which it is a witness. Higher trusts it less.


class Expectation(NamedTuple):
    """What is known before a look.

    The filter puts the target in `box`, with `filter_score`. It was last in sight in `anchor`,
    `hidden_frames` ago, and would be at `ahead` if it had kept its velocity since. Its mask should have about
    this `area`. `followed` is where it is if it has moved smoothly, and None once it is hidden. It is
    `fading` if the last look did not find all of it.
    """

    box: Box
    anchor: Box
    ahead: Box
    followed: Box | None
    area: float
    hidden_frames: int
    filter_hidden: bool
    filter_score: float
    fading: bool

    def is_out_of_reach(self, box: Box) -> bool:
        """Whether `box` is off the course of a target that has only just been hidden."""
        is_early = 0 < self.hidden_frames <= _EARLY_FRAMES
        return is_early and not project_onto_trajectory(box, self.anchor, self.ahead).compute_iou(box)

    def is_followed_to(self, box: Box) -> bool:
        """Whether a target in `box` has moved smoothly."""
        return self.followed is not None and box.compute_iou(self.followed) > _SAME_PLACE_OVERLAP

    def is_near(self, box: Box) -> bool:
        """Whether `box` is where the target was followed to, or touches where it was last seen."""
        return self.is_followed_to(box) or box.compute_iou(self.anchor) > 0


class Verifier(Stateful):
    """Judges scores against the target's own `level`, since one that changes shape always scores low."""

    STATE_ATTRIBUTES = ("level", "_sightings")

    def __init__(self, config: VerifierConfig) -> None:
        self.config, self.level, self._sightings = config, _FIRST_LEVEL, 1

    def is_plausible(self, sighting: Detection) -> bool:
        """Whether it clears the lowest bar, or a high one if the network believes the target absent."""
        config = self.config
        seen = sighting.presence > 0 and sighting.predicted_iou > config.least_quality
        return sighting.score > (config.keep_bar if seen else config.presence_bar) * self.level

    def is_trusted(self, sighting: Detection, unbroken: bool = False) -> bool:
        """Whether it is about as like the target as usual, or is a clean mask on an `unbroken` track."""
        if unbroken and sighting.predicted_iou > _CLEAN_QUALITY:
            return True
        return sighting.predicted_iou > 0.5 and sighting.score > self.config.trust_bar * self.level

    def lead(self, sighting: Detection, expected: Expectation) -> float:
        """By how much its score clears the bar that applies to it. Above 0, it is the target."""
        config, box = self.config, sighting.box
        if not self.is_plausible(sighting):
            return -inf
        if expected.is_followed_to(box):
            bar = config.keep_bar
            if expected.filter_hidden or expected.followed != expected.box:
                bar = config.return_bar if expected.fading else config.doubt_bar
            return sighting.score - bar * self.level

        anchor, frames = (
            project_onto_trajectory(box, expected.anchor, expected.ahead),
            expected.hidden_frames + 1,
        )
        absence, moved = min(frames / _FORGETTING_FRAMES, 1), recentre_box(anchor, box)
        if sighting.is_distractor and absence < 1:
            return -inf
        bar = config.return_bar + absence * (config.doubt_bar - config.return_bar)
        distance = ((moved.x - anchor.x) ** 2 + (moved.y - anchor.y) ** 2) / anchor.area
        resizing = abs(log(sighting.mask.area / expected.area)) - _USUAL_SIZE_CHANGE - 2 * absence
        shared = box.intersection(expected.box).area / min(box.area, expected.box.area)
        agrees = not expected.filter_hidden and shared > _AGREEING_SHARE
        doubt = min(max(_SURE_PRESENCE - sighting.presence, 0.5), 4)
        return (
            sighting.score
            - bar * self.level
            - min(config.distance_cost * log1p(distance / frames**0.5), _MOST_DISTANCE_COST)
            - config.stranger_cost * doubt * (1 - moved.compute_iou(anchor))
            - config.size_cost * max(resizing, 0)
            + agrees * min(max(expected.filter_score - config.sure_score, 0), _MOST_SUPPORT)
        )

    def raise_bars(self) -> None:
        """From now on, ask as much of every sighting as of a return."""
        self.config = replace(self.config, keep_bar=self.config.return_bar, doubt_bar=self.config.return_bar)

    def learn(self, sighting: Detection) -> None:
        """Move the level toward the score of a sighting of the target."""
        self._sightings += 1
        self.level += max(self.config.level_rate, 1 / self._sightings) * (sighting.score - self.level)
