"""A row of a job's result."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from .enums import State
from .plan import Box


class Row(NamedTuple):
    """One target on one frame, with the fields that the API documents for it."""

    frame: int
    time: float | None
    target: int
    box: Box | None
    psr: float | None
    confidence: float
    state: State
    passes_disagree: bool = False

    @property
    def occluded(self) -> bool:
        """Whether the target is occluded, lost or absent."""
        return self.state.hidden

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Build a row from the `fields` of its JSON object. Unknown keys are ignored."""
        values = {name: fields[name] for name in cls._fields if name in fields}
        values["box"] = fields["box"] and Box(**fields["box"])
        values["state"] = State(fields["state"])
        return cls(**values)
