"""Clients generated from /openapi.json by pinned generators run a job on a real service.

Each workflow uploads a clip, submits a job, waits, pages through the rows, and saves exports and a frame.
tus-js-client uploads through a proxy that drops connections.
The TypeScript generators need Node 22.18 or later, on PATH or in the directory NODE_BIN.
"""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests import footage
from tests.service.api.flaky_proxy import run_flaky_proxy
from tests.service.api.helpers import write_padded_video

pytestmark = pytest.mark.installs

SOURCE_DIRECTORY = Path(__file__).parent


def run_command(*arguments, cwd, bin_directory):
    """Run a command in `cwd`, with `bin_directory` first on PATH, and return its standard output."""
    environment = os.environ | {
        "PATH": os.pathsep.join(filter(None, [str(bin_directory), os.environ["PATH"]]))
    }
    process = subprocess.run(
        list(map(str, arguments)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def create_project(name, service, directory):
    shutil.copytree(SOURCE_DIRECTORY / name, directory, dirs_exist_ok=True)
    (directory / "openapi.json").write_bytes(service.client.get("/openapi.json").content)
    return directory


@pytest.fixture(scope="module")
def python(service, tmp_path_factory):
    directory = create_project("python", service, tmp_path_factory.mktemp("python"))
    run_in_project = partial(run_command, cwd=directory, bin_directory=directory / ".venv/bin")
    run_in_project(sys.executable, "-m", "uv", "venv", "--python", sys.executable)
    run_in_project(
        sys.executable, "-m", "uv", "pip", "install", "--python", ".venv", "--requirement", "requirements.txt"
    )
    run_in_project(
        *("openapi-python-client", "generate", "--path", "openapi.json", "--meta", "none"),
        *("--output-path", "generated", "--fail-on-warning"),
    )
    return partial(run_in_project, "python")


@pytest.fixture(scope="module")
def node(service, tmp_path_factory):
    directory = create_project("typescript", service, tmp_path_factory.mktemp("typescript"))
    run_in_project = partial(run_command, cwd=directory, bin_directory=os.environ.get("NODE_BIN", ""))
    run_in_project(*["npm", "ci", "--engine-strict", "--ignore-scripts", "--no-audit", "--no-fund"])
    run_in_project(*["node_modules/.bin/openapi-ts", "--input", "./openapi.json", "--output", "generated"])
    run_in_project(*["node_modules/.bin/openapi-typescript", "openapi.json", "--output", "schema.d.ts"])
    run_in_project("node_modules/.bin/tsc")
    return partial(run_in_project, "node")


@pytest.mark.parametrize(
    ("runtime", "workflow"),
    [("python", "workflow.py"), ("node", "built/hey-api.js"), ("node", "built/openapi-fetch.js")],
)
def test_upload_wait_paging_and_export(service, request, tmp_path, runtime, workflow):
    clip = footage.make_moving_scene(20).write(tmp_path / "clip.mp4")
    report = json.loads(request.getfixturevalue(runtime)(workflow, service.url, clip, tmp_path))
    job = report["job"]
    assert (job["status"], job["metadata"], job["summary"][0]["hidden_frames"]) == (
        "succeeded",
        {"order": 17},
        5,
    )
    assert job["plan"]["targets"][0]["class"] == "car"
    assert [len(page) for page in report["pages"]] == [8, 8, 4]
    assert [row for page in report["pages"] for row in page] == service.get_rows(job)
    assert (report["listed"], report["error_code"]) == ([job["id"]], "job_not_found")
    for name, path in {
        "export.csv": f"/v1/jobs/{job['id']}/export?format=csv",
        "export.json": f"/v1/jobs/{job['id']}/export?format=json",
        "frame.jpg": f"/v1/videos/{job['video']['id']}/frames/3",
    }.items():
        assert (tmp_path / name).read_bytes() == service.client.get(path).content


def test_tus_js_client_resumes_across_dropped_connections(service, tmp_path):
    clip = footage.make_moving_scene(20).write(tmp_path / "clip.mp4")
    path = write_padded_video(clip, tmp_path / "large.mp4", 24 * 2**20)
    directory = create_project("tus", service, tmp_path / "project")
    run_in_project = partial(run_command, cwd=directory, bin_directory=os.environ.get("NODE_BIN", ""))
    run_in_project("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
    with run_flaky_proxy([service.settings["port"]], max_request_bytes=9 * 2**20) as proxy:
        upload_url = run_in_project("node", "upload.js", f"{proxy.url}/v1/uploads", path).strip()
    assert proxy.drop_count >= 2
    video = service.client.get(f"{upload_url.removeprefix(proxy.url)}/video").json()
    assert (video["name"], video["frame_count"]) == ("café.mp4", 20)
    assert (service.data_dir / "files/videos" / video["id"]).read_bytes() == path.read_bytes()
