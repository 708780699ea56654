"""Pages, events and exports, of jobs whose commits the test controls."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.api.helpers import (
    BOX,
    WAIT_HEADERS,
    ManualWorker,
    assert_problem,
    iter_events,
    make_target,
    post_plan,
    upload_video,
)
from tests.worker.helpers import create_row
from worker.store.records import Failure, Status


@pytest.fixture
def job(idle, clip):
    """The URL of a queued job with two targets."""
    video = upload_video(idle, clip, name='<b>"my"\\ clip é.mp4')
    return post_plan(idle, video, [make_target((0, BOX.values()))] * 2).headers["location"]


def get_positions(page):
    return [(row["frame"], row["target"]) for row in page["frames"]]


def test_a_reader_of_a_running_job_never_skips_a_row(idle, job):
    def get(path):
        return idle.client.get(path).json()

    assert (page := get(f"{job}/frames"))["frames"] == []
    worker = ManualWorker(idle)
    worker.commit_rows([0, 1, 3], before=2, targets=(0, 1))
    assert get_positions(page := get(page["next"])) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert get_positions(page := get(page["next"])) == []
    assert get(f"{job}/frames?end_frame=1")["next"] is None
    worker.commit_rows([2], before=4, targets=(0, 1))
    worker.commit(status=Status.SUCCEEDED)
    assert get_positions(page := get(page["next"])) == [(2, 0), (2, 1), (3, 0), (3, 1)]
    assert page["next"] is page["next_cursor"] is None
    assert get_positions(get(f"{job}/frames?cursor=" + get(f"{job}/frames?limit=7")["next_cursor"])) == [
        (3, 1)
    ]


def test_a_page_can_wait_for_rows(idle, job):
    assert idle.client.get(f"{job}/frames", headers={"Prefer": "wait=0.1"}).json()["frames"] == []
    with ThreadPoolExecutor() as pool:
        long_poll = pool.submit(idle.client.get, f"{job}/frames", headers=WAIT_HEADERS)
        ManualWorker(idle).commit_rows([0], before=1, targets=(0, 1))
    assert get_positions(long_poll.result().json()) == [(0, 0), (0, 1)]


def test_any_paging_with_any_filter_gives_each_row_once(idle, job):
    worker = ManualWorker(idle)
    for first in (200, 0, 100):
        worker.commit_rows(range(first, first + 100), before=0, targets=(1, 0))
    worker.commit(status=Status.SUCCEEDED)
    frames = st.integers(0, 320)

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(
        st.fixed_dictionaries(
            {"limit": st.integers(31, 700)},
            optional={"start_frame": frames, "end_frame": frames, "target": st.integers(0, 1)},
        )
    )
    def check(query):
        pages = [idle.client.get(f"{job}/frames", params=query).json()]
        while pages[-1]["next"]:
            pages.append(idle.client.get(pages[-1]["next"]).json())
        expected_frames = range(query.get("start_frame", 0), min(query.get("end_frame", 299), 299) + 1)
        expected = [(n, t) for n in expected_frames for t in (0, 1) if query.get("target", t) == t]
        assert [position for page in pages for position in get_positions(page)] == expected
        assert all(len(page["frames"]) <= query["limit"] for page in pages)

    check()
    assert_problem(idle.client.get(f"{job}/frames?target=2"), 422, "invalid_request", "0 to 1")


def test_events_are_sent_as_the_job_changes(idle, job):
    with idle.client.stream("GET", f"{job}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        stream = iter_events(response)

        def next_of(kind):
            return next(data for name, _, data in stream if name == kind)

        assert next_of("status")["status"] == "queued"
        worker = ManualWorker(idle)
        assert next_of("status")["status"] == "running"
        worker.commit_rows([5, 6], before=0)
        assert get_positions(next_of("rows")) == [(5, 0), (6, 0)]
        assert next_of("progress")["frames_done"] == 7
        worker.commit(status=Status.SUCCEEDED)
        assert [(name, data["status"]) for name, _, data in stream] == [("status", "succeeded")]


def test_events_resume_after_the_last_id(idle, job):
    worker = ManualWorker(idle)
    for frame in (2, 0, 1):
        worker.commit_rows([frame], before=0)
    worker.commit(status=Status.SUCCEEDED)
    complete = list(iter_events(idle.client.get(f"{job}/events")))
    assert [name for name, _, _ in complete] == ["rows", "rows", "rows", "progress", "status"]
    for seen in range(3):
        resumed = idle.client.get(f"{job}/events", headers={"Last-Event-ID": complete[seen][1]})
        assert list(iter_events(resumed)) == complete[seen + 1 :]
    assert idle.client.get(f"{job}/events", headers={"Last-Event-ID": complete[-1][1]}).status_code == 204


def test_head_starts_no_stream(idle, job):
    assert idle.client.head(f"{job}/events").headers["content-type"].startswith("text/event-stream")
    assert idle.client.get(job).status_code == 200


def test_events_end_when_the_job_is_deleted(idle, job):
    with idle.client.stream("GET", f"{job}/events") as response:
        stream = iter_events(response)
        next(stream)
        idle.client.delete(job)
        assert [name for name, _, _ in stream] == ["progress"]


def test_disconnected_streams_release_their_resources(idle, job):
    def listen(_):
        with idle.client.stream("GET", f"{job}/events"):
            pass

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(listen, range(200)))
    assert idle.client.get(job).status_code == 200


def test_an_export_waits_for_the_end_and_is_named_safely(idle, job):
    worker = ManualWorker(idle)
    worker.commit_rows(range(3), before=3, targets=(0, 1))
    assert_problem(early := idle.client.get(f"{job}/export?format=csv"), 409, "job_not_ended", "running")
    assert "retry-after" in early.headers
    with ThreadPoolExecutor() as pool:
        long_poll = pool.submit(idle.client.get, f"{job}/export?format=csv", headers=WAIT_HEADERS)
        worker.commit(status=Status.SUCCEEDED)
    assert len(long_poll.result().text.splitlines()) == 7
    stem = job.rpartition("/")[2][:8]
    assert long_poll.result().headers["content-disposition"] == (
        f"attachment; filename=\"clip-_-{stem}.csv\"; filename*=UTF-8''clip-%C3%A9-{stem}.csv"
    )
    assert_problem(idle.client.get(f"{job}/export?format=xlsx"), 422, "invalid_request", "'label-studio'")
    assert_problem(idle.client.get(f"{job}/export?format=otb"), 422, "invalid_export", "one target")


def test_overlay_lifecycle_ranges_and_etags(idle, job):
    get = idle.client.get
    post = idle.client.post
    overlay = f"{job}/overlay"
    assert_problem(post(overlay), 409, "job_not_ended")
    ManualWorker(idle).commit(status=Status.SUCCEEDED)
    assert_problem(get(overlay), 404, "overlay_not_found", "POST")
    requested = post(overlay)
    assert (requested.status_code, get(requested.headers["location"]).json()["status"]) == (202, "queued")
    assert_problem(get(overlay), 409, "overlay_not_ready")
    ManualWorker(idle).commit(status=Status.FAILED, failure=Failure(code="storage_full", detail="No room."))
    assert_problem(get(overlay), 409, "overlay_failed", "No room.")

    assert post(overlay).status_code == 202
    content = bytes(range(256)) * 10_000
    ManualWorker(idle).commit_rendering(content)
    assert (post(overlay).status_code, post(overlay).json()["url"]) == (200, overlay)
    assert (get(overlay).content, get(overlay).headers["accept-ranges"]) == (content, "bytes")
    for requested, first, last in [
        ("5-9", 5, 9),
        ("7-", 7, 2559999),
        ("-4", 2559996, 2559999),
        ("1-9999999", 1, 2559999),
    ]:
        part = get(overlay, headers={"Range": f"bytes={requested}"})
        assert (part.status_code, part.headers["content-range"]) == (206, f"bytes {first}-{last}/2560000")
        assert part.content == content[first : last + 1]
    for headers in (
        {"Range": "bytes=9-5"},
        {"Range": "bytes=0-1,5-6"},
        {"Range": "bytes=0-1", "If-Range": '"x"'},
    ):
        assert get(overlay, headers=headers).content == content
    unchanged = get(overlay, headers={"If-None-Match": f'"x", {get(overlay).headers["etag"]}'})
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    assert get(overlay, headers={"If-None-Match": '"x"'}).content == content
    assert_problem(past := get(overlay, headers={"Range": "bytes=2560000-"}), 416, "range_not_satisfiable")
    assert past.headers["content-range"] == "bytes */2560000"


def test_one_targets_export_is_named_after_it(idle, clip):
    targets = [make_target((0, BOX.values()), label=label) for label in (None, "red/car")]
    job = post_plan(idle, upload_video(idle, clip), targets).json()
    ManualWorker(idle).commit(status=Status.SUCCEEDED)
    for number, expected_suffix in enumerate(("target-1.otb.txt", "target-2-red-car.otb.txt")):
        response = idle.client.get(f"/v1/jobs/{job['id']}/export?format=otb&target={number}")
        assert f'"clip-{job["id"][:8]}-{expected_suffix}"' in response.headers["content-disposition"]


@pytest.mark.slow
def test_export_of_a_deleted_job_aborts_without_logging_an_error(idle, job):
    worker = ManualWorker(idle)
    for first in range(0, 100_000, 5000):
        worker.commit_rows(range(first, first + 5000), before=0, targets=(0, 1))
    worker.commit(status=Status.SUCCEEDED)
    with idle.client.stream("GET", f"{job}/export") as response:
        idle.client.delete(job).raise_for_status()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert "Traceback" not in idle.api.read_output()


def test_summary_lists_review_spans(idle, job):
    rows = [
        create_row(frame, 1)._replace(confidence=0.3 if frame in (4, 5, 8, 30) else 1) for frame in range(40)
    ]
    worker = ManualWorker(idle)
    worker.commit(rows=rows[5:])
    worker.commit(rows=rows[:5], status=Status.SUCCEEDED)
    spans = [
        {"start_frame": 4, "end_frame": 8, "reason": "low_confidence"},
        {"start_frame": 30, "end_frame": 30, "reason": "low_confidence"},
    ]
    assert [item["review_spans"] for item in idle.client.get(job).json()["summary"]] == [[], spans]


@pytest.mark.slow
def test_abandoned_large_exports_release_their_quota(idle, clip):
    targets = [
        make_target(
            *((frame, [value + 1 / 3 for value in BOX.values()]) for frame in range(60)), label="x" * 200
        )
    ] * 3
    job = post_plan(idle, upload_video(idle, clip), targets, metadata={"a": "x" * 16_000})
    worker = ManualWorker(idle)
    worker.commit_rows(range(60_000), before=0, targets=(0, 1, 2))
    worker.commit(status=Status.SUCCEEDED)
    assert (idle.data_dir / "files/jobs" / job.json()["id"] / "details").stat().st_size > 2**15
    for _ in range(4):
        with idle.client.stream("GET", f"{job.headers['location']}/export") as response:
            assert response.status_code == 200
