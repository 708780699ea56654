"""Downloading a `video_url` from mock servers on loopback, through a mock SOCKS proxy, and from S3."""

import random
import struct
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from obstore.store import S3Store

from tests.services import get_free_port
from tests.worker.http_server import run_server
from worker import downloads
from worker.errors import (
    DownloadError,
    DownloadInterruptedError,
    HostNotAllowedError,
    SettingsError,
    VideoTooLargeError,
)
from worker.outbound import check_proxy_settings
from worker.settings import Settings

pytestmark = pytest.mark.anyio

CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    monkeypatch.setattr(downloads, "_RETRY_DELAYS_SECONDS", (0.001,) * 3)
    for name in ("all_proxy", "http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


class VideoHandler(BaseHTTPRequestHandler):
    """Answers each request as the next of `server.responses` says, repeating the last one."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.headers.get("Range"))
        self.respond(**server.responses[min(len(server.requests), len(server.responses)) - 1])

    def respond(
        self, status=200, content=CONTENT, headers=(), supports_ranges=True, drop_after=None, shift=0
    ):
        headers = dict(headers)
        if supports_ranges and "Range" in self.headers:
            start = int(self.headers["Range"][len("bytes=") : -1]) + shift
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            status = 206
            content = content[start:]
        self.send_response_only(status)
        for header in (headers | {"Content-Length": len(content)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content[:drop_after])


class SocksHandler(VideoHandler):
    """Accepts a SOCKS5 request for an IPv4 address, records its port, and then serves the video itself."""

    def handle(self):
        _, method_count = self.rfile.read(2)
        self.rfile.read(method_count)
        self.wfile.write(b"\x05\x00")
        self.server.destination_port = struct.unpack("!8xH", self.rfile.read(10))[0]
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        super().handle()


@contextmanager
def serve_video(*responses, handler_class=VideoHandler):
    with run_server(handler_class) as server:
        server.responses = responses
        yield server


async def read_url(url, **settings):
    return b"".join([chunk async for chunk in downloads.download_video(Settings(**settings), url)])


async def read_host(host):
    return await read_url(f"http://{host}/clip.mp4", video_url_hosts=host)


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"Last-Modified": "Mon, 04 Jan 2027 10:00:00 GMT"}])
async def test_a_dropped_download_resumes_at_its_offset(headers):
    with serve_video({"headers": headers, "drop_after": 50_000}) as server:
        assert await read_host(server.host) == CONTENT
    assert server.requests == [None, *(f"bytes={offset}-" for offset in range(50_000, 300_000, 50_000))]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"headers": {"ETag": 'W/"1"'}},
        {"headers": {"ETag": '"1"'}, "supports_ranges": False},
        {"headers": {"ETag": '"1"'}, "shift": 7},
    ],
    ids=["no validator", "weak validator", "no ranges", "wrong range"],
)
async def test_a_server_without_usable_ranges_resends_the_file_and_no_byte_is_duplicated(options):
    with serve_video(options | {"drop_after": 70_001}, options | {"drop_after": 9}, options) as server:
        assert await read_host(server.host) == CONTENT


@pytest.mark.parametrize("supports_ranges", [False, True])
@pytest.mark.parametrize("new_content", [CONTENT[::-1], CONTENT[:10]], ids=["same size", "shorter"])
async def test_two_versions_of_a_file_are_never_joined(supports_ranges, new_content):
    old_response = {"headers": {"ETag": '"1"'}, "drop_after": 50_000}
    new_response = {"headers": {"ETag": '"2"'}, "content": new_content, "supports_ranges": supports_ranges}
    with (
        serve_video(old_response, new_response) as server,
        pytest.raises(DownloadInterruptedError, match="changed"),
    ):
        await read_host(server.host)


async def test_transient_failures_are_retried_and_then_reported_as_retryable():
    with serve_video({"status": 503}, {"status": 429}, {}) as server:
        assert await read_host(server.host) == CONTENT
    with serve_video({"status": 502}) as server, pytest.raises(DownloadInterruptedError, match="502"):
        await read_host(server.host)
    assert len(server.requests) == 4
    with pytest.raises(DownloadInterruptedError):
        await read_host(server.host)  # It has stopped.


async def test_a_permanent_failure_is_not_retried():
    with serve_video({"status": 404}) as server, pytest.raises(DownloadError, match="404"):
        await read_host(server.host)
    assert len(server.requests) == 1


async def test_a_socks_proxy_is_used(monkeypatch):
    port = get_free_port()
    with serve_video({}, handler_class=SocksHandler) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.host}")
        assert await read_host(f"127.0.0.1:{port}") == CONTENT
    assert proxy.destination_port == port


def test_an_unsupported_proxy_is_rejected_at_startup_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks4://user:hunter2@127.0.0.1:{get_free_port()}")
    check_proxy_settings(Settings())
    with pytest.raises(SettingsError, match=r"ALL_PROXY.*socks5://") as raised:
        check_proxy_settings(Settings(video_url_hosts="media.example"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("s3://media/Incoming/a.mp4", True),
        ("s3://media/Incoming/2027/a b?#%2F.mp4", True),
        ("s3://shared/a.mp4", True),
        ("s3://shared/store-2/a.mp4", True),
        ("s3://shared/store/videos/0123", False),
        ("s3://shared//store/videos/0123", False),
        ("s3://shared/./store/videos/0123", False),
        ("s3://shared/x/../store/videos/0123", False),
        ("s3://shared", False),
        ("s3://media/incoming/a.mp4", False),
        ("s3://media/Incoming-2/a.mp4", False),
        ("s3://media/Incoming/", False),
        ("s3://media/Incoming/a\n.mp4", False),
        ("s3://media-2/Incoming/a.mp4", False),
    ],
)
def test_s3_prefixes_match_whole_segments_and_exclude_the_file_store(url, is_allowed):
    """Only the text is checked: no request is sent."""
    settings = Settings(
        video_s3_prefixes="s3://media/Incoming/, s3://shared", storage_url="s3://shared/store/"
    )
    if is_allowed:
        downloads.check_video_url(settings, url)
    for rejecting_settings in [Settings()] if is_allowed else [Settings(), settings]:
        with pytest.raises(HostNotAllowedError):
            downloads.check_video_url(rejecting_settings, url)


@pytest.mark.slow
async def test_an_s3_object_is_read_by_its_literal_key(s3, monkeypatch):
    monkeypatch.setattr(downloads, "_S3_READ_BYTES", 70_000)
    prefix = s3.create_url()
    name = "Zoë's clip #1 100%.mp4"
    S3Store.from_url(prefix).put(name, CONTENT)
    url = f"{prefix}/{name}"
    assert await read_url(url, video_s3_prefixes=prefix) == CONTENT
    assert downloads.get_file_name(url) == name
    with pytest.raises(VideoTooLargeError):
        await read_url(url, video_s3_prefixes=prefix, max_video_bytes=1000)
    with pytest.raises(DownloadError, match="does not exist"):
        await read_url(f"{prefix}/missing.mp4", video_s3_prefixes=prefix)
