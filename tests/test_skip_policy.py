"""With CI set, a skipped test fails the run, unless it needs ../shared and that directory is absent."""

import os
import subprocess
import sys

import pytest

from tests import conftest
from tests.services import ROOT

SKIPPED_TEST = "import pytest\ndef test_skipped(): pytest.skip('needs a program')"
SKIPPED_MODULE = "import pytest\npytest.importorskip('missing_module')"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "ci_variable", "expected_status"),
    [(SKIPPED_TEST, "", 0), (SKIPPED_TEST, "true", 1), (SKIPPED_MODULE, "true", 1)],
    ids=["outside CI", "test", "module"],
)
def test_a_skip_fails_the_run_only_in_ci(tmp_path, source, ci_variable, expected_status):
    (tmp_path / "test_skipped.py").write_text(source)
    (tmp_path / "test_passing.py").write_text("def test_passing(): pass")
    environment = os.environ | {"CI": ci_variable, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "1 passed, 1 skipped" in result.stdout
    assert result.returncode == expected_status


@pytest.mark.parametrize("is_present", [True, False])
def test_a_skip_for_shared_data_is_allowed_only_if_it_is_absent(tmp_path, monkeypatch, is_present):
    monkeypatch.setattr(conftest, "SHARED", tmp_path if is_present else tmp_path / "absent")
    assert conftest.is_skip_allowed("needs the real footage in ../shared") is not is_present
    assert not conftest.is_skip_allowed("needs chromium on PATH")
