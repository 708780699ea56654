import weakref
from unittest.mock import Mock

import numpy as np
import pytest

from tests import footage
from tracker import Tracker
from tracker.core.recovery import thumbnail
from tracker.core.recovery.thumbnail import get_thumbnail
from tracker.image import PlanarImage

SCENE = footage.make_moving_scene(12)


def make_shifted_thumbnail(dx):
    return get_thumbnail(PlanarImage.from_array(np.roll(SCENE.render_frame(0), dx, axis=1)))


def test_trackers_on_the_same_images_compute_each_transition_once(monkeypatch):
    images = list(map(PlanarImage.from_array, SCENE.render_frames()))
    transition_spy = Mock(wraps=thumbnail.Transition)
    monkeypatch.setattr(thumbnail, "Transition", transition_spy)
    trackers = [Tracker(images[0], SCENE.boxes[0]) for _ in range(3)]
    tracks = [[tracker.update(image) for image in images[1:]] for tracker in trackers]
    assert tracks[0] == tracks[1] == tracks[2]
    assert transition_spy.call_count == len(images) - 1


def test_a_cached_transition_is_not_reused_for_another_previous_thumbnail():
    current = make_shifted_thumbnail(0)
    from_left = current.get_transition(make_shifted_thumbnail(-10).pixels)
    from_right = current.get_transition(make_shifted_thumbnail(10).pixels)
    assert from_left.estimate_shift() == pytest.approx((4, 0), abs=0.3)
    assert from_right.estimate_shift() == pytest.approx((-4, 0), abs=0.3)


def test_a_thumbnail_is_freed_with_its_image():
    image = PlanarImage.from_array(SCENE.render_frame(0))
    reference = weakref.ref(get_thumbnail(image))
    assert reference() is get_thumbnail(image)
    del image
    assert reference() is None
