"""Conversion between probabilities and log odds."""

from math import exp, log

_EPSILON = 1e-3  # Keeps the log odds of 0 and 1 finite.


def sigmoid(log_odds: float) -> float:
    """Convert `log_odds` to a probability."""
    return 1 / (1 + exp(-log_odds))


def logit(probability: float) -> float:
    """Convert `probability` to log odds between about -7 and 7."""
    return log((probability + _EPSILON) / (1 - probability + _EPSILON))
