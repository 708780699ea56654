"""The probability that a box is correct, estimated from the track's history.

The match score measures only similarity to recent frames, which stays high for a box that drifts or has the
wrong size. Better predictors are the similarity to the keyframe's template and the box regressor's fit.
"""

from math import log1p
from operator import mul
from typing import NamedTuple

from tracker.core.appearance import Match
from tracker.core.numeric.probability import sigmoid
from tracker.core.state import Stateful

# The rates of the exponential moving averages.
_FAST_RATE = 0.3
_SLOW_RATE = 0.03
_HIDDEN_FACTOR = 0.25  # The regression is fitted to visible rows. A hidden row's box is not measured.
_MAX_FIT = 1.2
_MIN_KEYFRAME_SIMILARITY = 0.1  # Below this, a box with a good fit may be on another object.
_JUMP_COUNT_DECAY = 0.995


class ConfidenceFeatures(NamedTuple):
    """The inputs of the regression. Those named `slow` are averaged at `_SLOW_RATE`."""

    keyframe_similarity: float = 1.0
    slow_keyframe_similarity: float = 1.0
    fit: float = 1.0
    slow_fit: float = 1.0
    response_drop: float = 1.0
    log_jump_count: float = 1.0
    bias: float = 1.0


class ConfidenceModel(Stateful):
    """A logistic regression on `features`, of whether the box has an IoU of at least 0.5 with the truth."""

    STATE_ATTRIBUTES = ("features", "_jump_count", "_frame_count")

    def __init__(self, weights: tuple[float, ...]) -> None:
        self._weights = weights
        self.features = ConfidenceFeatures()
        self._jump_count = 0.0
        self._frame_count = 0

    def update(self, match: Match, fit: float, hidden: bool, jumped: bool) -> float:
        """Add one frame's `match`, and return a confidence from 0 to 1.

        `fit` is the box regressor's `Assessment.fit`. `hidden` is whether the target is hidden, and `jumped`
        is whether the box moved to a region other than the predicted one.
        """
        observation = match.memory_observation
        previous = self.features
        fit = min(fit, _MAX_FIT)
        self._frame_count += 1
        self._jump_count = _JUMP_COUNT_DECAY * self._jump_count + jumped
        fast_rate = max(_FAST_RATE, 1 / self._frame_count)
        # The match of a hidden target does not predict the track's quality after the occlusion.
        slow_rate = 0.0 if hidden and self._frame_count > 1 else max(_SLOW_RATE, 1 / self._frame_count)
        self.features = ConfidenceFeatures(
            _interpolate(previous.keyframe_similarity, observation.like_first, fast_rate),
            _interpolate(previous.slow_keyframe_similarity, observation.like_first, slow_rate),
            _interpolate(previous.fit, fit, fast_rate),
            _interpolate(previous.slow_fit, fit, slow_rate),
            _interpolate(previous.response_drop, observation.response_fall, fast_rate),
            log1p(self._jump_count),
        )
        probability = sigmoid(sum(map(mul, self.features, self._weights)))
        if hidden:
            return probability * _HIDDEN_FACTOR
        similarity_ratio = self.features.slow_keyframe_similarity / _MIN_KEYFRAME_SIMILARITY
        return probability * min(max(similarity_ratio, 0.5), 1.0)


def _interpolate(start: float, end: float, weight: float) -> float:
    return start + weight * (end - start)
