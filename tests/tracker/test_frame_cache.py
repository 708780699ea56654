import tempfile
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tracker.run.helpers import limit_scratch
from tracker.frame_cache import FrameCache
from tracker.image import PlanarImage

SLOT_BYTES = 60 * 80 + 4096


@pytest.fixture(autouse=True)
def use_private_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def make_image(value, shape=(60, 80)):
    return PlanarImage.from_array(np.full(shape, value, np.uint8))


def read_values(cache):
    return [int(image.planes[-1].data[0]) for image in cache.iter_newest_first()]


@pytest.mark.parametrize(
    ("shape", "width"), [((60, 80), 80), ((60, 80, 3), 80), ((60, 80, 4), 80), ((60, 80, 3), 70)]
)
def test_the_newest_frames_are_read_back_unchanged(shape, width):
    arrays = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    images = [PlanarImage.from_array(array[:, :width]) for array in arrays]
    with closing(FrameCache(memory_frame_count=1)) as cache:
        for image in images:
            cache.extend([image], max_count=3)
        np.testing.assert_equal(list(map(vars, cache.iter_newest_first())), list(map(vars, images[:1:-1])))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.integers(0, 3),
    st.integers(0, 4),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=9),
)
def test_the_cache_holds_as_many_of_the_newest_frames_as_fit(memory_count, slot_count, operations):
    expected = []
    with pytest.MonkeyPatch.context() as patch, closing(FrameCache(memory_count)) as cache:
        limit_scratch(patch, 2 * slot_count * SLOT_BYTES, SLOT_BYTES)
        for index, (image_count, max_count) in enumerate(operations):
            values = range(10 * index, 10 * index + image_count)
            cache.extend(map(make_image, values), max_count)
            expected = [*reversed(values), *expected][: min(max_count, memory_count + slot_count)]
            assert (read_values(cache), len(cache)) == (expected, len(expected))


def test_a_larger_frame_evicts_those_on_disk():
    with closing(FrameCache(memory_frame_count=0)) as cache:
        cache.extend([make_image(1), make_image(2, (60, 80, 3)), make_image(3)])
        assert read_values(cache) == [3, 2]


@pytest.mark.parametrize("failure", ["no directory", "full disk"])
def test_only_memory_is_used_if_the_disk_fails(tmp_path, monkeypatch, failure):
    if failure == "no directory":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with closing(FrameCache(memory_frame_count=2)) as cache:
        cache.extend(map(make_image, range(4)))
        if failure == "full disk":
            monkeypatch.setattr("pickle.dump", Mock(side_effect=OSError("No space.")))
        cache.extend([make_image(4)])
        assert read_values(cache) == [4, 3]
