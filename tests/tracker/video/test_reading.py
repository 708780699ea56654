"""Frame numbers, times and pixels are correct for any encoding and any access order."""

import errno
import io
import random
import shutil
import struct
import subprocess
import tempfile
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests import footage
from tests.footage import read_frame_number
from tests.tracker.run.helpers import limit_scratch
from tests.tracker.video.pixels import compute_fingerprints, get_planes, to_bgr
from tracker.errors import FrameOutOfRangeError
from tracker.video import open_video, probe_video, reverse
from tracker.video.cursor import Cursor

SCENE = footage.make_moving_scene(40)
SHORT_GOP = {"g": "9"}
OPEN_GOP = SHORT_GOP | {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}
UNEVEN_TIMES = np.cumsum([0] + [0.02, 0.5, 0.033, 0.1, 1.7] * 8)[:40].round(3).tolist()

ENCODINGS = {
    "b-frames.mp4": {"options": SHORT_GOP},
    "open-gop.mp4": {"options": OPEN_GOP},
    "open-gop.ts": {"options": OPEN_GOP},
    "open-gop.avi": {"options": OPEN_GOP},
    "open-gop.h264": {"options": OPEN_GOP},
    "intra-refresh.mkv": {"options": SHORT_GOP | {"intra-refresh": "1"}},
    "interlaced.ts": {"options": SHORT_GOP | {"x264-params": "interlaced=1"}},
    "fragmented.mp4": {
        "options": SHORT_GOP,
        "container_options": {"movflags": "frag_keyframe+empty_moov"},
    },
    "variable-rate.mp4": {"options": SHORT_GOP, "times": UNEVEN_TIMES},
    "variable-rate.mkv": {"options": SHORT_GOP, "times": UNEVEN_TIMES},
    "late-start.ts": {"options": SHORT_GOP, "times": [500 + time for time in UNEVEN_TIMES]},
    "late-start.mp4": {"options": SHORT_GOP, "times": [3 + time for time in UNEVEN_TIMES]},
    "h264.flv": {"options": SHORT_GOP},
    "hevc.mov": {"codec": "libx265", "options": SHORT_GOP | {"x265-params": "log-level=none"}},
    "vp8.webm": {"codec": "libvpx", "options": SHORT_GOP},
    "vp9.webm": {"codec": "libvpx-vp9", "options": SHORT_GOP | {"deadline": "realtime", "cpu-used": "8"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": SHORT_GOP},
    "mpeg4-b-frames.avi": {"codec": "mpeg4", "options": SHORT_GOP | {"bf": "2"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": SHORT_GOP | {"bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj422p"},
    "wmv.asf": {"codec": "wmv2", "options": SHORT_GOP},
}


@pytest.fixture(scope="module", params=ENCODINGS)
def encoded_path(request, tmp_path_factory):
    return SCENE.write(tmp_path_factory.mktemp("encodings") / request.param, **ENCODINGS[request.param])


@pytest.fixture
def clip(tmp_path):
    return SCENE.write(tmp_path / "clip.mp4", options=SHORT_GOP)


def read_all_frames(source, **options):
    with open_video(source, **options) as video:
        return list(video.read_frames())


def read_frame_stamps(frames):
    return [read_frame_number(to_bgr(frame.image)) for frame in frames]


def test_frames_are_numbered_and_timed_from_zero(encoded_path):
    frames = read_all_frames(encoded_path)
    times = UNEVEN_TIMES if "times" in ENCODINGS[encoded_path.name] else np.arange(40) / footage.FPS
    assert [frame.number for frame in frames] == read_frame_stamps(frames) == list(range(40))
    assert [frame.time for frame in frames] == pytest.approx(times, abs=0.001)
    assert probe_video(encoded_path).frame_count == 40


def test_random_backward_and_threaded_reads_match_a_sequential_decode(encoded_path):
    expected = compute_fingerprints(read_all_frames(encoded_path, threads=1))
    assert compute_fingerprints(read_all_frames(encoded_path, threads=3)) == expected
    with open_video(encoded_path) as video:
        assert compute_fingerprints(video.read_frames_backward(39)) == expected[::-1]
    with open_video(encoded_path) as video:
        for start in random.Random(0).sample(range(40), 15):
            assert compute_fingerprints(video.read_frames(start, start + 2)) == expected[start : start + 3]


def remove_vui(content):
    """Return an x264 MP4's `content` without the VUI, which declares the reorder depth."""
    start = content.index(b"avcC") + 12
    size = content[start - 1]
    bits = "".join(f"{byte:08b}" for byte in content[start : start + size])
    offset = 32
    for field in "nnnnffnnnnfnnfff":  # The numbers and flags that come before its presence flag.
        offset += 1 if field == "f" else 2 * (bits.index("1", offset) - offset) + 1
    header = int((bits[:offset] + "01").ljust(8 * size, "0"), 2).to_bytes(size)
    return io.BytesIO(content[:start] + header + content[start + size :])


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe", "frag_keyframe+empty_moov"])
def test_no_frame_is_dropped_if_only_the_container_declares_reordering(tmp_path, flags):
    options = {"x264-params": "b-adapt=0:bframes=3:scenecut=0"}
    path = SCENE.write(tmp_path / "clip.mp4", options=options, container_options={"movflags": flags})
    assert read_frame_stamps(read_all_frames(remove_vui(path.read_bytes()))) == list(range(40))


def test_fps_is_measured_if_the_header_is_nominal(tmp_path):
    path = SCENE.write(tmp_path / "recording.mkv", fps=1000, times=UNEVEN_TIMES)
    assert probe_video(path).fps == pytest.approx(39 / UNEVEN_TIMES[-1])


def test_edit_list_hides_frames_before_its_start(tmp_path):
    times = [(number - 13) / 25 for number in range(40)]
    path = SCENE.write(tmp_path / "trimmed.mp4", times=times, options=SHORT_GOP)
    with open_video(path) as video:
        assert video.info.frame_count == 27
        assert read_frame_stamps(video.read_frames_backward(26)) == list(range(39, 12, -1))
        assert [frame.time for frame in video.read_frames()] == pytest.approx(np.arange(27) / 25)


def test_time_continues_across_concatenated_recordings(tmp_path):
    part = SCENE.write(tmp_path / "part.ts", options=SHORT_GOP, fps=10).read_bytes()
    frames = read_all_frames(io.BytesIO(part + part))
    assert read_frame_stamps(frames) == [*range(40), *range(40)]
    assert [frame.time for frame in frames] == pytest.approx(np.arange(80) / 10)
    with open_video(io.BytesIO(part + part)) as video:
        assert compute_fingerprints(video.read_frames_backward(79)) == compute_fingerprints(frames)[::-1]


def test_resolution_change_keeps_the_size_of_frame_0(tmp_path):
    larger = (
        np.array(Image.fromarray(SCENE.render_frame(number)).resize((640, 360))) for number in range(20, 40)
    )
    first = footage.write_video(tmp_path / "first.h264", map(SCENE.render_frame, range(20)))
    second = footage.write_video(tmp_path / "second.h264", larger)
    with open_video(io.BytesIO(first.read_bytes() + second.read_bytes())) as video:
        frames = list(video.read_frames())
        assert Image.open(io.BytesIO(video.read_jpeg(30))).size == (320, 240)
    assert read_frame_stamps(frames) == list(range(40))
    assert np.abs(to_bgr(frames[30].image) - SCENE.render_frame(30)).mean() < 4


@pytest.mark.parametrize(
    ("pixel_format", "tags"),
    [
        ("yuv420p", {}),
        ("yuvj420p", {}),
        ("yuv420p", {"color_range": "pc", "colorspace": "bt709"}),
        ("yuv444p", {"color_range": "tv", "colorspace": "bt709"}),
        ("yuv420p10le", {"color_range": "tv", "colorspace": "bt2020nc"}),
        ("yuv422p10le", {"color_range": "pc"}),
        ("yuva420p", {}),
        ("bgr0", {}),
        ("gray", {"color_range": "pc"}),
        ("gray16le", {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [(64, 48), (61, 45)])
def test_colours_are_correct_in_every_pixel_format(tmp_path, pixel_format, tags, size):
    patches = np.array([[(20, 40, 220), (30, 200, 60)], [(210, 70, 30), (235, 235, 235)]], np.uint8)
    if pixel_format.startswith("gray"):
        patches = patches[..., :1].repeat(3, axis=2)
    image = np.array(Image.fromarray(patches).resize(size, Image.Resampling.NEAREST))
    frame = av.VideoFrame.from_ndarray(image, "bgr24").reformat(
        format=pixel_format.replace("yuvj", "yuv"),
        dst_colorspace={"bt709": "ITU709", "bt2020nc": "BT2020"}.get(tags.get("colorspace"), "ITU601"),
        dst_color_range={"pc": "JPEG", "tv": "MPEG"}.get(tags.get("color_range"), "UNSPECIFIED"),
    )
    with av.open(tmp_path / "colours.mkv", "w") as container:
        stream = container.add_stream("mjpeg" if pixel_format == "yuvj420p" else "ffv1", 30, tags)
        stream.width, stream.height, stream.pix_fmt = *size, pixel_format
        container.mux(stream.encode(frame) + stream.encode())
    (decoded,) = read_all_frames(tmp_path / "colours.mkv")
    assert (decoded.image.width, decoded.image.height) == size
    assert np.abs(to_bgr(decoded.image)[8::28, 8::40] - patches).max() < 6


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_jpeg_matches_the_frame_that_ffmpeg_extracts(tmp_path, rotation, mirror):
    path = footage.make_moving_scene(4).write(tmp_path / "turned.mp4", rotation=rotation, mirror=mirror)
    command = ["ffmpeg", "-v", "error", "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    displayed = np.frombuffer(subprocess.check_output(command), np.uint8).reshape(4, 240, 320, 3)
    with open_video(path) as video:
        assert (video.info.width, video.info.height) == (320, 240)
        image = np.asarray(Image.open(io.BytesIO(video.read_jpeg(3))), float)
    assert read_frame_number(image) == 3
    assert np.abs(image - displayed[3]).mean() < 3


@pytest.mark.parametrize(("rotation", "aspect"), [(0, 2), (90, 0.5)])
def test_pixel_aspect_is_reported_as_displayed_and_not_applied(tmp_path, rotation, aspect):
    info = probe_video(
        footage.make_static_scene(2).write(tmp_path / "wide.mp4", pixel_aspect=Fraction(2), rotation=rotation)
    )
    assert (info.width, info.height, info.pixel_aspect) == (320, 240, aspect)


def test_pixel_aspect_is_read_from_the_bitstream(tmp_path):
    content = footage.make_static_scene(2).write(tmp_path / "wide.mp4", pixel_aspect=Fraction(2)).read_bytes()
    assert probe_video(io.BytesIO(content.replace(b"pasp", b"free"))).pixel_aspect == 2


def test_images_are_read_only_views_of_the_decoder_planes(clip):
    plane = read_all_frames(clip)[0].image.planes[0]
    assert isinstance(plane.data.base, av.video.plane.VideoPlane)
    assert not plane.data.flags.writeable


def test_seek_decodes_only_the_target_gop(clip, monkeypatch):
    with open_video(clip) as video:
        assert video.info.frame_count == 40
        decoded = []
        original_next = Cursor.__next__

        def record_next(cursor):
            decoded.append(cursor.next_number)
            return original_next(cursor)

        monkeypatch.setattr(Cursor, "__next__", record_next)
        assert read_frame_stamps(video.read_frames(30, 30)) + read_frame_stamps(
            video.read_frames(31, 31)
        ) == [30, 31]
    assert decoded == [27, 28, 29, 30, 31]


class QuotaFile(io.BufferedRandom):
    def __init__(self, directory, max_bytes):
        super().__init__(io.FileIO(tempfile.mkstemp(dir=directory)[0], "r+"))
        self.room = max_bytes

    def write(self, data):
        if self.tell() + memoryview(data).nbytes > self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


@pytest.mark.parametrize("disk", ["ample", "small", "filling", "none"])
def test_backward_read_is_exact_if_a_gop_exceeds_memory(tmp_path, monkeypatch, disk):
    path = SCENE.write(tmp_path / "one-gop.mp4", options={"g": "999", "sc_threshold": "0"})
    frames = read_all_frames(path)
    frame_bytes = sum(plane.data.size for plane in frames[0].image.planes)
    monkeypatch.setattr(reverse, "MEMORY_BYTES", 3 * frame_bytes)
    limit_scratch(monkeypatch, (14 if disk == "small" else 200) * frame_bytes)
    if disk == "filling":
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: QuotaFile(tmp_path, 9.5 * frame_bytes))
    if disk == "none":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with open_video(path) as video:
        assert (
            compute_fingerprints(video.read_frames_backward(39, 2)) == compute_fingerprints(frames[2:])[::-1]
        )


def test_two_reads_can_be_interleaved_on_one_file_object(clip):
    with clip.open("rb") as file, open_video(file) as video:
        pairs = list(zip(video.read_frames(), video.read_frames_backward(39), strict=True))
        assert not file.closed
    assert [read_frame_stamps(pair) for pair in pairs] == [[number, 39 - number] for number in range(40)]


def test_out_of_range_error_names_the_valid_range(clip):
    with open_video(clip) as video:
        with pytest.raises(FrameOutOfRangeError, match="0 to 39"):
            video.read_jpeg(40)
        with pytest.raises(FrameOutOfRangeError, match="0 to 39"):
            next(video.read_frames_backward(45))
        assert read_frame_number(get_planes(next(video.read_frames(39)).image)[0]) == 39


def test_find_frame_at_time_returns_the_displayed_frame(encoded_path):
    times = [frame.time for frame in read_all_frames(encoded_path)]
    with open_video(encoded_path) as video:
        assert [video.find_frame_at_time(round(time, 3)) for time in times] == list(range(40))
        for number in random.Random(0).sample(range(39), 12):
            assert (
                video.find_frame_at_time(times[number + 1] - 0.002)
                == video.find_frame_at_time(times[number])
                == number
            )
        with pytest.raises(FrameOutOfRangeError, match="last, frame 39"):
            video.find_frame_at_time(times[-1] + 1 / video.info.fps)


def test_range_ending_on_the_last_frame_sets_frame_count(encoded_path):
    with open_video(encoded_path) as video:
        list(video.read_frames(35, 39))
        assert video.info.frame_count == 40


def test_probed_info_avoids_a_second_count(clip):
    packets = []
    with open_video(clip, threads=1, info=probe_video(clip), on_progress=lambda: packets.append(1)) as video:
        assert video.info == probe_video(clip)
        assert len(packets) < 10
        assert read_frame_stamps(video.read_frames_backward(39, 30)) == list(range(39, 29, -1))


def test_incremental_seek_yields_for_each_frame_and_is_not_repeated(tmp_path):
    frames = (footage.stamp_frame_number(np.zeros((32, 80, 3), np.uint8), number) for number in range(400))
    path = footage.write_video(tmp_path / "one-key.mp4", frames, options={"g": "999", "sc_threshold": "0"})
    packets = []
    with open_video(path, threads=1, on_progress=lambda: packets.append(1)) as video:
        assert len(list(video.seek_incrementally(390))) >= 390
        packets.clear()
        assert read_frame_stamps(video.read_frames(390, 390)) == [390]
        assert len(packets) < 10
        assert next(video.read_frames_backward(380)).number == 380
        assert len(packets) > 380


def test_thread_count_respects_the_cpu_quota(clip, monkeypatch):
    monkeypatch.setattr("tracker.video.count_available_cpus", lambda: 1)
    with open_video(clip) as video:
        assert video._cached_cursor.container.decoder.thread_count == 1


@pytest.mark.parametrize("matrix", [0, 3, *range(8, 18)])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "gray"])
def test_every_colour_matrix_is_read(tmp_path, matrix, pixel_format):
    plain = footage.make_moving_scene(2).write(tmp_path / "plain.mp4", pixel_format=pixel_format)
    with av.open(plain) as source, av.open(tmp_path / "tagged.mp4", "w") as tagged:
        stream = tagged.add_stream_from_template(source.streams[0])
        retag = av.bitstream.BitStreamFilterContext(
            f"h264_metadata=matrix_coefficients={matrix}", source.streams[0], stream
        )
        for packet in (
            filtered for original in source.demux() if original.size for filtered in retag.filter(original)
        ):
            packet.stream = stream
            tagged.mux(packet)
    with open_video(tmp_path / "tagged.mp4") as video:
        assert read_frame_stamps(video.read_frames()) == [0, 1]
        assert read_frame_number(Image.open(io.BytesIO(video.read_jpeg(1)))) == 1


def test_ycgco_colours_are_correct(tmp_path):
    blue, green, red = np.moveaxis(SCENE.render_frame(0).astype(float), 2, 0)
    stored = np.rint(
        [green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4 + 127.6, (red - blue) / 2 + 127.6]
    )
    with av.open(tmp_path / "ycgco.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, {"colorspace": "ycgco", "color_range": "pc"})
        stream.width, stream.height, stream.pix_fmt = 320, 240, "yuv444p"
        container.mux(
            stream.encode(av.VideoFrame.from_ndarray(stored.astype(np.uint8), "yuv444p")) + stream.encode()
        )
    assert np.abs(to_bgr(read_all_frames(tmp_path / "ycgco.mkv")[0].image) - SCENE.render_frame(0)).max() <= 3


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
@pytest.mark.parametrize("pixel_format", ["bgr24", "pal8", "gray"])
def test_uncompressed_avi_is_upright(tmp_path, pixel_format):
    clip = footage.make_moving_scene(3).write(tmp_path / "clip.mp4")
    arguments = (
        f"-c:v rawvideo -pix_fmt {pixel_format} -vf vflip -flipped_raw_rgb 1"
        if pixel_format == "bgr24"
        else f"-c:v rawvideo -pix_fmt {pixel_format}"
    )
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", clip, *arguments.split(), tmp_path / "raw.avi"], check=True
    )
    assert read_frame_stamps(read_all_frames(tmp_path / "raw.avi")) == [0, 1, 2]


def add_clean_aperture(path, width, height, dx, dy):
    """Add a `clap` box, whose offsets are those of the centre, to a file that ends with its `moov`."""
    content = bytearray(path.read_bytes())
    box = struct.pack(">I4s4IiIiI", 40, b"clap", width, 1, height, 1, dx, 1, dy, 1)
    offset = content.rindex(b"avcC") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.rindex(name, 0, offset) - 4
        content[start : start + 4] = (int.from_bytes(content[start : start + 4]) + len(box)).to_bytes(4)
    path.write_bytes(content[:offset] + box + content[offset:])
    return path


@pytest.mark.parametrize("suffix", ["mov", "mkv"])
@pytest.mark.parametrize("rotation", [0, 90])
def test_container_crop_is_applied_before_rotation(tmp_path, suffix, rotation):
    path = add_clean_aperture(
        footage.make_moving_scene(3).write(tmp_path / "clip.mov", rotation=rotation), 200, 180, 10, -20
    )
    if suffix == "mkv":
        with av.open(path) as source, av.open(path := tmp_path / "clip.mkv", "w") as copy:
            stream = copy.add_stream_from_template(source.streams[0])
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                copy.mux(packet)
        assert b"\x54\xcc" in path.read_bytes()[:1000]  # PixelCropLeft
    stored = np.rot90(footage.make_moving_scene(3).render_frame(2), -rotation // 90)
    top, left = stored.shape[0] // 2 - 20 - 90, stored.shape[1] // 2 + 10 - 100
    expected = stored[top : top + 180, left : left + 200].astype(int)
    with open_video(path) as video:
        assert (video.info.height, video.info.width) == np.rot90(expected, rotation // 90).shape[:2]
        assert np.abs(to_bgr(next(video.read_frames_backward(2)).image) - expected).mean() < 5
        displayed = np.asarray(Image.open(io.BytesIO(video.read_jpeg(2))))[..., ::-1]
    assert np.abs(displayed - np.rot90(expected, rotation // 90)).mean() < 5


@pytest.mark.parametrize(("max_size", "expected_size"), [(80, (80, 60)), (1, (1, 1)), (999, (320, 240))])
def test_jpeg_is_scaled_down_to_max_size(clip, max_size, expected_size):
    with open_video(clip) as video:
        assert Image.open(io.BytesIO(video.read_jpeg(3, max_size))).size == expected_size
