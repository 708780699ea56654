from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests import footage
from tests.footage import read_frame_number
from tests.tracker.exports.renderings.helpers import decode_video, make_plan, make_row, render_file
from tracker.exports.renderings import VideoOptions, mp4, text, write_rendering
from tracker.exports.renderings.palette import TARGET_COLOURS
from tracker.exports.renderings.text import render_text
from tracker.shapes import Box, State
from tracker.video import open_video, probe_video

SCENE = footage.make_moving_scene(12)
TIMES = [0, 0.04, 0.5, 0.52, 0.6, 1.5, 1.54, 1.58, 2, 2.1, 2.2, 2.3]
BGR = [list(bytes.fromhex(colour[1:]))[::-1] for colour in TARGET_COLOURS]


def render_overlay(source, path, rows, plan=None):
    report = render_file(source, rows, plan or make_plan(), VideoOptions(), path)
    times, images = decode_video(path)
    assert report.frames_done == len(images)
    return times, images


def has_target_colour(pixels, target=0, tolerance=45):
    return np.abs(pixels - BGR[target]).max(axis=-1) < tolerance


def get_bottom_edge(image, box):
    bottom = 2 * round((box.y + box.height) / 2)
    return image[bottom - 1, round(box.x) + 4 : round(box.x + box.width) - 4]


def write_blank_video(path, size=(320, 240), **options):
    return footage.write_video(path, [np.full((size[1], size[0], 3), 30, np.uint8)] * 2, **options)


@pytest.mark.parametrize(("rotation", "mirror"), [(0, False), (90, False), (270, True), (180, True)])
def test_overlay_is_upright_keeps_timing_and_draws_each_box_on_its_frame(tmp_path, rotation, mirror):
    source = SCENE.write(tmp_path / "clip.mp4", rotation=rotation, mirror=mirror, times=TIMES)
    rows = [make_row(n, SCENE.boxes[n], State.OCCLUDED if n == 7 else State.TRACKED) for n in range(5, 10)]
    times, images = render_overlay(source, tmp_path / "overlay.mp4", [*rows, make_row(10, None)])
    assert times == pytest.approx(TIMES)
    assert [read_frame_number(image) for image in images] == list(range(12))
    drawn = [
        has_target_colour(get_bottom_edge(image, box), tolerance=70).mean()
        for image, box in zip(images, SCENE.boxes, strict=True)
    ]
    assert [number for number, fraction in enumerate(drawn) if fraction > 0.9] == [5, 6, 8, 9]
    assert [number for number, fraction in enumerate(drawn) if 0.3 < fraction < 0.8] == [7]


def test_range_starts_at_time_zero_and_keeps_the_pixel_aspect(tmp_path):
    source = SCENE.write(tmp_path / "clip.mp4", times=TIMES, pixel_aspect=Fraction(4, 3))
    plan = make_plan(frame=5, start_frame=4, end_frame=6)
    times, images = render_overlay(source, tmp_path / "overlay.mp4", [make_row(5, SCENE.boxes[5])], plan)
    assert times == pytest.approx([0, 0.9, 0.94])
    assert [read_frame_number(image) for image in images] == [4, 5, 6]
    assert probe_video(tmp_path / "overlay.mp4").pixel_aspect == pytest.approx(4 / 3)


@pytest.mark.parametrize("size", [(161, 121), (9, 7)])
@pytest.mark.parametrize("colour", [(30, 60, 200), (230,)])
def test_odd_sizes_and_off_frame_boxes_give_a_browser_compatible_mp4(tmp_path, size, colour):
    for number in range(6):
        cv2.imwrite(tmp_path / f"{number}.png", np.full((*size[::-1], len(colour)), colour, np.uint8))
    boxes = [Box(-50, -50, 500, 500), Box(160, 120, 9, 9), Box(-30, 0, 9, 9), Box(0, 0, 0.3, 0.3)]
    rows = [make_row(number, box, State.LOST) for number, box in enumerate(boxes)]
    _, images = render_overlay(tmp_path, tmp_path / "overlay.mp4", rows)
    assert images[5].shape == (size[1] + 1, size[0] + 1, 3)
    assert np.abs(images[5] - colour).mean() < 4
    content = (tmp_path / "overlay.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    with av.open(tmp_path / "overlay.mp4") as container:
        assert (container.streams[0].name, container.streams[0].pix_fmt) == ("h264", "yuv420p")


@pytest.mark.parametrize("tags", [{}, {"colorspace": "bt709"}], ids=str)
def test_targets_use_the_palette_and_captions_do_not_overlap(tmp_path, tags):
    source = write_blank_video(tmp_path / "clip.mp4", (320, 400), options=tags)
    rows = [make_row(0, Box(-30, 200, 40, 40), State.LOST, target) for target in range(13)]
    _, (image, _) = render_overlay(source, tmp_path / "overlay.mp4", rows, make_plan(*[{}] * 13))
    areas = [has_target_colour(image[:, 12:], target, tolerance=20).sum() for target in range(12)]
    assert min(areas) > 400
    assert areas[0] > 1.5 * areas[1]  # Colours repeat after 12 targets.


@pytest.mark.parametrize(
    ("label", "state", "caption"),
    [
        (None, State.TRACKED, "Target 2"),
        (" Бегунья\n", State.LOST, "Бегунья · lost"),
        ("跑者", State.OCCLUDED, "跑者 · hidden"),
    ],
)
def test_caption_is_the_label_or_the_target_number(tmp_path, label, state, caption):
    rows = [make_row(0, Box(20, 100, 40, 40), state, target=1)]
    render_overlay(
        write_blank_video(tmp_path / "clip.mp4"),
        tmp_path / "overlay.mp4",
        rows,
        make_plan({}, {"label": label}),
    )
    coverage = render_text(caption, 14)
    luma = decode_video(tmp_path / "overlay.mp4", "gray")[1][0]
    written = luma[100 - coverage.shape[0] : 100, 20 : 20 + coverage.shape[1]]
    assert np.corrcoef(written.ravel(), coverage.ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    "characters", ["Бг", "λξ", "跑者", "ラな", "주자", "عد", "רץ", "धव", "นก", "ệơ", "გა", "Հյ", "😀🐕"]
)
def test_characters_of_any_script_have_distinct_glyphs(characters):
    assert len({render_text(character, 20).tobytes() for character in (*characters, "?")}) == 3
    assert all(map(text._find_font, characters))


def test_character_without_a_font_is_written_as_its_code_point():
    assert np.array_equal(render_text("a\U00013000b", 20), render_text("a[U+13000]b", 20))


def test_hdr_colour_tags_are_kept(tmp_path):
    tags = {"colorspace": "bt2020nc", "color_trc": "arib-std-b67", "color_primaries": "bt2020"}
    render_overlay(
        write_blank_video(tmp_path / "clip.mp4", pixel_format="yuv420p10le", options=tags),
        tmp_path / "overlay.mp4",
        [],
    )
    with av.open(tmp_path / "overlay.mp4") as container:
        frame = next(container.decode())
    assert (frame.colorspace, frame.color_trc, frame.color_primaries) == (9, 18, 9)


def test_oversized_frame_is_halved_with_its_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(mp4, "MAX_ENCODED_PIXELS", 200 * 200)
    _, (image, _) = render_overlay(
        write_blank_video(tmp_path / "clip.mp4"),
        tmp_path / "overlay.mp4",
        [make_row(0, Box(100, 100, 80, 80))],
    )
    assert image.shape == (120, 160, 3)
    assert has_target_colour(get_bottom_edge(image, Box(50, 50, 40, 40))).all()


@pytest.mark.parametrize(("fps", "step"), [(None, 0.04), (0.5, 2), (1e-5, 1000)])
@pytest.mark.parametrize("style", ["boxes", "blur"])
def test_image_sequence_plays_at_the_given_fps(tmp_path, fps, step, style):
    for number in range(6):
        cv2.imwrite(tmp_path / f"{number}.png", SCENE.render_frame(number))
    rows = [make_row(number, SCENE.boxes[number]) for number in range(6)]
    with open_video(tmp_path, fps=fps) as video:
        list(write_rendering(video, lambda: rows, make_plan(), VideoOptions(style=style), tmp_path / "out"))
    assert decode_video(tmp_path / "out")[0] == pytest.approx(np.arange(6) * step)
