"""When a look pays. Looks take nearly all of the time."""

from dataclasses import dataclass

from tracker.core.state import Stateful

_FIRST_INTERVAL = 3.0
_FIRST_SCORE = 4.5
_BEST_SCORE = 6.0  # A fall of the filter's score says nothing while it stays above this.


@dataclass(frozen=True)
class ScheduleConfig:
    """Intervals are in frames. Raising any of these saves looks, and follows a changing target less well."""

    shortest: int = 2
    longest: int = 30
    tolerance: float = 0.02  # The correction, as 1 - IoU, that a look should find beyond the mask's error.
    growth: float = 1.7  # The most by which one interval exceeds the last.
    alarm: float = 2.5  # A change of the filter's score, in log odds, that calls for a look at once.
    weak_score: float = 0.5  # Below this the filter always calls for one. This alone costs looks if raised.
    backoff: float = 0.08  # Added to the interval by each look that misses the target.


class LookSchedule(Stateful):
    """Sets each interval by how much the last look had to correct, as a solver sets its step size.

    `since` is the number of frames since the last look, and `misses` that of looks since the last sighting.
    """

    STATE_ATTRIBUTES = ("since", "misses", "_interval", "_score")

    def __init__(self, config: ScheduleConfig) -> None:
        self._config = config
        self.since, self.misses, self._interval, self._score = 0, 0, _FIRST_INTERVAL, _FIRST_SCORE

    def has_fallen(self, score: float) -> bool:
        """Whether the filter's score is weak, or much lower than at the last look."""
        return score < max(self._score - self._config.alarm, self._config.weak_score)

    def has_risen(self, score: float) -> bool:
        """Whether the filter's score is much higher than at the last look."""
        return score > self._score + self._config.alarm

    def is_due(self, alarm: bool) -> bool:
        """Whether to look on this frame. An `alarm` cuts the interval short."""
        return self.since >= (self._config.shortest if alarm else self._interval)

    def note_sighting(self, correction: float, mask_error: float, score: float) -> None:
        """Start the interval after a look that moved the box by `correction`, with the filter at `score`."""
        config = self._config
        fitting = self.since * (config.tolerance + mask_error) / max(correction, 0.01)
        self.misses = 0
        self._restart(min(fitting, self._interval * config.growth), score)

    def note_miss(self, score: float, urgent: bool) -> None:
        """Start the interval after a look that missed. Unless `urgent`, the intervals grow quickly."""
        config = self._config
        self.misses += 1
        self._restart(config.shortest + self.misses * (config.backoff if urgent else config.shortest), score)

    def _restart(self, interval: float, score: float) -> None:
        self._interval = float(min(max(interval, self._config.shortest), self._config.longest))
        self.since, self._score = 0, min(score, _BEST_SCORE)
