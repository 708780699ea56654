import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.rows import PACKED_FIELDS, Row, pack_rows, unpack_rows
from tracker.shapes import Box, State

numbers = st.floats(allow_nan=False)
rows = st.builds(
    Row,
    frame=st.integers(0, 2**31),
    time=st.none() | numbers,
    target=st.integers(0, 1000),
    box=st.none() | st.builds(Box, numbers, numbers, numbers, numbers),
    psr=st.none() | numbers,
    confidence=numbers,
    state=st.sampled_from(State),
    passes_disagree=st.booleans(),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(rows, max_size=5))
def test_rows_round_trip_through_packing_and_json(rows):
    assert list(unpack_rows(pack_rows(rows))) == rows
    assert [Row.from_json(row.to_json()) for row in rows] == rows


def test_packed_rows_have_the_layout_that_was_released():
    released = [("frame", "<i8"), ("target", "<i4"), ("state", "u1")]
    released += [(name, "<f8") for name in ("time", "x", "y", "width", "height", "psr", "confidence")]
    assert np.dtype(PACKED_FIELDS) == np.dtype(released)
    stored = np.array([(7, 2, state, 0.5, 1, 2, 3, 4, 9, 0.25) for state in range(4)], released).tobytes()
    assert list(unpack_rows(stored)) == [
        Row(7, 0.5, 2, Box(1, 2, 3, 4), 9, 0.25, State(state))
        for state in ("keyframe", "tracked", "occluded", "lost")
    ]
