"""Labelled samples for both regressions, from running `standard` over a clip."""

from dataclasses import replace
from math import cos, exp, inf, sin, tau
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tracker.core.appearance import AppearanceModel, Match
from tracker.core.motion import MotionModel
from tracker.core.protocol import TrackerSetup
from tracker.core.recovery.occlusion import OcclusionConfig, OcclusionDetector
from tracker.core.region import Region
from tracker.evaluation.dataset import Clip
from tracker.image import PlanarImage
from tracker.profiles import STANDARD
from tracker.shapes import Box
from tracker.video import open_video

_FRAMES = 250  # So that no long clip outweighs the rest.
_PROBE_INTERVAL = 3
_DRIFTED_FRAMES = 4

# Most samples are easy, so those that decide an occlusion count for more. The truth says which those are: to
# ask the tracker would weight whatever the present score gets wrong, and each fit would undo the last.
_TARGET_WEIGHT, _REAPPEARED_WEIGHT, _OCCLUDER_WEIGHT, _BACKGROUND_WEIGHT = 0.4, 2.0, 4.0, 1.0
_REAPPEARING_FRAMES = 30


class Sample(NamedTuple):
    """One row of a regression."""

    inputs: ArrayLike
    label: bool
    weight: float = 1.0


class Samples(NamedTuple):
    """For the match score, "this place is the target"; for the confidence, "this box is right"."""

    score: list[Sample]
    confidence: list[Sample]


class _Recorder(OcclusionDetector):
    """Keeps the last match that it judged."""

    def accept_match(self, match: Match) -> bool:
        self.match = match
        return super().accept_match(match)


class _RecorderConfig(OcclusionConfig):
    def build_detector(self, target: Region, appearance: AppearanceModel, motion: MotionModel) -> _Recorder:
        return _Recorder(target, appearance, motion, self)


_RECORDED = replace(STANDARD, visibility=_RecorderConfig(**vars(STANDARD.visibility)), min_confidence=0.0)


def collect(clip: Clip) -> Samples:
    """Track the clip's opening forward and backward, each from the truth."""
    cv2.setNumThreads(0)
    with open_video(clip.require_footage(), threads=1) as video:
        pictures = [frame.image for frame in video.read_frames(0, min(len(clip), _FRAMES) - 1)]
    in_sight = np.flatnonzero((clip.present & (clip.occluded_fraction == 0))[: len(pictures)])
    samples = Samples([], [])
    for frames in (range(in_sight[0], len(pictures)), range(in_sight[-1], -1, -1)):
        _track(clip, pictures, frames, samples)
    return samples


def _track(clip: Clip, pictures: list[PlanarImage], frames: range, samples: Samples) -> None:
    truths, present = [Box(*box) for box in clip.boxes.tolist()], clip.present
    box, picture = truths[frames[0]], pictures[frames[0]]
    tracker = _RECORDED.build_tracker(TrackerSetup(box, picture.box, is_gray=False))
    tracker.initialize(picture)
    detector, random, drifted, in_sight = tracker.visibility, np.random.default_rng(0), 0, inf
    assert isinstance(detector, _Recorder)
    for count, frame in enumerate(frames[1:]):
        picture, truth, last, hidden = pictures[frame], truths[frame], Region.from_box(box), detector.hidden
        places = []
        if not count % _PROBE_INTERVAL and drifted < _DRIFTED_FRAMES:
            angle, distance = random.uniform(0, tau), last.mean_side * exp(random.uniform(0.3, 1.8))
            elsewhere = last.translate(distance * cos(angle), distance * sin(angle)).clamp_to_frame(picture)
            places.append(elsewhere.scale_size(*[exp(random.normal(0, 0.15))] * 2))
            if hidden and present[frame]:
                places.append(last.move_to(*Region.from_box(truth)[:2]))
        matches = [tracker.appearance.locate_target(picture, place) for place in places]
        estimate = tracker.update(picture)
        box, overlap = estimate.box, estimate.box.compute_iou(truth) if present[frame] else 0.0
        if not estimate.occluded:
            samples.confidence.append(Sample(detector.confidence_model.features, overlap >= 0.5))

        # Once the memory has learnt the wrong thing, its cues say nothing about the target.
        drifted += overlap < 0.2 and not estimate.occluded
        covered = clip.occluded_fraction[frame] >= 0.8
        in_sight = 0 if covered else in_sight + 1
        for match in [*matches, detector.match] if drifted < _DRIFTED_FRAMES else ():
            overlap = match.target.box.compute_iou(truth) if present[frame] else 0.0
            if overlap > 0.5 and clip.occluded_fraction[frame] < 0.25:
                weight = _REAPPEARED_WEIGHT if in_sight < _REAPPEARING_FRAMES else _TARGET_WEIGHT
                samples.score.append(Sample(match.memory_observation.inputs, True, weight))
            elif covered or overlap < 0.15:
                weight = _OCCLUDER_WEIGHT if covered and match is detector.match else _BACKGROUND_WEIGHT
                samples.score.append(Sample(match.memory_observation.inputs, False, weight))
