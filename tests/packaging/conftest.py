import json
import shutil
import subprocess

import pytest

from tests.services import ROOT, build_environment


@pytest.fixture
def compose_directory(tmp_path):
    """A directory with a copy of docker-compose.yml, and no .env file."""
    directory = tmp_path / "project"
    directory.mkdir()
    shutil.copy(ROOT / "docker-compose.yml", directory)
    return directory


@pytest.fixture
def services(compose_directory):
    """The services of docker-compose.yml, as Docker Compose resolves them."""
    if not shutil.which("docker-compose"):
        pytest.skip("needs the docker-compose program")
    command = ["docker-compose", "--profile", "batch", "config", "--format", "json"]
    output = subprocess.check_output(command, cwd=compose_directory, env=build_environment())
    return json.loads(output)["services"]
