"""Files from phones, browsers, screen recorders and broadcasts."""

import csv

import numpy as np
import pytest

from tests.footage import SHARED, needs_shared
from tests.tracker.video.pixels import compute_fingerprints
from tracker.errors import UnreadableVideoError
from tracker.video import open_video, probe_video

FAULTY_INPUTS = SHARED / "faults/inputs"
TABLE = SHARED / "videos/expected.tsv"
FILES = list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if TABLE.exists() else []


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("expected", FILES, ids=[row["file"] for row in FILES])
def test_size_count_times_and_backward_reading(expected):
    path = TABLE.with_name(expected["file"])
    if expected["frames"] == "refuse":
        with pytest.raises(UnreadableVideoError, match="no video stream"):
            probe_video(path)
        return
    info = probe_video(path)
    count = int(expected["frames"])
    assert (info.width, info.height, info.frame_count) == (
        int(expected["width"]),
        int(expected["height"]),
        count,
    )
    with open_video(path) as video:
        frames = compute_fingerprints(video.read_frames())
        assert video.damaged_packets == 0
        assert not video.info.truncated
    times = [time for _, time, _ in frames]
    assert (len(times), times[0], times) == (count, 0, sorted(set(times)))
    with open_video(path) as video:
        assert (
            compute_fingerprints(video.read_frames_backward(count - 1, max(count - 60, 0)))
            == frames[::-1][:60]
        )


@needs_shared
@pytest.mark.parametrize("suffix", ["flv", "mxf", "wmv", "webm"])
def test_truncated_recording_is_flagged(suffix):
    with open_video(FAULTY_INPUTS / f"truncated.{suffix}") as video:
        assert video.info.truncated


@needs_shared
@pytest.mark.parametrize(("name", "frame_count"), [("mid-second.dav", 100), ("paff.mp4", 50)])
def test_dav_and_paff_have_even_times_at_25_fps(name, frame_count):
    info = probe_video(FAULTY_INPUTS / name)
    assert (info.fps, info.frame_count, info.duration) == (25, frame_count, frame_count / 25)
    assert not info.truncated
    with open_video(FAULTY_INPUTS / name) as video:
        frames = compute_fingerprints(video.read_frames())
    assert [time for _, time, _ in frames] == pytest.approx(np.arange(frame_count) / 25)
    with open_video(FAULTY_INPUTS / name) as video:
        assert compute_fingerprints(video.read_frames_backward(frame_count - 1)) == frames[::-1]
