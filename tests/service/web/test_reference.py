import json

import pytest
from playwright.sync_api import expect

from tests import footage

pytestmark = pytest.mark.slow


def test_the_reference_runs_a_job_without_external_resources(open_page, service, tmp_path):
    scene = footage.make_moving_scene(10)
    page = open_page(service.url).page
    page.goto(f"{service.url}/docs")
    operation = page.locator("#operations-Jobs-submit_job")
    operation.get_by_text("Submit Job").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.locator("input[type=file]").set_input_files(scene.write(tmp_path / "clip.mp4"))
    operation.get_by_placeholder("box").fill(str(scene.boxes[0]))
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text('"name": "clip.mp4"')


def test_the_references_json_example_is_a_job_that_runs(user, service, clip):
    user.page.goto(f"{service.url}/docs")
    operation = user.page.locator("#operations-Jobs-submit_job")
    operation.get_by_text("Submit Job").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.get_by_label("Request content type").select_option("application/json")
    expect(operation.locator("textarea")).to_contain_text("keyframes")
    example = json.loads(operation.locator("textarea").input_value())
    video = service.client.post("/v1/videos", files={"video": clip.read_bytes()}).json()
    response = service.client.post("/v1/jobs", json=example | {"video_id": video["id"]})
    assert response.status_code == 202, response.text
