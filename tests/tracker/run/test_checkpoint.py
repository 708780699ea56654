import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests import footage
from tracker import Tracker
from tracker.run.checkpoint import CheckpointHeader, CheckpointReader, encode_checkpoint

DTYPES = st.sampled_from([bool, np.uint8, np.int64, np.float16, np.float32, np.float64, np.complex64, "U8"])
HEADER = CheckpointHeader(
    completed_pass_count=1,
    frames_into_pass=2,
    active_tracks=[3],
    ended_tracks=[],
    damaged_pts={4},
    seek_points=None,
)


def describe_arrays(state):
    return [(name, array.dtype, array.shape, array.tobytes()) for name, array in state.items()]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.text("a._/", min_size=1), arrays(DTYPES, array_shapes(min_dims=0, min_side=0))))
def test_any_state_round_trips_bit_for_bit(state):
    reader = CheckpointReader(encode_checkpoint(HEADER, [("3/tracker", state)]))
    assert reader.header == HEADER
    assert describe_arrays(reader.read_state("3/tracker")) == describe_arrays(state)


def test_a_tracker_takes_under_a_third_of_a_megabyte():
    scene = footage.make_moving_scene(30)
    tracker = Tracker(scene.render_frame(0), scene.boxes[0])
    for frame in scene.render_frames():
        tracker.update(frame)
    assert len(encode_checkpoint(HEADER, [("3/tracker", tracker.export_state())])) < 1e6 / 3
