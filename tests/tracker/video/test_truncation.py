"""Truncation is reported in every container whose structure can show it, and complete files are not."""

import io
import random
import shutil
import subprocess
from contextlib import nullcontext

import pytest

from tracker.errors import VideoTruncatedError
from tracker.video import open_video, probe_video

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")

# The ffmpeg arguments of each container. A muxer that writes to a pipe cannot declare a length.
WITH_DECLARED_LENGTH = [
    "-f flv",
    "-f asf",
    "-f mxf",
    "-f avi",
    "-f matroska",
    "-f mp4 -movflags faststart",
    "-f rm -an",
    "-f gif",
    "-f apng",
]
WITHOUT_DECLARED_LENGTH = [
    "-f flv",
    "-f mxf",
    "-f avi",
    "-f matroska",
    "-f mpeg",
    "-f vob",
    "-f mpegts",
    "-f ogg",
    "-f asf",
    "-f nut",
    "-f nut -write_index 0 -c:v ffv1 -c:a pcm_s16le",
    "-f obu -an -c:v libsvtav1 -preset 12",
    "-f ivf -an -deadline realtime",
    "-f yuv4mpegpipe",
    "-f mjpeg",
    "-f dv -s 720x576 -ac 2 -t 0.2",
]


def encode_clip(arguments, destination):
    sources = "-f lavfi -i testsrc2=s=96x64:d=1:r=25,noise=alls=20:allf=t -f lavfi -i sine=d=1:r=48000"
    return subprocess.check_output(["ffmpeg", "-v", "error", *f"{sources} {arguments}".split(), destination])


def check_truncations(content, expectation):
    """Assert that `content` is complete, and its prefixes are flagged and are read with `expectation`."""
    assert not probe_video(io.BytesIO(content)).truncated
    for length in random.Random(0).sample(range(len(content) // 2, len(content) * 8 // 10), 5):
        assert probe_video(io.BytesIO(content[:length])).truncated
        with open_video(io.BytesIO(content[:length]), threads=1) as video, expectation:
            assert list(video.decode_frames())


@pytest.mark.parametrize("arguments", WITH_DECLARED_LENGTH)
def test_file_shorter_than_declared_is_flagged_and_raises_at_its_end(tmp_path, arguments):
    encode_clip(arguments, tmp_path / "clip")
    check_truncations((tmp_path / "clip").read_bytes(), pytest.raises(VideoTruncatedError))


@pytest.mark.parametrize("arguments", WITHOUT_DECLARED_LENGTH)
def test_live_recording_with_a_partial_packet_is_flagged_and_read_to_its_end(arguments):
    check_truncations(encode_clip(arguments, "-"), nullcontext())


@pytest.mark.parametrize("arguments", ["-f h264", "-f m4v", "-f mpeg2video", "-f h263 -s 176x144"])
def test_partial_last_frame_of_an_elementary_stream_is_counted_as_damage(arguments):
    content = encode_clip(arguments, "-")
    with open_video(io.BytesIO(content[:-50])) as video:
        assert list(video.decode_frames())
        assert video.damaged_packets == 1


@pytest.mark.parametrize(
    "arguments", ["-f mp4", "-f gif", "-f apng", "-f matroska", "-f mpeg", "-f ogg", "-f nut"]
)
@pytest.mark.parametrize("trailer", [bytes(300), b"Appended by a camera."], ids=["padding", "text"])
def test_trailing_data_is_not_truncation(tmp_path, arguments, trailer):
    encode_clip(arguments, tmp_path / "clip")
    with open_video(io.BytesIO((tmp_path / "clip").read_bytes() + trailer)) as video:
        assert not video.info.truncated
