"""No edit is lost or applied to another target: before Track, after it, and across undo and reloads."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser import get_keyframes
from tests.service.web.helpers import BOX

RANDOM_EDITS = """async seed => {
    const { Draft } = await import("./state/draft.js");
    const pick = (size) => (seed = (seed * 48271) % 2147483647) % size;
    const pickBox = () => ({ x: pick(99), y: pick(99), width: 2 + pick(50), height: 2 + pick(50) });
    const videoId = `video-${seed}`;
    const draft = new Draft(videoId, null);
    let job = null;
    const targetEdits = [
        () => draft.removeTarget(draft.targets[pick(draft.targets.length)].id),
        (id) => draft.setKeyframe(id, { frame: pick(9), box: pick(3) ? pickBox() : null }),
        (id) => draft.setName(id, pick(2) ? "label" : "class", `${pick(3)}`),
        () => {
            job = { id: `job-${seed}`, plan: draft.plan };
            draft.rebase(job, draft.snapshot);
        },
    ];
    const edits = [
        ...targetEdits.map((edit) => () => draft.selectedTarget && edit(draft.selectedTarget.id)),
        () => draft.addTarget({ frame: pick(9), box: pickBox() }),
        () => draft.addTarget(),
        () => draft.removeKeyframe(pick(9)),
        () => draft.updateSettings({ end_frame: pick(99) }),
        () => draft.selectTarget(pick(4)),
        () => (pick(2) ? draft.undo() : draft.redo()),
    ];
    const serialize = (subject) =>
        JSON.stringify([subject.plan, subject.isModified, subject.targets.map(subject.getSource, subject)]);
    const reloads = [];
    for (let step = 0; step < 300; step++) {
        edits[pick(edits.length)]();
        reloads.push([serialize(draft), serialize(new Draft(videoId, job))]);
    }
    while (draft.canRedo) draft.redo();
    const undone = [serialize(draft)];
    while (draft.canUndo) {
        draft.undo();
        undone.unshift(serialize(draft));
    }
    const redone = [serialize(draft)];
    while (draft.canRedo) {
        draft.redo();
        redone.push(serialize(draft));
    }
    return { reloads, undone, redone };
}"""


@pytest.mark.parametrize("seed", [1, 2])
def test_any_edits_survive_a_reload_and_can_be_undone_and_redone(user, seed):
    user.visit()
    run = user.page.evaluate(RANDOM_EDITS, seed)
    for shown, reloaded in run["reloads"]:
        assert json.loads(reloaded) == json.loads(shown)
    assert len(run["undone"]) > 50
    assert json.loads(run["undone"][0])[0]["targets"] == []
    assert run["redone"] == run["undone"]


def test_the_list_of_targets_works_after_each_track(user_with_two_targets, service):
    user = user_with_two_targets
    user.add_target((140, 100, 30, 30))
    first = user.run_job()
    user.go_to_frame(40)
    user.get_name_field(2).fill("lower")
    user.page.get_by_label("Class of target 2").fill("car")
    user.get_button("Remove target 3").click()
    user.get_name_field(1).click()
    user.expect_selected(1)
    user.expect_row("Tracked")
    user.set_mode("Select")
    x, y, width, height = (float(field.input_value()) for field in user.page.locator("#box input").all())
    user.drag_mouse((x + width / 2, y + height / 2), (x + width / 2 + 20, y + height / 2))
    user.drag_mouse((x + 20 + width, y + height / 2), (x + 35 + width, y + height / 2))
    user.press_keys("2")
    second = user.run_job()
    assert second["video"]["id"] == first["video"]["id"]
    assert [(target["label"], target.get("class")) for target in second["plan"]["targets"]] == [
        (None, None),
        ("lower", "car"),
    ]
    upper, lower = get_keyframes(second)
    assert (list(upper), lower) == ([0, 40], get_keyframes(first)[1])
    assert upper[40] == pytest.approx((x + 20, y, width + 15, height), abs=5)

    user.wait_for_frame(40)
    user.expect_selected(2)
    user.get_button("Remove target 1").click()
    user.expect_row("Tracked")
    (row,) = (row for row in service.get_rows(second) if (row["frame"], row["target"]) == (40, 1))
    assert float(user.page.locator("[name=x]").input_value()) == pytest.approx(row["box"]["x"], abs=0.1)
    third = user.run_job()
    assert get_keyframes(third) == [lower]
    assert [job["metadata"] for job in (first, second, third)] == [{}, *[{"corrects": first["id"]}] * 2]

    user.visit(f"job={first['id']}")
    expect(user.page.locator(".target")).to_have_count(3)
    expect(user.get_name_field(2)).to_have_value("")


def test_typed_numbers_go_to_the_target_that_they_were_typed_for(user_with_two_targets):
    user = user_with_two_targets
    user.page.locator("[name=x]").fill("111")
    user.get_name_field(1).click()
    upper, lower = get_keyframes(user.submit_job())
    assert (round(upper[0][0]), lower[0][0]) == (30, 111)


def test_typing_replaces_a_number_that_changed_after_it_was_selected(user_with_two_targets):
    user = user_with_two_targets
    field = user.page.locator("[name=x]")
    user.expect_selected(2)
    field.select_text()
    user.page.locator(".target").first.dispatch_event("click")  # This leaves the focus where it is.
    user.expect_selected(1)
    user.page.keyboard.type("55")
    expect(field).to_have_value("55")


def test_undo_and_redo_take_one_edit_at_a_time_also_across_track(user_with_two_targets):
    user = user_with_two_targets
    for number, name in ((1, "upper"), (2, "lower")):
        user.get_name_field(number).press_sequentially(name)
    user.press_keys("Control+z")
    expect(user.get_name_field(2)).to_have_value("")
    expect(user.get_name_field(1)).to_have_value("upper")
    user.press_keys("Control+Shift+z")
    expect(user.get_name_field(2)).to_have_value("lower")
    user.run_job()

    user.go_to_frame(20)
    user.press_keys("v", "d")
    user.run_job()
    user.go_to_frame(50)
    user.get_button("Undo").click()
    user.wait_for_frame(20)
    user.expect_keyframes("Frame 0")
    user.get_button("Redo").click()
    user.expect_keyframes("Frame 0", "Frame 20")


def test_a_correction_that_is_drawn_twice_is_replaced(user, clip):
    user.upload_video(clip)
    user.draw_box(BOX)
    user.run_job()
    user.go_to_frame(30)
    user.draw_box((10, 180, 30, 30))
    user.draw_box((250, 40, 30, 30))
    (target,) = get_keyframes(user.submit_job())
    assert target[30] == pytest.approx((250, 40, 30, 30), abs=1.5)


def test_a_plan_that_cannot_be_tracked_is_rejected_with_the_targets_name(user_with_two_targets):
    user = user_with_two_targets
    page = user.page
    user.get_button("Add target").click()
    user.get_name_field(3).fill("third")
    user.press_keys("Escape", "1")
    user.get_button("Track").click()
    user.expect_alert("third has no box")
    user.expect_selected(3)
    user.get_button("Remove target 3").click()

    page.get_by_label("From frame").fill("9")
    user.get_button("Track").click()
    user.expect_alert("Target 1 is marked on frame 0, before From frame (9)")
    page.get_by_label("From frame").fill("")
    page.get_by_label("Backward").check()
    user.get_button("Track").click()
    user.expect_alert("where backward tracking ends")
    assert "job=" not in page.url


def test_nothing_is_lost_or_doubled_around_track(user, service, clip):
    page = user.page
    pending_routes = []
    user.upload_video(clip)
    user.draw_box(BOX)
    page.route("**/v1/jobs", lambda route: pending_routes.append(route))
    with page.expect_request("**/v1/jobs"):
        user.get_button("Track").dblclick()
    user.add_target((200, 40, 30, 30))
    (route,) = pending_routes
    route.continue_()
    expect(page.locator("#status")).to_have_text("Succeeded")
    expect(page.locator(".target")).to_have_count(2)
    page.reload()
    expect(page.locator(".target")).to_have_count(2)

    page.go_back()
    expect(user.get_button("Track")).to_be_visible()
    expect(page.locator(".target")).to_have_count(2)
    page.unroute("**/v1/jobs")
    user.get_button("Track").dblclick(delay=150)
    expect(page.locator("#status")).to_have_text("Succeeded")
    video_id = route.request.post_data_json["video_id"]
    assert len(service.client.get(f"/v1/jobs?video_id={video_id}").json()["jobs"]) == 2


def test_a_rename_or_an_unchanged_plan_creates_no_new_job(user, service, clip):
    job = service.wait_for_job(service.submit_job(clip, BOX))
    user.visit(f"job={job['id']}&frame=9")
    user.expect_row("Tracked")
    expect(user.get_button("Track again")).to_be_disabled()
    user.get_name_field(1).fill("renamed")
    with user.page.expect_response(f"**/v1/jobs/{job['id']}"):
        user.get_button("Save names").click()
    expect(user.get_button("Track again")).to_be_disabled()
    assert "renamed" in user.download_file("CSV").path().read_text()
    assert len(service.client.get(f"/v1/jobs?video_id={job['video']['id']}").json()["jobs"]) == 1


def test_a_reload_keeps_the_edits_and_a_bookmark_restores_the_frame_and_target(
    user_with_two_targets, open_page
):
    user = user_with_two_targets
    user.run_job()
    user.go_to_frame(33)
    user.expect_row("Tracked")
    user.press_keys("v", "d")
    user.page.wait_for_url("**&target=2&frame=33")
    user.page.reload()
    user.wait_for_frame(33)
    assert user.read_frame_number() == 33
    user.expect_keyframes("Frame 0", "Frame 33")

    other = open_page(user.url)
    other.page.goto(user.page.url)
    other.wait_for_frame(33)
    other.expect_selected(2)


def test_a_draft_of_the_first_release_opens(user, service, clip):
    job = service.wait_for_job(service.submit_job(clip, BOX))
    drawn = {"frame": 7, "box": {"x": 5, "y": 6, "width": 70, "height": 80}}
    settings = {
        "profile": "paper",
        "direction": "forward",
        "start_frame": 0,
        "end_frame": 40,
        "hindsight": None,
    }
    targets = [
        {"label": "new", "keyframes": [drawn], "source": None},
        {"label": "old", "keyframes": job["plan"]["targets"][0]["keyframes"], "source": 0},
    ]
    stored = [f"keepsight-draft-1-{job['id']}", {"settings": settings, "targets": targets, "selected": 1}]
    user.visit()
    user.page.evaluate("([name, draft]) => sessionStorage.setItem(name, JSON.stringify(draft))", stored)
    user.visit(f"job={job['id']}&frame=20")
    user.expect_selected(2)
    user.expect_row("Tracked")
    new_job = user.submit_job()
    assert new_job["plan"].items() >= settings.items()
    assert get_keyframes(new_job) == [{7: (5, 6, 70, 80)}, {0: BOX}]
