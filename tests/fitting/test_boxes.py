import os
import subprocess
import sys

import numpy as np
import pytest

from fitting.boxes.puppets import puppet_clip
from tests import footage
from tests.services import ROOT

TORCH_PYTHON = os.environ.get("SAM2_ORACLE_PYTHON")


def test_puppets_are_the_same_for_a_seed_and_change_their_outline():
    stills = list(footage.make_moving_scene(2).render_frames())
    first, again, *others = (
        list(puppet_clip(stills, 6, np.random.default_rng(seed))) for seed in (0, 0, 1, 2)
    )
    assert all(np.array_equal(one[0], other[0]) for one, other in zip(first, again, strict=True))
    for clip in (first, *others):
        assert len({box.width / box.height for _, box, _ in clip[:6]}) > 1
        assert all(box.x < body.x < box.x + box.width for _, box, body in clip[:6])


@pytest.mark.slow
@pytest.mark.skipif(not TORCH_PYTHON, reason="SAM2_ORACLE_PYTHON names no environment with PyTorch")
def test_the_command_trains_weights_that_improve_boxes_on_held_out_clips(tmp_path):
    for index in range(4):
        (folder := tmp_path / "clips" / str(index)).mkdir(parents=True)
        scene = footage.Scene((footage.make_curved_trajectory(40, phase=index),), background_seed=index)
        scene.write(folder / "video.mp4")
        np.savetxt(folder / "groundtruth_rect.txt", np.add(scene.boxes, (1, 1, 0, 0)), delimiter=",")
    where = [TORCH_PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'), end='')"]
    path = os.pathsep.join([*sys.path, subprocess.check_output(where, text=True)])
    options = ["--puppets", "60", "--steps", "250", "--output", tmp_path / "weights.npz"]
    report = subprocess.check_output(
        [sys.executable, "-m", "fitting.boxes", tmp_path / "clips", *options],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
        text=True,
    )
    name, before, after = report.splitlines()[-1].split()
    assert name == "held-out"
    assert float(after) > float(before) + 0.02
