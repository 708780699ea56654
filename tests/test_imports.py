"""What each kind of process loads. The static import rules are in pyproject.toml, for `lint-imports`."""

import subprocess
import sys

import psutil
import pytest

from tests import footage


@pytest.mark.parametrize(
    ("code", "heavy_modules"),
    [
        (
            "from service.cli.main import _build_parser as p; p('--help')",
            {"numpy", "pydantic", "httpx", "asyncio"},
        ),
        ("from keepsight_client import Client", {"service", "tracker", "worker", "numpy", "orjson"}),
        ("import tracker.summary", {"httpx"}),
    ],
)
def test_lightweight_entry_points_import_no_heavy_module(code, heavy_modules):
    output = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert "keepsight_client" in output.split()
    assert heavy_modules.isdisjoint(output.split())


def test_the_api_process_loads_neither_numba_nor_a_decoder(service, tmp_path):
    scene = footage.make_moving_scene(10)
    job = service.wait_for_job(service.submit_job(scene.write(tmp_path / "clip.mp4"), scene.boxes[0]))
    service.client.post(f"/v1/jobs/{job['id']}/overlay").raise_for_status()
    paths = [f"/v1/jobs/{job['id']}/{part}" for part in ("frames", "events", "export?format=cvat")]
    for path in [*paths, f"/v1/videos/{job['video']['id']}/frames/3", "/v1/sample", "/openapi.json"]:
        service.client.get(path).raise_for_status()

    def find_loaded_libraries(process):
        return {
            name
            for name in ("libavcodec", "llvmlite")
            for mapping in process.memory_maps()
            if name in mapping.path
        }

    api = psutil.Process(service.api.popen.pid)
    assert find_loaded_libraries(api) == set()
    assert set.union(*map(find_loaded_libraries, api.children())) == {"libavcodec"}
