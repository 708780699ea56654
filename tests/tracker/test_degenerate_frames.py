"""Whole runs on frames with little or no texture give valid rows, for any box and profile."""

from math import isfinite

import cv2
import numpy as np
import pytest

from tests.deep_model import needs_model
from tracker.plan import Keyframe, Plan, Target
from tracker.profiles import FILTER_PROFILES
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video

WIDTH = 160
HEIGHT = 120
FRAME_COUNT = 24
SHAPE = (HEIGHT, WIDTH, 3)


def render_flat(rng):
    return np.broadcast_to(rng.integers(0, 256, 3), SHAPE)


def render_ramp(rng):
    ramp = np.linspace(*rng.integers(0, 256, (2, 3)), WIDTH)
    return np.broadcast_to(ramp, SHAPE)


def render_noise(rng):
    return rng.normal(128, rng.choice([0.5, 3, 100]), SHAPE).clip(0, 255)


def render_saturated_bars(rng):
    return np.broadcast_to(rng.choice([0, 255], (4, 3)).repeat(WIDTH // 4, axis=0), SHAPE)


def write_frames(directory, render_background, box, rng):
    """Write a clip with one cut. In half of the clips, a textured target fills `box` on the first frames."""
    backgrounds = [render_background(rng).astype(np.uint8) for _ in range(2)]
    texture = rng.integers(0, 256, SHAPE, np.uint8)
    target_frame_count = rng.choice([0, 4])
    x, y, width, height = map(int, box.intersection(Box(0, 0, WIDTH, HEIGHT)))
    for number in range(FRAME_COUNT):
        frame = backgrounds[number >= 16].copy()
        if number < target_frame_count:
            frame[y : y + height, x : x + width] = texture[:height, :width]
        cv2.imwrite(directory / f"{number}.bmp", frame)


def check_random_run(directory, profile, render_background, seed):
    rng = np.random.default_rng(seed)
    width, height = np.exp(rng.uniform(np.log(4), np.log(WIDTH), 2)).tolist()
    box = Box(rng.uniform(0, WIDTH) - width / 2, rng.uniform(0, HEIGHT) - height / 2, width, height)
    write_frames(directory, render_background, box, rng)
    plan = Plan(targets=[Target(keyframes=[Keyframe(frame=2, box=box)])], profile=profile, direction="both")
    with open_video(directory) as video:
        rows = sorted(row for batch in Run(video, plan) for row in batch)
    assert [row.frame for row in rows] == list(range(FRAME_COUNT)), seed
    for row in rows:
        assert all(map(isfinite, (*row.box, row.psr or 0))), (seed, row)
        assert min(row.box.width, row.box.height) > 0, (seed, row)
        assert row.box.intersection(Box(-WIDTH, -HEIGHT, 3 * WIDTH, 3 * HEIGHT)).area > 0, (seed, row)
        assert 0 <= row.confidence <= 1, (seed, row)


@pytest.mark.parametrize("render_background", [render_flat, render_ramp, render_noise, render_saturated_bars])
@pytest.mark.parametrize(
    ("profile", "run_count"),
    [
        *((profile, 8) for profile in FILTER_PROFILES),
        pytest.param("deep", 2, marks=[needs_model, pytest.mark.slow]),
    ],
)
def test_any_box_on_degenerate_frames_gives_valid_rows(tmp_path, profile, run_count, render_background):
    for seed in range(run_count):
        check_random_run(tmp_path, profile, render_background, seed)
