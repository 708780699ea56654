"""Each tab has its own API key, and access ends when that key is forgotten or revoked."""

import json

import pytest
from playwright.sync_api import expect

from tests.service.web.helpers import BOX
from tests.services import Cluster

pytestmark = pytest.mark.slow

KEYS = {"studio": "a-secret-of-the-studio", "lab": "a-secret-of-the-lab"}
BOTH_KEYS = ",".join(f"{name}:{key}" for name, key in KEYS.items())


@pytest.fixture(scope="module")
def keyed_service(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("keyed_service")) as cluster:
        yield cluster.start(api_keys=BOTH_KEYS)


@pytest.fixture
def open_tab(open_page, keyed_service, clip):
    """Return a function that opens a job of `owner` with the key of `owner`."""

    def open_tab(owner, sibling=None):
        headers = {"Authorization": f"Bearer {KEYS[owner]}", "Prefer": "wait=60"}
        user = open_page(keyed_service.url, sibling)
        user.visit(
            f"job={keyed_service.submit_job(clip, BOX, headers, label=f'private to {owner}')['id']}&frame=9"
        )
        user.enter_key(KEYS[owner])
        user.expect_row("Tracked")
        return user

    return open_tab


def expect_locked(user):
    expect(user.page.get_by_label("API key")).to_be_visible()
    assert "motion.mp4" not in user.page.content()
    assert user.page.locator("canvas, video, .target, .job").count() == 0
    assert not any(
        key in user.page.evaluate("JSON.stringify([sessionStorage, localStorage])") for key in KEYS.values()
    )


def test_a_wrong_key_is_rejected_and_the_right_one_is_never_shown(open_page, keyed_service, clip):
    user = open_page(keyed_service.url)
    user.visit()
    expect(user.page.locator("#key-help")).to_contain_text("key")
    expect(user.page.locator("#key-help")).not_to_contain_text("keepsight key")
    user.page.get_by_label("API key").fill("wrong")
    user.press_keys("Enter")
    expect(user.page.locator("#key-rejected")).to_be_visible()
    user.enter_key(f" {KEYS['lab']} ")
    user.upload_video(clip)
    user.draw_box(BOX)
    user.run_job()
    user.open_section("Details")
    user.get_button("Show as a curl command").click()
    assert "$KEEPSIGHT_API_KEY" in user.page.locator("#curl").input_value()
    assert KEYS["lab"] not in user.page.locator("#curl").input_value() + user.page.url
    assert user.page.context.cookies() == []


def test_a_new_tab_shows_nothing_of_the_last_user(open_tab, open_page, keyed_service):
    first = open_tab("studio")
    headers = {"Authorization": f"Bearer {KEYS['studio']}"}
    assert first.page.request.post(f"{keyed_service.url}/v1/session", headers=headers).ok
    second = open_page(keyed_service.url, first)
    job_url = first.page.url
    first.page.close()
    second.page.goto(job_url)
    expect_locked(second)


def test_two_keys_in_two_tabs_each_get_their_own_and_are_forgotten_separately(open_tab, keyed_service):
    studio = open_tab("studio")
    lab = open_tab("lab", studio)
    studio_again = open_tab("studio", studio)
    for user, owner in ((studio, "studio"), (lab, "lab")):
        assert f"private to {owner}" in user.download_file("CSV").path().read_text()
        user.get_button("Close").click()
    assert studio.render_file("Overlay").failure() is None
    expect(studio.page.locator("video")).to_have_js_property("ended", True)

    fetched = studio.page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    frame = next(url for url in fetched if url.endswith("/frames/9"))
    studio_again.page.context.set_offline(True)
    studio_again.get_button("Forget key").click()
    expect_locked(studio_again)
    expect_locked(studio)
    studio_again.page.context.set_offline(False)
    assert (
        studio.page.evaluate(
            "url => fetch(url, {cache: 'force-cache'}).then(response => response.status)", frame
        )
        == 401
    )
    assert len(json.loads(lab.download_file("JSON").path().read_text())["frames"]) == 60


def test_forget_key_also_clears_the_api_reference(open_tab, open_page, keyed_service):
    user = open_tab("lab")
    reference = open_page(keyed_service.url, user).page
    reference.goto(f"{keyed_service.url}/docs")
    reference.get_by_role("button", name="Authorize", exact=True).click()
    reference.locator(".modal-ux input").first.fill(KEYS["lab"])
    reference.get_by_role("button", name="Apply credentials").first.click()
    expect(reference.locator(".btn.authorize.locked")).to_be_attached()
    user.get_button("Forget key").click()
    expect(reference.locator(".btn.authorize.unlocked")).to_be_attached()


def test_a_revoked_key_locks_an_idle_page_and_keeps_the_draft(open_tab, keyed_service):
    user = open_tab("lab")
    user.press_keys("v", "d")
    keyed_service.api.kill()
    keyed_service.start_api(api_keys=f"{BOTH_KEYS}-changed")
    try:
        expect_locked(user)
        user.enter_key(f"{KEYS['lab']}-changed")
        user.expect_keyframes("Frame 0", "Frame 9")
    finally:
        keyed_service.api.kill()
        keyed_service.start_api()
