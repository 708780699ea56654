"""Boxes are read from, and drawn on, the correct pixels of the correct frame."""

import json
from fractions import Fraction

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import footage
from tracker.exports.renderings.palette import TARGET_COLOURS
from tracker.shapes import Box

pytestmark = pytest.mark.slow

FIRST_TARGET_COLOR = (0xE8, 0x36, 0x8F)
VARIABLE_RATE_TIMES = np.cumsum([0, *[0.02, 0.02, 0.3] * 20])[:60].tolist()


def measure_drawn_box(user, size=footage.SIZE):
    """Return the left, right and bottom of the first target's outline on screen, in video pixels."""
    image, (_, _, width, height) = user.capture_frame()
    is_outline = np.abs(image - FIRST_TARGET_COLOR).max(axis=2) < 60
    bottom = np.flatnonzero(is_outline.sum(axis=1) > 30)[-1]
    columns = np.flatnonzero(is_outline[bottom - 20 : bottom - 8].all(axis=0))
    return columns[0] * size[0] / width, columns[-1] * size[0] / width, bottom * size[1] / height


@pytest.mark.parametrize(
    ("name", "video_options", "context_options"),
    [
        ("rotated.mp4", {"rotation": 90}, {}),
        ("mirrored.mp4", {"rotation": 270, "mirror": True}, {"device_scale_factor": 2}),
        ("anamorphic.mp4", {"pixel_aspect": Fraction(2)}, {}),
        ("uneven.mkv", {"times": VARIABLE_RATE_TIMES}, {"viewport": {"width": 500, "height": 900}}),
        ("unplayable.avi", {"codec": "mpeg4", "options": {"b": "2M"}}, {"color_scheme": "dark"}),
    ],
)
def test_drawn_and_tracked_boxes_are_on_the_target(
    open_page, service, tmp_path, name, video_options, context_options
):
    scene = footage.make_moving_scene()
    user = open_page(service.url, **context_options)
    user.upload_video(scene.write(tmp_path / name, **video_options))
    user.go_to_frame(17)
    assert user.read_frame_number() == 17
    _, _, width, height = user.capture_frame()[1]
    assert width / height == pytest.approx(4 / 3 * video_options.get("pixel_aspect", 1), rel=0.02)

    user.draw_box(scene.boxes[17])
    job = user.run_job()
    (keyframe,) = job["plan"]["targets"][0]["keyframes"]
    assert keyframe["frame"] == 17
    assert tuple(keyframe["box"].values()) == pytest.approx(scene.boxes[17], abs=1.5)

    user.go_to_frame(50)
    user.expect_row("Tracked")
    user.page.evaluate("scrollTo(0, 0)")
    x, y, width, height = service.get_rows(job)[50]["box"].values()
    assert Box(x, y, width, height).compute_iou(scene.boxes[50]) > 0.6
    assert user.read_frame_number() == 50
    assert measure_drawn_box(user) == pytest.approx((x, x + width, y + height), abs=3)
    expect(user.page.locator("#time")).to_have_text(
        f"0:{video_options.get('times', np.arange(60) / 30)[50]:05.2f}"
    )


def test_the_page_and_the_overlay_have_the_same_colors(user):
    user.visit()
    colors = user.page.evaluate("import('./labels.js').then(labels => labels.TARGET_COLORS)")
    assert colors == list(TARGET_COLOURS)


def test_the_keyboard_draws_in_view_when_zoomed_in(user, clip):
    user.upload_video(clip)
    user.page.mouse.move(*user.to_window_points((20, 30))[0])
    for _ in range(6):
        user.page.mouse.wheel(0, -100)
    expect(user.page.locator("#reset-zoom")).to_contain_text("4.5")
    user.press_keys("Enter", "Shift+D", "Shift+S", "Enter")
    user.expect_row("Your box")
    assert (np.abs(user.capture_frame()[0] - FIRST_TARGET_COLOR).max(axis=2) < 10).sum() > 500


def test_a_box_drawn_while_zoomed_in(user, clip):
    user.upload_video(clip)
    _, _, width, height = user.capture_frame()[1]
    ((x, y),) = user.to_window_points((160, 180))
    user.page.mouse.move(x, y)
    for _ in range(4):
        user.page.mouse.wheel(0, -100)
    expect(user.page.locator("#reset-zoom")).to_contain_text("2.7×")  # noqa: RUF001
    user.page.mouse.down()
    user.page.mouse.move(x + 10 * np.e * width / 320, y - 20 * np.e * height / 240)
    user.page.mouse.up()
    box = user.run_job()["plan"]["targets"][0]["keyframes"][0]["box"]
    assert tuple(box.values()) == pytest.approx((160, 160, 10, 20), abs=1)


def test_a_slow_frame_never_gets_another_frames_box(user, clip):
    user.upload_video(clip)
    start, end = user.to_window_points((40, 60), (88, 100))
    user.page.route("**/frames/30", lambda route: None)
    user.page.locator("#frame").fill("30")
    user.press_keys("Enter")
    expect(user.page.get_by_text("Waiting for frame 30")).to_be_visible()
    user.page.mouse.move(*start)
    user.page.mouse.down()
    user.page.mouse.move(*end)
    user.page.mouse.up()
    assert user.submit_job()["plan"]["targets"][0]["keyframes"][0]["frame"] == 0
    user.page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize("duration", [None, 0.5, 2])
def test_the_end_of_a_video_of_unknown_length_is_found(user, service, clip, duration):
    video = service.client.post("/v1/videos", files={"video": clip.read_bytes()}).json()
    inexact_video = json.dumps(video | {"frame_count": None, "duration": duration})
    user.page.route(f"**/v1/videos/{video['id']}", lambda route: route.fulfill(body=inexact_video))
    user.visit(f"video={video['id']}")
    expect(user.page.locator("#last-frame")).to_contain_text("about")
    user.wait_for_frame(0)
    user.press_keys("Space" if duration else "End")
    user.wait_for_frame(59)
    expect(user.page.locator("#last-frame")).to_have_text("/ 59")
    assert user.read_frame_number() == 59
