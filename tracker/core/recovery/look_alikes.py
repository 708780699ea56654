"""Keeping the target's identity when a look-alike crosses it."""

from dataclasses import dataclass
from math import hypot

import numpy as np

from tracker.core.appearance import AppearanceModel, Match
from tracker.core.motion import MotionModel
from tracker.core.state import Stateful
from tracker.image import PlanarImage

_FOCUS = 8  # So that the look-alike beside the course is not what is found on it.


@dataclass(frozen=True)
class LookAlikeConfig:
    """Distances are in box sizes, and scores in log odds."""

    lags: tuple[int, ...] = (10, 28)  # Frames that a course is carried on. Longer suit slower crossings.
    steadiness: float = 0.25  # A course bends less than this share of its length. Higher costs more windows.
    apart: float = 0.55  # How far the box has left the course. Higher notices a swap later.
    on_course: float = 0.35  # How near the course the other match is. Higher swaps to more bystanders.
    margin: float = 5.0  # It may score this much less. Higher swaps to poorer matches.
    least_score: float = 2.5  # But at least this. Higher mends fewer swaps.


class LookAlikeCheck(Stateful):
    """If the box leaves a steady course on which an equal match goes on, that match is the target."""

    STATE_ATTRIBUTES = ("_centres", "_count")

    def __init__(self, appearance: AppearanceModel, motion: MotionModel, config: LookAlikeConfig) -> None:
        self._appearance, self._motion, self._config = appearance, motion, config
        self._centres, self._count = np.zeros(2 * max(config.lags), complex), 0

    def forget(self) -> None:
        """Drop the course, after a jump or a cut."""
        self._count = 0

    def check(self, picture: PlanarImage, match: Match) -> Match:
        """The match, or the look-alike that kept to the target's course."""
        config, target = self._config, match.target
        centre = self._centres[self._count % len(self._centres)] = complex(target.x, target.y)
        self._count += 1
        lag = config.lags[self._count % len(config.lags)]
        if self._count <= 2 * lag:
            return match
        first, middle, last = (
            self._centres.item((self._count - ago) % len(self._centres))
            for ago in (2 * lag, lag + lag // 2, lag)
        )
        velocity = (last - first) / lag
        expected = last + velocity * (lag - 1)

        def boxes(step: complex) -> float:
            return hypot(step.real / target.width, step.imag / target.height)

        travelled = boxes(last - first)
        if not (
            config.apart <= boxes(expected - centre) <= 3 * config.apart
            and travelled >= config.apart / 2
            and boxes(middle - (first + last) / 2) <= config.steadiness * travelled / 2
        ):
            return match
        place = target.move_to(expected.real, expected.imag).clamp_to_frame(picture)
        other = self._appearance.locate_target(picture, place, hann_power=_FOCUS)
        found = complex(other.target.x, other.target.y)
        if (
            boxes(found - expected) > config.on_course
            or boxes(found - centre) < config.apart
            or other.score < max(match.score - config.margin, config.least_score)
        ):
            return match
        self.forget()
        self._motion.update(target, target.translate(velocity.real, velocity.imag), rate=1.0)
        return self._appearance.locate_target(picture, other.target, hann_power=_FOCUS)._replace(jumped=True)
