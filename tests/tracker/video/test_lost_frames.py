"""A frame that is lost to damage keeps its number, wherever decoding starts."""

import io
import random

import av
import pytest

from tests import footage
from tests.footage import FPS, read_frame_number
from tests.tracker.video.pixels import get_planes
from tracker.video import open_video, probe_video

FRAME_COUNT = 24
SCENE = footage.make_moving_scene(FRAME_COUNT, (160, 120))
ENCODINGS = [
    ("mp4", "libx264", "yuv420p", {}),
    ("mp4", "libx265", "yuv420p", {"x265-params": "log-level=none"}),
    ("mp4", "libvpx-vp9", "yuv420p", {"deadline": "realtime", "cpu-used": "8"}),
    ("mkv", "libvpx", "yuv420p", {}),
    ("mp4", "libsvtav1", "yuv420p", {"preset": "12"}),
    ("mkv", "mpeg2video", "yuv420p", {"bf": "2"}),
    ("flv", "flv", "yuv420p", {}),
    ("avi", "mjpeg", "yuvj420p", {}),
    ("mov", "prores", "yuv422p10le", {}),
]


@pytest.fixture(scope="module", params=ENCODINGS, ids=[codec for _, codec, *_ in ENCODINGS])
def clip(request, tmp_path_factory):
    suffix, codec, pixel_format, options = request.param
    path = tmp_path_factory.mktemp("lost") / f"clip.{suffix}"
    return SCENE.write(path, codec=codec, pixel_format=pixel_format, options=options | {"g": "6"})


def damage_packet(path, packet_index, keep_header):
    """Return the file at `path` with a packet overwritten, apart from its first 6 bytes if `keep_header`."""
    content = bytearray(path.read_bytes())
    with av.open(path) as container:
        packet = list(container.demux(video=0))[packet_index]
    data = bytes(packet)
    offset = content.index(data, packet.pos)
    replacement = data[:6] + random.Random(0).randbytes(len(data)) if keep_header else b"\xff" * len(data)
    content[offset : offset + len(data)] = replacement[: len(data)]
    return io.BytesIO(content)


def read_frames(source, start=0, threads=1):
    """Return each frame's number, time and stamped number, and the count of damaged packets."""
    with open_video(source, threads=threads) as video:
        frames = [
            (frame.number, frame.time, read_frame_number(get_planes(frame.image)[0]))
            for frame in video.read_frames(start)
        ]
        return frames, video.damaged_packets


@pytest.mark.parametrize("keep_header", [False, True])
@pytest.mark.parametrize("packet_index", [6, 8, 23])
def test_damage_changes_no_number_or_time_in_a_later_gop(clip, packet_index, keep_header):
    expected, _ = read_frames(clip)
    damaged = damage_packet(clip, packet_index, keep_header)
    assert probe_video(damaged).frame_count == FRAME_COUNT
    for start, threads in [(0, 1), (0, 3), (19, 1)]:
        frames, _ = read_frames(damaged, start, threads)
        assert [number for number, *_ in frames] == list(range(start, FRAME_COUNT))
        if packet_index < 12:
            assert frames[-5:] == expected[-5:]


def test_frame_that_the_decoder_drops_silently_is_repeated_and_counted(tmp_path):
    path = SCENE.write(tmp_path / "clip.mkv", codec="mpeg2video", options={"g": "6", "bf": "0"})
    frames, damaged_packet_count = read_frames(damage_packet(path, 11, keep_header=False))
    assert [stamp for *_, stamp in frames] == [*range(11), 10, *range(12, FRAME_COUNT)]
    assert damaged_packet_count == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_timestamps_in_decoding_order_are_not_treated_as_lost_frames(tmp_path, threads):
    options = {"bf": "8", "x264-params": "b-adapt=0:scenecut=0"}
    with (
        av.open(SCENE.write(tmp_path / "source.mp4", options=options)) as source,
        av.open(tmp_path / "clip.mp4", "w") as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(list(source.demux(video=0))[:FRAME_COUNT]):
            packet.pts = packet.dts = round(index / FPS / packet.time_base)
            packet.stream = stream
            output.mux(packet)
    frames, damaged_packet_count = read_frames(tmp_path / "clip.mp4", threads=threads)
    assert [stamp for *_, stamp in frames] == list(range(FRAME_COUNT))
    assert damaged_packet_count == 0
