"""`video_url` and `webhook_url`, against servers on loopback that the tests start."""

import json
import socket

import pytest
from standardwebhooks.webhooks import Webhook

from service.replies import WebhookEvent
from tests.service.api.helpers import BOX, BOX_TEXT, WAIT_HEADERS, assert_problem, make_target, post_form
from tests.service.api.remote_server import WEBHOOK_SECRET, get_outbound_settings, run_remote_server
from tests.services import Cluster, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def allowed_server(clip):
    with run_remote_server(clip) as server:
        yield server


@pytest.fixture(scope="module")
def outbound_service(tmp_path_factory, allowed_server):
    with Cluster(tmp_path_factory.mktemp("connected"), **get_outbound_settings(allowed_server)) as cluster:
        yield cluster.start()


def test_video_url_works_for_jobs_and_videos(outbound_service, allowed_server):
    url = f"http://{allowed_server.host}/go/{allowed_server.host}/my%20clip.mp4?signature=1"
    post = outbound_service.client.post
    video = post("/v1/videos", json={"video_url": url}).json()
    assert (video["name"], video["frame_count"]) == ("my clip.mp4", 60)
    by_json = post(
        "/v1/jobs", json={"video_url": url, "targets": [make_target((0, BOX.values()))]}, headers=WAIT_HEADERS
    )
    by_form = post_form(outbound_service, b"", name="", video_url=url, box=BOX_TEXT, headers=WAIT_HEADERS)
    assert len(outbound_service.get_rows(by_json.json())) == 60
    assert outbound_service.get_rows(by_json.json()) == outbound_service.get_rows(by_form.json())


def test_only_listed_hosts_are_reached(outbound_service, idle, allowed_server, clip):
    def fetch(cluster, url):
        return cluster.client.post("/v1/videos", json={"video_url": url})

    before = outbound_service.list_files()
    with run_remote_server(clip) as unlisted_server:
        for url in (
            f"http://{unlisted_server.host}/a.mp4",
            f"http://{allowed_server.host}/go/{unlisted_server.host}/a.mp4",
        ):
            assert_problem(fetch(outbound_service, url), 422, "host_not_allowed", unlisted_server.host)
        assert_problem(
            fetch(idle, f"http://{unlisted_server.host}/a.mp4"), 422, "host_not_allowed", "VIDEO_URL_HOSTS"
        )
        assert unlisted_server.requests == []
    assert_problem(fetch(outbound_service, clip.as_uri()), 422, "host_not_allowed", "http://")
    assert_problem(
        fetch(outbound_service, f"http://{allowed_server.host}/gone"), 422, "download_failed", "404"
    )
    assert outbound_service.list_files() == before


def test_a_webhook_carries_the_job_and_is_signed(outbound_service, allowed_server, clip):
    job = post_form(
        outbound_service,
        clip,
        box=BOX_TEXT,
        webhook_url=f"http://{allowed_server.host}/hook",
        metadata='{"order": 17}',
    ).json()
    assert job["webhook"]["status"] == "pending"
    job = wait_until(
        lambda: (
            (current_job := outbound_service.get_job(job))["webhook"]["status"] == "delivered" and current_job
        )
    )
    message = Webhook(WEBHOOK_SECRET).verify(*allowed_server.requests[-1])
    assert WebhookEvent.model_validate(message, extra="forbid").data.metadata == {"order": 17}
    assert message["type"] == "job.succeeded"
    assert message["data"] | {"webhook": None} == job | {"webhook": None}


def test_a_redirects_body_is_never_read(outbound_service, allowed_server):
    response = outbound_service.client.post(
        "/v1/videos", json={"video_url": f"http://{allowed_server.host}/endless-redirect"}
    )
    assert response.json()["frame_count"] == 60


def test_download_stops_when_the_client_disconnects(outbound_service, allowed_server):
    before = outbound_service.list_files()
    body = json.dumps({"video_url": f"http://{allowed_server.host}/endless"})
    head = f"POST /v1/videos HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", outbound_service.settings["port"])) as connection:
        connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        wait_until(lambda: "/endless" in allowed_server.requests)
        allowed_server.requests.clear()
    wait_until(lambda: "disconnected" in allowed_server.requests and outbound_service.list_files() == before)


@pytest.mark.parametrize(
    ("kind", "fields"), [("jobs", {"targets": [make_target((0, BOX.values()))]}), ("videos", {})]
)
def test_idempotent_retry_accepts_an_expired_or_different_url_of_the_same_video(
    outbound_service, allowed_server, kind, fields
):
    def post(signature, **more):
        request = (
            fields | {"video_url": f"http://{allowed_server.host}/{kind}.mp4?signature={signature}"} | more
        )
        return outbound_service.client.post(f"/v1/{kind}", json=request, headers={"Idempotency-Key": "k"})

    first = post("old").json()
    allowed_server.expired_paths.append(f"/{kind}.mp4?signature=old")
    assert post("old").json()["id"] == post("new").json()["id"] == first["id"]
    if fields:
        assert_problem(post("new", profile="paper"), 422, "idempotency_key_reused")
