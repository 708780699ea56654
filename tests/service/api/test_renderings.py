"""Blurs, crops and data sets over HTTP. What they look like is tested with the renderers."""

import io
import zipfile
from urllib.parse import parse_qsl

import av
import pytest

from tests import footage
from tests.deep_model import needs_model
from tests.service.api.helpers import (
    BOX,
    WAIT_HEADERS,
    ManualWorker,
    assert_problem,
    make_target,
    post_plan,
    run_job,
    upload_video,
)
from worker.store.records import Status


@pytest.fixture(scope="module")
def job(service, video):
    """The URL of a job whose target is "not here" on frames 40 to 59."""
    keyframes = [{"box": footage.make_moving_scene().boxes[0]._asdict()}, {"frame": 40, "box": None}]
    return f"/v1/jobs/{run_job(service, video, [{'class': 'tile', 'keyframes': keyframes}])['id']}"


def test_not_here_gives_rows_with_no_box(service, job):
    rows = service.client.get(f"{job}/frames?start_frame=39").json()["frames"]
    assert rows[0]["box"]
    assert [(row["box"], row["state"], row["occluded"]) for row in rows[1:]] == [(None, "absent", True)] * 20


def test_bounded_absent_range_is_returned_in_the_plan_and_reported_by_the_blur(service, video):
    keyframes = [{"frame": 0, "box": BOX}, {"frame": 20, "box": None, "end_frame": 29}]
    job = run_job(service, video, [{"keyframes": keyframes}])
    assert job["plan"]["targets"][0]["keyframes"] == keyframes
    assert [row["frame"] for row in service.get_rows(job) if row["state"] == "absent"] == [*range(20, 30)]
    status = service.client.post(f"/v1/jobs/{job['id']}/overlay?style=blur", headers=WAIT_HEADERS).json()
    assert status["unblurred_spans"] == [{"target": 0, "start_frame": 20, "end_frame": 29}]
    span_lengths = [span["end_frame"] - span["start_frame"] + 1 for span in status["fully_blurred_spans"]]
    assert sum(span_lengths) == status["frames_fully_blurred"]


@pytest.mark.parametrize(
    ("query", "expected_suffix", "fully_blurred"),
    [("style=blur", "-blur.mp4", 0), ("style=crop&padding=0.1&target=0", "-crop-target-1.mp4", None)],
)
def test_each_style_is_a_separate_rendering(service, job, query, expected_suffix, fully_blurred):
    response = service.client.post(f"{job}/overlay?{query}", headers=WAIT_HEADERS)
    status = response.json()
    assert (status["status"], status["frames_fully_blurred"], status["images"]) == (
        "succeeded",
        fully_blurred,
        None,
    )
    absent_span = {"target": 0, "start_frame": 40, "end_frame": 59}
    expected_spans = ([], [absent_span]) if "blur" in query else (None, None)
    assert (status["fully_blurred_spans"], status["unblurred_spans"]) == expected_spans
    assert status["progress"] == {"frames_done": 60, "frames_total": 60}
    assert service.client.get(response.headers["location"]).json() == status
    file = service.client.get(status["url"])
    assert file.headers["content-disposition"].endswith(expected_suffix)
    with av.open(io.BytesIO(file.content)) as container:
        widths = [frame.width for frame in container.decode(video=0)]
    assert (len(widths), widths[0] < 320) == (60, "crop" in query)
    assert_problem(service.client.get(f"{job}/overlay"), 404, "overlay_not_found")


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_dataset_status_reports_image_counts(service, job, format):
    status = service.client.post(f"{job}/dataset?format={format}&every=10", headers=WAIT_HEADERS).json()
    file = service.client.get(status["url"])
    assert (file.headers["content-type"], file.headers["content-disposition"][:10]) == (
        "application/zip",
        "attachment",
    )
    names = zipfile.ZipFile(io.BytesIO(file.content)).namelist()
    assert (
        0 < sum(name.endswith(".jpg") for name in names) == status["images"] == 6 - status["frames_left_out"]
    )


@pytest.mark.parametrize(
    ("call", "code", "expected_word"),
    [
        ("overlay?style=sepia", "invalid_request", "'blur'"),
        ("overlay?colour=red", "invalid_request", "style"),
        ("overlay?style=blur&padding=-1", "invalid_request", "padding"),
        ("overlay?style=blur&padding=nan", "invalid_request", "padding"),
        ("overlay?padding=1", "invalid_export", "blur and crop"),
        ("overlay?style=crop", "invalid_export", "0 to 1"),
        ("overlay?style=crop&target=2", "invalid_export", "0 to 1"),
        ("overlay?style=blur", "invalid_export", "frames 0 to 9"),
        ("overlay?style=crop&target=0&target=1", "invalid_export", "one target"),
        ("overlay?style=blur&target=0&target=2", "invalid_export", "0 to 1"),
        ("overlay?style=blur&target=-1", "invalid_request", "target"),
        ("overlay?style=blur&fill=blur&fill=solid", "invalid_request", "twice"),
        ("overlay?style=blur&shape=star", "invalid_request", "'ellipse'"),
        ("overlay?style=blur&audio=maybe", "invalid_request", "audio"),
        ("overlay?fill=solid", "invalid_export", "only to blur"),
        ("overlay?style=crop&target=0&aspect=16/9", "invalid_request", "aspect"),
        ("overlay?style=crop&target=0&aspect=0:9", "invalid_export", "aspect"),
        ("overlay?style=crop&target=0&height=1081", "invalid_request", "height"),
        ("dataset", "invalid_request", "format"),
        ("dataset?format=yolo&every=0", "invalid_request", "every"),
    ],
)
def test_bad_options_are_rejected_before_any_work(idle, clip, call, code, expected_word):
    targets = [make_target((frame, BOX.values())) for frame in (0, 10)]
    job = post_plan(idle, upload_video(idle, clip), targets).headers["location"]
    ManualWorker(idle).commit(status=Status.SUCCEEDED)
    assert_problem(idle.client.post(f"{job}/{call}"), 422, code, expected_word)
    assert "keepsight_queue_depth 0.0" in idle.client.get("/metrics").text


@pytest.mark.parametrize(
    "query",
    [
        "style=blur&target=0&target=2&shape=ellipse&fill=mosaic&audio=false",
        "style=crop&target=1&aspect=9:16&height=96",
    ],
)
def test_status_and_file_urls_keep_every_option(idle, clip, query):
    job = post_plan(idle, upload_video(idle, clip), [make_target((0, BOX.values()))] * 3).headers["location"]
    ManualWorker(idle).commit(status=Status.SUCCEEDED)
    status_url = idle.client.post(f"{job}/overlay?{query}").raise_for_status().headers["location"]
    ManualWorker(idle).commit_rendering(b"video")
    file_url = idle.client.get(status_url).json()["url"]
    assert sorted(parse_qsl(file_url.partition("?")[2].lower())) == sorted(parse_qsl(query))
    assert idle.client.get(file_url).content == b"video"


def test_options_in_a_body_are_not_ignored(idle, clip):
    job = post_plan(idle, upload_video(idle, clip)).headers["location"]
    ManualWorker(idle).commit(status=Status.SUCCEEDED)
    assert_problem(
        idle.client.post(f"{job}/overlay", json={"style": "blur"}), 422, "invalid_request", "query"
    )
    assert idle.client.post(f"{job}/overlay", json={}).status_code == 202


def test_a_job_that_stopped_early_cannot_be_blurred(idle, clip):
    job = post_plan(idle, upload_video(idle, clip)).headers["location"]
    ManualWorker(idle).commit_rows(range(25), before=25)
    idle.client.post(f"{job}/cancel")
    assert_problem(idle.client.post(f"{job}/overlay?style=blur"), 422, "invalid_export", "25 to 59")


def test_cancelled_rendering_can_be_requeued_and_is_deleted_with_its_job(idle, clip):
    job = post_plan(idle, video := upload_video(idle, clip)).headers["location"]
    ManualWorker(idle).commit(status=Status.SUCCEEDED)
    post = idle.client.post
    query = "?format=yolo"
    assert_problem(post(f"{job}/dataset/cancel{query}"), 404, "overlay_not_found")
    post(f"{job}/dataset{query}")
    assert post(f"{job}/dataset/cancel{query}").json()["status"] == "cancelled"
    assert_problem(idle.client.get(f"{job}/dataset{query}"), 409, "overlay_failed", "cancelled")
    assert post(f"{job}/dataset{query}").json()["status"] == "queued"
    post(f"{job}/overlay")
    ManualWorker(idle).commit_rendering(b"zip")
    assert post(f"{job}/dataset/cancel{query}").json()["status"] == "succeeded"
    idle.client.delete(job)
    assert [file.stem for file in idle.list_files()] == [video["id"]] * 2
    assert "keepsight_queue_depth 0.0" in idle.client.get("/metrics").text


@needs_model
@pytest.mark.slow
def test_dataset_with_masks_has_polygons(service, job):
    status = service.client.post(
        f"{job}/dataset?format=yolo&every=100&masks=true", headers=WAIT_HEADERS
    ).json()
    with zipfile.ZipFile(io.BytesIO(service.client.get(status["url"]).content)) as archive:
        (name,) = (name for name in archive.namelist() if name.startswith("labels/"))
        assert len(archive.read(name).split()) >= 1 + 2 * 4
