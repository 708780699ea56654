import asyncio
import io
import random
import time
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.services import get_free_port, mount_tmpfs, wait_until
from tests.worker.helpers import iter_chunks, list_stored_files
from tests.worker.http_server import run_server
from worker.errors import FileMissingError, SettingsError, StorageFullError, StorageUnavailableError
from worker.settings import Settings
from worker.store.files import open_file_store

pytestmark = pytest.mark.anyio

CONTENT = random.Random(0).randbytes(20 * 2**20 + 17)


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path):
    url = request.getfixturevalue("s3").create_url() if request.param == "s3" else None
    return open_file_store(Settings(data_dir=tmp_path, storage_url=url))


async def test_a_streamed_file_reads_back_in_every_way(store):
    await store.write(
        "videos/a",
        iter_chunks(*(CONTENT[offset : offset + 70_000] for offset in range(0, len(CONTENT), 70_000))),
    )
    assert await store.read("videos/a") == CONTENT
    assert b"".join([chunk async for chunk in store.stream("videos/a", 5, 3_000_000)]) == CONTENT[5:3_000_000]
    rng = random.Random(1)
    file = store.open("videos/a")
    reference_file = io.BytesIO(CONTENT)
    for _ in range(30):
        offset = rng.randrange(len(CONTENT) + 100)
        size = rng.choice([1, 4096, 3_000_000])
        assert file.seek(offset) == reference_file.seek(offset)
        assert file.read(size) == reference_file.read(size)
    assert file.seek(-3, io.SEEK_END) == len(CONTENT) - 3
    assert file.read() == CONTENT[-3:]


async def test_an_empty_file_can_be_stored(store):
    await store.write("videos/a", iter_chunks())
    assert store.open("videos/a").read() == b""


async def test_an_interrupted_write_leaves_nothing(store):
    async def yield_and_fail():
        yield CONTENT
        raise EOFError

    with pytest.raises(EOFError):
        await store.write("videos/a", yield_and_fail())
    with pytest.raises(FileMissingError):
        await store.read("videos/a")


async def test_removal_affects_only_the_named_files_and_is_idempotent(store):
    for name in ("jobs/a/1", "jobs/a/2", "jobs/ab/1", "videos/a", "videos/ab"):
        await store.write(name, b"content")
    for name in ("jobs/a/", "videos/a") * 2:
        await store.remove(name)
    for name in ("jobs/a/1", "jobs/a/2", "videos/a"):
        with pytest.raises(FileMissingError):
            store.open(name)
    assert await store.read("jobs/ab/1") == await store.read("videos/ab") == b"content"


async def test_a_full_disk_is_reported_and_keeps_its_files(tmp_path):
    store = open_file_store(Settings(data_dir=tmp_path))
    with mount_tmpfs(tmp_path / "files", 1):
        await store.write("videos/a", b"content")
        with pytest.raises(StorageFullError):
            await store.write("videos/b", iter_chunks(CONTENT))
        await store.remove("videos/b")
        assert list_stored_files(tmp_path) == ["videos/a"]


@pytest.mark.slow
async def test_an_unreachable_s3_is_reported_as_unavailable(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{get_free_port()}")
    with pytest.raises(StorageUnavailableError):
        await open_file_store(Settings(storage_url=s3.create_url())).check_configuration()


class MockS3Handler(BaseHTTPRequestHandler):
    """An S3 server with no DeleteObjects, which responds 403 for a missing key. It stores only the keys."""

    protocol_version = "HTTP/1.1"

    def respond(self):
        server = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(f"{self.command} {self.path}")
        time.sleep(server.delay_seconds)
        url = urlsplit(self.path)
        query = parse_qs(url.query, keep_blank_values=True)
        key = url.path.removeprefix("/bucket/")
        action = "LIST" if "list-type" in query else self.command
        status = 200
        body = ""
        if action in server.denied_actions or "delete" in query:
            status = 403
        elif action == "LIST":
            body = "".join(
                f"<Contents><Key>{key}</Key><Size>0</Size><LastModified>2027-01-01T00:00:00Z</LastModified>"
                "</Contents>"
                for key in server.keys
                if key.startswith(query["prefix"][0])
            )
            body = f"<ListBucketResult>{body}</ListBucketResult>"
        elif action == "POST":
            body = "<Result><UploadId>one</UploadId></Result>"
        elif action == "PUT":
            server.keys.add(key)
        elif action == "DELETE":
            server.keys.discard(key)
        elif "versionId" in query:
            status = server.deleted_version_status
        elif key not in server.keys:
            status = 403
        self.send_response_only(status)
        headers = {"Content-Length": len(body), "ETag": "x", "Last-Modified": formatdate()}
        for header in (headers | server.extra_headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond  # noqa: N815


@contextmanager
def run_mock_s3(monkeypatch, **settings):
    with run_server(MockS3Handler) as server:
        server.keys = set()
        server.denied_actions = []
        server.extra_headers = {}
        server.delay_seconds = 0
        variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "ALLOW_HTTP": "true"}
        for name, value in (variables | {"ENDPOINT_URL": f"http://{server.host}"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server, open_file_store(Settings(storage_url="s3://bucket", **settings))


async def test_files_are_deleted_from_an_s3_server_without_bulk_delete(monkeypatch):
    with run_mock_s3(monkeypatch) as (server, store):
        await store.check_configuration()
        for name in ("jobs/a/1", "jobs/a/2", "videos/a"):
            await store.write(name, b"content")
        await store.remove("jobs/a/")
        await store.remove("videos/a")
        assert server.keys == set()


@pytest.mark.parametrize(
    ("action", "permission"),
    [("PUT", "PutObject"), ("HEAD", "GetObject"), ("DELETE", "DeleteObject"), ("LIST", "ListBucket")],
)
async def test_a_missing_s3_permission_is_named_at_startup(monkeypatch, action, permission):
    with run_mock_s3(monkeypatch) as (server, store):
        server.denied_actions = [action]
        with pytest.raises(SettingsError, match=f"s3:{permission}"):
            await store.check_configuration()


@pytest.mark.parametrize(
    ("version", "deleted_version_status", "is_acknowledged", "is_rejected"),
    [
        ("v1", 200, False, True),
        ("v1", 403, False, True),
        ("v1", 200, True, False),
        ("v1", 404, False, False),
        ("null", 200, False, False),
    ],
)
async def test_a_bucket_that_retains_deleted_versions_is_rejected_unless_acknowledged(
    monkeypatch, version, deleted_version_status, is_acknowledged, is_rejected
):
    with run_mock_s3(monkeypatch, storage_versioned=is_acknowledged) as (server, store):
        server.extra_headers = {"x-amz-version-id": version}
        server.deleted_version_status = deleted_version_status
        with pytest.raises(SettingsError, match="STORAGE_VERSIONED") if is_rejected else nullcontext():
            await store.check_configuration()


async def test_s3s_403_is_a_missing_file_unless_every_request_is_denied(monkeypatch):
    with run_mock_s3(monkeypatch) as (server, store):
        await store.check_writable()
        with pytest.raises(FileMissingError):
            await store.read("videos/missing")
        with pytest.raises(FileMissingError):
            store.open("videos/missing")
        server.denied_actions = ["GET", "HEAD"]
        with pytest.raises(StorageUnavailableError):
            await store.read("videos/missing")


async def test_a_write_may_exceed_the_read_timeout(monkeypatch):
    monkeypatch.setattr("worker.store.files.s3.READ_TIMEOUT", timedelta(seconds=0.1))
    with run_mock_s3(monkeypatch) as (server, store):
        server.delay_seconds = 0.5
        await store.write("videos/a", b"content")
        with pytest.raises(StorageUnavailableError):
            await store.read("videos/a")


async def test_a_cancelled_write_aborts_its_multipart_upload(monkeypatch):
    async def yield_and_hang():
        yield CONTENT
        await asyncio.Event().wait()

    with run_mock_s3(monkeypatch) as (server, store):
        writing = asyncio.create_task(store.write("videos/a", yield_and_hang()))
        await asyncio.to_thread(wait_until, lambda: server.requests)
        writing.cancel()
        await asyncio.wait([writing])
        assert "DELETE /bucket/videos/a?uploadId=one" in server.requests


async def test_a_temporary_file_is_stored_when_published_and_otherwise_removed(store):
    for name in ("jobs/a/kept", "jobs/a/dropped"):
        with store.create_temporary_file(name) as temporary_path:
            temporary_path.write_bytes(b"content")
            if name.endswith("kept"):
                await store.publish(name, temporary_path)
        assert not temporary_path.exists()
    assert await store.read("jobs/a/kept") == b"content"
    with pytest.raises(FileMissingError):
        await store.read("jobs/a/dropped")


def test_a_temporary_file_may_not_grow_into_the_disk_reserve(store, monkeypatch):
    usage = SimpleNamespace(free=2**40)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    monkeypatch.setattr("tracker.scratch._is_in_memory", lambda directory: False)
    monkeypatch.setattr("tracker.scratch._reserve_bytes", 2**29)
    with store.create_temporary_file("jobs/a/rendering") as temporary_path:
        temporary_path.write_bytes(b"content")
        store.check_temporary_file(temporary_path)
        usage.free = 2**10
        with pytest.raises(StorageFullError, match="KEEPSIGHT_MIN_FREE_BYTES"):
            store.check_temporary_file(temporary_path)
