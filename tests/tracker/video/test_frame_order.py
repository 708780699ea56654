import pytest

from tracker.errors import UnreadableVideoError
from tracker.video.frame_order import sort_frame_names


@pytest.mark.parametrize(
    "stems",
    [
        "1 2 10",
        "Shot-1 shot-2 shot-10",
        "t_0.0 t_0.05 t_0.1 t_0.15 t_1.0 t_10.0",
        "t0 t0.25 t0.5 t0.75 t1",
        "1403636579.76 1403636579.813 1403636579.86",
        "take1.1 take1.2 take1.9 take1.10 take2.1",
        "a1.08 a1.09 a1.10 a1.100",
        "2024.1.9 2024.1.10 2024.2.1",
        "2024-01-31_23-59 2024-02-01_00-00",
        "t_-10 t_-2 t_0 t_2",
        "z-0.5 z-0.25 z0.0 z0.25",
    ],
)
def test_names_are_sorted_naturally(stems):
    names = [f"{stem}.jpg" for stem in stems.split()]
    assert sort_frame_names(names[::-1]) == names


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("a1.2.jpg a1.9.jpg a1.11.jpg", "whether their dots are decimal points"),
        ("1.jpg 1.png", "duplicates of one frame"),
    ],
)
def test_ambiguous_order_is_rejected(names, cause):
    with pytest.raises(UnreadableVideoError, match=cause):
        sort_frame_names(names.split())
