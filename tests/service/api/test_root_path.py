"""KEEPSIGHT_ROOT_PATH, behind a real nginx."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect
from pydantic import ValidationError

from tests import browser
from tests.service.api.helpers import BOX_TEXT, WAIT_HEADERS, assert_problem, iter_events
from tests.services import TIMEOUT_SECONDS, Cluster, get_free_port, wait_until
from worker.settings import Settings

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
ROOT_PATH = "/api"  # The page also has a directory of this name.
KEY = "secret"
KEY_HEADERS = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def proxied_service(tmp_path_factory):
    """A service, and the origins of an nginx that strips the prefix and of one that keeps it."""
    if not NGINX:
        pytest.skip("needs nginx on PATH")
    with Cluster(tmp_path_factory.mktemp("proxied"), root_path=ROOT_PATH, api_keys=KEY) as cluster:
        cluster.start()
        ports = {"stripped": get_free_port(), "kept": get_free_port()}
        upstreams = {"stripped": f"{cluster.url}/", "kept": cluster.url}
        servers = "".join(
            f"""server {{
                listen 127.0.0.1:{ports[mode]};
                location {ROOT_PATH}/ {{
                    proxy_pass {upstreams[mode]};
                    proxy_http_version 1.1;
                    proxy_set_header Host $http_host;
                    proxy_request_buffering off;
                    client_max_body_size 0;
                }}
            }}"""
            for mode in ports
        )
        temporary_paths = "".join(
            f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (cluster.directory / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; {temporary_paths} {servers} }}"
        )
        nginx = cluster.spawn("nginx", [NGINX, "-p", cluster.directory, "-c", "nginx.conf", "-e", "stderr"])
        origins = {mode: f"http://127.0.0.1:{port}" for mode, port in ports.items()}
        health_url = f"{origins['kept']}{ROOT_PATH}/healthz"
        wait_until(lambda: cluster.assert_alive(nginx) and cluster.client.get(health_url).is_success)
        yield cluster, origins


@pytest.fixture(params=["stripped", "kept"])
def origin(request, proxied_service):
    return proxied_service[1][request.param]


@pytest.mark.slow
def test_every_returned_url_works_through_the_proxy(origin, clip):
    with httpx.Client(
        base_url=origin, headers=KEY_HEADERS, timeout=TIMEOUT_SECONDS, trust_env=False
    ) as client:

        def get(path):
            return client.get(path).raise_for_status()

        files = {"video": clip.read_bytes()}
        get(client.post("/api/v1/videos", files=files).headers["location"])
        response = client.post("/api/v1/jobs", files=files, data={"box": BOX_TEXT}, headers=WAIT_HEADERS)
        job_path = response.headers["location"]
        assert get(job_path).json()["status"] == "succeeded"
        assert get(get(f"{job_path}/frames?limit=50").json()["next"]).json()["frames"][0]["frame"] == 50
        assert get(get("/api/v1/videos?limit=1").json()["next"]).json()["videos"]
        assert list(iter_events(get(f"{job_path}/events")))[-1][0] == "status"
        response = client.post(f"{job_path}/overlay", headers=WAIT_HEADERS)
        overlay_path = get(response.headers["location"]).json()["url"]
        assert get(get("/api/v1/sample").json()["url"]).headers["content-type"] == "video/mp4"
        tus_headers = {"Tus-Resumable": "1.0.0", "Upload-Length": "10"}
        upload_path = client.post("/api/v1/uploads", headers=tus_headers).headers["location"]
        assert client.head(upload_path, headers=tus_headers).headers["upload-offset"] == "0"
        assert get("/api/openapi.json").json()["servers"] == [{"url": ROOT_PATH}]
        links = [
            client.post("/api/v1/links", json={"url": url}).json()["url"]
            for url in (overlay_path, overlay_path.removeprefix(ROOT_PATH))
        ]
        del client.headers["authorization"]
        assert [get(link).content[4:8] for link in links] == [b"ftyp"] * 2
        assert client.get(job_path).status_code == 401
        client.post("/api/v1/session", headers=KEY_HEADERS)
        get(job_path)


@pytest.mark.slow
def test_prefix_does_not_bypass_authentication(proxied_service):
    client = proxied_service[0].client
    for path in ("/v1/jobs", "/api/v1/jobs", "/metrics", "/api/metrics"):
        assert_problem(client.get(path), 401, "unauthorized")
        assert client.get(path, headers=KEY_HEADERS).status_code == 200
    assert_problem(client.get("/api/api/v1/jobs"), 404, "not_found")
    assert client.get("/api").headers["location"] == "/api/"


@pytest.mark.slow
@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")
def test_page_and_reference_work_through_the_proxy(proxied_service, clip):
    with browser.launch_chromium() as chromium:
        for origin in proxied_service[1].values():
            page = chromium.new_page()
            responses = []
            page.on("response", responses.append)
            user = browser.PageDriver(page, f"{origin}{ROOT_PATH}")
            user.visit()
            user.enter_key(KEY)
            user.upload_video(clip)
            user.draw_box((40, 60, 48, 40))
            user.run_job()
            assert "keyframe" in user.download_file("CSV").path().read_text()
            for path in ("docs", "docs/"):
                page.goto(f"{origin}{ROOT_PATH}/{path}")
                expect(page.locator("#operations-Jobs-submit_job")).to_be_visible()
            assert [
                response.url for response in responses if response.status == 404 and ROOT_PATH in response.url
            ] == []
            assert any(response.url.endswith(".js") and "/api/api/" in response.url for response in responses)


@pytest.mark.parametrize(("value", "expected"), [("/a/b/", "/a/b"), ("tracking", "/tracking"), ("/", "")])
def test_root_path_is_normalized(value, expected):
    assert Settings(root_path=value).root_path == expected


@pytest.mark.parametrize("value", ["https://example.com/a", "//a//b", "/a b", "/a/../b", "/a?b", "/v1"])
def test_invalid_root_path_is_rejected(value):
    with pytest.raises(ValidationError, match="root_path"):
        Settings(root_path=value)
