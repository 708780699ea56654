"""Real servers on loopback for end-to-end tests: Redis, workers and the API, each in its own process.

Tests that only make requests share the session's `service` fixture. A test that needs other settings, or that
kills something, uses the `cluster` fixture:

    def test_limit(cluster):
        cluster.start(max_targets=2)        # Redis, a worker and the API; or start_redis(), start_api()...
        cluster.client.post("/v1/jobs", ...)
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import coverage
import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from service.launcher import redis_server
from service.launcher.supervisor import set_parent_death_signal
from worker.settings import Settings
from worker.store.backend import Backend

ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 120  # Enough for a first worker to compile the kernels on a busy machine.
TERMINAL_STATUSES = ("succeeded", "failed", "cancelled")


@contextmanager
def mount_tmpfs(directory, megabytes):
    """Mount a tmpfs of `megabytes` on `directory`, or skip the test if mounting is not permitted."""
    directory.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory, free_bytes=0):
    """Allocate all but `free_bytes` of the disk that holds `directory`, and return the filler file."""
    with (directory / "filler").open("ab") as filler, suppress(OSError):
        os.posix_fallocate(filler.fileno(), filler.tell(), shutil.disk_usage(directory).free - free_bytes)
    return directory / "filler"


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=TIMEOUT_SECONDS):
    """Poll `condition()` for up to `seconds`, and return its first true value. A transport error is false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise TimeoutError(f"`condition` was still false after {seconds} s")


def accepts_connections(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def find_texts(directory, texts):
    """Return the `texts` that occur in any file under `directory`, as `grep -ar` would find them."""
    contents = []
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(OSError):  # A socket, or a file that was just deleted.
                contents.append(Path(parent, name).read_bytes())
    return [text for text in texts if any(text.encode() in content for content in contents)]


def build_environment(**settings):
    """Return this process's environment, with its keepsight variables replaced by `settings`."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("KEEPSIGHT_") or name == "KEEPSIGHT_MODEL_DIR"
    }
    return inherited | {f"KEEPSIGHT_{name.upper()}": str(value) for name, value in settings.items()}


class Process:
    """A program in its own process group, with its output appended to the file `log`."""

    def __init__(self, command, log, env=None):
        self._command = [str(argument) for argument in command]
        self._env = env
        self.log = log
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                self._command,
                env=self._env,
                cwd=ROOT,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=set_parent_death_signal,
            )

    def kill(self):
        """Send SIGKILL to the whole process group."""
        if self.popen.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()

    def restart(self):
        self.kill()
        self.start()

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number`, wait for the process to exit, and return its exit status."""
        self.popen.send_signal(signal_number)
        return self.popen.wait(TIMEOUT_SECONDS)

    def read_output(self):
        return self.log.read_text()


class Cluster:
    """The service's processes, with their data and logs in `directory`.

    `settings` are fields of `Settings`, and apply to every process that is started afterwards.
    With `measure_coverage`, the API process is included in a `--cov` report. Tracing slows its start, so use
    this only for a cluster that many tests share.
    """

    def __init__(self, directory, *, measure_coverage=False, **settings):
        self._measures_coverage = measure_coverage and coverage.Coverage.current() is not None
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self._sockets = TemporaryDirectory()
        self.redis_socket = Path(self._sockets.name) / "redis.sock"
        self.settings = {
            "data_dir": self.data_dir,
            "redis_url": f"unix://{self.redis_socket}",
            "port": get_free_port(),
            "workers": 1,
            "min_free_bytes": 0,
        } | settings
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        self.client = httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)
        self.processes = []
        self._portal_lifetime = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        if "backend" in vars(self):
            self.run_coroutine(self.backend.__aexit__())
        self._portal_lifetime.close()
        if self._measures_coverage and hasattr(self, "api"):
            self.api.stop()  # SIGKILL would discard its coverage data.
        for process in reversed(self.processes):
            process.kill()
        self._sockets.cleanup()

    def start(self, **settings):
        """Start Redis, one worker and the API, and wait until they accept jobs."""
        self.settings |= settings
        self.start_redis()
        self.start_worker()
        self.start_api()
        wait_until(lambda: self.assert_alive(self.worker) and self.client.get("/readyz").is_success)
        return self

    def start_redis(self, *options, program=None, directory=None):
        command = redis_server.build_command(
            directory or self.directory / "redis", self.redis_socket, program
        )
        self.redis = self.spawn("redis", [*command, *options])
        wait_until(lambda: self.assert_alive(self.redis) and accepts_connections(self.redis_socket))
        return self.redis

    def start_worker(self, module="worker", **settings):
        self.worker = self.spawn("worker", [sys.executable, "-m", module], **settings)
        return self.worker

    def start_api(self, **settings):
        self.api = self.start_command("api", **settings)
        url = f"http://127.0.0.1:{(self.settings | settings)['port']}/healthz"
        wait_until(lambda: self.assert_alive(self.api) and self.client.get(url).is_success)
        return self.api

    def start_command(self, *arguments, **settings):
        """Start the `keepsight` command with `arguments`, and return its `Process`."""
        return self.spawn(arguments[0], [sys.executable, "-m", "service", *arguments], **settings)

    def spawn(self, name, command, **settings):
        log = self.directory / f"{name}-{len(self.processes)}.log"
        environment = build_environment(**self.settings | settings)
        if self._measures_coverage and name == "api":
            environment["COVERAGE_PROCESS_START"] = str(ROOT / "pyproject.toml")
        self.processes.append(Process(command, log, environment))
        return self.processes[-1]

    def wait_until_ready(self):
        wait_until(lambda: self.client.get("/readyz").is_success)

    def submit_job(self, video, box, headers=None, **fields):
        """Upload the file `video` with one `box` and the form `fields`, and return the job."""
        data = {"box": ",".join(map(str, box)), **fields}
        with Path(video).open("rb") as file:
            response = self.client.post("/v1/jobs", files={"video": file}, data=data, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def get_job(self, job):
        """Return the current state of `job`."""
        return self.client.get(f"/v1/jobs/{job['id']}").json()

    def wait_for_job(self, job):
        """Wait until `job` has a terminal status, and return it."""

        def get_finished_job():
            current = self.get_job(job)
            return current if current.get("status") in TERMINAL_STATUSES else None

        return wait_until(get_finished_job)

    def get_rows(self, job):
        """Return every row of `job` that the API currently serves."""
        rows = []
        path = f"/v1/jobs/{job['id']}/frames"
        while path and (page := self.client.get(path).raise_for_status().json())["frames"]:
            rows += page["frames"]
            path = page["next"]
        return rows

    def list_files(self):
        """Return the local file store's video and job files, including temporary ones."""
        tree = os.walk(self.data_dir / "files")  # Unlike glob, it tolerates concurrent deletion.
        return sorted(Path(directory, name) for directory, _, names in [*tree][1:] for name in names)

    @cached_property
    def backend(self):
        """Direct access to the store. Run its coroutines with `run_coroutine`."""
        return Backend(
            Settings(**{name: value for name, value in self.settings.items() if name != "model_dir"})
        )

    @cached_property
    def _portal(self):
        return self._portal_lifetime.enter_context(start_blocking_portal())

    def run_coroutine(self, coroutine):
        return self._portal.call(lambda: coroutine)

    def assert_alive(self, process):
        assert process.popen.poll() is None, process.read_output()
        return True


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A running service with two workers and default settings. Other tests' jobs are in it too."""
    with Cluster(tmp_path_factory.mktemp("service"), measure_coverage=True) as cluster:
        yield cluster.start(workers=2)


@pytest.fixture
def cluster(tmp_path):
    """A cluster with no process started. Those that the test starts are killed at teardown."""
    with Cluster(tmp_path) as cluster:
        yield cluster
