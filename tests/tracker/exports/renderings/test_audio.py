"""Each video rendering keeps the audio, synchronized with the frames."""

import shutil
import subprocess

import av
import numpy as np
import pytest
from av.stream import Disposition

from tests import footage
from tests.footage import SHARED, needs_shared
from tests.tracker.exports.renderings.helpers import make_plan, make_rows, render_file
from tracker.exports.renderings import VideoOptions

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")

SCENE = footage.make_moving_scene(60, size=(96, 64))
BEEP = "aevalsrc='0.5*sin(3000*t)*between(t,1,1.2)':d=2"
AUDIO_ENCODINGS = {
    "aac.mp4": "-c:a aac",
    "aac.ts": "-c:a aac",
    "aac.flv": "-c:a aac",
    "surround.mkv": "-c:a ac3 -ac 6",
    "opus.mkv": "-c:a libopus",
    "pcm-96k.mov": "-c:a pcm_s24le -ar 96000 -ac 4",
    "telephone.mkv": "-c:a pcm_mulaw -ar 8000",
    "pcm-stereo.mkv": "-c:a pcm_s16le -ac 2",
    "mp2.mpg": "-c:a mp2 -c:v mpeg2video",
    "pcm.avi": "-c:a pcm_s16le -c:v mjpeg",
}


@pytest.fixture(scope="module")
def write_with_audio(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audio")
    silent = SCENE.write(directory / "silent.mp4")

    def write_clip(name, arguments, audio_source=BEEP):
        command = [
            "ffmpeg",
            "-v",
            "error",
            "-y",
            "-i",
            silent,
            "-f",
            "lavfi",
            "-i",
            audio_source,
            "-c:v",
            "copy",
        ]
        subprocess.run([*command, *arguments.split(), directory / name], check=True)
        return directory / name

    return write_clip


def detect_beeps(path, track=0):
    """Return the start time of each beep in an audio `track`, and the end time of the track."""
    with av.open(path) as container:
        frames = list(container.decode(audio=track))
    times = np.concatenate([frame.time + np.arange(frame.samples) / frame.sample_rate for frame in frames])
    loud = times[np.concatenate([np.abs(frame.to_ndarray()).max(axis=0) for frame in frames]) > 0.1]
    return loud[np.diff(loud, prepend=-9) > 0.3].tolist(), times[-1]


@pytest.mark.parametrize("name", AUDIO_ENCODINGS)
def test_audio_stays_synchronized_in_the_full_video_and_in_a_range(tmp_path, write_with_audio, name):
    source = write_with_audio(name, AUDIO_ENCODINGS[name])
    path = tmp_path / "out.mp4"
    render_file(source, [], make_plan(), VideoOptions(), path)
    assert detect_beeps(path) == ([pytest.approx(1, abs=0.03)], pytest.approx(2, abs=0.07))
    render_file(source, [], make_plan(frame=21, start_frame=21, end_frame=44), VideoOptions(), path)
    assert detect_beeps(path) == ([pytest.approx(0.3, abs=0.03)], pytest.approx(0.8, abs=0.11))


@pytest.mark.parametrize("style", ["blur", "crop"])
def test_blur_and_crop_keep_every_track_and_drop_the_location(tmp_path, write_with_audio, style):
    source = write_with_audio(
        "two.mp4", "-map 0 -map 1 -map 1 -metadata:s:a:1 language=fra -metadata location=+48.85+002.29/"
    )
    render_file(source, make_rows(SCENE.boxes), make_plan(), VideoOptions(style=style), tmp_path / "out.mp4")
    assert [detect_beeps(tmp_path / "out.mp4", track)[0] for track in (0, 1)] == [
        [pytest.approx(1, abs=0.01)]
    ] * 2
    with av.open(source) as before, av.open(tmp_path / "out.mp4") as after:
        assert after.streams.audio[1].language == "fra"
        assert "location" in before.metadata and "location" not in after.metadata


def test_audio_continues_across_concatenated_recordings(tmp_path, write_with_audio):
    (tmp_path / "joined.ts").write_bytes(write_with_audio("part.ts", "-c:a aac").read_bytes() * 2)
    render_file(tmp_path / "joined.ts", [], make_plan(), VideoOptions(), tmp_path / "out.mp4")
    assert detect_beeps(tmp_path / "out.mp4")[0] == pytest.approx([1, 3], abs=0.06)


def test_truncated_file_keeps_its_audio_up_to_the_truncation(tmp_path, write_with_audio):
    content = write_with_audio("complete.mkv", "-c:a libopus").read_bytes()
    (tmp_path / "truncated.mkv").write_bytes(content[: len(content) * 9 // 10])
    report = render_file(tmp_path / "truncated.mkv", [], make_plan(), VideoOptions(), tmp_path / "out.mp4")
    assert report.frames_done < 60
    assert detect_beeps(tmp_path / "out.mp4")[0] == [pytest.approx(1, abs=0.03)]


def render_overlay(source, path, **options):
    render_file(source, [], make_plan(), VideoOptions(**options), path)
    return path


def read_audio_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


def get_sample_count_duration(path):
    """Return the audio's duration as a player that ignores timestamps would play it."""
    with av.open(path) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


@pytest.mark.parametrize("codec", ["aac", "mp2"])
@pytest.mark.parametrize("change", ["-ar 32000 -ac 1", "-ar 48000 -ac 2"])
def test_audio_stays_playable_when_its_configuration_changes(tmp_path, write_with_audio, codec, change):
    parts = [
        write_with_audio("part.ts", f"-c:a {codec} {configuration}").read_bytes()
        for configuration in ("-ar 48000 -ac 1", change)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    path = render_overlay(tmp_path / "joined.ts", tmp_path / "out.mp4")
    assert detect_beeps(path) == (pytest.approx([1, 3], abs=0.08), pytest.approx(4, abs=0.15))
    assert get_sample_count_duration(path) == pytest.approx(4, abs=0.15)


@needs_shared
def test_recorded_sample_rate_change_is_playable(tmp_path):
    path = render_overlay(SHARED / "faults/inputs/aac-config-change.ts", tmp_path / "out.mp4")
    assert get_sample_count_duration(path) == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize("codec", ["aac", "pcm_s16le"])
def test_gap_in_the_audio_is_filled_with_silence(tmp_path, write_with_audio, codec):
    source = write_with_audio("gap.mkv", f"-c:a {codec}", f"{BEEP},asetpts='PTS+gte(T,0.5)*0.5/TB'")
    path = render_overlay(source, tmp_path / "out.mp4")
    assert detect_beeps(path)[0] == [pytest.approx(1.5, abs=0.05)]
    assert get_sample_count_duration(path) == pytest.approx(2.5, abs=0.1)


def test_continuous_aac_is_copied_unchanged(tmp_path, write_with_audio):
    source = write_with_audio("copied.mp4", "-c:a aac")
    assert read_audio_packets(render_overlay(source, tmp_path / "out.mp4")) == read_audio_packets(source)


@pytest.mark.parametrize("codec", ["aac", "ac3"])
def test_default_track_flag_is_kept(tmp_path, write_with_audio, codec):
    arguments = f"-map 0 -map 1 -map 1 -c:a {codec} -disposition:a:0 0 -disposition:a:1 default"
    with av.open(render_overlay(write_with_audio("two.mkv", arguments), tmp_path / "out.mp4")) as container:
        assert [Disposition.default in stream.disposition for stream in container.streams.audio] == [
            False,
            True,
        ]


def test_audio_false_writes_no_audio_track(tmp_path, write_with_audio):
    path = render_overlay(write_with_audio("muted.mp4", "-c:a aac"), tmp_path / "out.mp4", audio=False)
    with av.open(path) as container:
        assert [stream.type for stream in container.streams] == ["video"]


@pytest.mark.parametrize(
    ("name", "layout"),
    [("a.mkv", "-ac 9"), ("a.mkv", "-ac 18"), ("a.mkv", "-ac 32"), ("a.mov", "-ac 2 -channel_layout FL+FC")],
)
def test_unusual_channel_layout_is_downmixed(tmp_path, name, layout):
    times = np.arange(16_000) / 8000
    samples = 16_000 * np.sin(3000 * times) * ((times > 1) & (times < 1.2))
    channel_count = int(layout.split()[1])
    silent = SCENE.write(tmp_path / "silent.mp4")
    arguments = f"-f s16le -ar 8000 {layout} -i - -c copy".split()
    command = ["ffmpeg", "-v", "error", "-i", silent, *arguments, tmp_path / name]
    subprocess.run(command, input=samples.astype("<i2").repeat(channel_count).tobytes(), check=True)
    path = render_overlay(tmp_path / name, tmp_path / "out.mp4")
    assert detect_beeps(path)[0] == [pytest.approx(1, abs=0.03)]
