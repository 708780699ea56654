from types import SimpleNamespace

import pytest

from tracker.core.pair import PairProfile
from tracker.core.protocol import TrackerSetup
from tracker.estimate import Estimate
from tracker.shapes import Box, State

BOX = Box(10, 10, 40, 40)
NEAR_BOX = Box(14, 10, 40, 40)
FAR_BOX = Box(200, 10, 40, 40)


def make_constant_profile(box, confidence, state=State.TRACKED):
    """Return a profile whose tracker reports `box`, `confidence` and `state` on every frame."""
    tracker = SimpleNamespace(update=lambda _: Estimate(box, 20.0, confidence, state))
    return SimpleNamespace(build_tracker=lambda _: tracker)


def fuse_outputs(first, second, first_bias=0.0):
    """Return the steady-state estimate for the outputs `first` and `second`: (box, confidence, state)."""
    profile = PairProfile(
        make_constant_profile(*first), make_constant_profile(*second), first_bias=first_bias
    )
    pair = profile.build_tracker(TrackerSetup(BOX, Box(0, 0, 320, 240), False))
    return [pair.update(None) for _ in range(60)][-1]


def test_boxes_that_agree_are_weighted_by_their_odds():
    assert fuse_outputs((BOX, 0.9), (NEAR_BOX, 0.9)).box.x == pytest.approx(12)
    assert fuse_outputs((BOX, 0.9), (NEAR_BOX, 0.75)).box.x == pytest.approx(11, abs=0.02)


@pytest.mark.parametrize("order", [1, -1])
def test_on_disagreement_the_more_confident_box_is_selected_and_marked_for_review(order):
    estimate = fuse_outputs(*[(BOX, 0.95), (FAR_BOX, 0.85)][::order])
    assert (estimate.box, estimate.state) == (BOX, State.TRACKED)
    assert estimate.confidence < 0.8


def test_the_second_box_is_selected_only_if_its_margin_exceeds_first_bias():
    assert fuse_outputs((BOX, 0.85), (FAR_BOX, 0.9), first_bias=0.7).box == BOX
    assert fuse_outputs((BOX, 0.85), (FAR_BOX, 0.95), first_bias=0.7).box == FAR_BOX


def test_a_box_is_flagged_if_the_other_tracker_reports_an_occlusion_unless_it_is_confident():
    occluded = (FAR_BOX, 0.05, State.OCCLUDED)
    assert fuse_outputs((BOX, 0.3), occluded).occluded
    assert fuse_outputs((BOX, 0.95), occluded).confidence > 0.8
