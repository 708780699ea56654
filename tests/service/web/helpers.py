"""Fixtures' constants, and stubs for the parts of a result that depend on the tracker."""

import json

BOX = (40, 60, 48, 40)
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


def stub_spans(page, *spans_by_target):
    """Replace the spans of each job that `page` opens with each target's `(start, end, reason)` tuples.

    The reasons "occluded" and "lost" make a hidden span, and set the state of its rows.
    """
    hidden_reasons = ("occluded", "lost")

    def rewrite_data(data):
        for row in data.get("frames", []):
            if row["state"] not in ("keyframe", "absent"):
                spans = spans_by_target[row["target"]]
                reasons = [reason for start, end, reason in spans if start <= row["frame"] <= end]
                row["state"] = next((reason for reason in reasons if reason in hidden_reasons), "tracked")
        for summary in data.get("summary") or []:
            summary.update(hidden_spans=[], review_spans=[])
            for start, end, reason in spans_by_target[summary["target"]]:
                field = "hidden_spans" if reason in hidden_reasons else "review_spans"
                summary[field].append({"start_frame": start, "end_frame": end, "reason": reason})
        return data

    def rewrite_events(route):
        lines = [
            f"data: {json.dumps(rewrite_data(json.loads(line[5:])))}" if line.startswith("data:") else line
            for line in route.fetch().text().split("\n")
        ]
        route.fulfill(body="\n".join(lines))

    page.route("**/events", rewrite_events)


def swipe_fingers(user, *strokes):
    """Move one finger along each of `strokes`, a pair of window points."""
    session = user.page.context.new_cdp_session(user.page)
    step_count = 8
    for step in range(step_count + 1):
        fraction = step / step_count
        points = [
            {"id": index, "x": x + (end_x - x) * fraction, "y": y + (end_y - y) * fraction}
            for index, ((x, y), (end_x, end_y)) in enumerate(strokes)
        ]
        event_type = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    # Lifting a moving finger starts a fling, and the next tap would only stop it.
    user.page.wait_for_timeout(200)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
