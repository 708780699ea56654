"""OpenCV's own trackers, which are only in its contrib build."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path


def use_contrib_build() -> None:
    """Make this process import that build, which would overwrite the product's if installed beside it."""
    assert "cv2" not in sys.modules
    release = version("opencv-python-headless")
    directory = Path(sys.prefix, f"opencv-contrib-{release}")
    if not directory.is_dir():
        install = [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
            directory,
        ]
        subprocess.run([*install, f"opencv-contrib-python-headless=={release}"], check=True)
    sys.path.insert(0, str(directory))
