import stat
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from service.api import credentials
from service.api.keys import load_api_keys
from service.cli.main import main
from tests.service.api.helpers import (
    BOX_TEXT,
    assert_problem,
    make_file_part_header,
    open_partial_upload,
    post_form,
    post_plan,
    read_problem,
    upload_video,
)
from tests.services import Cluster, get_free_port
from tracker.errors import KeepsightError
from worker.errors import SettingsError
from worker.settings import Settings

SECRETS = {"studio": "secret-one", "studio again": "secret-two", "lab": "secret-three=="}
STUDIO_HEADERS, STUDIO_ROTATED_HEADERS, LAB_HEADERS = (
    {"Authorization": f"Bearer {secret}"} for secret in SECRETS.values()
)


@pytest.fixture(scope="module")
def keyed_api(tmp_path_factory):
    keys = ", ".join(f"{name.split()[0]}:{secret}" for name, secret in SECRETS.items())
    with Cluster(tmp_path_factory.mktemp("locked"), api_keys=keys, log_level="debug") as cluster:
        cluster.start_redis()
        cluster.start_api()
        yield cluster
        assert "secret-" not in cluster.api.read_output()


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000", "app.localhost"]
)
def test_loopback_hosts_are_allowed_without_keys(idle, host):
    assert idle.client.get("/v1/jobs", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example", "127.0.0.1.example:80", ""])
def test_other_hosts_are_rejected_without_keys(idle, host):
    for path in ("/v1/jobs", "/docs"):
        assert_problem(idle.client.get(path, headers={"Host": host}), 403, "unknown_host")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_cross_origin_requests_are_rejected(idle, clip, headers):
    assert_problem(post_form(idle, clip, box=BOX_TEXT, headers=headers), 403, "origin_not_allowed")
    assert_problem(idle.client.get("/v1/jobs", headers=headers), 403, "origin_not_allowed")
    assert idle.list_files() == []
    assert idle.client.get("/docs", headers=headers).status_code == 200, "a link to the service works"


def test_same_origin_requests_are_allowed(idle):
    for headers in ({"Origin": idle.url}, {"Sec-Fetch-Site": "same-origin"}, {"Sec-Fetch-Site": "none"}):
        assert idle.client.get("/v1/jobs", headers=headers).status_code == 200


def test_every_route_except_health_checks_requires_a_key(keyed_api):
    paths = keyed_api.client.get("/openapi.json").json()["paths"]
    assert len(paths) > 15
    for path in paths.keys() - {"/healthz", "/readyz"}:
        for method in paths[path]:
            for value in ("", "Bearer", "Bearer wrong", "Basic secret-one", "secret-one", "Bearer studio"):
                response = keyed_api.client.request(
                    method, path, headers={"Authorization": value} if value else {}
                )
                assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
                if method != "head":
                    assert_problem(response, 401, "unauthorized", "Bearer")
    assert_problem(keyed_api.client.get("/readyz"), 503, "not_ready", "worker")


@pytest.mark.parametrize("is_generated", [False, True])
def test_401_names_the_key_command_only_if_the_key_was_generated(is_generated):
    keyring = credentials.Keyring({"one": "default"}, is_generated=is_generated)
    with pytest.raises(KeepsightError) as raised:
        keyring.authenticate_session("")
    assert ("`keepsight key`" in str(raised.value)) == is_generated


def test_unauthenticated_upload_is_rejected_before_the_body_is_read(keyed_api):
    with open_partial_upload(keyed_api, make_file_part_header()) as connection:
        assert read_problem(connection)["code"] == "unauthorized"


def test_owners_are_isolated(keyed_api, clip):
    key = {"Idempotency-Key": "shared"}
    job = post_form(keyed_api, clip, box=BOX_TEXT, headers=STUDIO_HEADERS | key).json()
    ids = {"job_id": job["id"], "video_id": job["video"]["id"], "frame": 0}
    for path, methods in keyed_api.client.get("/openapi.json").json()["paths"].items():
        for method in methods if "{job_id}" in path or "{video_id}" in path else ():
            code = "job_not_found" if "job_id" in path else "video_not_found"
            query = {"format": "yolo"} if "dataset" in path else {}
            assert_problem(
                keyed_api.client.request(method, path.format(**ids), params=query, headers=LAB_HEADERS),
                404,
                code,
            )
    assert_problem(post_plan(keyed_api, job["video"], headers=LAB_HEADERS), 404, "video_not_found")
    for kind in ("jobs", "videos"):
        assert keyed_api.client.get(f"/v1/{kind}", headers=LAB_HEADERS).json()[kind] == []
    assert post_form(keyed_api, clip, box=BOX_TEXT, headers=LAB_HEADERS | key).json()["id"] != job["id"]
    other_host_headers = STUDIO_ROTATED_HEADERS | {"Host": "tracking.example"}
    assert keyed_api.client.get(f"/v1/jobs/{job['id']}", headers=other_host_headers).json() == job


def test_session_cookie_is_read_only(keyed_api, clip):
    video = f"/v1/videos/{upload_video(keyed_api, clip, headers=STUDIO_HEADERS)['id']}"
    with httpx.Client(base_url=keyed_api.url, trust_env=False) as browser_client:
        cookie = browser_client.post("/v1/session", headers=STUDIO_HEADERS).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert "secret" not in cookie
        assert browser_client.get(f"{video}/frames/0").status_code == 200
        assert_problem(browser_client.delete(video), 401, "unauthorized")
        assert_problem(browser_client.post("/v1/session"), 401, "unauthorized")
        assert_problem(
            browser_client.get(video, headers={"Sec-Fetch-Site": "same-site"}), 403, "origin_not_allowed"
        )
        browser_client.delete("/v1/session", headers=STUDIO_HEADERS)
        assert_problem(browser_client.get(video), 401, "unauthorized")


def test_session_is_invalid_after_expiry_or_key_removal(monkeypatch):
    keyring = credentials.Keyring({"one": "studio", "two": "lab"})
    session = credentials.create_session_token("Bearer two")
    assert keyring.authenticate_session(session) == "lab"
    for other_keyring, token in [
        (credentials.Keyring({"one": "studio"}), session),
        (keyring, f"9{session}"),
        (keyring, "é.é"),
    ]:
        with pytest.raises(KeepsightError):
            other_keyring.authenticate_session(token)
    later = time.time() + credentials.SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(KeepsightError):
        keyring.authenticate_session(session)


@pytest.mark.slow
def test_enabling_an_unnamed_key_keeps_records_visible(cluster, clip):
    cluster.start_redis()
    cluster.start_api(allowed_hosts="tracking.example")
    video = upload_video(cluster, clip, headers={"Host": "tracking.example:443"})
    cluster.start_api(api_keys="secret-one", port=(port := get_free_port()))
    assert cluster.client.get(f"http://127.0.0.1:{port}/v1/videos", headers=STUDIO_HEADERS).json()[
        "videos"
    ] == [video]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
def test_loopback_needs_no_key(tmp_path, host):
    assert load_api_keys(Settings(host=host, data_dir=tmp_path)) == {}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "tracking.example", ""])
def test_non_loopback_host_generates_one_private_key(tmp_path, host, capsys):
    assert main(["key", "--data-dir", str(tmp_path)]) == 1
    assert "contains no key" in capsys.readouterr().err
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(load_api_keys, [Settings(host=host, data_dir=tmp_path)] * 8))
    assert main(["key", "--data-dir", str(tmp_path)]) == 0
    key = capsys.readouterr().out.strip()
    assert len(key) > 40
    assert results == [{key: "default"}] * 8
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600]


@pytest.mark.parametrize(
    "keys", ["studio:", "studio:hunter2 lab:other", "a:b:hunter2", "a:hunter2,b:hunter2", ",", "hunter2é"]
)
def test_malformed_keys_are_rejected_without_being_logged(keys):
    with pytest.raises(SettingsError, match="KEEPSIGHT_API_KEYS") as raised:
        load_api_keys(Settings(api_keys=keys))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("name", "value"), [("KEEPSIGHT_API_KEY", "hunter2"), ("KEEPSIGHT_API_KEYS", "")])
def test_misconfigured_key_variable_prevents_a_keyless_start(monkeypatch, tmp_path, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match="KEEPSIGHT_API_KEYS"):
        load_api_keys(Settings(data_dir=tmp_path))
    assert load_api_keys(Settings(host="0.0.0.0", data_dir=tmp_path))


def test_signed_link_grants_uncached_read_access_to_one_url(keyed_api, clip):
    client = keyed_api.client
    job = post_form(keyed_api, clip, box=BOX_TEXT, headers=STUDIO_HEADERS).json()

    def link(url, key=STUDIO_HEADERS):
        return client.post("/v1/links", json={"url": url}, headers=key).json()["url"]

    frame_image = client.get(link(f"/v1/videos/{job['video']['id']}/frames/0"))
    assert (frame_image.status_code, frame_image.headers["cache-control"]) == (200, "no-store")
    assert client.get(link("/v1/jobs?q=clip é&limit=1")).status_code == 200
    signed = link(f"/v1/jobs/{job['id']}/frames?limit=5")
    assert client.get(signed).status_code == 200
    for changed in (
        signed.replace("=5", "=6"),
        signed.replace("/frames", ""),
        signed.replace("ure=", "ure=9"),
    ):
        assert_problem(client.get(changed), 401, "unauthorized")
    assert_problem(client.delete(link(f"/v1/jobs/{job['id']}")), 401, "unauthorized")
    assert_problem(client.get(link(f"/v1/jobs/{job['id']}", LAB_HEADERS)), 404, "job_not_found")
    assert_problem(
        client.post("/v1/links", json={"url": "/metrics"}, headers=STUDIO_HEADERS),
        422,
        "invalid_request",
        "url",
    )
    cookie = {
        "Cookie": f"{credentials.get_session_cookie_name(keyed_api.url[7:])}={signed.rpartition('=')[2]}"
    }
    assert_problem(client.get("/v1/jobs", headers=cookie), 401, "unauthorized")


def test_link_is_unsigned_without_keys(idle):
    assert idle.client.post("/v1/links", json={"url": "/v1/jobs"}).json() == {"url": "/v1/jobs"}
