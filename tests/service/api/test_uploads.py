"""Resumable uploads: the tus protocol request by request, and tuspy over an unreliable connection."""

import socket
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from time import time

import pytest
from tusclient.client import TusClient

from tests.service.api.flaky_proxy import run_flaky_proxy
from tests.service.api.helpers import BOX, assert_problem, make_target, write_padded_video
from tests.services import find_texts, get_free_port, wait_until
from tests.worker.conftest import s3  # noqa: F401
from tests.worker.helpers import OWNER
from worker.store.file_names import get_video_file_name

TUS = {"Tus-Resumable": "1.0.0"}
PATCH_HEADERS = TUS | {"Content-Type": "application/offset+octet-stream"}
METADATA = f"filename {b64encode('privé.mp4'.encode()).decode()},is_empty"


def post_upload(cluster, length, headers=None):
    upload_headers = TUS | {"Upload-Length": str(length), "Upload-Metadata": METADATA} | (headers or {})
    return cluster.client.post("/v1/uploads", headers=upload_headers)


def patch(cluster, url, offset, content, headers=None):
    patch_headers = PATCH_HEADERS | {"Upload-Offset": str(offset)} | (headers or {})
    return cluster.client.patch(url, content=content, headers=patch_headers)


def get_offset(cluster, url):
    return int(cluster.client.head(url, headers=TUS).raise_for_status().headers["upload-offset"])


def read_stored_video(cluster, video):
    return cluster.run_coroutine(cluster.backend.files.read(get_video_file_name(video["id"])))


@pytest.fixture
def content(clip):
    return clip.read_bytes()


@pytest.fixture
def upload_url(idle, content):
    url = post_upload(idle, len(content)).headers["location"]
    yield url
    idle.client.delete(url, headers=TUS)


def test_options_lists_the_capabilities(idle):
    headers = idle.client.options("/v1/uploads").headers
    assert (headers["tus-version"], headers["tus-max-size"]) == ("1.0.0", str(32 * 2**20))
    assert headers["tus-extension"] == "creation,expiration,termination"


def test_upload_in_parts_becomes_one_video(idle, upload_url, content):
    response = patch(idle, upload_url, 0, content[:1000])
    assert (response.status_code, response.headers["upload-offset"]) == (204, "1000")
    assert parsedate_to_datetime(response.headers["upload-expires"]).timestamp() - time() > 23 * 3600
    headers = idle.client.head(upload_url, headers=TUS).headers
    assert (headers["upload-offset"], headers["upload-length"]) == ("1000", str(len(content)))
    assert (headers["upload-metadata"], headers["cache-control"]) == (METADATA, "no-store")
    assert_problem(idle.client.get(f"{upload_url}/video"), 409, "upload_incomplete", "1000")
    assert idle.client.get("/v1/videos").json()["videos"] == []

    override_headers = PATCH_HEADERS | {"Upload-Offset": "1000", "X-HTTP-Method-Override": "PATCH"}
    assert idle.client.post(upload_url, content=content[1000:], headers=override_headers).status_code == 204
    video = idle.client.get(f"{upload_url}/video").json()
    assert (video["name"], video["frame_count"]) == ("privé.mp4", 60)
    assert idle.client.get("/v1/videos").json()["videos"] == [video]
    assert read_stored_video(idle, video) == content
    assert [file.stem for file in idle.list_files()] == [video["id"]] * 2
    assert get_offset(idle, upload_url) == len(content)

    idle.client.delete(f"/v1/videos/{video['id']}")
    assert idle.client.head(upload_url, headers=TUS).status_code == 404
    assert find_texts(idle.directory, ["privé", METADATA[9:20]]) == []


def test_job_owns_the_video_of_its_upload_id(idle, upload_url, content):
    request = {"upload_id": upload_url.rpartition("/")[2], "targets": [make_target((0, BOX.values()))]}
    assert_problem(idle.client.post("/v1/jobs", json=request), 409, "upload_incomplete")
    patch(idle, upload_url, 0, content)
    response = idle.client.post("/v1/jobs", json=request)
    assert (response.json()["video"]["name"], response.json()["video"]["sent_with_job"]) == (
        "privé.mp4",
        True,
    )
    idle.client.delete(response.headers["location"])
    assert idle.list_files() == []


def test_invalid_requests_change_nothing(idle, upload_url, content):
    patch(idle, upload_url, 0, content[:10])
    for response, status, code in [
        (patch(idle, upload_url, 0, content), 409, "offset_mismatch"),
        (patch(idle, upload_url, 11, content[11:]), 409, "offset_mismatch"),
        (patch(idle, upload_url, 10, content), 413, "request_too_large"),
        (patch(idle, upload_url, 10, iter([content])), 413, "request_too_large"),
        (patch(idle, upload_url, "x", b"a"), 422, "invalid_request"),
        (patch(idle, upload_url, 10, b"a", {"Content-Type": "video/mp4"}), 415, "unsupported_media_type"),
        (patch(idle, upload_url, 10, b"a", {"Tus-Resumable": "0.2.2"}), 412, "unsupported_tus_version"),
        (patch(idle, "/v1/uploads/none", 0, b"a"), 404, "upload_not_found"),
        (idle.client.post("/v1/uploads", headers=TUS), 422, "invalid_request"),
        (post_upload(idle, 0), 422, "empty_video"),
        (post_upload(idle, 2**70), 413, "video_too_large"),
        (post_upload(idle, 10, {"Upload-Metadata": "filename clip.mp4"}), 422, "invalid_request"),
    ]:
        assert_problem(response, status, code)
        assert (response.headers["tus-resumable"], response.headers["tus-version"]) == ("1.0.0", "1.0.0")
    idle.client.get(upload_url, headers=TUS | {"X-HTTP-Method-Override": "DELETE"})
    assert get_offset(idle, upload_url) == 10
    assert len(idle.list_files()) == 2


def test_termination_removes_the_files(idle, upload_url, content):
    patch(idle, upload_url, 0, content[:10])
    assert idle.client.delete(upload_url, headers=TUS).status_code == 204
    assert idle.list_files() == []
    assert_problem(patch(idle, upload_url, 10, content[10:]), 404, "upload_not_found")


def test_upload_that_is_not_a_video_is_rejected_and_removed(idle):
    url = post_upload(idle, 5000).headers["location"]
    assert_problem(patch(idle, url, 0, b"hello" * 1000), 422, "unreadable_video")
    assert idle.client.head(url, headers=TUS).status_code == 404
    assert idle.list_files() == []


def test_bytes_received_before_a_disconnect_are_kept(idle, upload_url, content):
    headers = PATCH_HEADERS | {"Host": "localhost", "Upload-Offset": 0, "Content-Length": len(content)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"Expect": "100-continue"}).items())

    def send_partial_body():
        """Uvicorn discards what the application has not read when the connection closes, so this may fail."""
        with socket.create_connection(("127.0.0.1", idle.settings["port"])) as connection:
            connection.sendall(f"PATCH {upload_url} HTTP/1.1\r\n{head}\r\n".encode())
            connection.recv(2**16)
            connection.sendall(content[:1000])
            return get_offset(idle, upload_url)

    assert wait_until(send_partial_body) == 1000
    assert patch(idle, upload_url, 1000, content[1000:]).status_code == 204
    assert read_stored_video(idle, idle.client.get(f"{upload_url}/video").json()) == content


def test_concurrent_patches_at_one_offset_create_one_video(idle, upload_url, content):
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: patch(idle, upload_url, 0, content), range(8)))
    assert sorted(response.status_code for response in responses) == [204] + [409] * 7
    [video] = idle.client.get("/v1/videos").json()["videos"]
    assert read_stored_video(idle, video) == content
    assert len(idle.list_files()) == 2


def test_head_finishes_an_upload_whose_api_died_after_the_last_part(idle, upload_url, content):
    upload = idle.run_coroutine(idle.backend.uploads.get(OWNER, upload_url.rpartition("/")[2]))
    idle.run_coroutine(idle.backend.uploads.append(upload, content))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: get_offset(idle, upload_url), range(4))) == {len(content)}
    assert idle.client.get("/v1/videos").json()["videos"] == [idle.client.get(f"{upload_url}/video").json()]


def test_idempotency_key_returns_the_same_upload_until_its_video_is_deleted(idle, content):
    key = {"Idempotency-Key": "upload"}
    url = post_upload(idle, len(content), key).headers["location"]
    assert post_upload(idle, len(content), key).headers["location"] == url
    assert_problem(post_upload(idle, 10, key), 422, "idempotency_key_reused")
    patch(idle, url, 0, content)
    assert post_upload(idle, len(content), key).headers["location"] == url
    idle.client.delete(f"/v1/videos/{idle.client.get(f'{url}/video').json()['id']}")
    new_url = post_upload(idle, 10, key).headers["location"]
    assert new_url != url
    idle.client.delete(new_url, headers=TUS)
    assert idle.list_files() == []


@pytest.mark.slow
def test_unfinished_uploads_are_limited_private_and_expire(cluster):
    cluster.start_redis()
    cluster.start_api(api_keys="a:a,b:b", max_unfinished_uploads=2, upload_expiry_seconds=4, lease_seconds=1)
    cluster.client.headers["Authorization"] = "Bearer a"
    other_key = {"Authorization": "Bearer b"}
    url = post_upload(cluster, 100).headers["location"]
    post_upload(cluster, 100).raise_for_status()
    assert_problem(post_upload(cluster, 100), 429, "too_many_uploads", "KEEPSIGHT_MAX_UNFINISHED_UPLOADS")
    assert patch(cluster, url, 0, b"part").status_code == 204
    assert_problem(patch(cluster, url, 4, b"part", other_key), 404, "upload_not_found")
    assert post_upload(cluster, 100, other_key).status_code == 201
    wait_until(lambda: not cluster.list_files())
    assert cluster.client.head(url, headers=TUS).status_code == 404
    assert cluster.run_coroutine(cluster.backend.database.redis.keys("keepsight:parts:*")) == []
    assert post_upload(cluster, 100).status_code == 201


@pytest.mark.slow
@pytest.mark.parametrize("store", ["local", "s3"])
def test_tuspy_resumes_across_dropped_connections_two_apis_and_a_restart(
    cluster, request, clip, tmp_path, store
):
    if store == "s3":
        cluster.settings["storage_url"] = request.getfixturevalue("s3").create_url()
    path = write_padded_video(clip, tmp_path / "large.mp4", 24 * 2**20)
    ports = [cluster.settings["port"], get_free_port()]
    cluster.start_redis()
    apis = [cluster.start_api(port=port) for port in ports]
    with run_flaky_proxy(ports, max_request_bytes=9 * 2**20) as proxy, path.open("rb") as file:
        uploader = TusClient(f"{proxy.url}/v1/uploads").uploader(
            file_stream=file, metadata={"filename": "café.mp4"}, retries=400, retry_delay=0.3
        )
        uploader.upload(stop_at=2**20)
        for api in apis:
            api.restart()
        uploader.upload()
        assert proxy.drop_count >= 2
    video = cluster.client.get(f"{uploader.url.removeprefix(proxy.url)}/video").json()
    assert (video["name"], video["frame_count"]) == ("café.mp4", 60)
    assert read_stored_video(cluster, video) == path.read_bytes()
    assert cluster.client.get("/v1/videos").json()["videos"] == [video]
    assert all('"level":"error"' not in api.read_output() for api in apis)
