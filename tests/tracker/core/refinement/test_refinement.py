import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from tests.footage import Scene
from tracker.core.refinement.cues import CUES, SIDE, CueMaps
from tracker.core.refinement.edges import Edges
from tracker.core.refinement.network import EDGE_UNIT, LAYERS, WEIGHTS, predict
from tracker.core.refinement.refiner import BoxRefiner, RefinerConfig
from tracker.core.region import Region
from tracker.image import PlanarImage
from tracker.shapes import Box

BOX = Box(120, 90, 50, 60)
TARGET = Region.from_box(BOX)
regions = st.builds(Region, st.floats(-50, 50), st.floats(-50, 50), st.floats(10, 30), st.floats(10, 30))


def picture(box):
    return PlanarImage.from_array(Scene(([box],)).render_frame(0))


@settings(derandomize=True)
@given(regions, regions)
def test_the_edges_between_two_boxes_turn_one_into_the_other(box, other):
    assert Edges.between(box, other).apply(box) == pytest.approx(other, abs=1e-9)


def test_the_network_matches_plain_convolutions():
    values = maps = np.random.default_rng(0).random((len(CUES), SIDE, SIDE), np.float32)
    with np.load(WEIGHTS) as saved:
        for index, (size, stride, _) in enumerate(LAYERS):
            patches = sliding_window_view(np.maximum(values, 0), (size, size), (1, 2))[:, ::stride, ::stride]
            values = np.einsum("iyxrc,oirc->oyx", patches, saved[f"kernel{index}"].astype(float))
            values += saved[f"bias{index}"][:, None, None]
    edges, assessment = predict(maps, WEIGHTS)
    out = values.ravel()
    assert edges == pytest.approx(out[:4] * EDGE_UNIT, abs=1e-3)
    assert assessment == pytest.approx((out[4:8].mean(), *out[8:10]), abs=1e-3)


def test_describing_a_place_changes_nothing_unless_it_is_learnt():
    cues, moved = CueMaps(), picture(BOX._replace(x=135))
    cues.start(picture(BOX), TARGET)
    first = cues.describe(moved, TARGET)
    assert np.array_equal(cues.describe(moved, TARGET, learn=True), first)
    assert first[CUES.index("unlike_last")].mean() > 0.05
    assert not cues.describe(moved, TARGET)[CUES.index("unlike_last")].any()
    assert 0 <= first.min() <= first.max() <= 1


@pytest.mark.parametrize("change", [(0, 0, 1.3, 1), (0, 0, 1, 0.75), (10, 0, 1, 1), (0, -12, 1.2, 1.2)])
def test_a_box_that_fits_badly_is_corrected_and_known_to_fit_worse(change):
    truth = TARGET.translate(*change[:2]).scale_size(*change[2:])
    refiner, changed = BoxRefiner(RefinerConfig(interval=1)), picture(truth.box)
    refiner.start(picture(BOX), TARGET)
    assert refiner.assess(changed, TARGET).fit < refiner.assess(changed, truth).fit
    for _ in range(4):
        refiner.update(changed, TARGET, 1.0)
    assert refiner.edges.apply(TARGET).box.compute_iou(truth.box) > BOX.compute_iou(truth.box) + 0.08


def test_the_target_is_present_only_where_it_is():
    refiner, moved = BoxRefiner(RefinerConfig()), picture(BOX._replace(x=220))
    refiner.start(picture(BOX), TARGET)
    assert (
        refiner.assess(moved, TARGET).presence < 0 < refiner.assess(moved, TARGET.translate(100, 0)).presence
    )
