"""The layout in small windows."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def expect_no_overflow(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.mark.parametrize(("width", "height"), [(1366, 625), (520, 480), (320, 568)])
def test_the_frame_and_the_result_are_in_view_after_track(open_page, service, clip, width, height):
    user = open_page(service.url, viewport={"width": width, "height": height})
    user.visit()
    expect(user.page.locator("#home")).to_be_visible()
    expect_no_overflow(user.page)
    user.upload_video(clip)
    for _ in range(4):
        user.press_keys("n", "Enter", "Shift+D", "Shift+S", "Enter")
    user.run_job()
    in_view = ["#frame-canvas", "#timeline", "#status", "#outcome", "#track", "#show-downloads"]
    for selector in in_view + ([f".target >> nth={index}" for index in range(4)] if width > 1000 else []):
        expect(user.page.locator(selector)).to_be_in_viewport(ratio=0.99)
    user.page.locator("#forget-key").evaluate("button => button.hidden = false")
    expect_no_overflow(user.page)
    user.choose_download("Blur")
    assert user.page.get_by_role("dialog").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
