"""Each installation method gives a service whose printed `curl` command works, and that stops on SIGINT."""

import json
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.services import ROOT, Process, build_environment, wait_until
from tracker.version import compute_tracking_digest
from tracker.video.sample import FRAME_COUNT

pytestmark = [pytest.mark.installs, pytest.mark.timeout(600)]

INSTALL_TIMEOUT_SECONDS = 400


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def assert_service_works(directory, command):
    arguments = [
        "env",
        "--unset=PYTHONPATH",
        f"--chdir={directory}",
        *command,
        "--port",
        "0",
        "--workers",
        "1",
    ]
    server = Process(arguments, directory / "serve.log", build_environment(min_free_bytes=0))
    try:
        wait_until(
            lambda: "Ctrl-C" in server.read_output() or server.popen.poll() is not None,
            INSTALL_TIMEOUT_SECONDS,
        )
        curl = re.search(r"^ *(curl .* (http\S+)/v1/jobs)$", server.read_output(), re.MULTILINE)
        assert curl, server.read_output()
        job = json.loads(subprocess.check_output(curl[1], shell=True))
        assert (job["status"], job["progress"]["frames_done"]) == ("succeeded", FRAME_COUNT)
        for page in ("/", "/docs"):
            assert "<html" in httpx.get(curl[2] + page, trust_env=False).text
        assert server.stop(signal.SIGINT) == 0
    finally:
        server.kill()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_package_installs_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run_uv("venv", "--python", sys.executable, tmp_path / "venv")
    run_uv("pip", "install", "--python", tmp_path / "venv", package)
    assert_service_works(tmp_path, [tmp_path / "venv/bin/keepsight", "serve"])
    if source == "wheel":  # Equal digests let it use the checkout's checkpoints and compiled kernels.
        code = "from tracker.version import compute_tracking_digest; print(compute_tracking_digest())"
        output = subprocess.check_output([tmp_path / "venv/bin/python", "-I", "-c", code], text=True)
        assert output.strip() == compute_tracking_digest()


def test_run_py_starts_the_service_in_a_fresh_clone_with_only_python(tmp_path):
    clone = tmp_path / "a clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    assert_service_works(clone, [f"PATH={tmp_path}", sys.executable, "run.py"])
    status = subprocess.check_output(["git", "status", "--porcelain"], cwd=clone, text=True)
    assert status == "?? serve.log\n"
