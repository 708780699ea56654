"""Builds the Dockerfile, and runs docker-compose.yml's four services from it through the example batch.

The base images are local stand-ins: unpacked Debian packages, with conda-forge's Python. Containers share the
host's network, so Compose's host names and ports are replaced with free loopback ports.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import partial

import httpx
import psutil
import pytest

from tests.packaging.containers import Buildah, install_python, unpack_debian_packages
from tests.services import ROOT, TIMEOUT_SECONDS, Process, get_free_port, mount_tmpfs, wait_until
from tracker.video.sample import FRAME_COUNT

PROGRAMS = ("buildah", "micromamba", "mmdebstrap")
pytestmark = [
    pytest.mark.installs,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)), reason=f"needs root and {PROGRAMS}"
    ),
]

IMAGE = "keepsight"
USER_ID = 10001
BATCH_OWNER_ID = 1234
BASE_IMAGE, PYTHON_VERSION = re.match(
    r"FROM (python:([\d.]+)\S*)", (ROOT / "Dockerfile").read_text()
).groups()


@pytest.fixture
def buildah(tmp_path):
    """A buildah store with the containers `redis` and `IMAGE`. A tmpfs avoids gigabytes of disk I/O."""
    directory = tmp_path / "buildah"
    with mount_tmpfs(directory, 8192):
        buildah = Buildah(directory)
        root = directory / "root"
        unpack_debian_packages(root, ["redis-server"])
        buildah.run("rename", buildah.import_root(root), "redis")
        for path in root.glob("usr/bin/redis-*"):
            path.unlink()
        install_python(root, PYTHON_VERSION)
        buildah.run("commit", "--quiet", "--rm", buildah.import_root(root), BASE_IMAGE)
        build_options = ["--isolation=chroot", "--pull-never", "--format=docker", f"--tag={IMAGE}"]
        print(buildah.run("bud", *build_options, ROOT))
        buildah.run("from", "--pull-never", f"--name={IMAGE}", IMAGE)
        yield buildah


class Project:
    """Runs Compose's `services` as buildah containers, with their volumes and logs in `directory`."""

    def __init__(self, buildah, services, directory):
        self._buildah = buildah
        self._services = services
        self._directory = directory
        self._processes = []
        self._image_health_check = buildah.inspect_image(IMAGE)["Healthcheck"]["Test"]
        self.ports = {"api": get_free_port(), "redis": get_free_port()}

    def build_command(self, name, command):
        """Return the arguments that run `command` with the user, variables and volumes of service `name`."""
        service = self._services[name]
        variables = service.get("environment", {}) | {
            "KEEPSIGHT_PORT": str(self.ports["api"]),
            "KEEPSIGHT_MIN_FREE_BYTES": "0",
            "KEEPSIGHT_WORKERS": "1",
        }
        options = [f"--env={key}={self._resolve_hosts(value)}" for key, value in variables.items()]
        for volume in service["volumes"]:
            source = self._directory / volume["source"]
            mode = "ro" if volume.get("read_only") else "rw"
            options.append(f"--volume={source}:{volume['target']}:{mode}")
        for key, option in {"user": "--user", "working_dir": "--workingdir"}.items():
            if key in service:
                options.append(f"{option}={service[key]}")
        container = "redis" if name == "redis" else IMAGE
        return self._buildah.build_run_command(container, command, options)

    def _resolve_hosts(self, url):
        url = url.replace("//api:8000", f"//127.0.0.1:{self.ports['api']}")
        return url.replace("//redis:6379", f"//127.0.0.1:{self.ports['redis']}")

    def start_service(self, name, *extra_arguments):
        command = self.build_command(name, [*self._services[name]["command"], *extra_arguments])
        self._processes.append(Process(command, self._directory / f"{name}.log"))

    def is_healthy(self, name):
        """Run the health check of service `name`, or else the image's."""
        for process in self._processes:
            assert process.popen.poll() is None, process.read_output()
        _, *command = self._services[name].get("healthcheck", {}).get("test", self._image_health_check)
        return subprocess.run(self.build_command(name, command), capture_output=True).returncode == 0

    def kill(self):
        # A container's processes are in a session of their own, so killing buildah's group would miss them.
        for process in self._processes:
            print(process.read_output())
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.popen.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            process.kill()


@pytest.fixture
def project(services, buildah, compose_directory):
    for name in ("data", "models", "redis"):
        (compose_directory / name).mkdir()
        os.chown(compose_directory / name, USER_ID, USER_ID)
    batch_directory = compose_directory / "batch"
    batch_directory.mkdir()
    os.chown(batch_directory, BATCH_OWNER_ID, BATCH_OWNER_ID)
    shutil.copy(ROOT / "batch/example.mp4", batch_directory)
    shutil.copy(ROOT / "batch/example.csv", batch_directory / "manifest.csv")
    project = Project(buildah, services, compose_directory)
    yield project
    project.kill()


def test_the_image_runs_the_example_batch(services, buildah, project, compose_directory):
    def run_in_image(*command):
        return subprocess.check_output(buildah.build_run_command(IMAGE, command), text=True).split()

    def list_kernels():
        return sorted(run_in_image("find", "/opt/keepsight/kernels", "-name", "*.nbc", "-printf", "%p,%T@ "))

    # A named volume takes its owner from the image.
    assert run_in_image("id", "-u") == [str(USER_ID)]
    assert run_in_image("stat", "--format=%u", "/data", "/models") == [str(USER_ID)] * 2
    site_packages = f"/usr/local/lib/python{PYTHON_VERSION}/site-packages"
    print("Megabytes:", *run_in_image("du", "-sm", site_packages, "/opt/keepsight"))
    built_kernels = list_kernels()
    assert built_kernels

    project.start_service("redis", "--bind", "127.0.0.1", "--port", project.ports["redis"], "--dir", "/data")
    for name in ("api", "worker"):
        assert not project.is_healthy(name)
        project.start_service(name)
        wait_until(partial(project.is_healthy, name))
    with httpx.Client(base_url=f"http://127.0.0.1:{project.ports['api']}", trust_env=False) as client:
        wait_until(lambda: client.get("/readyz").is_success)
        assert client.get("/v1/jobs").status_code == 401

    batch = services["batch"]
    arguments = [argument.replace("$$", "$") for argument in batch["entrypoint"] + batch["command"]]
    subprocess.run(project.build_command("batch", arguments), check=True, timeout=TIMEOUT_SECONDS)
    result_path = compose_directory / "batch/results/example.mp4.json"
    assert len(json.loads(result_path.read_text())["frames"]) == FRAME_COUNT
    assert result_path.stat().st_uid == BATCH_OWNER_ID
    assert list_kernels() == built_kernels
