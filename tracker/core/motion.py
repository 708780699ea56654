"""The motion model, which predicts the target's position and size in the next frame."""

from dataclasses import dataclass
from math import copysign, exp, log

from tracker.core.region import Region
from tracker.core.state import Stateful

_VELOCITY_DECAY = 0.9  # Per frame with no accepted match.
_STATISTICS_DECAY = 0.85  # Per frame, of the sums from which the velocity's weight is fitted.


@dataclass(frozen=True)
class MotionConfig:
    """The parameters of the motion model. The defaults predict no motion, as the paper does."""

    momentum: float = 0.0  # The prior weight of the velocity in the prediction. Higher overshoots turns.
    adaptation_gain: float = 0.0  # Above 0, that weight is fitted to recent motion. Higher adapts sooner.
    growth_weight: float = 0.0  # The weight of the growth rate. Higher overshoots at the end of a zoom.
    min_growth_rate: float = 0.005  # A dead zone for noise. Higher lags behind slow zooms.


class MotionModel(Stateful):
    """The smoothed velocity, in pixels per frame, and `growth_rate`, in log size per frame."""

    STATE_ATTRIBUTES = ("_velocity_x", "_velocity_y", "growth_rate", "_correlation", "_energy")

    def __init__(self, config: MotionConfig) -> None:
        self._config = config
        self._velocity_x = 0.0
        self._velocity_y = 0.0
        self.growth_rate = 0.0
        # Decayed sums of displacement . velocity and of |velocity|^2, each divided by the target's area.
        self._correlation = 0.0
        self._energy = 0.0

    def predict(self, target: Region) -> Region:
        """Return the expected region of `target` in the next frame."""
        config = self._config
        # The least-squares weight that predicts displacement from velocity, regularised toward `momentum`.
        gain = config.adaptation_gain
        weight = (gain * self._correlation + config.momentum) / (gain * self._energy + 1)
        weight = min(max(weight, 0.0), 1.0)
        growth_rate = copysign(max(abs(self.growth_rate) - config.min_growth_rate, 0.0), self.growth_rate)
        factor = exp(config.growth_weight * growth_rate)
        moved = target.translate(weight * self._velocity_x, weight * self._velocity_y)
        return moved.scale_size(factor, factor)

    def update(self, previous: Region, current: Region, rate: float = 0.5) -> None:
        """Add one frame's motion from `previous` to `current`. A `rate` of 1 replaces the velocity."""
        dx = current.x - previous.x
        dy = current.y - previous.y
        area = current.width * current.height
        correlation = (dx * self._velocity_x + dy * self._velocity_y) / area
        energy = (self._velocity_x**2 + self._velocity_y**2) / area
        self._correlation = _STATISTICS_DECAY * self._correlation + correlation
        self._energy = _STATISTICS_DECAY * self._energy + energy
        self._velocity_x += rate * (dx - self._velocity_x)
        self._velocity_y += rate * (dy - self._velocity_y)
        self.growth_rate += (log(current.mean_side / previous.mean_side) - self.growth_rate) / 3

    def decay_velocity(self) -> None:
        """Reduce the velocity and reset `growth_rate`, for a frame with no accepted match."""
        self.scale_velocity(_VELOCITY_DECAY)
        self.growth_rate = 0.0

    def scale_velocity(self, factor: float) -> None:
        """Multiply the velocity and `growth_rate` by `factor`: 0 to stop, or -1 to track backward."""
        self._velocity_x *= factor
        self._velocity_y *= factor
        self.growth_rate *= factor
