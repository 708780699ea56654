"""The page reports an outage, and resumes without user action when it ends."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from keepsight_client import Client
from tests import footage
from tests.service.web.helpers import BOX


@contextmanager
def simulate_outage(process, *users):
    """Kill `process` for the duration of the block. All `users` see the notice until it restarts."""
    process.kill()
    for user in users:
        expect(user.page.locator("#outage")).to_be_visible()
    yield
    process.start()
    for user in users:
        expect(user.page.locator("#outage")).to_be_hidden()
        expect(user.page.get_by_role("alert")).to_be_hidden()


@pytest.fixture
def workerless_cluster(cluster):
    cluster.start_redis()
    cluster.start_api()
    return cluster


@pytest.mark.slow
def test_pending_operations_resume_after_each_restart(open_page, workerless_cluster, clip):
    cluster = workerless_cluster
    user = open_page(cluster.url)
    other = open_page(cluster.url)
    page = user.page
    user.visit()
    expect(page.locator("#home")).to_be_visible()
    other.visit(f"job={cluster.submit_job(clip, BOX)['id']}")
    expect(other.page.locator("#status")).to_have_text("Queued")

    with simulate_outage(cluster.api, user, other):
        page.locator("#file").set_input_files(clip)
        other.page.get_by_role("link", name="Videos and jobs").click()
    expect(other.page.locator("#videos > li")).to_have_count(2)
    user.wait_for_frame(0)
    user.draw_box(BOX)
    other.visit(page.url.partition("#")[2])
    other.wait_for_frame(0)

    with simulate_outage(cluster.api, user, other):
        user.get_button("Track").click()
        user.press_keys("End")
        other.press_keys("Space")
        expect(page.get_by_text("Waiting for frame 59")).to_be_visible()
    other.wait_for_frame(59)
    expect(page.locator("#status")).to_have_text("Queued")

    with simulate_outage(cluster.redis, user):
        cluster.start_worker()
    expect(page.locator("#status")).to_have_text("Succeeded")
    user.go_to_frame(45)
    user.expect_row("Tracked")
    assert user.read_frame_number() == 45
    assert len(cluster.client.get("/v1/jobs").json()["jobs"]) == 2

    cluster.worker.kill()
    user.choose_download("Overlay")
    user.get_button("Render").click()
    expect(page.locator("#rendering-status")).to_contain_text("waiting for a worker")
    user.get_button("Cancel").click()
    expect(page.locator("#rendering-status")).to_contain_text("cancelled")
    user.get_button("Render").click()
    expect(page.locator("#rendering-status")).to_contain_text("waiting for a worker")
    with simulate_outage(cluster.api, user):
        cluster.worker.start()
    expect(page.locator("video")).to_have_js_property("ended", True)

    with page.expect_download() as download, simulate_outage(cluster.api, user):
        user.get_button("Download").click()
    assert download.value.failure() is None


@pytest.mark.slow
def test_a_cancelled_job_says_that_it_never_ran_and_can_be_tracked_again(open_page, workerless_cluster, clip):
    user = open_page(workerless_cluster.url)
    user.upload_video(clip)
    user.draw_box(BOX)
    user.submit_job()
    expect(user.get_button("Track again")).to_be_disabled()
    user.get_button("Cancel").click()
    expect(user.page.locator("#outcome")).to_have_text("No frame was tracked.")
    expect(user.get_button("Download…")).to_be_disabled()
    job = user.submit_job()
    workerless_cluster.client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    expect(user.page.locator("#outcome")).to_contain_text("no job with this id")


@pytest.mark.slow
def test_a_cancelled_job_shows_its_progress(user, service, tmp_path):
    scene = footage.make_static_scene(400)
    targets = [{"keyframes": [{"box": scene.boxes[0]._asdict()}]}] * 60
    with Client(service.url) as client:
        job = client.submit(scene.write(tmp_path / "long.mp4"), targets=targets)
        next(client.rows(job.id, start_frame=2))
        client.cancel(job.id)
        done = client.wait(job.id).progress.frames_done
    user.visit(f"job={job.id}")
    expect(user.page.locator("#outcome")).to_have_text(f"Stopped after {done} of 400 frames, which are kept.")


def test_a_lost_response_to_track_creates_no_second_job(user, service, clip):
    def drop_response(route):
        route.fetch()
        route.abort()

    user.upload_video(clip)
    user.draw_box(BOX)
    user.page.route("**/v1/jobs", drop_response, times=1)
    job = user.run_job()
    assert len(service.client.get(f"/v1/jobs?video_id={job['video']['id']}").json()["jobs"]) == 1


def test_an_interrupted_event_stream_is_resumed(user, service, clip):
    def truncate_events(route):
        events = route.fetch().text()
        route.fulfill(body=events[: events.index("event: rows") + 500])

    job = service.wait_for_job(service.submit_job(clip, BOX))
    user.page.route("**/events", truncate_events, times=1)
    user.visit(f"job={job['id']}&frame=30")
    user.expect_row("Tracked")
    assert float(user.page.locator("[name=x]").input_value()) == pytest.approx(
        service.get_rows(job)[30]["box"]["x"], abs=0.1
    )
