"""docker-compose.yml, as Docker Compose and podman-compose parse it."""

import subprocess
import sys
from pathlib import Path

from tests.services import ROOT, build_environment


def get_volume_targets(service):
    return {volume["source"]: volume["target"] for volume in service["volumes"]}


def test_only_the_api_is_published_and_workers_can_be_scaled(services):
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert "container_name" not in services["worker"]
    assert "worker" not in services["batch"]["depends_on"]


def test_the_services_build_the_dockerfile_with_its_default_requirements(services, compose_directory):
    for name in ("api", "worker", "batch"):
        build = services[name]["build"]
        assert Path(build["context"], build["dockerfile"]) == compose_directory / "Dockerfile"
        assert f"ARG REQUIREMENTS={build['args']['REQUIREMENTS']}\n" in (ROOT / "Dockerfile").read_text()


def test_data_and_models_are_in_shared_volumes(services):
    for name in ("api", "worker", "batch"):
        assert get_volume_targets(services[name])["data"] == "/data"
    for name in ("api", "worker"):
        model_directory = services[name]["environment"]["KEEPSIGHT_MODEL_DIR"]
        assert get_volume_targets(services[name])["models"] == model_directory
    (redis_volume,) = services["redis"]["volumes"]
    assert (redis_volume["type"], redis_volume["target"]) == ("volume", "/data")


def test_podman_compose_resolves_the_file(compose_directory):
    command = [sys.executable, "-m", "podman_compose", "--dry-run", "--profile=batch", "config"]
    environment = build_environment(port=9000)
    assert "- 9000:8000" in subprocess.check_output(
        command, cwd=compose_directory, env=environment, text=True
    )
