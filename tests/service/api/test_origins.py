"""KEEPSIGHT_ALLOWED_ORIGINS: what a page on a listed and on an unlisted origin can do, in Chromium."""

from contextlib import ExitStack

import pytest
from pydantic import ValidationError

from tests import browser
from tests.service.api.helpers import BOX_TEXT, ManualWorker, assert_problem, post_form
from tests.service.api.remote_server import run_remote_server
from tests.services import Cluster, get_free_port
from worker.settings import Settings
from worker.store.records import Status

KEY_HEADERS = {"Authorization": "Bearer secret"}

# Tries each kind of cross-origin access, and returns the names of those that worked.
ACCESS_SCRIPT = """async ({ api, headers, links, videoId }) => {
  const load = (element, eventName, url) => new Promise((resolve, reject) => {
    element.addEventListener(eventName, () => resolve(true));
    element.addEventListener("error", reject);
    if (url) element.src = url;
  });
  const attempts = {
    get: async () => (await fetch(`${api}/v1/jobs`, { headers })).ok,
    error: async () => (await fetch(`${api}/v1/jobs/none`, { headers })).status === 404,
    post: async () => {
      const body = new FormData();
      body.set("video_id", videoId);
      body.set("box", "40,60,48,40");
      const response = await fetch(`${api}/v1/jobs`, { method: "POST", body, headers });
      const job = api + response.headers.get("Location");
      return (await fetch(job, { method: "DELETE", headers: { ...headers, Prefer: "wait=1" } })).ok;
    },
    tus: async () => {
      const tusHeaders = { ...headers, "Tus-Resumable": "1.0.0", "Upload-Length": "10" };
      const created = await fetch(`${api}/v1/uploads`, { method: "POST", headers: tusHeaders });
      const url = api + created.headers.get("Location");
      const upload = await fetch(url, { method: "HEAD", headers: tusHeaders });
      return upload.headers.get("Upload-Offset") === "0";
    },
    signedFetch: async () => (await fetch(api + links.image)).ok,
    events: () => load(new EventSource(api + links.events), "status"),
    image: () => load(new Image(), "load", api + links.image),
    corsImage: () => load(Object.assign(new Image(), { crossOrigin: "" }), "load", api + links.image),
    video: () => load(document.createElement("video"), "loadeddata", api + links.video),
  };
  const succeeded = [];
  for (const [name, attempt] of Object.entries(attempts)) {
    if (await attempt().catch(() => false)) succeeded.push(name);
  }
  return succeeded;
}"""
ALL_ACCESS = ["get", "error", "post", "tus", "signedFetch", "events", "image", "corsImage", "video"]


@pytest.fixture(scope="module")
def origins(clip):
    """Servers of blank pages. `localhost` makes one cross-site; the others differ only by port."""
    with ExitStack() as stack:
        hosts = [stack.enter_context(run_remote_server(clip)).host for _ in range(2)]
        yield {
            "listed": [f"http://{hosts[0]}", f"http://{hosts[0].replace('127.0.0.1', 'localhost')}"],
            "unlisted": [f"http://{hosts[1]}", f"http://{hosts[1].replace('127.0.0.1', 'localhost')}"],
        }


@pytest.fixture(scope="module")
def cors_service(tmp_path_factory, origins, clip):
    """Yield a cluster, the URL of its second API, which needs a key, and a job with an overlay."""
    settings = {"allowed_origins": ",".join(origins["listed"]), "lease_seconds": 600}
    with Cluster(tmp_path_factory.mktemp("origins"), **settings) as cluster:
        cluster.start_redis()
        cluster.start_api()
        keyed_port = get_free_port()
        cluster.start_api(port=keyed_port, api_keys="secret")
        job = post_form(cluster, clip, box=BOX_TEXT).json()
        ManualWorker(cluster).commit(status=Status.SUCCEEDED)
        cluster.client.post(f"/v1/jobs/{job['id']}/overlay")
        ManualWorker(cluster).commit_rendering(clip.read_bytes())
        yield cluster, f"http://127.0.0.1:{keyed_port}", job


@pytest.mark.slow
@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on PATH")
def test_only_listed_origins_can_fetch_stream_and_embed(cors_service, origins):
    cluster, keyed_url, job = cors_service
    paths = {
        "image": f"/v1/videos/{job['video']['id']}/frames/0",
        "events": f"/v1/jobs/{job['id']}/events",
        "video": f"/v1/jobs/{job['id']}/overlay",
    }
    with browser.launch_chromium() as chromium:
        page = chromium.new_page()  # One HTTP cache, which the listed origins fill first.
        for api_url, headers in [(cluster.url, {}), (keyed_url, KEY_HEADERS)]:
            links = {
                name: cluster.client.post(f"{api_url}/v1/links", json={"url": path}, headers=headers).json()[
                    "url"
                ]
                for name, path in paths.items()
            }
            arguments = {"api": api_url, "headers": headers, "links": links, "videoId": job["video"]["id"]}
            for kind, expected in [("listed", ALL_ACCESS), ("unlisted", [])]:
                for origin in origins[kind]:
                    page.goto(f"{origin}/")
                    assert page.evaluate(ACCESS_SCRIPT, arguments) == expected, (api_url, origin)
    assert [listed["id"] for listed in cluster.client.get("/v1/jobs").json()["jobs"]] == [job["id"]]


@pytest.mark.slow
def test_listed_origin_still_needs_a_key_and_cannot_use_the_session_cookie(cors_service, origins):
    cluster, keyed_url, _ = cors_service
    origin = origins["listed"][0]
    cluster.client.post(f"{keyed_url}/v1/session", headers=KEY_HEADERS)
    assert cluster.client.get(f"{keyed_url}/v1/jobs").status_code == 200
    response = cluster.client.get(f"{keyed_url}/v1/jobs", headers={"Origin": origin})
    assert_problem(response, 401, "unauthorized")
    assert response.headers["access-control-allow-origin"] == origin
    assert "access-control-allow-credentials" not in response.headers


@pytest.mark.slow
def test_origin_header_takes_precedence_over_referer(cors_service, origins):
    client = cors_service[0].client
    listed = origins["listed"][0]
    for headers in (
        {"Origin": "null", "Referer": f"{listed}/"},
        {"Referer": f"{listed}0/"},
        {"Referer": "//["},
    ):
        response = client.get("/v1/jobs", headers={"Sec-Fetch-Site": "cross-site"} | headers)
        assert_problem(response, 403, "origin_not_allowed", "KEEPSIGHT_ALLOWED_ORIGINS")


def test_origins_are_normalized_to_the_form_that_browsers_send():
    origins = "HTTPS://App.Example.com/, https://a.example:443 http://[::1]:5173,tauri://localhost"
    expected = ("https://app.example.com", "https://a.example", "http://[::1]:5173", "tauri://localhost")
    assert Settings(allowed_origins=origins).allowed_origins == expected


@pytest.mark.parametrize(
    "value", ["*", "null", "example.com", "https://*.example.com", "https://a.example/app"]
)
def test_invalid_origin_is_rejected(value):
    with pytest.raises(ValidationError, match="SCHEME://HOST"):
        Settings(allowed_origins=value)
