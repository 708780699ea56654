"""Cue maps around boxes that are a little wrong, each with the correction that the truth asks for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import exp
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fitting.boxes.puppets import puppet_clip
from tracker.core.features.sampling import sample_rgb
from tracker.core.numeric.jit import FloatArray
from tracker.core.protocol import TrackerSetup
from tracker.core.recovery.memory import MemoryConfig
from tracker.core.refinement.cues import CUES, SIDE, CueMaps
from tracker.core.refinement.edges import Edges
from tracker.core.refinement.refiner import RefinerConfig
from tracker.core.region import Region
from tracker.evaluation.dataset import Clip
from tracker.image import Pixels, PlanarImage
from tracker.profiles import STANDARD
from tracker.shapes import Box
from tracker.video import open_video

_FRAMES = 400  # So that no long clip outweighs the rest.
_STILL_HEIGHT = 480
_PUPPET_FRAMES = 10
_SEARCH_INTERVAL = 5
_COVERED = 0.7
_GOLDEN_RATIO = 0.618
# Of each clip's runs, the first are the filters' own, the next those with noise, and the rest simulated.
_PLAIN_RUNS, _TRACKED_RUNS, _RUNS = 4, 7, 12
# So that the samples do not depend on the weights that they are to replace.
_MEMORY = replace(
    STANDARD.appearance.memory or MemoryConfig(),
    refiner=RefinerConfig(interval=_FRAMES),
    doubtful_scores=(0, 0),
)
_UNREFINED = replace(STANDARD, appearance=replace(STANDARD.appearance, memory=_MEMORY), min_confidence=0.0)

Error = NDArray[np.float64]


class Samples(NamedTuple):
    """Maps from 0 to 255, of shape (n, cues, rows, columns), their `Edges`, and each box's IoU."""

    maps: NDArray[np.uint8]
    edges: NDArray[np.float32]
    overlaps: NDArray[np.float32]

    @classmethod
    def join(cls, parts: Iterable["Samples"]) -> "Samples":
        """All of them, one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _Frame(NamedTuple):
    picture: PlanarImage
    truth: Region
    cover: float


class _Collector:
    """Gathers the samples of one run, from its keyframe on."""

    def __init__(self, picture: PlanarImage, first: Region) -> None:
        self._cues, self._rows = CueMaps(), list[tuple[FloatArray, Edges, float]]()
        self._cues.start(picture, first)

    def add(self, picture: PlanarImage, box: Region, truth: Region | None, learn: bool) -> None:
        """With `learn`, the box is the next on the track; without, a place that a search has found."""
        maps = self._cues.describe(picture, box, learn) * 255
        self._rows.append(
            (maps, Edges.between(box, truth or box), box.box.compute_iou(truth.box) if truth else 0)
        )

    def samples(self) -> Samples:
        """All that were added."""
        maps, edges, overlaps = ([row[column] for row in self._rows] for column in range(3))
        return Samples(
            np.array(maps, np.uint8).reshape(-1, len(CUES), SIDE, SIDE),
            np.array(edges, np.float32).reshape(-1, 4),
            np.array(overlaps, np.float32),
        )


def from_footage(clip: Clip) -> tuple[Samples, list[Pixels]]:
    """Samples of runs from many starts, each way and at several speeds, and two stills for `from_puppets`."""
    with open_video(clip.require_footage(), threads=1) as video:
        pictures = [frame.image for frame in video.read_frames(0, min(len(clip), _FRAMES) - 1)]
    frames = [
        _Frame(picture, Region.from_box(Box(*clip.boxes[at])), clip.occluded_fraction[at])
        for at, picture in enumerate(pictures)
        if clip.present[at]
    ]
    clear = [at for at, frame in enumerate(frames) if not frame.cover]
    random, runs = np.random.default_rng(len(clip)), []
    for run in range(_RUNS):
        start, plain = clear[int(len(clear) * (run * _GOLDEN_RATIO % 1))], run < _PLAIN_RUNS
        step = (1 if start < len(frames) / 2 else -1) * (1 if plain else random.integers(1, 4))
        shown = frames[start::step][: 160 if plain else 70]
        errors = _errors(0 if plain else random.uniform(0.05, 0.25), 0.97, random)
        runs.append(_follow(shown, run < _TRACKED_RUNS, errors, random))
    return Samples.join(runs), [_still(pictures[0]), _still(pictures[len(pictures) // 2])]


def _follow(frames: Sequence[_Frame], tracked: bool, errors: Iterator[Error], random: Generator) -> Samples:
    """Follow by the filters or a lagging truth. Now and then, search a later frame as after an occlusion."""
    picture, box, _ = frames[0]
    tracker = _UNREFINED.build_tracker(TrackerSetup(box.box, picture.box, is_gray=False))
    tracker.initialize(picture)
    collector, lag = _Collector(picture, box), random.uniform(0, 0.1)
    for index, ((picture, truth, cover), error) in enumerate(zip(frames[1:], errors, strict=False), 1):
        if cover > _COVERED:
            break
        if tracked:
            if (estimate := tracker.update(picture)).occluded:
                continue
            box = Region.from_box(estimate.box)
        else:
            box = box.move_to(*truth[:2]).scale_size(
                (truth.width / box.width) ** lag, (truth.height / box.height) ** lag
            )
        if not index % 2:
            collector.add(picture, _disturbed(box, error), truth, learn=True)
        if not index % _SEARCH_INTERVAL and box.box.compute_iou(truth.box) > 0.5:
            later, truth, cover = frames[int(random.integers(min(index + 10, len(frames) - 1), len(frames)))]
            for spread in (0.15, 2.0):
                place = _disturbed(box.move_to(*truth[:2]), random.normal(0, (spread, spread, 0.1, 0.1)))
                found = tracker.appearance.locate_target(
                    later, place.clamp_to_frame(later), hann_power=2
                ).target
                collector.add(later, found, None if cover > _COVERED else truth, learn=False)
    return collector.samples()


def from_puppets(stills: Sequence[Pixels], seed: int) -> Samples:
    """Samples of one generated clip, followed as by a filter that adapts to its outline only slowly."""
    random = np.random.default_rng(seed)
    *frames, stranger = [
        (PlanarImage.from_array(frame), Region.from_box(box), body)
        for frame, box, body in puppet_clip(stills, _PUPPET_FRAMES, random)
    ]
    picture, first, origin = frames[0]
    collector, errors = _Collector(picture, first), _errors(random.uniform(0, 0.22), 0.92, random)
    scaling, adapting, adapted = random.uniform(0, 1), random.uniform(0, 0.3), np.zeros(4)
    hidden = random.integers(1, _PUPPET_FRAMES // 2)
    for index, ((picture, truth, body), error) in enumerate(zip(frames[1:], errors, strict=False), 1):
        size = body.width**scaling
        rigid = first.scale_size(size, size).move_to(
            body.x + (first.x - origin.x) * size, body.y + (first.y - origin.y) * size
        )
        box = _disturbed(Region(*(rigid + adapted)), error)
        if min(*box[2:], *truth[2:]) < 4:
            break
        adapted += adapting * (np.subtract(truth, rigid) - adapted)
        collector.add(picture, box, truth, learn=True)
        if index == hidden:
            for (later, there, _), spread, is_target in (
                (frames[-1], 0.12, True),
                (frames[-2], 0.8, True),
                (stranger, 0.25, False),
            ):
                place = _disturbed(box.move_to(*there[:2]), random.normal(0, (spread, spread, 0.1, 0.1)))
                collector.add(later, place, there if is_target else None, learn=False)
    return collector.samples()


def _errors(spread: float, kept: float, random: Generator) -> Iterator[Error]:
    """A random walk from 0 that settles at `spread`: of x, y, and the logarithms of width and height."""
    error = np.zeros(4)
    while True:
        x, y, wider, other = random.normal(0, spread * (1 - kept**2) ** 0.5, 4)
        error = kept * error + (0.7 * x, 0.7 * y, wider, 0.7 * (wider + other))
        yield error


def _disturbed(box: Region, error: Error) -> Region:
    return box.translate(error[0] * box.width, error[1] * box.height).scale_size(exp(error[2]), exp(error[3]))


def _still(picture: PlanarImage) -> Pixels:
    rows = min(picture.height, _STILL_HEIGHT)
    rgb = sample_rgb(picture, Region.from_frame(picture), (rows, rows * picture.width // picture.height))
    return np.ascontiguousarray(rgb[..., ::-1].clip(0, 255), np.uint8)
