"""The mode alone decides what a gesture does, and only the selected target is edited."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import get_keyframes
from tests.deep_model import needs_model
from tests.service.web.helpers import BOX, PHONE, swipe_fingers

BODY = (100, 50, 100, 150)
HEAD = (130, 60, 40, 40)


def approximate(*boxes):
    """Return the `get_keyframes` of a job whose targets have one of `boxes` each, on frame 0."""
    return [{0: pytest.approx(box, abs=2.5)} for box in boxes]


def read_box(user):
    return [float(field.input_value()) for field in user.page.locator("#box input").all()]


def test_draw_mode_replaces_the_selected_box_wherever_the_drag_starts(user, clip):
    user.upload_video(clip)
    # On the old box's corner, inside it, on its edge, just outside it, and far from it.
    for start in ((100, 50), (120, 70), (100, 100), (97, 47), (20, 30)):
        user.draw_box(BODY)
        user.drag_mouse(start, (start[0] + 60, start[1] + 50))
        expect(user.page.get_by_label("width")).to_have_value(re.compile(r"^(59|60|61)"))
        assert read_box(user) == pytest.approx((*start, 60, 50), abs=1.5)
    expect(user.page.locator(".target")).to_have_count(1)


def test_select_mode_edits_only_the_selected_one_of_two_nested_boxes(user, clip):
    user.upload_video(clip)
    user.draw_box(BODY)
    user.add_target(HEAD)
    user.set_mode("Select")
    user.drag_mouse((150, 170), (170, 190))
    user.drag_mouse((200, 200), (230, 220))
    user.expect_selected(2)
    user.drag_mouse((170, 100), (180, 110))

    user.click_point((150, 170))
    user.expect_selected(1)
    user.drag_mouse((150, 80), (140, 80))
    user.click_point((150, 80))
    user.expect_selected(2)
    assert get_keyframes(user.submit_job()) == approximate((90, 50, 100, 150), (130, 60, 50, 50))


@pytest.mark.slow
@needs_model
def test_clicks_give_the_selected_target_the_objects_box(user, clip):
    page = user.page
    user.upload_video(clip)
    user.set_mode("Click")
    expect(page.locator("#hint")).to_have_text("Click the object to track.")
    for point in ((52, 70), (76, 90)):
        with page.expect_response("**/segment"):
            user.click_point(point)
    user.get_button("Exclude").click()
    with page.expect_response("**/segment") as response:
        user.press_keys("Enter")
    points = response.value.request.post_data_json["points"]
    assert [point["positive"] for point in points] == [True, True, False]
    expect(page.locator("#hint")).to_contain_text("to exclude from Target 1")
    assert get_keyframes(user.submit_job()) == [{0: pytest.approx(BOX, abs=5)}]


def test_a_click_that_finds_no_object_sets_no_box(user, clip):
    empty_mask = {"box": {"x": 50, "y": 70, "width": 0, "height": 0}, "polygons": [], "score": 0}
    user.page.route("**/segment", lambda route: route.fulfill(json=empty_mask))
    user.upload_video(clip)
    user.set_mode("Click")
    user.click_point((50, 70))
    user.expect_alert("No object was found")
    user.expect_row("No box yet")


def test_a_box_can_extend_past_the_border_but_not_without_limit(user, clip):
    user.upload_video(clip)
    user.drag_mouse((280, 100), (340, 150))
    user.page.get_by_label("width").fill("5000")
    expect(user.page.locator("#input-error")).to_contain_text("at most 640")
    user.page.locator("[name=x]").fill("999")
    expect(user.page.locator("#input-error")).to_contain_text("inside the 320")
    assert get_keyframes(user.submit_job()) == approximate((280, 100, 60, 50))


def test_changing_the_target_during_a_drag_cancels_it(user_with_two_targets):
    user = user_with_two_targets
    start, end = user.to_window_points((120, 100), (180, 150))
    user.page.mouse.move(*start)
    user.page.mouse.down()
    user.page.mouse.move(*end)
    user.press_keys("1")
    user.page.mouse.up()
    assert get_keyframes(user.submit_job()) == approximate((30, 40, 44, 40), (240, 170, 40, 44))


def test_tab_does_not_select_and_reaches_the_box_fields_in_a_few_presses(user_with_two_targets):
    user = user_with_two_targets
    user.get_name_field(1).click()
    user.expect_selected(1)
    user.press_keys("Tab", "Tab", "Tab")
    expect(user.page.locator("[name=x]")).to_be_focused()
    user.page.keyboard.type("55")
    user.press_keys("Enter", "ArrowDown")
    user.expect_selected(2)
    user.press_keys("e")
    user.page.keyboard.type("66")
    first, second = get_keyframes(user.submit_job())
    assert (first[0][0], second[0][0]) == (55, 66)


def test_the_keyboard_alone_draws_adjusts_and_tracks(user, clip):
    page = user.page
    user.upload_video(clip)
    user.press_keys("Shift+ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft")
    user.wait_for_frame(11)
    user.press_keys("Shift+A", "Enter", "Shift+D", "Shift+D", "Shift+S", "Shift+S", "s", "Enter")
    user.press_keys("v", "d", "d", "w", "Shift+L", "k", "Control+z")
    expect(page.locator("[name=x]")).to_have_value("150")
    user.press_keys("Control+Shift+z", "End", "x", "Delete", "[", "n")
    user.wait_for_frame(11)
    expect(page.get_by_role("radio", name="Draw box")).to_be_checked()
    user.get_button("Remove target 2").press("Enter")
    expect(user.get_button("Remove target 1")).to_be_focused()
    with page.expect_response("**/v1/jobs") as response:
        user.press_keys("t")
    assert get_keyframes(response.value.json()) == [{11: (152, 119, 30, 22)}]

    user.wait_for_frame(59)
    expect(page.locator("#play")).to_have_accessible_name("Play")
    page.get_by_label("Speed").select_option("0.25")
    page.get_by_label("Speed").press("Space")
    expect(page.locator("#play")).to_have_accessible_name("Pause")


def test_a_finger_does_what_the_mouse_does_and_also_scrolls_and_pinches(open_page, service, clip):
    user = open_page(service.url, **PHONE)
    page = user.page
    user.upload_video(clip)
    swipe_fingers(
        user, user.to_window_points((150, 120), (110, 120)), user.to_window_points((190, 120), (230, 120))
    )
    expect(page.locator("#reset-zoom")).to_contain_text("3.0")
    page.locator("#reset-zoom").tap()
    expect(page.locator("#reset-zoom")).to_be_hidden()
    expect(page.locator(".target")).to_have_count(0)
    swipe_fingers(user, user.to_window_points((40, 60), (88, 100)))
    user.expect_keyframes("Frame 0")

    user.get_button("Zoom in").tap()
    expect(page.locator("#reset-zoom")).to_contain_text("1.5")
    user.get_button("Zoom out").tap()
    user.go_to_frame(30)
    swipe_fingers(user, user.to_window_points((100, 150), (180, 70)))
    user.expect_keyframes("Frame 0", "Frame 30")
    page.get_by_role("radio", name="Select", exact=True).tap()
    swipe_fingers(user, user.to_window_points((140, 110), (140, 80)))
    assert page.evaluate("scrollY") == 0
    swipe_fingers(user, user.to_window_points((260, 200), (260, 100)))
    page.wait_for_function("() => scrollY > 0")
    (keyframes,) = get_keyframes(user.submit_job())
    assert keyframes == {0: pytest.approx(BOX, abs=2.5), 30: pytest.approx((100, 40, 80, 80), abs=2.5)}
