"""Serialization of tracker state as plain arrays, so that tracking resumes bit for bit in another process."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

StateDict = dict[str, NDArray[Any]]


class Stateful:
    """A component whose `STATE_ATTRIBUTES` name every attribute that changes after construction.

    Each attribute is a number, a named tuple of numbers, an array of fixed shape, a `Stateful`, or None.
    """

    STATE_ATTRIBUTES: ClassVar[tuple[str, ...]]

    def export_state(self, prefix: str) -> StateDict:
        """Return a copy of the state, with one array for each attribute under the key `{prefix}.{name}`."""
        state: StateDict = {}
        for name in self.STATE_ATTRIBUTES:
            value = getattr(self, name)
            key = f"{prefix}.{name}"
            if isinstance(value, Stateful):
                state |= value.export_state(key)
            elif value is not None:
                state[key] = np.array(value)
        return state

    def load_state(self, prefix: str, state: StateDict) -> None:
        """Load the `state` that a component of the same configuration exported under `prefix`."""
        for name in self.STATE_ATTRIBUTES:
            value = getattr(self, name)
            key = f"{prefix}.{name}"
            if isinstance(value, Stateful):
                value.load_state(key, state)
            elif isinstance(value, np.ndarray):
                value[...] = state[key]
            elif isinstance(value, tuple):
                setattr(self, name, type(value)(*state[key].tolist()))
            elif value is not None:
                setattr(self, name, state[key].item())
