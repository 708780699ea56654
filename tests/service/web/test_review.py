"""The timeline's lanes, the spans to check, and "not here"."""

# ruff: noqa: RUF001

from typing import get_args

from playwright.sync_api import expect

from keepsight_client import ReviewReason
from tests import footage
from tests.service.web.helpers import BOX, stub_spans

LANE_HEIGHT = 22


def get_lane_position(user, target_number, frame, last_frame=59):
    plot_width = user.page.locator("#timeline").bounding_box()["width"] - 72 - 14
    return {"x": 72 + plot_width * frame / last_frame, "y": (target_number - 1) * LANE_HEIGHT + 5}


def click_lane(user, position):
    user.page.locator("#lane-scroller").click(position=position)


def read_span_kinds(user, target_number, frames):
    """Return the kind of span that the target's lane shows on each of `frames`, by its color, or None."""
    script = """(canvas, {x, y}) => {
        const pixel = canvas.getContext("2d").getImageData(x, y, 1, 1).data;
        const color = `#${[...pixel].map((value) => value.toString(16).padStart(2, "0")).join("")}`;
        const getColor = (kind) => `${getComputedStyle(canvas).getPropertyValue(`--${kind}`)}ff`;
        return ["review", "occluded", "lost", "absent"].find((kind) => getColor(kind) === color);
    }"""
    lanes = user.page.locator("#lanes")
    return [lanes.evaluate(script, get_lane_position(user, target_number, frame)) for frame in frames]


def list_absent_frames(service, job):
    return [row["frame"] for row in service.get_rows(job) if row["box"] is None]


def test_review_visits_every_kind_of_span_of_every_target_in_order(user_with_two_targets):
    user = user_with_two_targets
    page = user.page
    stub_spans(
        page,
        [(10, 14, "target_overlap"), (20, 23, "occluded"), (40, 41, "low_confidence")],
        [(10, 12, "pass_disagreement"), (25, 30, "lost")],
    )
    user.run_job()
    expect(page.locator("#spans small")).to_have_text(
        ["Overlap", "Passes differ", "Hidden", "Lost", "Uncertain"]
    )
    user.go_to_frame(33)
    user.get_button("Check 5 spans").click()
    for target_number, frame, advice, key in (
        (1, 10, "Two targets share one box", "r"),
        (2, 10, "Forward and backward", "r"),
        (1, 20, "throughout frames 20–23", "r"),
        (2, 25, "could be anywhere", "r"),
        (1, 40, "match is weak", "r"),
        (1, 10, "Two targets share one box", "Shift+R"),
    ):
        user.wait_for_frame(frame)
        user.expect_selected(target_number)
        expect(page.locator("#span-advice")).to_contain_text(advice)
        user.press_keys(key)
    user.wait_for_frame(40)
    frames = (12, 21, 27, 40)
    assert read_span_kinds(user, 1, frames) == ["review", "occluded", None, "review"]
    assert read_span_kinds(user, 2, frames) == ["review", None, "lost", None]

    click_lane(user, get_lane_position(user, 2, 27))
    user.wait_for_frame(27)
    user.expect_selected(2)
    user.expect_row("Lost")
    user.get_button("Remove target 1").click()
    expect(page.locator("#spans li")).to_have_count(2)
    page.locator("#spans button").last.click()
    user.wait_for_frame(25)


def test_every_review_reason_of_the_api_has_an_explanation(user):
    user.visit()
    reasons = user.page.evaluate("import('./views/review.js').then((review) => Object.keys(review.REASONS))")
    assert set(get_args(ReviewReason)) <= set(reasons)


def test_the_spans_are_those_of_the_jobs_summary(user, service, tmp_path):
    scene = footage.make_occlusion_scene()
    job = service.wait_for_job(service.submit_job(scene.write(tmp_path / "occlusion.mp4"), scene.boxes[0]))
    (summary,) = job["summary"]
    ranges = sorted(
        (span["start_frame"], span["end_frame"]) for span in summary["review_spans"] + summary["hidden_spans"]
    )
    assert summary["hidden_spans"]
    user.visit(f"job={job['id']}")
    expected = [f"{start}–{end}" if start < end else f"{start}" for start, end in ranges]
    expect(user.page.locator("#spans .numeric")).to_have_text(expected)
    user.get_button("Go to the next span").click()
    user.wait_for_frame(ranges[0][0])


def test_a_click_near_a_narrow_span_snaps_to_it(open_page, service, tmp_path):
    scene = footage.Scene((footage.make_curved_trajectory(400, (96, 64), side=24),), (96, 64))
    job = service.wait_for_job(
        service.submit_job(scene.write(tmp_path / "long.mp4"), scene.boxes[0], end_frame=5)
    )
    user = open_page(service.url, viewport={"width": 340, "height": 700})
    stub_spans(user.page, [(200, 200, "low_confidence")])
    user.visit(f"job={job['id']}")
    expect(user.page.locator("#spans li")).to_have_count(1)
    position = get_lane_position(user, 1, 200, last_frame=399)
    click_lane(user, position | {"x": position["x"] + 3})
    user.wait_for_frame(200)


def test_not_here_marks_only_the_span_and_the_target_is_tracked_after_it(user, service, clip):
    stub_spans(user.page, [(20, 29, "lost")])
    job = service.wait_for_job(service.submit_job(clip, BOX))
    user.visit(f"job={job['id']}&frame=25")
    user.get_button("Not here 20–29").click()
    user.expect_keyframes("Frame 0", "Not here 20–29")
    expect(user.page.locator("#spans small")).to_have_text("Edited")
    user.page.unroute("**/events")
    assert list_absent_frames(service, user.run_job()) == list(range(20, 30))
    expect(user.page.locator("#spans")).not_to_contain_text("20–")
    assert read_span_kinds(user, 1, (21, 28)) == ["absent", "absent"]

    # The job's rows stay absent until the next job, but the page follows the edits.
    user.draw_box(footage.make_moving_scene().boxes[25])
    user.expect_keyframes("Frame 0", "Not here 20–24", "Frame 25")
    user.go_to_frame(27)
    user.expect_row("Not tracked on this frame yet")
    user.go_to_frame(22)
    user.expect_row("Not here")
    user.press_keys("x")
    user.expect_keyframes("Frame 0", "Frame 25")
    user.expect_row("Not tracked on this frame yet")
    assert read_span_kinds(user, 1, (21, 28)) == [None, None]


def test_not_here_has_an_editable_range_and_never_replaces_a_box(user, service, clip):
    page = user.page
    user.upload_video(clip)
    user.go_to_frame(40)
    user.draw_box(footage.make_moving_scene().boxes[40])
    user.press_keys("x", "x")
    user.expect_keyframes("Frame 40")

    user.go_to_frame(20)
    user.press_keys("x")
    user.expect_keyframes("Not here 20", "Frame 40")
    user.go_to_frame(30)
    user.get_button("End at 30").click()
    user.expect_keyframes("Not here 20–30", "Frame 40")
    for end_frame, message in (("45", "within frames 0–39"), ("5", "before its start")):
        page.get_by_label("Not here until").fill(end_frame)
        user.press_keys("Enter")
        expect(page.locator("#input-error")).to_contain_text(message)
    page.get_by_label("Not here from").fill("15")
    user.press_keys("Enter")
    user.wait_for_frame(15)
    assert read_span_kinds(user, 1, (10, 16, 29, 35)) == [None, "absent", "absent", None]
    assert list_absent_frames(service, user.run_job()) == list(range(15, 31))


def test_an_open_ended_not_here_shows_its_exact_range(user, service, clip):
    job = service.submit_job(clip, BOX)
    plan = job["plan"]
    plan["targets"][0]["keyframes"].append({"frame": 50, "box": None})
    job = service.client.post("/v1/jobs", json=plan | {"video_id": job["video"]["id"]}).json()
    user.visit(f"job={job['id']}")
    user.expect_keyframes("Frame 0", "Not here 50–59")


def test_subtracting_ranges_matches_set_difference(user):
    user.visit()
    script = """async seed => {
        const { subtractRanges } = await import("./state/keyframes.js");
        const pick = (size) => (seed = (seed * 48271) % 2147483647) % size;
        return Array.from({ length: 200 }, () => {
            let frame = 0;
            const createRange = () => ({ start: (frame += 1 + pick(5)), end: (frame += pick(5)) });
            const excluded = Array.from({ length: pick(4) }, createRange);
            const start = pick(20);
            const range = { start, end: start + pick(15) };
            return [[range], excluded, subtractRanges(range, excluded)];
        });
    }"""

    def list_frames(ranges):
        return [frame for span in ranges for frame in range(span["start"], span["end"] + 1)]

    for ranges, excluded, parts in user.page.evaluate(script, 1):
        assert list_frames(parts) == sorted(set(list_frames(ranges)) - set(list_frames(excluded)))


def test_the_timeline_has_thumbnails_and_details_has_the_psr(user, service, clip):
    page = user.page
    job = service.wait_for_job(service.submit_job(clip, BOX, profile="paper"))
    user.visit(f"job={job['id']}&frame=9")
    user.expect_row("Tracked")
    page.wait_for_function(
        "() => new Set(filmstrip.getContext('2d').getImageData(80, 40, 500, 1).data).size > 50"
    )
    expect(page.locator("#psr-plot")).to_be_hidden()
    user.open_section("Details")
    expect(page.locator("#psr-plot")).to_be_visible()
    expect(page.locator("#scores")).to_contain_text(f"PSR {int(service.get_rows(job)[9]['psr'])}")
    page.get_by_label("Paper profile").uncheck()
    assert user.submit_job()["profile"] == "standard"


def test_deep_says_how_to_set_it_up_until_it_is_available(user, clip):
    page = user.page
    deep = {"name": "deep", "available": False, "detail": "Run `keepsight model`."}
    page.route("**/v1/profiles", lambda route: route.fulfill(json={"profiles": [deep]}))
    user.upload_video(clip)
    user.draw_box(BOX)
    page.get_by_label("Deep").check()
    expect(page.locator("#profile-error")).to_have_text("Run keepsight model.")
    expect(user.get_button("Track")).to_be_disabled()
    deep |= {"available": True, "detail": None}
    expect(page.get_by_text("keepsight model")).to_have_count(0)
    with page.expect_request("**/v1/jobs") as request:
        user.get_button("Track").click()
    assert request.value.post_data_json["profile"] == "deep"
