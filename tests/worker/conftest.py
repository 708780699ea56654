import os
import shutil
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests import footage
from tests.services import Cluster, get_free_port, wait_until
from tests.worker.helpers import compute_reference_rows, create_plan
from worker.settings import Settings
from worker.store.backend import Backend


class Clip(NamedTuple):
    path: object
    box: object
    rows: list


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """240 frames with one occlusion, and the rows of an uninterrupted run."""
    scene = footage.Scene((footage.make_curved_trajectory(240),), occluded_frames=range(60, 75))
    path = scene.write(
        tmp_path_factory.mktemp("clip") / "clip.mp4",
        options={"g": "30"},
        container_options={"movflags": "faststart"},
    )
    return Clip(path, scene.boxes[0], compute_reference_rows(path, create_plan(scene.boxes[0])))


@pytest.fixture(scope="session")
def idle_redis(tmp_path_factory):
    """A Redis with no worker and no API."""
    with Cluster(tmp_path_factory.mktemp("idle_redis")) as cluster:
        cluster.start_redis("--appendfsync", "no")
        wait_until(lambda: cluster.run_coroutine(cluster.backend.check_readiness())["redis"] is None)
        yield cluster


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def skip_fsync(monkeypatch):
    monkeypatch.setattr("worker.store.files.local._flush_to_disk", lambda *_: None)


@pytest.fixture
async def make_backend(idle_redis, tmp_path, skip_fsync):
    """Return a function that creates a backend with any settings, on an empty Redis and directory."""
    backends = []

    def make(**settings):
        backends.append(Backend(Settings(**idle_redis.settings | {"data_dir": tmp_path} | settings)))
        return backends[-1]

    await make().database.redis.flushall()
    yield make
    for backend in backends:
        await backend.__aexit__()


@pytest.fixture
async def backend(make_backend):
    return make_backend()


class S3Server:
    def __init__(self):
        self._numbers = count()

    def create_url(self):
        return f"s3://keepsight/test-{next(self._numbers)}"

    def list_names(self, url):
        return sorted(file["path"] for file in S3Store.from_url(url).list().collect())


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS on loopback, with the environment pointing at it."""
    program = shutil.which("weed")
    if not program:
        pytest.skip("SeaweedFS (`weed`) is not on PATH")
    directory = tmp_path_factory.mktemp("s3")
    ports = {
        f"{part}.port{kind}": get_free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = ports | {
        "dir": directory,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 50,
        "s3": "true",
        "s3.port.iceberg": 0,
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with Cluster(directory) as cluster, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "test")  # SeaweedFS reads its only user from these too.
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_ALLOW_HTTP", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        arguments = [f"-{name}={value}" for name, value in options.items()]
        cluster.spawn("s3", [program, "server", *arguments])

        def can_write():
            """The first write creates the bucket. Large writes hang until the server is fully started."""
            client_options = {"timeout": "2s", "allow_http": True}
            store = S3Store("keepsight", retry_config={"max_retries": 0}, client_options=client_options)
            with suppress(BaseError):
                return store.put("small", b"content") and store.put("large", bytes(21 * 2**20))

        wait_until(can_write)
        yield S3Server()
