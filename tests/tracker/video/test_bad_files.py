"""Files that are not video, exceed the pixel limit, refer to other files, or are truncated or damaged."""

import io

import av
import pytest
from PIL import Image

from tests import footage
from tests.footage import read_frame_number
from tests.tracker.video.pixels import get_planes
from tracker.errors import TooManyPixelsError, UnreadableVideoError, VideoTruncatedError
from tracker.video import lost_frames, open_video, probe_video

SCENE = footage.make_moving_scene(40)
GOP_OPTIONS = {"g": "10"}


def identify_frames(frames):
    return [(frame.number, frame.time, read_frame_number(get_planes(frame.image)[0])) for frame in frames]


def corrupt_packet(path, packet):
    with av.open(path) as container:
        position = container.streams.video[0].index_entries[packet].pos
    content = bytearray(path.read_bytes())
    content[position : position + 16] = b"\xff" * 16
    return io.BytesIO(content)


@pytest.mark.parametrize("name", ["clip.txt", "clip.m3u8", "%03d.jpg", "concat:a|b", "clip"])
def test_file_name_is_ignored(tmp_path, name):
    path = SCENE.write(tmp_path / "clip.mkv").rename(tmp_path / name)
    assert probe_video(path).frame_count == 40


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"frame,x,y\n" * 99, "not a video"), (bytes(range(256)) * 99, "not a video")],
    ids=["empty", "text", "noise"],
)
def test_non_video_content_is_rejected(content, message):
    with pytest.raises(UnreadableVideoError, match=message):
        probe_video(io.BytesIO(content))


@pytest.mark.parametrize("name", ["still.png", "still.jpg"])
def test_still_image_is_rejected(tmp_path, name):
    Image.fromarray(SCENE.render_frame(0)).save(tmp_path / name)
    with pytest.raises(UnreadableVideoError, match="still images"):
        probe_video(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("script.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_file_that_refers_to_another_is_rejected(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    SCENE.write(tmp_path / "other.ts")
    (tmp_path / name).write_text(text)
    with av.open(name) as unguarded:
        assert next(unguarded.decode(video=0)).width == 320
    with pytest.raises(UnreadableVideoError, match="playlists"):
        probe_video(tmp_path / name)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "h264", "flv", "avi"])
@pytest.mark.parametrize("limit", [320 * 240 - 1, 1000])
def test_pixel_limit_error_names_the_limit(tmp_path, suffix, limit):
    path = footage.make_static_scene(3).write(tmp_path / f"clip.{suffix}")
    assert probe_video(path, max_pixels=320 * 240).frame_count == 3
    with pytest.raises(TooManyPixelsError, match=f"limit of {limit:,} pixels"):
        probe_video(path, max_pixels=limit)


@pytest.mark.parametrize(
    ("suffix", "flags"),
    [("mp4", "faststart"), ("mp4", "frag_keyframe+empty_moov"), ("mkv", None), ("avi", None)],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_truncated_file_yields_its_frames_then_raises(tmp_path, suffix, flags, threads):
    options = {"movflags": flags} if flags else None
    content = SCENE.write(
        tmp_path / f"clip.{suffix}", options=GOP_OPTIONS, container_options=options
    ).read_bytes()
    frames = []
    truncated_file = io.BytesIO(content[: len(content) * 6 // 10])
    with open_video(truncated_file, threads=threads) as video, pytest.raises(VideoTruncatedError) as raised:
        for frame in video.read_frames():
            frames.append(frame)
    assert 15 < len(frames) < 30
    assert f"after frame {len(frames) - 1}." in str(raised.value)
    assert [stamp for *_, stamp in identify_frames(frames[:15])] == list(range(15))
    assert (probe_video(truncated_file).frame_count, probe_video(truncated_file).truncated) == (
        len(frames),
        True,
    )
    with open_video(truncated_file) as video:
        assert video.info.truncated and not probe_video(io.BytesIO(content)).truncated


@pytest.mark.parametrize(("suffix", "size"), [("mp4", 9000), ("mov", 9000), ("mkv", 60), ("avi", 60)])
def test_missing_index_or_header_is_rejected_as_incomplete(tmp_path, suffix, size):
    content = SCENE.write(tmp_path / f"clip.{suffix}").read_bytes()
    with pytest.raises(UnreadableVideoError, match="incomplete"):
        probe_video(io.BytesIO(content[:size]))


@pytest.mark.parametrize("suffix", ["ts", "m2ts"])
def test_transport_stream_with_partial_packet_is_flagged_and_read_to_its_end(tmp_path, suffix):
    content = SCENE.write(tmp_path / f"clip.{suffix}", options=GOP_OPTIONS).read_bytes()
    assert not probe_video(io.BytesIO(content)).truncated
    with open_video(io.BytesIO(content[: len(content) * 6 // 10 | 1])) as video:
        assert video.info.truncated
        assert 15 < len(list(video.read_frames())) < 30


@pytest.mark.parametrize("container", ["matroska", "avi", "mpegts"])
def test_live_recording_without_declared_length_is_complete(tmp_path, container):
    class Pipe:
        def __init__(self):
            self.written = io.BytesIO()
            self.write = self.written.write

    pipe = Pipe()
    with av.open(SCENE.write(tmp_path / "clip.ts")) as source, av.open(pipe, "w", container) as live:
        stream = live.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                live.mux(packet)
    with open_video(pipe.written) as video:
        assert len(list(video.read_frames())) == 40


@pytest.mark.parametrize("threads", [1, 3])
def test_damaged_packet_is_replaced_and_counted_with_consistent_numbering(tmp_path, threads):
    path = SCENE.write(tmp_path / "clip.mp4", options=GOP_OPTIONS | {"bf": "0"})
    with open_video(corrupt_packet(path, 19), threads=threads) as video:
        expected = identify_frames(video.read_frames())
        assert video.damaged_packets == 1
    assert [stamp for *_, stamp in expected] == [*range(19), 18, *range(20, 40)]
    with open_video(corrupt_packet(path, 19), threads=threads) as video:
        assert identify_frames(video.read_frames(33)) == expected[33:]
        assert identify_frames(video.read_frames_backward(39)) == expected[::-1]
        assert video.damaged_packets == 1


@pytest.mark.parametrize("gop_size", ["10", "1"])
def test_decoding_corrects_a_packet_scan_that_counted_too_many_frames(tmp_path, monkeypatch, gop_size):
    monkeypatch.setattr(lost_frames, "can_count_packets", lambda *_: False)
    options = {"g": gop_size, "deadline": "realtime", "cpu-used": "8"}
    damaged = corrupt_packet(SCENE.write(tmp_path / "clip.mp4", codec="libvpx-vp9", options=options), 19)
    with open_video(damaged) as video:
        assert video.info.frame_count == 40
        expected = identify_frames(video.read_frames())
        assert len(expected) == video.info.frame_count == 39
        assert identify_frames(video.read_frames_backward(38)) == expected[::-1]


@pytest.mark.parametrize("damaged", [-3, -2, -1])
def test_threaded_decoding_loses_no_frame_to_damage_in_the_last_packets(tmp_path, damaged):
    path = SCENE.write(tmp_path / "clip.mp4", options=GOP_OPTIONS)
    with open_video(corrupt_packet(path, damaged), threads=3) as video:
        assert (len(list(video.read_frames())), video.damaged_packets) == (40, 1)


def test_read_error_is_not_treated_as_end_of_video(tmp_path):
    class FailingFile(io.BytesIO):
        failing = False

        def read(self, count=-1):
            if self.failing:
                raise ConnectionError("The connection was reset.")
            return super().read(min(count, 2000))

    file = FailingFile(SCENE.write(tmp_path / "clip.mkv", options=GOP_OPTIONS).read_bytes())
    with open_video(file, threads=1) as video:
        frames = video.read_frames()
        next(frames)
        file.failing = True
        with pytest.raises(ConnectionError):
            list(frames)
        file.failing = False
        assert len(list(video.read_frames(20))) == 20


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("h264", "libx264", {}),
        ("hevc", "libx265", {"x265-params": "log-level=none"}),
        ("m2v", "mpeg2video", {}),
        ("ts", "mpeg4", {}),
        ("mjpeg", "mjpeg", {}),
        ("ivf", "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
        ("ivf", "libvpx", {}),
        ("ivf", "libsvtav1", {"preset": "12"}),
    ],
)
@pytest.mark.parametrize("limit", [320 * 240 - 1, 64 * 64 * 2])
@pytest.mark.parametrize("threads", [1, 3])
def test_frames_over_the_pixel_limit_mid_stream_are_rejected(
    tmp_path, suffix, codec, options, limit, threads
):
    encoding = {
        "codec": codec,
        "options": options,
        "pixel_format": "yuvj420p" if codec == "mjpeg" else "yuv420p",
    }
    small = footage.write_video(
        tmp_path / f"small.{suffix}", (each[:64, :64] for each in SCENE.render_frames()), **encoding
    ).read_bytes()
    large = footage.make_static_scene(3).write(tmp_path / f"large.{suffix}", **encoding).read_bytes()
    header = 32 if suffix == "ivf" else 0
    joined = io.BytesIO(small + large[header:] + small[header:])
    with (
        pytest.raises(TooManyPixelsError, match=f"limit of {limit:,} pixels"),
        open_video(joined, max_pixels=limit, threads=threads) as video,
    ):
        list(video.read_frames())


def test_single_oversized_header_is_treated_as_damage(tmp_path):
    content = bytearray(SCENE.write(tmp_path / "a.avi", codec="mjpeg", pixel_format="yuvj420p").read_bytes())
    header = content.index(b"\xff\xc0\x00\x11\x08", len(content) // 2)
    content[header + 5 : header + 9] = b"\x3f\xf0\x3f\xf0"
    with open_video(io.BytesIO(content)) as video:
        assert (len(list(video.read_frames())), video.damaged_packets) == (40, 1)
