"""Uploading videos, and searching and deleting videos and jobs."""

import shutil
import uuid

import pytest
from playwright.sync_api import expect

from tests.service.web.helpers import BOX
from tests.services import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def named_clip(clip, tmp_path):
    """A clip whose name no other test's video has."""
    return shutil.copy(clip, tmp_path / f"{uuid.uuid4().hex}.mp4")


def search_library(user, text, video_count):
    user.page.get_by_label("Search").fill(text)
    expect(user.page.locator("#videos > li")).to_have_count(video_count)


def find_videos(service, name):
    return service.client.get("/v1/videos", params={"q": name}).json()["videos"]


def test_a_search_finds_labels_and_back_keeps_the_list(user, service, named_clip):
    page = user.page
    label = uuid.uuid4().hex
    jobs = [
        service.submit_job(named_clip, BOX, label=f"{label} #{number}", end_frame=1) for number in range(12)
    ]
    user.visit()
    search_library(user, f"{label} #7", 1)
    search_library(user, label.upper(), 10)
    user.get_button("Show older videos").click()
    oldest = page.locator(f"#videos a[href$='{jobs[0]['id']}']")
    oldest.click()
    expect(user.get_name_field(1)).to_have_value(f"{label} #0")
    page.go_back()
    expect(oldest).to_be_in_viewport()
    expect(page.locator("#videos > li")).to_have_count(12)
    search_library(user, f"{label} none", 0)
    expect(page.get_by_text("No video or job matches")).to_be_visible()


def test_a_row_has_a_thumbnail_and_a_date_and_is_found_by_its_text_and_status(user, service, clip, tmp_path):
    page = user.page
    token = uuid.uuid4().hex
    job = service.wait_for_job(service.submit_job(shutil.copy(clip, tmp_path / f"Café {token}.mp4"), BOX))
    user.visit()
    for text in (job["id"][:8], f"{token} Target 1", f"{token} cafe"):
        search_library(user, f"{text} {uuid.uuid4().hex}", 0)
        search_library(user, text, 1)
    expect(page.locator(".video canvas")).to_have_js_property("width", 160)
    expect(page.locator("#videos time")).to_contain_text(job["created_at"][:3])
    for status, video_count in (("Failed", 0), ("Succeeded", 1), ("Running", 0)):
        page.get_by_label("Status").select_option(status)
        expect(page.locator("#videos > li")).to_have_count(video_count)

    page.locator("#file").set_input_files(shutil.copy(clip, tmp_path / f"new-{job['id']}.mp4"))
    user.wait_for_frame(0)
    page.go_back()
    expect(page.locator("#videos")).to_contain_text(f"new-{job['id']}.mp4")


def test_a_running_job_shows_its_progress(user, service, named_clip):
    job = service.submit_job(named_clip, BOX)
    progress = {"frames_done": 15, "frames_total": 60}
    jobs = [job | {"status": "running", "progress": progress, "summary": None}]
    user.page.route("**/v1/jobs?*", lambda route: route.fulfill(json={"jobs": jobs, "next_cursor": None}))
    user.visit()
    search_library(user, named_clip.name, 1)
    expect(user.page.locator("#videos .outcome")).to_have_text("15 of 60 frames")
    progress["frames_done"] = 30
    expect(user.page.locator("#videos progress")).to_have_js_property("value", 0.5)


def test_a_video_shows_its_jobs_and_is_deleted_with_them(user, service, named_clip):
    page = user.page
    user.upload_video(named_clip)
    user.draw_box(BOX)
    first = user.run_job()
    user.go_to_frame(9)
    user.expect_row("Tracked")
    user.press_keys("v", "d")
    user.run_job()
    page.get_by_text("Jobs on this video").click()
    expect(page.locator("#video-jobs .job")).to_contain_text(["Correction · 2 keyframes", "1 keyframe"])

    user.visit()
    search_library(user, named_clip.name, 1)
    expect(page.locator("#videos .job")).to_contain_text(["Correction · 2 keyframes", "1 keyframe"])
    page.locator(".video").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("and its 2 jobs")
    expect(page.get_by_role("dialog")).to_contain_text(first["id"][:8])
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator("#videos > li")).to_have_count(0)
    assert find_videos(service, named_clip.name) == []
    assert page.evaluate("sessionStorage.length") == 0


def test_deleting_a_job_says_whether_its_video_goes_too(user, service, named_clip):
    page = user.page
    dialog = user.page.get_by_role("dialog")
    job = service.wait_for_job(service.submit_job(named_clip, BOX))
    service.wait_for_job(
        service.client.post("/v1/jobs", json=job["plan"] | {"video_id": job["video"]["id"]}).json()
    )
    user.visit()
    search_library(user, named_clip.name, 1)
    for consequence, remaining_count in (("The video stays", 1), ("so is the video", 0)):
        page.locator(".job").get_by_role("button", name="Delete").first.click()
        expect(dialog).to_contain_text(consequence)
        expect(dialog).to_contain_text("the job Target 1 (")
        dialog.get_by_role("button", name="Delete").click()
        expect(page.locator("#videos .job")).to_have_count(remaining_count)
        assert len(find_videos(service, named_clip.name)) == remaining_count


def test_a_truncated_video_is_marked_and_its_jobs_error_is_shown_in_full(open_page, service, truncated_clip):
    job = service.wait_for_job(service.submit_job(truncated_clip, BOX))
    user = open_page(service.url, viewport={"width": 400, "height": 700})
    user.visit()
    search_library(user, truncated_clip.name, 1)
    expect(user.page.locator(".video .warning")).to_contain_text("truncated")
    reason = user.page.locator("#videos .job .error")
    expect(reason).to_have_text(job["error"]["detail"])
    assert reason.evaluate("node => node.scrollWidth <= node.clientWidth")
    reason.click()
    expect(user.page.locator("#outcome")).to_have_text(job["error"]["detail"])
    expect(user.page.locator("#outcome")).to_be_in_viewport(ratio=1)


def test_the_sample_is_stored_once(user):
    urls = []
    for _ in range(2):
        user.visit()
        user.get_button("Try the sample").click()
        user.wait_for_frame(0)
        expect(user.page.locator(".target")).to_have_count(1)
        urls.append(user.page.url.partition("&")[0])
    assert urls[0] == urls[1]


def test_an_upload_continues_while_the_user_opens_a_job(user, service, clip, named_clip):
    page = user.page
    pending_routes = []
    job = service.submit_job(clip, BOX)
    user.visit()
    page.route("**/v1/videos", lambda route: pending_routes.append(route))
    with page.expect_request("**/v1/videos"):
        page.locator("#file").set_input_files(named_clip)
    page.locator(f"#videos a[href$='{job['id']}']").click()
    user.wait_for_frame(0)
    pending_routes[0].continue_()
    page.get_by_role("link", name="Open").click()
    expect(page.locator("#video-name")).to_have_text(named_clip.name)


def test_an_upload_that_is_cancelled_while_it_is_read_leaves_no_video(user, service, named_clip):
    user.visit()
    # The response is delayed inside the page, so that the file has been stored when Cancel is pressed.
    user.page.evaluate("""() => {
        const { send } = XMLHttpRequest.prototype;
        XMLHttpRequest.prototype.send = function (body) {
            const { onload } = this;
            this.onload = () => (window.deliver = onload);
            send.call(this, body);
        };
    }""")
    user.page.locator("#file").set_input_files(named_clip)
    user.page.wait_for_function("() => !!window.deliver")
    expect(user.page.locator("#upload-text")).to_contain_text("Reading")
    assert len(find_videos(service, named_clip.name)) == 1
    user.page.locator("#upload-cancel").click()
    user.page.evaluate("deliver()")
    wait_until(lambda: find_videos(service, named_clip.name) == [])


def test_a_large_upload_resumes_from_its_offset_after_a_dropped_connection(user, service, clip, tmp_path):
    chunk_bytes = 8 * 2**20
    path = tmp_path / f"Büro {uuid.uuid4().hex}.mp4"
    padding_atom = chunk_bytes.to_bytes(4, "big") + b"free" + bytes(chunk_bytes - 8)
    path.write_bytes(clip.read_bytes() + padding_atom)
    offsets = []

    def drop_second_chunk(route):
        if route.request.method == "PATCH":
            offsets.append(int(route.request.headers["upload-offset"]))
            if len(offsets) == 2:
                return route.abort()
        return route.continue_()

    user.page.route("**/v1/uploads/*", drop_second_chunk)
    user.upload_video(path)
    assert offsets == [0, chunk_bytes, chunk_bytes]
    (video,) = find_videos(service, path.name)
    assert (video["name"], video["size"]) == (path.name, path.stat().st_size)


def test_a_dropped_file_is_uploaded_and_other_things_are_rejected_by_name(user, clip, tmp_path):
    page = user.page
    session = page.context.new_cdp_session(page)

    def drop_files(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 500, "y": 300, "data": data})

    user.visit("job=gone")
    user.expect_alert("no job with this id")
    drop_files(tmp_path)
    user.expect_alert(f"{tmp_path.name} is a directory")
    drop_files(clip, clip)
    user.expect_alert("one video at a time")
    (tmp_path / "notes.mp4").write_text("not a video")
    drop_files(tmp_path / "notes.mp4")
    user.expect_alert("notes.mp4: ")
    user.expect_alert("not a video")
    drop_files(clip)
    expect(page.locator("#video-name")).to_have_text(clip.name)

    drop_files(tmp_path / "notes.mp4")
    user.expect_alert("not a video")
    expect(page.locator("#video-name")).to_have_text(clip.name)
    alert = page.get_by_role("alert").bounding_box()
    assert alert["y"] + alert["height"] <= page.locator("#editor").bounding_box()["y"]
