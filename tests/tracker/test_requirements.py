import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

from tracker import Tracker
from tracker.deep.model import MODEL_DIR_VARIABLE, ModelUnavailableError
from tracker.requirements import PROFILE_REQUIREMENTS
from tracker.shapes import ProfileName


@pytest.mark.parametrize("profile", get_args(ProfileName))
def test_requires_model_is_true_for_exactly_the_profiles_that_fail_without_it(profile, tmp_path, monkeypatch):
    monkeypatch.setenv(MODEL_DIR_VARIABLE, str(tmp_path))
    try:
        Tracker(np.zeros((40, 60), np.uint8), (10, 10, 20, 20), profile)
        failed = False
    except ModelUnavailableError:
        failed = True
    assert PROFILE_REQUIREMENTS[profile].requires_model == failed


def test_importing_the_requirements_does_not_import_numba():
    program = "import sys, tracker.requirements; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tracker.requirements" in modules
    assert "numba" not in modules
