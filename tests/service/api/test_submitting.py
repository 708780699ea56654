import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.api.helpers import (
    BOX,
    BOX_TEXT,
    WAIT_HEADERS,
    ManualWorker,
    assert_problem,
    make_file_part_header,
    make_target,
    open_partial_upload,
    post_form,
    post_plan,
    read_problem,
    upload_video,
)
from tests.services import wait_until
from worker.store.records import Status

JSON_HEADERS = {"Content-Type": "application/json"}


def test_one_call_queues_a_job(idle, clip):
    response = post_form(idle, clip, box=BOX_TEXT, frame=3, label="car", profile="paper", direction="both")
    job = response.json()
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/jobs/{job['id']}")
    assert (job["status"], job["profile"], job["started_at"], job["error"]) == ("queued", "paper", None, None)
    assert job["video"].items() >= {"width": 320, "height": 240, "fps": 30, "name": "clip.mp4"}.items()
    assert job["plan"]["targets"] == [make_target((3, BOX.values()), label="car")]
    assert idle.get_job(job) == job


@pytest.mark.parametrize(
    "box_text", ["40 60 48 40", "[40, 60, 48, 40]", "(40,60,48,40)", "\ufeff40,60,48,40\r\n"]
)
def test_box_text_formats_are_accepted(idle, clip, box_text):
    assert post_form(idle, clip, box=box_text).json()["plan"]["targets"][0]["keyframes"][0]["box"] == BOX


def test_fields_may_follow_the_file_and_blank_ones_are_left_out(idle, clip):
    parts = [("video", clip.read_bytes()), ("end_frame", (None, "")), ("box", (None, BOX_TEXT))]
    plan = idle.client.post("/v1/jobs", files=parts).json()["plan"]
    assert (plan["targets"], plan["end_frame"]) == ([make_target((0, BOX.values()))], None)


def test_a_form_may_name_an_uploaded_video_and_hold_several_targets(idle, clip):
    video = upload_video(idle, clip)
    targets = [make_target((0, BOX.values())), make_target((5, (1, 2, 30, 40)), label="é")]
    parts = {"video_id": (None, video["id"]), "targets": (None, json.dumps(targets))}
    job = idle.client.post("/v1/jobs", files=parts).json()
    assert (job["video"]["id"], job["plan"]["targets"]) == (video["id"], targets)


def test_a_jobs_plan_is_a_request_for_the_same_job(idle, clip):
    first = post_form(idle, clip, box="1.25,2.5,30.125,40", frame=7, end_frame=20, hindsight="false").json()
    assert post_plan(idle, first["video"], **first["plan"]).json()["plan"] == first["plan"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_encodings_are_accepted(idle, clip, encoding):
    request = {
        "video_id": upload_video(idle, clip)["id"],
        "targets": [make_target((0, BOX.values()), label="Bär")],
    }
    body = json.dumps(request, ensure_ascii=False, indent=2).replace("\n", "\r\n").encode(encoding)
    assert (
        idle.client.post("/v1/jobs", content=body, headers=JSON_HEADERS).json()["plan"]["targets"]
        == request["targets"]
    )


@pytest.mark.parametrize(
    ("fields", "code", "expected_word"),
    [
        ({}, "invalid_request", "`box` is missing"),
        ({"box": "1,2,3"}, "invalid_box", "four numbers"),
        ({"box": "1,2,0,4"}, "invalid_box", "positive"),
        ({"box": "1,2,-30,40"}, "invalid_box", "positive"),
        ({"box": "nan,2,30,40"}, "invalid_box", "finite"),
        ({"box": "1,2,1e30,40"}, "invalid_box", "finite"),
        ({"box": "400,10,50,50"}, "invalid_box", "320 x 240"),
        ({"box": BOX_TEXT, "frame": 60}, "frame_out_of_range", "0 to 59"),
        ({"box": BOX_TEXT, "frame": -1}, "invalid_request", "frame"),
        ({"box": BOX_TEXT, "frame": 9, "end_frame": 5}, "invalid_plan", "end_frame"),
        ({"box": BOX_TEXT, "profile": "fast"}, "invalid_request", "'accurate'"),
        ({"box": BOX_TEXT, "profle": "paper"}, "invalid_request", "'profle'"),
        ({"box": [BOX_TEXT, BOX_TEXT]}, "invalid_request", "twice"),
        ({"box": BOX_TEXT, "targets": "[]"}, "invalid_request", "not both"),
        ({"box": BOX_TEXT, "video_id": "abc"}, "invalid_request", "exactly one"),
        ({"box": BOX_TEXT, "webhook_url": "http://127.0.0.1:1/"}, "host_not_allowed", "WEBHOOK_HOSTS"),
    ],
)
def test_a_bad_form_is_rejected_and_leaves_nothing(idle, clip, fields, code, expected_word):
    assert_problem(post_form(idle, clip, **fields), 422, code, expected_word)
    assert idle.list_files() == []
    assert idle.client.get("/v1/jobs").json() == {"jobs": [], "next": None, "next_cursor": None}


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "empty_video"),
        (b"hello" * 999, "unreadable_video"),
        (b"ffconcat version 1.0\n", "unreadable_video"),
    ],
)
def test_non_video_file_is_rejected(idle, content, code):
    assert_problem(post_form(idle, content, box=BOX_TEXT), 422, code)
    assert idle.list_files() == []


def test_a_file_name_sent_in_place_of_the_file_gets_a_hint(idle):
    response = idle.client.post("/v1/jobs", files={"video": (None, "clip.mp4"), "box": (None, BOX_TEXT)})
    assert_problem(response, 422, "unreadable_video", "@")


@pytest.mark.parametrize(
    ("change", "code", "expected_word"),
    [
        ({"targets": []}, "invalid_request", "targets"),
        ({"colour": "red"}, "invalid_request", "colour: There is no such field"),
        ({"targets": [{"keyframes": [{"box": [1, 2, 3, 4]}]}]}, "invalid_box", "targets[0].keyframes[0].box"),
        ({"targets": [make_target((0, (float("nan"), 1, 9, 9)))]}, "invalid_box", "finite"),
        ({"targets": [make_target((0, BOX.values()), label="\ud800")]}, "invalid_request", "label"),
        ({"\ud800": 1}, "invalid_request", "unicode"),
        ({"targets": [make_target((0, BOX.values()))] * 4}, "too_many_targets", "KEEPSIGHT_MAX_TARGETS"),
        (
            {"profile": "deep", "targets": [make_target((0, BOX.values()))] * 3},
            "too_many_targets",
            "MAX_DEEP",
        ),
        ({"start_frame": 5}, "invalid_plan", "start_frame"),
        ({"video_id": None}, "invalid_request", "exactly one"),
    ],
)
def test_bad_json_fields_are_rejected(idle, clip, change, code, expected_word):
    request = {
        "video_id": upload_video(idle, clip)["id"],
        "targets": [make_target((0, BOX.values()))],
    } | change
    assert_problem(
        idle.client.post("/v1/jobs", content=json.dumps(request), headers=JSON_HEADERS),
        422,
        code,
        expected_word,
    )


def test_malformed_bodies_are_rejected(idle):
    post = idle.client.post
    assert_problem(
        post("/v1/jobs", content=b'{"video_id": ', headers=JSON_HEADERS),
        400,
        "malformed_request",
        "column 14",
    )
    assert_problem(post("/v1/jobs", content=b"[" * 100_000, headers=JSON_HEADERS), 400, "malformed_request")
    assert_problem(
        post("/v1/jobs", content=b'{"a": 1, "a": 2}', headers=JSON_HEADERS), 422, "invalid_request", "twice"
    )
    assert_problem(post("/v1/jobs", json=dict.fromkeys(range(9999))), 422, "invalid_request", "9999 fields")
    assert_problem(post("/v1/jobs", json=[]), 422, "invalid_request", "JSON object")
    assert_problem(post("/v1/jobs", data={"box": BOX_TEXT}), 415, "unsupported_media_type", "curl -F")
    for boundary in ("", "; boundary=cut"):
        headers = {"Content-Type": f"multipart/form-data{boundary}"}
        assert_problem(
            post("/v1/jobs", content=make_file_part_header() + b"abc", headers=headers),
            400,
            "malformed_request",
        )
    assert idle.list_files() == []


@pytest.mark.parametrize("targets", [[0] * 1000, [{"keyframes": [0] * 1000}]])
def test_a_long_bad_list_is_rejected_at_its_first_entry(idle, targets):
    """Describing each entry of 8 MiB of them would take gigabytes."""
    response = idle.client.post("/v1/jobs", json={"video_id": "any", "targets": targets})
    assert_problem(response, 422, "invalid_request", "[0]")
    assert "[1]" not in response.text


def test_a_bad_field_is_rejected_before_the_file_arrives(idle):
    box = b'--cut\r\nContent-Disposition: form-data; name="box"\r\n\r\n1,2\r\n'
    with open_partial_upload(idle, box + make_file_part_header(), 2**24, "/v1/jobs") as connection:
        assert read_problem(connection)["code"] == "invalid_box"


def test_an_abandoned_upload_leaves_no_file(idle):
    with open_partial_upload(idle, make_file_part_header() + bytes(20 * 2**20), 30 * 2**20):
        wait_until(idle.list_files)
    wait_until(lambda: not idle.list_files())


def test_long_poll_returns_202_on_timeout_and_200_when_the_job_ends(idle, clip):
    late = post_form(idle, clip, box=BOX_TEXT, headers={"Prefer": "respond-async, wait=0.2"})
    assert (late.status_code, late.json()["status"]) == (202, "queued")
    idle.client.delete(late.headers["location"])
    with ThreadPoolExecutor() as pool:
        long_poll = pool.submit(post_form, idle, clip, box=BOX_TEXT, headers=WAIT_HEADERS)
        wait_until(lambda: idle.client.get("/v1/jobs").json()["jobs"])
        ManualWorker(idle).commit(status=Status.SUCCEEDED)
    assert (long_poll.result().status_code, long_poll.result().json()["status"]) == (200, "succeeded")


@pytest.mark.parametrize(("kind", "fields"), [("jobs", {"box": BOX_TEXT}), ("videos", {})])
def test_concurrent_retries_create_one_record_and_one_file(idle, clip, kind, fields):
    def post(_):
        return post_form(idle, clip, f"/v1/{kind}", headers={"Idempotency-Key": "k"}, **fields)

    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(post, range(12)))
    [record] = idle.client.get(f"/v1/{kind}").json()[kind]
    assert [response.json() for response in responses] == [record] * 12
    assert len(idle.list_files()) == {"jobs": 3, "videos": 2}[kind]


def test_idempotency_fingerprint_covers_content_and_parsed_fields(idle, clip):
    key = {"Idempotency-Key": "k"}
    first = post_form(idle, clip, box=BOX_TEXT, headers=key).json()
    again = post_form(idle, clip, name="other.bin", box="[40.0 60 48 40]", profile="standard", headers=key)
    assert again.json() == first
    assert_problem(post_form(idle, clip, box="41,60,48,40", headers=key), 422, "idempotency_key_reused")
    assert_problem(
        post_form(idle, clip.read_bytes() + b"\0", box=BOX_TEXT, headers=key), 422, "idempotency_key_reused"
    )
    idle.client.delete(f"/v1/jobs/{first['id']}")
    assert post_form(idle, clip, box="41,60,48,40", headers=key).json()["id"] != first["id"]


def test_idempotency_fingerprint_covers_video_id(idle, clip):
    key = {"Idempotency-Key": "k"}
    one = upload_video(idle, clip)
    other = upload_video(idle, clip)
    assert post_plan(idle, one, headers=key).json() == post_plan(idle, one, headers=key).json()
    assert_problem(post_plan(idle, other, headers=key), 422, "idempotency_key_reused")


def test_time_class_and_null_box_round_trip_through_the_plan(idle, clip):
    by_form = post_form(idle, clip, box=BOX_TEXT, time=0.5, **{"class": "car"}).json()
    keyframe = {"frame": 15, "time": 0.5, "box": BOX}
    assert by_form["plan"]["targets"] == [{"label": None, "class": "car", "keyframes": [keyframe]}]
    targets = [{"class": "car", "keyframes": [{"time": 1, "box": None}, {"time": 0.5, "box": BOX}]}]
    plan = post_plan(idle, by_form["video"], targets).json()["plan"]
    assert plan["targets"][0]["keyframes"] == [keyframe, {"frame": 30, "time": 1, "box": None}]
    assert post_plan(idle, by_form["video"], **plan).json()["plan"] == plan
    assert post_form(idle, clip, targets=json.dumps(targets)).json()["plan"] == plan
    assert_problem(post_form(idle, clip, box=BOX_TEXT, time=9), 422, "frame_out_of_range", "9")
    assert_problem(post_form(idle, clip, box=BOX_TEXT, time=1, frame=2), 422, "invalid_plan", "frame 30")


def test_metadata_round_trips_and_is_fingerprinted(idle, clip):
    metadata = {"order": 2**70, "price": 0.1, "who": ["Zoë\n", None], "deep": {"er": True}}
    key = {"Idempotency-Key": "k"}
    by_form = post_form(idle, clip, box=BOX_TEXT, metadata=json.dumps(metadata)).json()
    by_json = post_plan(idle, by_form["video"], metadata=metadata, headers=key).json()
    assert [job["metadata"] for job in idle.client.get("/v1/jobs").json()["jobs"]] == [metadata] * 2
    reordered = dict(reversed(metadata.items()))
    assert post_plan(idle, by_form["video"], metadata=reordered, headers=key).json() == by_json
    assert_problem(
        post_plan(idle, by_form["video"], metadata={"order": 1}, headers=key), 422, "idempotency_key_reused"
    )
    assert post_plan(idle, by_form["video"]).json()["metadata"] == {}


@pytest.mark.parametrize(
    ("text", "status", "expected_word"),
    [
        ("[1]", 422, "metadata"),
        ("{order: 1}", 400, "metadata"),
        ('{"a": NaN}', 422, "NaN"),
        ('{"a": "\\ud800"}', 422, "Unicode"),
        (json.dumps({"a": "x" * 20_000}), 422, "limit"),
        ('{"a": ' + "[" * 220 + "]" * 220 + "}", 422, "nested"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_metadata_is_rejected(idle, clip, text, status, expected_word):
    code = "malformed_request" if status == 400 else "invalid_request"
    assert_problem(post_form(idle, clip, box=BOX_TEXT, metadata=text), status, code, expected_word)
