import shutil
import subprocess
import sys

from tests.services import ROOT


def test_the_tracking_digest_changes_with_the_weights(tmp_path):
    def compute_digest():
        code = "from tracker.version import compute_tracking_digest; print(compute_tracking_digest())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    package = shutil.copytree(
        ROOT / "tracker", tmp_path / "tracker", ignore=shutil.ignore_patterns("__pycache__")
    )
    first = compute_digest()
    (package / "evaluation/other.npz").write_bytes(b"1")
    assert compute_digest() == first
    (package / "core/other.npz").write_bytes(b"1")
    second = compute_digest()
    (package / "core/other.onnx").write_bytes(b"1")
    assert len({first, second, compute_digest()}) == 3
