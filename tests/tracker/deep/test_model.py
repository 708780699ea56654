"""`keepsight model`, and the errors for a missing or corrupt model."""

import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from service.cli.main import main
from tests import footage
from tests.deep_model import needs_model
from tracker import Tracker
from tracker.deep.model import (
    CROP_SIZE,
    MODEL_DIR_VARIABLE,
    ModelUnavailableError,
    check_model,
    get_graph_path,
    get_graphs_directory,
    is_model_ready,
)

PREPARED_GRAPHS_DIRECTORY = get_graphs_directory()


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(MODEL_DIR_VARIABLE, str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture
def graphs_directory(model_directory):
    return shutil.copytree(PREPARED_GRAPHS_DIRECTORY, get_graphs_directory())


def run_model_command():
    return subprocess.run([sys.executable, "-m", "service", "model"], capture_output=True, text=True)


def run_offline(monkeypatch, tmp_path):
    """Run `keepsight model` with an empty hub cache in offline mode."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return run_model_command()


def test_missing_model_error_names_the_setup_command(model_directory, capsys):
    scene = footage.make_static_scene(1)
    with pytest.raises(ModelUnavailableError, match=r"python3 run\.py model"):
        Tracker(scene.render_frame(0), scene.boxes[0], "deep")
    assert main(["model", "--check"]) == 1
    assert "python3 run.py model" in capsys.readouterr().err
    assert not model_directory.exists()


def test_readiness_check_imports_no_numeric_library():
    code = "import sys, tracker.deep.model as m; m.is_model_ready(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tracker.deep.model" in modules
    assert {"onnxruntime", "numba", "numpy", "av", "cv2"}.isdisjoint(modules)


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@needs_model
@pytest.mark.parametrize(
    "corrupt_file", [flip_bit, lambda path: path.write_bytes(b""), lambda path: path.unlink()]
)
@pytest.mark.parametrize("name", ["decode_masks_448.onnx", "manifest.json"])
def test_corruption_is_detected_after_a_successful_check(graphs_directory, corrupt_file, name):
    assert is_model_ready()
    corrupt_file(graphs_directory / name)
    with pytest.raises(ModelUnavailableError, match=r"is corrupt\. Run `python3 run\.py model`"):
        check_model()


@pytest.mark.slow
@needs_model
def test_corrupt_graphs_are_rebuilt_offline_from_local_weights(
    graphs_directory, model_directory, monkeypatch, tmp_path
):
    from tracker.deep.prepare import WEIGHTS_FILE, fetch_weights

    (model_directory / WEIGHTS_FILE).symlink_to(fetch_weights())
    flip_bit(get_graph_path(graphs_directory, "encode_image", CROP_SIZE))
    shutil.copytree(graphs_directory, model_directory / ".partial")  # The leftover of a killed run.
    result = run_offline(monkeypatch, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert is_model_ready()
    assert not (model_directory / ".partial").exists()


@needs_model
def test_truncated_weights_are_rejected_and_not_deleted(model_directory, capsys):
    model_directory.mkdir()
    (model_directory / "model.safetensors").write_bytes(b"the first bytes")
    assert main(["model"]) == 1
    assert "model.safetensors is corrupt" in capsys.readouterr().err
    assert (model_directory / "model.safetensors").exists()
    assert not get_graphs_directory().exists()


@needs_model
def test_download_error_names_the_directory_for_local_weights(model_directory, monkeypatch, tmp_path):
    result = run_offline(monkeypatch, tmp_path)
    assert result.returncode == 1
    assert f"copy that file into {model_directory}" in result.stderr
    assert "Traceback" not in result.stderr


class HubMetadataHandler(BaseHTTPRequestHandler):
    """Answers the HEAD request that the hub client sends before it writes to its cache."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", "0" * 64)
        self.send_header("Content-Length", "1")
        self.end_headers()


@needs_model
def test_unwritable_hub_cache_is_not_reported_as_a_network_error(model_directory, monkeypatch, tmp_path):
    (tmp_path / "file").touch()  # Unlike a mode, a file in the path also stops the root user.
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "file" / "hub"))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    with HTTPServer(("127.0.0.1", 0), HubMetadataHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        result = run_model_command()
        server.shutdown()
    assert result.returncode == 1
    assert f"Could not write to the Hugging Face cache, {tmp_path / 'file' / 'hub'}" in result.stderr
    assert "network" not in result.stderr
