"""Which sightings count as the target, where its usual score is 10. None of this needs the model."""

from tracker.deep.masks import Mask
from tracker.deep.segmenter import Detection
from tracker.deep.verifier import Expectation, Verifier, VerifierConfig
from tracker.shapes import Box

HERE, BESIDE = Box(100, 100, 40, 40), Box(160, 100, 40, 40)


def accepts(
    score, box=HERE, hidden_frames=0, rival=False, presence=7, area=1000, filter_score=None, ahead=HERE
):
    sighting = Detection(
        box, 0.9, presence, score, False, Mask(None, box, area), None, None, None, box, rival
    )
    filter_hidden = hidden_frames > 0 and filter_score is None
    followed = None if hidden_frames else HERE
    expected = Expectation(
        box, HERE, ahead, followed, 1000, hidden_frames, filter_hidden, filter_score or 0, False
    )
    return Verifier(VerifierConfig()).lead(sighting, expected) > 0


def test_a_return_needs_more_than_a_target_that_was_followed():
    assert accepts(5)
    assert not accepts(5, hidden_frames=5)
    assert accepts(8, hidden_frames=5)


def test_a_rival_is_refused_whatever_its_score_until_the_target_has_long_been_gone():
    assert accepts(8, BESIDE, hidden_frames=30)
    assert not accepts(15, BESIDE, hidden_frames=30, rival=True, filter_score=7)
    assert accepts(8, BESIDE, hidden_frames=300, rival=True)


def test_the_networks_doubt_counts_more_against_another_place():
    assert accepts(8, hidden_frames=30, presence=3)
    assert not accepts(8, BESIDE, hidden_frames=30, presence=3)


def test_a_far_place_costs_nothing_on_the_targets_course():
    far = HERE._replace(x=500)
    assert accepts(7.3, far, hidden_frames=30, ahead=HERE._replace(x=550))
    assert not accepts(7.3, far, hidden_frames=30, ahead=HERE._replace(y=550))
    assert not accepts(7.3, far, hidden_frames=30, ahead=HERE._replace(x=-350))


def test_a_sure_filter_vouches_for_a_target_that_darted_away():
    assert not accepts(7, BESIDE, hidden_frames=3)
    assert accepts(7, BESIDE, hidden_frames=3, filter_score=7)


def test_a_return_at_another_size_needs_more():
    assert not accepts(8, hidden_frames=5, area=3000)


def test_only_a_high_score_overrules_the_networks_doubt():
    assert not accepts(7, presence=-1)
    assert accepts(9, presence=-1)
