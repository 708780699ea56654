"""Looking for a target that may be gone: a few windows each frame, spreading out to the whole picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import cos, hypot, inf, log1p, sin
from typing import NamedTuple

import numpy as np

from tracker.core.appearance import AppearanceModel
from tracker.core.filters.response import find_peak
from tracker.core.numeric.jit import FloatArray, allocate_zeros
from tracker.core.recovery.proposals import Proposals
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage

# Steps that spread points evenly round a circle and over a rectangle, however many are taken.
_GOLDEN_ANGLE = 2.399963
_PLASTIC_STEPS = (0.754877666, 0.569840291)


@dataclass(frozen=True)
class SearchConfig:
    """Scores are log odds. A rival's lead over the followed place adds up from frame to frame."""

    least_score: float = -2.6  # A rival must beat this too. Higher finds fewer changed targets.
    margin: float = 1.0  # Taken off each frame's lead. Higher stays longer with a wrong place.
    evidence: float = 4.5  # The lead at which the box moves. Higher moves later, and to fewer look-alikes.
    distance_cost: float = 1.0  # Against far places. Higher finds a target that has gone far more slowly.
    early_frames: int = 4  # So long, stay near. Higher reaches far places later.
    in_sight_interval: int = 8  # Then, in sight, search one frame in so many. Higher mends a drift later.
    late_frames: int = 75  # Hidden, slow down after so many. Higher costs more on a target that is gone.
    late_interval: int = 2  # To one frame in so many. Higher finds a target that returns later.
    near: float = 5.0  # Every other frame it keeps within so many sides. Higher covers those more thinly.
    speed: float = 0.8  # Target sides a frame by which the search spreads. Higher covers near places thinly.
    sizes: tuple[float, ...] = (1.0, 0.8, 1.0, 1.25)  # Tried in turn. More make each come round more seldom.
    sizes_after_cut: tuple[float, ...] = (1.0, 1.25, 0.8, 1.0, 1.55, 0.65, 1.9)
    resize_step: float = 1.3  # The followed place is also tried this much larger and smaller.
    least_resized_score: float = 1.5  # Higher keeps a wrong size longer, and fits fewer occluders.
    ring_radii: tuple[float, float] = (0.75, 1.3)  # In windows. Higher leaves gaps near the last place.
    colour_floor: float = 0.2  # Higher ranks places more by shape and less by colour.
    elsewhere_overlap: float = 0.5  # A rival overlaps the box less. Higher lets near copies count as rivals.
    same_overlap: float = 0.2  # A rival overlaps its last place more. Higher forgets a moving rival's lead.


class Candidate(NamedTuple):
    """A place and its score, of which `support` is the box regressor's part."""

    score: float
    target: Region
    support: float = 0.0


class Search(Stateful):
    """Scans around where the target was last seen. `runner_up` is the last frame's best rival's score."""

    STATE_ATTRIBUTES = (
        "_anchor",
        "_carried",
        "_frames",
        "_skipped",
        "_rival",
        "_lead",
        "_everywhere",
        "runner_up",
    )

    def __init__(
        self, target: Region, appearance: AppearanceModel, proposals: Proposals, config: SearchConfig
    ) -> None:
        grid = self._grid = appearance.grid
        self._reader, self._memory = appearance.windows, appearance.memory
        self._proposals, self._config = proposals, config
        down, across = grid.target_radius
        self._fits = allocate_zeros(grid.rows, grid.columns)
        self._fits[down : 1 - down, across : 1 - across] = 1
        self._span = (
            (grid.columns - 2 * across) / grid.target_columns,
            (grid.rows - 2 * down) / grid.target_rows,
        )
        self._nearness = grid.hann**4
        self._anchor = self._carried = self._rival = target
        self._skipped = 0
        self._frames, self._lead, self.runner_up, self._everywhere = 0, 0.0, -inf, False

    def centre_on(self, target: Region) -> None:
        """Take `target` as where it was last seen."""
        self._anchor, self._carried, self._everywhere = target, target, False

    def follow_camera(self, right: float, down: float) -> None:
        """Allow that the target may have moved with the picture, by so many pixels."""
        self._carried = self._carried.translate(right, down)

    @property
    def anchor(self) -> Region:
        """Where the target was last seen."""
        return self._anchor

    def rest(self) -> None:
        """End the search, so that the next starts near."""
        self._frames, self._lead, self.runner_up = 0, 0.0, -inf

    def restart(self, everywhere: bool) -> None:
        """Start again after a cut: around the last place, or everywhere and at many sizes."""
        self.rest()
        self._frames, self._everywhere = self._config.early_frames, everywhere

    def cost(self, target: Region) -> float:
        """Log odds against the target's having got this far from where it was last seen."""
        if self._everywhere:
            return 0.0
        distance = (
            min(hypot(target.x - each.x, target.y - each.y) for each in (self._anchor, self._carried))
            / self._anchor.mean_side
        )
        return self._config.distance_cost * log1p(distance**2 / self._frames)

    def is_due(self, hidden: bool) -> bool:
        """Count a frame in doubt, and say whether to search it. A search that finds nothing slows down."""
        config = self._config
        if hidden:
            interval = config.late_interval if self._frames > config.late_frames else 1
        else:
            interval = config.in_sight_interval if self._frames >= config.early_frames else 1
        self._skipped = 0 if self._lead else (self._skipped + 1) % interval
        return not self._skipped

    def find_better(self, picture: PlanarImage, current: Candidate) -> Candidate | None:
        """A place that has proved more like the target than `current`, over as many frames as that takes."""
        config = self._config
        self._frames += 1
        if resized := self._resized(picture, current):
            return resized
        places = [
            max(self._scan(picture, window, current.target) for window in self._windows(picture)).target
        ]
        if self._lead:
            places.append(self._rival)
        others = [
            self._judge(picture, seen)
            for seen in (self._look_at(picture, place) for place in places)
            if seen.target.box.compute_iou(current.target.box) < config.elsewhere_overlap
        ]
        self.runner_up, rival, support = max(others, default=Candidate(-inf, self._rival))

        lead = self._lead if rival.box.compute_iou(self._rival.box) > config.same_overlap else 0.0
        lead = max(lead + self.runner_up - max(current.score + config.margin, config.least_score), 0.0)
        proved = lead > config.evidence
        self._rival, self._lead = rival, 0.0 if proved else lead
        return Candidate(self.runner_up, rival, support) if proved else None

    def _resized(self, picture: PlanarImage, current: Candidate) -> Candidate | None:
        """The followed place at another size, if that scores clearly better."""
        config, frames = self._config, self._frames
        if self._everywhere:
            factor, least = config.sizes_after_cut[frames % len(config.sizes_after_cut)], config.least_score
            place = self._anchor.move_to(*current.target[:2])
        elif frames % 2:
            return None
        else:
            factor, least = config.resize_step ** (1 if frames % 4 else -1), config.least_resized_score
            place = current.target
        resized = self._judge(picture, self._look_at(picture, place.scale_size(factor, factor)))
        return resized if resized.score > max(current.score + config.margin, least) else None

    def _windows(self, picture: PlanarImage) -> Iterator[Region]:
        """Where the target was or a blob that may be it, a place on a ring, and one anywhere within reach."""
        config, frames = self._config, self._frames
        anchor = self._carried.clamp_to_frame(picture) if frames % 5 in (1, 3) else self._anchor
        early = frames <= config.early_frames and not self._everywhere
        sizes = config.sizes_after_cut if self._everywhere else (1.0,) if early else config.sizes
        here, near, far = (anchor.scale_size(*[sizes[(frames + turn) % len(sizes)]] * 2) for turn in range(3))
        yield here
        radius = config.ring_radii[not early and not frames % 2]
        right = radius * cos(frames * _GOLDEN_ANGLE) * self._span[0] * anchor.width
        down = radius * sin(frames * _GOLDEN_ANGLE) * self._span[1] * anchor.height
        blobs = []
        if frames % 2 or self._everywhere:
            propose = self._proposals.find_nearby if early else self._proposals.find_in_frame
            blobs = propose(picture, near)
        yield (
            blobs[frames // 2 % len(blobs)] if blobs else near.translate(right, down).clamp_to_frame(picture)
        )
        if early:
            yield far.translate(-right, -down).clamp_to_frame(picture)
        else:
            sides = min(config.speed * frames, config.near if frames % 2 else inf)
            reach = inf if self._everywhere else sides * anchor.mean_side
            first, last = (
                anchor.translate(sign * reach, sign * reach).clamp_to_frame(picture) for sign in (-1, 1)
            )
            right, down = (frames * step % 1 for step in _PLASTIC_STEPS)
            yield far.move_to(first.x + right * (last.x - first.x), first.y + down * (last.y - first.y))

    def _scan(self, picture: PlanarImage, around: Region, current: Region) -> Candidate:
        """The most promising place in a window, by shape and colour. Off centre, its score is only rough."""
        window = self._reader.read_window(picture, around, tapered=False)
        shape = np.maximum(self._memory.filter.compute_response(window.spectrum), 0)
        colour = self._memory.colours.compute_response(window.likelihood)
        peak = find_peak(shape * (self._config.colour_floor + colour) * self._away_from(current, around))
        target = self._grid.apply_displacement(around, peak).clamp_to_frame(picture)
        return Candidate(self._memory.observe(window, shape, peak).score - self.cost(target), target)

    def _away_from(self, current: Region, window: Region) -> FloatArray:
        """1 where a whole target fits in the window, except at the place already being followed."""
        grid, allowed = self._grid, self._fits.copy()
        row = round(grid.rows // 2 + (current.y - window.y) / window.height * grid.target_rows)
        column = round(grid.columns // 2 + (current.x - window.x) / window.width * grid.target_columns)
        allowed[max(row - 2, 0) : max(row + 3, 0), max(column - 2, 0) : max(column + 3, 0)] = 0
        return allowed

    def _look_at(self, picture: PlanarImage, place: Region) -> Candidate:
        """The best match close to a place, by the memory's score alone."""
        window = self._reader.read_window(picture, place)
        response = self._memory.filter.compute_response(window.spectrum)
        peak = find_peak(response * self._nearness)
        target = self._grid.apply_displacement(place, peak).clamp_to_frame(picture)
        return Candidate(self._memory.observe(window, response, peak).score, target)

    def _judge(self, picture: PlanarImage, seen: Candidate) -> Candidate:
        """Add the box regressor's support to a match, and take off the cost of getting there."""
        score, target, _ = seen
        support = 0.0 if self._everywhere else self._memory.support(picture, target, score)
        return Candidate(score + support - self.cost(target), target, support)
