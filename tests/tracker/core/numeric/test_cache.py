"""Compiled code is reused only for identical source, and the cache is optional."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tracker

PROGRAM = "from tracker.scaling import multiply; print(multiply(1), sum(multiply.stats.cache_hits.values()))"
MODULE = """
from tracker.constant import FACTOR
from tracker.core.numeric.jit import jit

@jit("intp(intp)")
def multiply(value):
    return FACTOR * value
"""


@pytest.fixture
def package(tmp_path):
    package_copy = tmp_path / "tracker"
    shutil.copytree(Path(tracker.__file__).parent, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    (package_copy / "constant.py").write_text("FACTOR = 2\n")
    (package_copy / "scaling.py").write_text(MODULE)
    return package_copy


def run_program(package, program=PROGRAM, cache_directory=""):
    env = os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": str(cache_directory)}
    return subprocess.check_output([sys.executable, "-B", "-c", program], env=env, cwd=package.parent).split()


@pytest.mark.slow
def test_editing_an_imported_constant_invalidates_the_cache(package):
    assert [run_program(package), run_program(package)] == [[b"2", b"0"], [b"2", b"1"]]
    (package / "constant.py").write_text("FACTOR = 3\n")
    assert run_program(package) == [b"3", b"0"]


def test_compilation_succeeds_if_the_cache_directory_cannot_be_created(package):
    assert run_program(package, cache_directory=package / "constant.py" / "cache") == [b"2", b"0"]


def test_tracking_digest_depends_on_parameters_but_not_on_comments_or_unrelated_code(package):
    def compute_digest():
        return run_program(
            package, "from tracker.version import compute_tracking_digest; print(compute_tracking_digest())"
        )

    def replace_text(name, old, new):
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new, 1))

    original_digest = compute_digest()
    replace_text("profiles.py", '"""', '# A comment.\n"""More words. ')
    replace_text("evaluation/plots.py", "\nclass ", "\nUNUSED = 1\nclass ")
    assert compute_digest() == original_digest
    replace_text("core/features/hog.py", "_CLIP = 0.2", "_CLIP = 0.3")
    assert compute_digest() != original_digest
