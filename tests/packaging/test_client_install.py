"""Installs `keepsight-client` into a new environment: alone, and together with the server."""

import subprocess
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests import footage
from tests.services import ROOT, build_environment

pytestmark = pytest.mark.installs

CLIENT_URL = f"keepsight-client @ git+{ROOT.as_uri()}#subdirectory=client"
MAX_INSTALLED_BYTES = 25_000_000


class Environment:
    """A virtual environment in `directory`, whose programs cannot import from the checkout."""

    def __init__(self, directory):
        self._directory = directory
        self._run_uv("venv", "--python", sys.executable, directory)
        (self.site_packages,) = directory.glob("lib/*/site-packages")

    def run_pip(self, command, *arguments):
        self._run_uv("pip", command, "--python", self._directory, *arguments)

    def run_program(self, name, *arguments):
        variables = {name: value for name, value in build_environment().items() if name != "PYTHONPATH"}
        command = [self._directory / "bin" / name, *arguments]
        return subprocess.check_output(command, cwd=self._directory, env=variables, text=True)

    def get_distribution(self, name):
        (distribution,) = distributions(name=name, path=[str(self.site_packages)])
        return distribution

    def _run_uv(self, *arguments):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", "--no-config", *arguments], check=True)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture
def clip(tmp_path):
    return footage.make_moving_scene(10).write(tmp_path / "clip.mp4")


def check_client(environment, service, clip):
    workflow = Path(__file__).with_name("client_workflow.py")
    assert environment.run_program("python", workflow, service.url, clip).split() == ["job_not_found", "5"]


@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
def test_the_client_installs_from_git_with_its_oldest_and_newest_dependencies(
    environment, service, clip, resolution
):
    # `lowest-direct` applies only to direct requirements, so the client's are given as well.
    requirements = ["--requirements", ROOT / "client/pyproject.toml"]
    environment.run_pip("install", "--resolution", resolution, *requirements, CLIENT_URL)
    if resolution == "lowest-direct":
        versions = [environment.get_distribution(name).version for name in ("httpx", "pydantic")]
        assert versions == ["0.27.0", "2.7.0"]
    distribution = environment.get_distribution("keepsight-client")
    assert [requirement.partition("<")[0] for requirement in distribution.requires] == ["httpx", "pydantic"]
    top_level_names = {path.parts[0] for path in distribution.files}
    assert {name for name in top_level_names if not name.endswith(".dist-info")} == {"keepsight_client"}
    check_client(environment, service, clip)
    assert sum(path.stat().st_size for path in environment.site_packages.rglob("*")) < MAX_INSTALLED_BYTES


def test_the_server_and_the_client_are_independent_in_one_environment(environment, service, clip, tmp_path):
    def check_batch(output_name):
        manifest = tmp_path / "manifest.csv"
        manifest.write_text(f"video,x,y,width,height\n{clip},40,60,48,40\n")
        output_directory = tmp_path / output_name
        arguments = ("batch", manifest, "--url", service.url, "--output", output_directory)
        assert "1 tracked" in environment.run_program("keepsight", *arguments)

    # Reuses the installed dependencies. Python does not process that directory's editable install.
    (environment.site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    environment.run_pip("install", "--no-deps", ROOT, CLIENT_URL)
    server, client = map(environment.get_distribution, ("keepsight", "keepsight-client"))
    assert set(server.files).isdisjoint(client.files)
    assert not any("keepsight" in requirement for requirement in server.requires)
    check_batch("with-client")
    environment.run_pip("uninstall", "keepsight-client")
    check_batch("without-client")
    environment.run_pip("install", "--no-deps", CLIENT_URL)
    environment.run_pip("uninstall", "keepsight")
    check_client(environment, service, clip)
