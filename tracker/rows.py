"""A row of a result, which is one target on one frame, and its JSON and binary encodings."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from math import isnan, nan
from typing import Any, NamedTuple, Self

from tracker.shapes import Box, State

REVIEW_CONFIDENCE_THRESHOLD = 0.8

# Stored rows have this layout, so a change to it, or to the order of `State`, needs a new format version.
# Each code means the same to `struct` and to NumPy: `np.dtype(PACKED_FIELDS)` views packed rows as a table.
PACKED_FIELDS = [("frame", "<q"), ("target", "<i"), ("state", "<B")] + [
    (name, "<d") for name in ("time", *Box._fields, "psr", "confidence")
]
_ROW_STRUCT = struct.Struct("<" + "".join(code[1] for _, code in PACKED_FIELDS))
PACKED_SIZE = _ROW_STRUCT.size

# The packed `state` is an index in `_STATES`, plus `_DISAGREEMENT_BIT` if `passes_disagree` is set.
_STATES = list(State)
_DISAGREEMENT_BIT = 0x80
_NO_BOX = (nan,) * 4


class Row(NamedTuple):
    """One target on one frame.

    `time` is in seconds after frame 0, and None in a directory of images with no frame rate. `box` is None
    where the target is absent. `psr` is None there and on a keyframe. `passes_disagree` is true if tracking
    forward and backward between two keyframes gave different boxes; `needs_review` is then true as well.
    """

    frame: int
    time: float | None
    target: int
    box: Box | None
    psr: float | None
    confidence: float
    state: State
    passes_disagree: bool = False

    @property
    def is_keyframe(self) -> bool:
        """Whether `box` was given by the user."""
        return self.state is State.KEYFRAME

    @property
    def needs_review(self) -> bool:
        """Whether the row is not flagged as hidden but has a low `confidence`."""
        return self.state is State.TRACKED and self.confidence < REVIEW_CONFIDENCE_THRESHOLD

    def to_json(self) -> dict[str, Any]:
        """Return the row's JSON object. It has the key `passes_disagree` only if that is true."""
        fields: dict[str, Any] = {
            "frame": self.frame,
            "time": self.time,
            "target": self.target,
            "box": self.box and self.box._asdict(),
            "psr": self.psr,
            "confidence": self.confidence,
            "occluded": self.state.hidden,
            "state": self.state.value,
        }
        if self.passes_disagree:
            fields["passes_disagree"] = True
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Build a row from the `fields` that `to_json` returns. Other keys are ignored."""
        return cls(
            fields["frame"],
            fields["time"],
            fields["target"],
            fields["box"] and Box(**fields["box"]),
            fields["psr"],
            fields["confidence"],
            State(fields["state"]),
            fields.get("passes_disagree", False),
        )


def pack_rows(rows: Iterable[Row]) -> bytes:
    """Encode `rows` losslessly, in `PACKED_SIZE` bytes each. NaN represents None."""
    return b"".join(
        _ROW_STRUCT.pack(
            frame,
            target,
            _STATES.index(state) | (_DISAGREEMENT_BIT if passes_disagree else 0),
            nan if time is None else time,
            *(box or _NO_BOX),
            nan if psr is None else psr,
            confidence,
        )
        for frame, time, target, box, psr, confidence, state, passes_disagree in rows
    )


def unpack_rows(packed: bytes | bytearray | memoryview) -> Iterator[Row]:
    """Decode the output of `pack_rows`."""
    for frame, target, state, time, x, y, width, height, psr, confidence in _ROW_STRUCT.iter_unpack(packed):
        yield Row(
            frame,
            None if isnan(time) else time,
            target,
            None if isnan(x) else Box(x, y, width, height),
            None if isnan(psr) else psr,
            confidence,
            _STATES[state & ~_DISAGREEMENT_BIT],
            state >= _DISAGREEMENT_BIT,
        )
