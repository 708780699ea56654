"""Numba does not check bounds by default, so the kernels' tests run again with NUMBA_BOUNDSCHECK=1."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
OUT_OF_BOUNDS_PROGRAM = (
    "import numpy as np; from tracker.core.numeric.fft import dot;"
    "dot(np.ones((2, 1, 16), 'f'), np.ones((1, 1, 16), 'f'))"
)


@pytest.mark.slow
def test_no_kernel_reads_or_writes_out_of_bounds():
    def run_python(*arguments):
        environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
        return subprocess.run(
            [sys.executable, *arguments],
            env=environment,
            cwd=TEST_DIRECTORY.parents[1],
            capture_output=True,
            text=True,
        )

    assert "IndexError" in run_python("-c", OUT_OF_BOUNDS_PROGRAM).stderr
    result = run_python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        TEST_DIRECTORY / "core",
        TEST_DIRECTORY / "test_tracker.py",
    )
    assert result.returncode == 0, result.stdout
