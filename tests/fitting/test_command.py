import runpy
import subprocess
import sys

import numpy as np
import pytest

from tests import footage
from tests.services import ROOT
from tracker.core import fitted


@pytest.mark.slow
def test_the_command_fits_weights_that_favour_the_target(tmp_path):
    for index in range(5):
        (folder := tmp_path / "clips" / str(index)).mkdir(parents=True)
        scene = footage.Scene(
            (footage.make_curved_trajectory(40, phase=index),),
            occluded_frames=range(15, 25),
            background_seed=index,
        )
        scene.write(folder / "video.mp4")
        truth = np.array(scene.boxes) + np.array([1, 1, 0, 0])
        truth[15:25] = np.nan
        truth[30:35, 2:] *= 2  # So that some rows in sight are wrong.
        np.savetxt(folder / "groundtruth_rect.txt", truth, delimiter=",")
    command = [sys.executable, "-m", "fitting", tmp_path / "clips", "--output", tmp_path / "fitted.py"]
    _, *folds = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert len(folds) == 5
    assert min(float(fold.split()[1]) for fold in folds) > 0.9
    written = runpy.run_path(str(tmp_path / "fitted.py"))
    for name in ("SCORE_WEIGHTS", "CONFIDENCE_WEIGHTS"):
        assert len(written[name]) == len(getattr(fitted, name))
    assert min(written["SCORE_WEIGHTS"][:3]) > 0
