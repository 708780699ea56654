import json

import pytest

from tests.service.api.helpers import (
    BOX,
    BOX_TEXT,
    ManualWorker,
    assert_problem,
    iter_events,
    make_target,
    post_form,
    post_plan,
    upload_video,
)
from tests.worker.helpers import OWNER, submit_job
from tracker.rows import Row
from tracker.shapes import Box, State
from worker.errors import WorkerCrashedError
from worker.store.leases import Commit, Lease
from worker.store.records import Status, make_failure


def list_page_ids(cluster, path):
    """Return the ids on each page, following `next` from `path`."""
    pages = []
    kind = path.split("?")[0].removeprefix("/v1/")
    while path:
        page = cluster.client.get(path).json()
        pages.append([record["id"] for record in page[kind]])
        path = page["next"]
    return pages


def test_lists_are_newest_first_paged_and_filtered(idle, clip):
    videos = [upload_video(idle, clip) for _ in range(3)]
    a, b, c, d, e = (post_plan(idle, videos[0]).json()["id"] for _ in range(5))
    idle.client.post(f"/v1/jobs/{d}/cancel")
    assert list_page_ids(idle, "/v1/jobs?limit=2") == [[e, d], [c, b], [a]]
    assert list_page_ids(idle, "/v1/jobs?status=queued&limit=2") == [[e, c], [b, a]]
    assert list_page_ids(idle, "/v1/jobs?status=cancelled") == [[d]]
    assert list_page_ids(idle, "/v1/videos?limit=2") == [
        [videos[2]["id"], videos[1]["id"]],
        [videos[0]["id"]],
    ]


def test_cancel_keeps_rows_and_is_idempotent(idle, clip):
    job = post_form(idle, clip, box=BOX_TEXT).json()
    ManualWorker(idle).commit_rows(range(10), before=10)
    cancelled = idle.client.post(f"/v1/jobs/{job['id']}/cancel").json()
    assert (cancelled["status"], cancelled["summary"][0]["frames"]) == ("cancelled", 10)
    assert len(idle.get_rows(job)) == 10
    assert idle.client.post(f"/v1/jobs/{job['id']}/cancel").json() == cancelled


@pytest.mark.parametrize("first_read", ["job", "list", "events"])
@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_summary_of_an_interrupted_job_has_its_overlap_spans(idle, clip, ending, first_read):
    boxes = [Box(0, 0, 40, 40), Box(100, 0, 40, 40)]
    job = post_plan(idle, upload_video(idle, clip), [make_target((0, box)) for box in boxes]).json()
    path = f"/v1/jobs/{job['id']}"
    rows = [
        Row(frame, None, target, boxes[target if frame < 6 else 0], 20.0, 0.9, State.TRACKED)
        for frame in range(10)
        for target in (0, 1)
    ]
    lease = idle.run_coroutine(Lease.claim(idle.backend))
    idle.run_coroutine(lease.commit(Commit(rows=rows)))
    if ending == "cancelled":
        idle.run_coroutine(idle.backend.jobs.cancel(lease.job.owner, job["id"]))
    else:
        idle.run_coroutine(lease.release(make_failure(WorkerCrashedError()), is_crash=True))
    readers = {
        "job": lambda: idle.client.get(path).json(),
        "list": lambda: idle.client.get("/v1/jobs").json()["jobs"][0],
        "events": lambda: list(iter_events(idle.client.get(f"{path}/events")))[-1][2],
    }
    expected_spans = [{"start_frame": 6, "end_frame": 9, "reason": "target_overlap"}]
    for read_job in (readers[first_read], readers["job"]):
        ended = read_job()
        assert ended["status"] == ending
        assert [summary["review_spans"] for summary in ended["summary"]] == [expected_spans] * 2
    assert idle.run_coroutine(idle.backend.jobs.get(lease.job.owner, job["id"])).has_overlap_edges


def test_deleting_a_job_deletes_the_video_sent_with_it(idle, clip):
    job = post_form(idle, clip, box=BOX_TEXT).json()
    ManualWorker(idle).commit_rows(range(10), before=10)
    assert idle.client.delete(f"/v1/jobs/{job['id']}").status_code == 204
    assert_problem(idle.client.get(f"/v1/videos/{job['video']['id']}"), 404, "video_not_found")
    assert idle.list_files() == []


def test_video_sent_with_a_job_is_deleted_with_its_last_job(idle, clip):
    first = post_form(idle, clip, box=BOX_TEXT).json()
    second = post_plan(idle, first["video"]).json()
    video = f"/v1/videos/{first['video']['id']}"
    assert (first["video"]["sent_with_job"], second["video"]["sent_with_job"]) == (True, False)
    idle.client.delete(f"/v1/jobs/{first['id']}")
    assert_problem(idle.client.delete(video), 409, "video_in_use")
    idle.client.delete(f"/v1/jobs/{second['id']}")
    assert_problem(idle.client.get(video), 404, "video_not_found")
    assert idle.list_files() == []


def test_renaming_targets_keeps_rows_and_omitted_names_and_deletes_renderings(idle, clip):
    targets = [make_target((0, BOX.values()), label="old") | {"class": "car"}] * 2
    url = post_plan(idle, upload_video(idle, clip), targets, metadata={"a": 1}).headers["location"]
    request = {"targets": [{"label": "Zoë"}, {"class": None}]}
    assert_problem(idle.client.patch(url, json=request), 409, "job_not_ended")
    worker = ManualWorker(idle)
    worker.commit_rows(range(3), before=3, targets=(0, 1))
    worker.commit(status=Status.SUCCEEDED)
    idle.client.post(f"{url}/overlay")
    for invalid_targets in (
        [{}],
        [{}, {"label": "x" * 201}],
        [{}, {"keyframes": []}],
        [{}, {"label": "\ud800"}],
    ):
        response = idle.client.patch(url, content=json.dumps({"targets": invalid_targets}))
        assert_problem(response, 422, "invalid_request", "targets")
    idle.client.patch(url, json={"targets": [{"label": "old"}, {}]}).raise_for_status()
    assert idle.client.get(f"{url}/overlay/status").status_code == 200

    job = idle.client.patch(url, json=request).json()
    names = [(target["label"], target.get("class")) for target in job["plan"]["targets"]]
    assert names == [("Zoë", "car"), ("old", None)]
    assert (job["summary"][0]["label"], job["metadata"], idle.get_job(job)) == ("Zoë", {"a": 1}, job)
    assert idle.client.get(f"{url}/export?format=csv").text.count("Zoë") == 3
    assert list_page_ids(idle, "/v1/jobs?q=zoe") == [[job["id"]]]
    assert_problem(idle.client.get(f"{url}/overlay/status"), 404, "overlay_not_found")


def test_cascade_deletes_a_video_with_its_jobs_and_no_others(idle, clip):
    video = upload_video(idle, clip)
    for _ in range(3):
        post_plan(idle, video).raise_for_status()
    ManualWorker(idle).commit_rows(range(10), before=10)
    other_job = post_form(idle, clip, box=BOX_TEXT).json()
    url = f"/v1/videos/{video['id']}"
    assert_problem(idle.client.delete(f"{url}?cascade=false"), 409, "video_in_use", "cascade=true")
    assert idle.client.delete(f"{url}?cascade=true").status_code == 204
    assert_problem(idle.client.get(url), 404, "video_not_found")
    assert list_page_ids(idle, "/v1/jobs") == [[other_job["id"]]]
    assert len(idle.list_files()) == 3


@pytest.mark.parametrize(
    "call",
    [
        "GET /v1/jobs/none",
        "DELETE /v1/jobs/none",
        "POST /v1/jobs/none/cancel",
        "GET /v1/jobs/none/frames",
        "GET /v1/jobs/none/events",
        "GET /v1/jobs/none/export",
        "POST /v1/jobs/none/overlay",
        "GET /v1/jobs/none/overlay",
        "POST /v1/jobs/none/overlay/cancel",
        "GET /v1/jobs/none/dataset/status?format=coco",
        "GET /v1/videos/none",
        "DELETE /v1/videos/none",
        "GET /v1/videos/none/frames/0",
    ],
)
def test_an_unknown_id_is_404(idle, call):
    assert_problem(
        idle.client.request(*call.split()), 404, "job_not_found" if "jobs" in call else "video_not_found"
    )


def test_wrong_paths_methods_and_parameters_are_problems(idle):
    assert_problem(idle.client.get("/v1/job"), 404, "not_found", "/v1/job")
    assert_problem(idle.client.get("/..%2fcli.py"), 404, "not_found")
    assert_problem(response := idle.client.put("/v1/jobs"), 405, "method_not_allowed", "PUT")
    assert set(response.headers["allow"].split(", ")) >= {"GET", "POST"}
    assert_problem(idle.client.get("/v1/jobs?state=failed"), 422, "invalid_request", "'state'", "status")
    assert_problem(idle.client.get("/v1/jobs?status=failed&status=queued"), 422, "invalid_request", "twice")
    assert_problem(idle.client.get("/v1/jobs?status=done"), 422, "invalid_request", "'succeeded'")
    assert_problem(idle.client.get("/v1/jobs?limit=0"), 422, "invalid_request", "limit")


def test_filters_combine_and_page_by_cursor(idle, clip):
    harbour = upload_video(idle, clip, name="Harbour cafe\u0301.mp4")
    beach = upload_video(idle, clip, name="beach.mov")
    targets = [[make_target((0, BOX.values()), label=label)] for label in ("Red Car", "Straße", None)]
    a, b, c = (post_plan(idle, harbour, item).json()["id"] for item in targets)
    d = post_plan(idle, beach, [targets[2][0] | {"class": "car"}]).json()["id"]
    idle.client.post(f"/v1/jobs/{a}/cancel")
    for query, expected in {
        f"video_id={harbour['id']}&limit=2": [[c, b], [a]],
        f"video_id={harbour['id']}&status=queued": [[c, b]],
        "video_id=none": [[]],
        "q=CAR&limit=1": [[d], [a]],
        "q=car&status=cancelled": [[a]],
        f"q=car&video_id={beach['id']}": [[d]],
        "q=strasse": [[b]],
        "q=café": [[c, b, a]],
        "q=ch": [[d]],
        "q=.*": [[]],
        "q=": [[d, c, b, a]],
    }.items():
        assert list_page_ids(idle, f"/v1/jobs?{query}") == expected, query
    assert list_page_ids(idle, "/v1/videos?q=BEACH") == [[beach["id"]]]
    first = idle.client.get("/v1/jobs?limit=3").json()
    rest = idle.client.get("/v1/jobs", params={"cursor": first["next_cursor"]}).json()
    assert ([job["id"] for job in rest["jobs"]], rest["next_cursor"]) == ([a], None)


def test_job_with_missing_details_is_skipped_in_lists_and_can_be_deleted(idle, clip):
    video = upload_video(idle, clip)
    record = idle.run_coroutine(idle.backend.videos.get(OWNER, video["id"]))
    complete, damaged = (idle.run_coroutine(submit_job(idle.backend, record)).id for _ in range(2))
    (idle.data_dir / "files/jobs" / damaged / "details").unlink()
    assert list_page_ids(idle, "/v1/jobs") == [[complete]]
    assert_problem(idle.client.get(f"/v1/jobs/{damaged}"), 404, "file_missing")
    assert idle.client.delete(f"/v1/jobs/{damaged}").status_code == 204
