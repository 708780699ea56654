"""The download dialog: exports, videos and data sets; and the curl command."""

# ruff: noqa: RUF001

import json
import shutil
import subprocess
import zipfile

import av
import numpy as np
import pytest
from playwright.sync_api import expect

from tests import footage
from tests.deep_model import needs_model
from tests.service.web.helpers import BOX

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def measure_sharpness(image, box):
    """Return the mean horizontal gradient of `image` inside `box`."""
    x, y, width, height = map(round, box)
    interior = image[y + 2 : y + height - 2, x + 2 : x + width - 2].astype(int)
    return np.abs(np.diff(interior, axis=1)).mean()


def test_the_sample_plays_and_gives_every_export(user, service):
    user.visit()
    user.get_button("Try the sample").click()
    user.wait_for_frame(0)
    job = user.run_job()
    user.page.locator("#timeline:not([aria-valuenow='0'])").wait_for()
    for name in ("JSON", "CSV", "MOT", "OTB", "CVAT", "Label Studio"):
        parameters = {"format": name.lower().replace(" ", "-")}
        expected = service.client.get(f"/v1/jobs/{job['id']}/export", params=parameters).raise_for_status()
        assert user.download_file(name).path().read_bytes() == expected.content


def test_each_target_has_its_own_otb_file_and_an_untracked_one_has_none(user_with_two_targets):
    user = user_with_two_targets
    user.run_job()
    files = []
    for number in (1, 2):
        user.choose_download("OTB")
        user.page.locator("select[name=target]").select_option(f"Target {number}")
        files.append(user.download_file("OTB"))
        user.get_button("Close").click()
    assert files[0].suggested_filename != files[1].suggested_filename
    lefts = [float(file.path().read_text().split(",")[0]) for file in files]
    assert lefts == pytest.approx([30, 240], abs=2.5)
    user.press_keys("n")
    user.choose_download("OTB")
    expect(user.page.locator("#product-warning")).to_contain_text("Target 3 has not been tracked")
    expect(user.get_button("Download")).to_be_disabled()


def test_the_overlay_plays_and_a_crop_and_data_sets_download(user, service, clip):
    user.visit(f"job={service.wait_for_job(service.submit_job(clip, BOX))['id']}")
    assert user.render_file("Overlay").suggested_filename.endswith(".mp4")
    preview = user.page.locator("video")
    expect(preview).to_have_js_property("ended", True)
    assert preview.evaluate("video => [video.videoWidth, video.duration]") == pytest.approx(
        [320, 2], abs=0.05
    )

    with av.open(user.render_file("Crop").path()) as crop:
        assert crop.streams.video[0].width < 320

    for name, labels in (("YOLO", "data.yaml"), ("COCO", ".json")):
        user.choose_download(name)
        user.page.get_by_label("Take one frame in").fill("10")
        files = zipfile.ZipFile(user.render_file(name).path()).namelist()
        images = sum(file.endswith(".jpg") for file in files)
        assert 1 <= images <= 6
        assert any(file.endswith(labels) for file in files)
        expect(user.page.locator("#rendering-status")).to_contain_text(f"{images} frame")


def test_a_blur_covers_the_whole_clip_whatever_was_tracked(user, service, clip):
    scene = footage.make_moving_scene()
    job = service.wait_for_job(service.submit_job(clip, scene.boxes[30], frame=30, end_frame=50))
    user.visit(f"job={job['id']}")
    with av.open(user.render_file("Blur").path()) as blurred:
        images = [frame.to_ndarray(format="bgr24") for frame in blurred.decode(video=0)]
    assert len(images) == 60

    for frame, box in enumerate(scene.boxes):
        assert measure_sharpness(images[frame], box) < measure_sharpness(scene.render_frame(frame), box) / 3


def test_a_blur_lists_its_spans_as_links_and_survives_a_reload(user, service, clip):
    page = user.page
    job = service.wait_for_job(service.submit_job(clip, BOX))
    user.visit(f"job={job['id']}&frame=20")
    user.expect_row("Tracked")
    user.press_keys("x")
    user.go_to_frame(24)
    user.get_button("End at 24").click()
    posted_urls = []
    page.on("request", lambda request: request.method == "POST" and posted_urls.append(request.url))
    user.choose_download("Blur")
    user.get_button("Render").dblclick(delay=50)
    expect(page.locator("[data-spans=unblurred_spans] a")).to_have_text("Target 1: 20–24")
    expect(page.locator("#preview")).to_have_js_property("readyState", 4)
    assert [url.rpartition("/")[2] for url in posted_urls if "/jobs" in url] == ["jobs", "overlay?style=blur"]

    def add_fully_blurred_span(route):
        span = {"target": 0, "start_frame": 40, "end_frame": 59}
        route.fulfill(json=route.fetch().json() | {"fully_blurred_spans": [span]})

    page.route("**/overlay/status?*", add_fully_blurred_span)
    page.reload()
    expect(page.locator("#latest-rendering")).to_contain_text("ready to download")
    for text, frame in (("Target 1: 40–59", 40), ("Target 1: 20–24", 20)):
        user.get_button("Download…").click()
        page.get_by_role("link", name=text).click()
        expect(page.get_by_role("dialog")).to_be_hidden()
        user.wait_for_frame(frame)


def test_a_truncated_video_is_flagged_and_blurred_without_another_job(open_page, service, truncated_clip):
    user = open_page(service.url, viewport={"width": 500, "height": 800})
    user.upload_video(truncated_clip)
    expect(user.page.locator("#video-warning")).to_be_in_viewport()
    user.go_to_frame(5)
    user.draw_box(footage.make_moving_scene().boxes[5])
    job = service.wait_for_job(user.submit_job())
    assert job["error"]["code"] == "video_truncated"
    with av.open(user.render_file("Blur").path()) as blurred:
        assert len(list(blurred.decode(video=0))) == job["progress"]["frames_done"]
    assert len(service.client.get(f"/v1/jobs?video_id={job['video']['id']}").json()["jobs"]) == 1


def test_a_blur_covers_only_the_chosen_targets_and_a_crop_is_reframed(user_with_two_targets):
    user = user_with_two_targets
    page = user.page
    user.run_job()
    user.choose_download("Blur")
    page.get_by_role("checkbox", name="Target 1").uncheck()
    page.get_by_role("checkbox", name="Target 2").uncheck()
    expect(user.get_button("Render")).to_be_disabled()
    page.get_by_role("checkbox", name="Target 2").check()
    for name, option in (("shape", "Ellipse"), ("fill", "Solid"), ("audio", "Remove")):
        page.locator(f"select[name={name}]").select_option(label=option)
    user.get_button("Render").click()
    user.get_button("Download").wait_for()
    page.reload()
    download = user.download_file("Blur")
    assert download.url.endswith("style=blur&shape=ellipse&fill=solid&audio=false&target=1")
    with av.open(download.path()) as blurred:
        image = next(blurred.decode(video=0)).to_ndarray(format="bgr24")
    first_track, second_track = footage.make_two_target_scene().tracks
    assert measure_sharpness(image, first_track[0]) > 3
    assert measure_sharpness(image, second_track[0]) < 0.5

    user.choose_download("Crop")
    page.get_by_label("Aspect ratio").select_option("9:16")
    page.locator("#download-options").get_by_label("Height").fill("160")
    with av.open(user.render_file("Crop").path()) as crop:
        assert (crop.streams.video[0].width, crop.streams.video[0].height) == (90, 160)


@needs_model
def test_a_data_set_can_have_masks(user, service, clip):
    user.visit(f"job={service.wait_for_job(service.submit_job(clip, BOX, end_frame=1))['id']}")
    user.choose_download("YOLO")
    user.page.get_by_label("Take one frame in").fill("10")
    user.page.locator("select[name=masks]").select_option(label="Masks")
    with zipfile.ZipFile(user.render_file("YOLO").path()) as archive:
        (name,) = (name for name in archive.namelist() if name.startswith("labels/"))
        _, *polygon = archive.read(name).split()
    assert len(polygon) >= 6


def test_a_download_that_fails_shows_the_error(user, service, clip):
    job = service.wait_for_job(service.submit_job(clip, BOX))
    user.visit(f"job={job['id']}")
    user.choose_download("CSV")
    service.client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    user.get_button("Download").click()
    user.expect_alert("no job with this id")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("target_count", [1, 2])
def test_the_curl_command_gives_the_same_job_and_names_stay_text(user, clip, tmp_path, target_count):
    name = f"{MARKUP} it's $(touch run), a;b.mp4"
    label = f"{MARKUP}'\"; `touch run` \\"
    page = user.page
    user.upload_video(shutil.copy(clip, tmp_path / name))
    user.draw_box(BOX)
    user.get_name_field(1).fill(label)
    if target_count == 2:
        user.add_target((200, 40, 30, 30))
    page.get_by_label("To frame").fill("0")
    user.open_section("Details")
    user.get_button("Show as a curl command").click()
    command = page.locator("#curl").input_value()
    user.press_keys("Escape")
    job = user.run_job()
    expect(page.locator("#video-name")).to_have_text(name)

    curl_job = json.loads(
        subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True).stdout
    )
    assert (curl_job["plan"], curl_job["video"]["name"]) == (job["plan"], name)
    assert curl_job["plan"]["end_frame"] == 0
    assert [path.name for path in tmp_path.iterdir()] == [name]

    user.visit()
    expect(page.locator(f"#videos a[href$='{job['id']}']")).to_contain_text(label)
    assert page.locator("img").count() == 1
