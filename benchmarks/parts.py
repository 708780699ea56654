"""An ablation study: the AUC of a profile without each of its components, from several start frames."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from math import inf

import numpy as np

from benchmarks.starts import read_images, track_from_starts
from tests.footage import SHARED
from tracker.cpus import count_available_cpus
from tracker.evaluation.dataset import read_dataset
from tracker.evaluation.scores import score_clip
from tracker.profiles import FILTER_PROFILES

ABLATIONS = {
    "paper": {
        "nothing": {},
        "the PSR gate": {"visibility.psr_threshold": -1.0},
        "the dynamic rate": {"dynamic_rate": False},
        "colour names": {"appearance.features.colour_name_weight": 0.0},
        "the scale filter": {"appearance.scale.gain": 0.0},
    },
    "standard": {
        "nothing": {},
        "the motion model": {
            "motion.momentum": 0.0,
            "motion.adaptation_gain": 0.0,
            "motion.growth_weight": 0.0,
        },
        "the box regressor": {
            "appearance.memory.refiner.rate": 0.0,
            "appearance.memory.presence_weight": 0.0,
        },
        "the colour model": {
            "appearance.memory.colour_weight": 0.0,
            "appearance.features.likelihood_weight": 0.0,
        },
        "the slow filter's response": {"appearance.memory.filter_weight": 0.0},
        "local re-detection": {"visibility.second_look.drop": inf},
        "global re-detection": {"visibility.search.least_score": inf},
    },
}


def replace_nested(config, path, value):
    """Return a copy of the dataclass `config` with the field at the dotted `path` set to `value`."""
    name, _, subpath = path.partition(".")
    if subpath:
        value = replace_nested(getattr(config, name), subpath, value)
    return replace(config, **{name: value})


def apply_overrides(profile, overrides):
    """Return a copy of `profile` with `overrides`, which map dotted paths to values."""
    for path, value in overrides.items():
        profile = replace_nested(profile, path, value)
    return profile


VARIANTS = {
    f"{name} without {component}": apply_overrides(FILTER_PROFILES[name], overrides)
    for name, ablations in ABLATIONS.items()
    for component, overrides in ablations.items()
}


def score_variants(clip):
    """Return the AUC of each of `VARIANTS` on `clip`."""
    images = read_images(clip)
    return [
        score_clip(clip, list(track_from_starts(clip, images, variant)))["auc"]
        for variant in VARIANTS.values()
    ]


def main():
    with ProcessPoolExecutor(count_available_cpus()) as pool:
        dataset_aucs = [
            np.mean(list(pool.map(score_variants, read_dataset(SHARED / "sequences" / name))), axis=0)
            for name in ("otb", "wild", "occluded")
        ]
    print(f"{'AUC':46}{'otb':>8}{'wild':>8}{'occluded':>10}")
    for variant, otb, wild, occluded in zip(VARIANTS, *dataset_aucs, strict=True):
        print(f"{variant:46}{otb:8.3f}{wild:8.3f}{occluded:10.3f}")
