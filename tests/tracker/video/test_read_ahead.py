import threading

import pytest

from tracker.video.read_ahead import ReadAhead


@pytest.mark.parametrize("max_depth", [0, 1, 5])
@pytest.mark.parametrize("count", [0, 3, 40])
def test_results_are_ordered_and_depth_is_bounded(max_depth, count):
    consumed = []
    depths = []
    read_ahead = ReadAhead(max_depth)

    def generate_items():
        for item in range(count):
            depths.append(item - len(consumed))
            yield item

    for pair in read_ahead.map(str, generate_items()):
        consumed.append(pair)
    read_ahead.stop()
    assert consumed == [(item, str(item)) for item in range(count)]
    assert max(depths, default=0) == (max_depth if count == 40 else 0)


def test_exception_is_raised_in_order_and_stop_ends_the_thread():
    initial_threads = set(threading.enumerate())
    read_ahead = ReadAhead(5)
    consumed = []
    with pytest.raises(ZeroDivisionError):
        for item, _ in read_ahead.map(lambda item: 1 / (item - 30), range(50)):
            consumed.append(item)
    assert consumed == list(range(30)) and set(threading.enumerate()) - initial_threads
    read_ahead.stop()
    assert not set(threading.enumerate()) - initial_threads
