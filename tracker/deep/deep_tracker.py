"""The filter follows the target on every frame, and the network's looks correct it."""

from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

from tracker.core.appearance import AppearanceModel
from tracker.core.filter_tracker import MAX_OCCLUDED_FRAMES, FilterTracker
from tracker.core.numeric.probability import sigmoid
from tracker.core.state import Stateful
from tracker.deep.correction import APART_OVERLAP, Correction
from tracker.deep.crop import (
    UNIT_BOX,
    project_onto_trajectory,
    recentre_box,
    to_absolute_box,
    to_relative_box,
)
from tracker.deep.schedule import LookSchedule
from tracker.deep.search import CLOSE, LookSearch
from tracker.deep.segmenter import Detection, Segmenter
from tracker.deep.verifier import Expectation, Verifier
from tracker.estimate import Estimate
from tracker.image import PlanarImage
from tracker.shapes import Box, State

_OUTVOTING_MISSES = 3
_RECEDED_AREA = 0.65
_ENTERING_FRAMES = 10  # For so long, a small mask is the last of the target to go behind the occluder.
_HIDDEN_CONFIDENCE, _PARTIAL_CONFIDENCE = 0.05, 0.5
_UNCONFIRMED = 0.85  # So that only a very sure filter, unaided, keeps rows out of review.
_HIGHEST_PRESENCE = 9.0
_TRAILING_OVERLAP = 0.4  # A filter that moves on so smoothly from the last sighting may still be right.


@dataclass(frozen=True)
class FusionConfig:
    """How a sighting changes the box. Areas are the mask's, as multiples of the one expected."""

    drift_overlap: float = 0.75  # Below this even a sure filter has drifted. Higher makes boxes tremble.
    relocate_overlap: float = 0.55  # Below this the filter is moved to the box. Higher retrains it more.
    relocate_rate: float = 0.3  # At which it then learns. Higher forgets the earlier look sooner.
    sliver_area: float = 0.3  # Below this the target is hidden. Higher flags more partial occlusions.
    least_area: float = 0.55  # Below this only a part shows. Higher follows a shrinking target later.
    most_area: float = 1.8  # Above this the mask has leaked. Higher takes in more neighbours.
    jump_score: float = 4.5  # A filter that jumps with this score is believed. Higher loses fast targets.
    near_miss: float = -1.5  # The least lead of what the filter is set to follow. Higher gives up sooner.
    forget_frames: int = 6  # Unlearnt once it is hidden. Higher loses more of its latest look.
    # Of `Evidence`, for the log odds of a right box. `python -m fitting.deep` fits them.
    confidence_weights: tuple[float, ...] = (0.46, 2.04, 0.29, -6.29)


class Evidence(NamedTuple):
    """The confidence's regressors, from one sighting."""

    presence: float
    agreement: float  # The mask's overlap with the filter's box.
    level: float
    bias: float = 1.0


class DeepTracker(Stateful):
    """A `FrameTracker` whose box is the filter's, shifted and stretched as the last look found.

    Only a look, or a cut, changes whether the target is in sight. A filter that has been sure ever since the
    last sighting outvotes a look that misses, but not for long if the network has retrained it. The network
    counts as blind, and leaves it to the filter, before its first sighting and while it is being outvoted.
    """

    STATE_ATTRIBUTES = (
        *("_filter", "_segmenter", "_verifier", "_schedule", "_frame", "_filter_box", "_offset", "_fill"),
        *("_anchor", "_reported", "_confidence", "_hidden_frames", "_out_of_shot", "_unbroken", "_blind"),
        *("_backup", "_step", "_search", "_retrained", "_returned_at"),
    )

    def __init__(
        self,
        box: Box,
        filter_tracker: FilterTracker,
        backup: AppearanceModel,
        segmenter: Segmenter,
        verifier: Verifier,
        schedule: LookSchedule,
        config: FusionConfig,
    ) -> None:
        self._filter, self._segmenter, self._verifier = filter_tracker, segmenter, verifier
        self._schedule, self._config = schedule, config
        self._search = LookSearch(segmenter, verifier)
        self._backup = backup  # The filter's model at the last trusted sighting.
        self._step = UNIT_BOX  # The filter's last move, relative to its box.
        self._filter_box = self._anchor = self._reported = box
        self._offset, self._fill = (
            UNIT_BOX,
            1.0,
        )  # The box relative to the filter's, and the mask's share of it.
        self._frame, self._hidden_frames, self._confidence = 0, 0, 1.0
        self._out_of_shot, self._unbroken, self._blind, self._reversed = False, True, True, False
        self._retrained, self._returned_at = False, 0
        self._correction: Correction | None = None
        self.evidence: Evidence | None = None  # The last sighting's. Only fitting reads it later.

    def initialize(self, picture: PlanarImage) -> None:
        """Learn the target from the picture on which its first box was drawn."""
        self._filter.initialize(picture)
        self._backup.load_state("", self._filter.appearance.export_state(""))
        self._segmenter.initialize(picture, self._anchor, CLOSE)
        box, area = self._segmenter.bank.get_largest_recent_size()
        self._fill = area / box.area

    def update(self, picture: PlanarImage) -> Estimate:
        """Find the target in the next picture."""
        estimate, schedule = self._filter.update(picture), self._schedule
        self._frame, schedule.since, self._correction = self._frame + 1, schedule.since + 1, None
        if estimate.cut or self._out_of_shot:
            # The network takes strangers too readily to search another shot. It checks what the filter finds.
            self._out_of_shot, self._anchor = True, to_absolute_box(self._offset, estimate.box)
            self._hidden_frames, self._confidence = max(self._hidden_frames, 1), _HIDDEN_CONFIDENCE
        waiting = self._out_of_shot and estimate.occluded
        if waiting:
            schedule.misses = 0
        last = self._filter_box
        on_course = project_onto_trajectory(estimate.box, last, to_absolute_box(self._step, last))
        apart = estimate.box.compute_iou(on_course) < APART_OVERLAP
        jumped = apart and self._filter.match_score < self._config.jump_score
        self._step = (
            UNIT_BOX if self._hidden_frames else to_relative_box(recentre_box(last, estimate.box), last)
        )
        self._filter_box, expected = estimate.box, self._expect(estimate, jumped)
        sure = not estimate.occluded and expected.filter_score > self._verifier.config.sure_score
        self._unbroken = self._unbroken and sure and not jumped

        box, hidden = expected.box, self._hidden_frames > 0
        if not waiting and self._is_due(expected, apart):
            sighting = self._look(picture, expected)
            if self._is_whole_target(sighting, expected):
                box, hidden = self._take(picture, sighting, expected), False
            else:
                hidden = self._miss(sighting, expected)
                if hidden:
                    self._recall_filter(picture, sighting, expected)
        return self._report(estimate, box, hidden)

    def revise_estimates(self, estimates: list[Estimate]) -> int:
        """Spread the last look's correction and confidence back over the frames since the one before."""
        if self._correction:
            self._correction.spread(estimates)
        return 0 if self._hidden_frames else self._schedule.since

    def skip_to_frame(self, picture: PlanarImage) -> None:
        """Take this later picture as the last one seen."""
        self._filter.skip_to_frame(picture)

    def reverse_direction(self) -> None:
        """Turn round, and judge by the memories from before the last occlusion, as strictly as a return."""
        self._filter.reverse_direction()
        self._step = UNIT_BOX
        self._segmenter.bank.remove_entries_since(self._returned_at)
        self._verifier.raise_bars()
        self._reversed, self._blind = True, False

    def _expect(self, estimate: Estimate, jumped: bool) -> Expectation:
        anchor, score = self._anchor, self._filter.match_score
        if self._hidden_frames:
            box, followed = recentre_box(anchor, estimate.box), None
            right, down = (self._segmenter.bank.estimate_velocity() * self._hidden_frames).tolist()
            ahead = anchor._replace(x=anchor.x + right, y=anchor.y + down)
        else:
            box, ahead = to_absolute_box(self._offset, estimate.box), anchor
            followed = anchor if jumped else box
        area = self._fill * (anchor if estimate.occluded else box).area
        fading = self._schedule.misses > 0
        return Expectation(
            box, anchor, ahead, followed, area, self._hidden_frames, estimate.occluded, score, fading
        )

    def _is_due(self, expected: Expectation, jumped: bool) -> bool:
        schedule = self._schedule
        if self._hidden_frames:
            return schedule.is_due(self._has_proposal(expected))
        return jumped or schedule.is_due(expected.filter_hidden or schedule.has_fallen(expected.filter_score))

    def _has_proposal(self, expected: Expectation) -> bool:
        """Whether the filter has found something new while the target is hidden."""
        schedule = self._schedule
        unchecked = schedule.has_risen(expected.filter_score) or not schedule.misses
        return unchecked and not expected.filter_hidden

    def _look(self, picture: PlanarImage, expected: Expectation) -> Detection:
        """Follow a target in sight, or seek a hidden one."""
        if not self._hidden_frames:
            return self._search.follow(picture, expected, may_scan=not self._unbroken)
        if self._out_of_shot or self._has_proposal(expected):
            return self._search.check(picture, expected, expected.box)
        return self._search.seek(picture, expected, self._schedule.misses)

    def _is_whole_target(self, sighting: Detection, expected: Expectation) -> bool:
        config, area = self._config, sighting.mask.area / expected.area
        if self._verifier.lead(sighting, expected) <= 0:
            return False
        if self._hidden_frames:
            entering = self._hidden_frames < _ENTERING_FRAMES
            return area > (config.least_area if entering else config.sliver_area)
        # An occluder narrows the mask from one side. A target that recedes shrinks both ways.
        _, _, width, height = to_relative_box(sighting.box, expected.box)
        resized = area > 1 or max(width, height) ** 2 < _RECEDED_AREA
        sudden = resized and not self._unbroken and self._verifier.is_trusted(sighting)
        return config.least_area < area < config.most_area or sudden

    def _take(self, picture: PlanarImage, sighting: Detection, expected: Expectation) -> Box:
        """Fuse a sighting of the target with the filter's box, learn from it, and return the result."""
        config, returned = self._config, self._hidden_frames > 0
        agreement = sighting.box.compute_iou(self._filter_box)
        mask_error = 1 - (self._segmenter.initial_iou + sighting.predicted_iou) / 2
        filter_failed = returned or expected.filter_hidden or agreement < APART_OVERLAP
        weight = 1.0 if filter_failed else self._mask_weight(mask_error, agreement, expected.filter_score)
        box = self._filter_box.interpolate(sighting.box, weight)
        if self._verifier.is_trusted(sighting, self._unbroken) and not returned and not self._reversed:
            self._segmenter.update_memory(picture, sighting, box, self._frame)
            self._backup.load_state("", self._filter.appearance.export_state(""))
        if expected.filter_hidden or box.compute_iou(self._filter_box) < config.relocate_overlap:
            self._filter.relocate_target(picture, box, config.relocate_rate)
            self._filter_box, self._retrained = box, True
        self._offset, self._fill = to_relative_box(box, self._filter_box), sighting.mask.area / box.area

        if returned:
            self._returned_at = self._frame
            self._search.colours.restart()
        elif not self._reversed:
            self._verifier.learn(sighting)
            self._correction = Correction(expected.box, box, self._schedule.since)
        correction = 1.0 if returned else 1 - box.compute_iou(expected.box)
        self._schedule.note_sighting(correction, mask_error, expected.filter_score)
        self.evidence = Evidence(min(sighting.presence, _HIGHEST_PRESENCE), agreement, self._verifier.level)
        self._confidence = sigmoid(sum(map(mul, self.evidence, config.confidence_weights)))
        self._unbroken, self._blind = True, False
        return box

    def _mask_weight(self, mask_error: float, agreement: float, filter_score: float) -> float:
        """The mask's share in the fused box, with each of the two weighted by its inverse squared error."""
        drift = (self._config.drift_overlap - agreement) / 2
        filter_error = max(1 - _filter_confidence(filter_score), drift)
        return filter_error**2 / (filter_error**2 + mask_error**2)

    def _miss(self, sighting: Detection, expected: Expectation) -> bool:
        """Act on a look that did not find the whole target, and return whether it is hidden."""
        config, schedule, was_hidden = self._config, self._schedule, self._hidden_frames > 0
        seen, area = self._verifier.lead(sighting, expected) > 0, sighting.mask.area / expected.area
        patient = not self._retrained or seen or schedule.misses < _OUTVOTING_MISSES
        outvoted = self._unbroken and patient and not self._reversed
        filter_decides = outvoted or (self._blind and not expected.filter_hidden)
        if not was_hidden:
            self._correction = Correction(expected.box, expected.box, schedule.since)
        schedule.note_miss(expected.filter_score, urgent=seen or not filter_decides)
        if filter_decides:
            self._blind = self._blind or (schedule.misses >= _OUTVOTING_MISSES and not self._retrained)
            hidden, self._confidence = False, _UNCONFIRMED * _filter_confidence(expected.filter_score)
        else:
            covered = area < (1 if expected.filter_hidden else config.sliver_area)
            hidden = was_hidden or not seen or covered
            self._confidence = _HIDDEN_CONFIDENCE if hidden else _PARTIAL_CONFIDENCE

        if hidden and not was_hidden:  # The last looks may have taken in the occluder's edge.
            self._segmenter.bank.remove_entries_since(self._frame - config.forget_frames)
            box, area = self._segmenter.bank.get_largest_recent_size()
            self._anchor, self._fill = recentre_box(box, self._anchor), area / box.area
        elif seen and not hidden:  # A size that lasts comes to be expected; a smaller one more slowly.
            self._unbroken = self._unbroken or expected.is_followed_to(sighting.box)
            self._fill *= min(area, 2) ** 0.25 if area > 1 else max(area, 0.5) ** 0.1
        return hidden

    def _recall_filter(self, picture: PlanarImage, sighting: Detection, expected: Expectation) -> None:
        """Undo what the filter has learnt of an occluder, and move it off a rival or an empty place.

        Unless it is sure, it is set to follow a sighting that nearly passed, so that this is looked at again.
        """
        self._filter.appearance.load_state("", self._backup.export_state(""))
        verifier = self._verifier
        sure = not expected.filter_hidden and expected.filter_score > verifier.config.sure_score
        nearly = (
            not (self._out_of_shot or sure) and verifier.lead(sighting, expected) > self._config.near_miss
        )
        checked = sighting.prior_box == expected.box and not expected.filter_hidden
        if nearly and sighting.box.compute_iou(self._filter_box) < APART_OVERLAP:
            self._filter.relocate_target(picture, recentre_box(self._anchor, sighting.box), 0.0)
        elif checked and (sighting.is_distractor or not verifier.is_plausible(sighting)):
            self._filter.relocate_target(picture, self._anchor, 0.0)

    def _report(self, estimate: Estimate, box: Box, hidden: bool) -> Estimate:
        self._hidden_frames = self._hidden_frames + 1 if hidden else 0
        if not hidden:
            self._anchor, self._out_of_shot, state = box, False, State.TRACKED
        else:
            if not estimate.occluded and box.compute_iou(self._anchor) > _TRAILING_OVERLAP:
                self._anchor = box
            gone = (
                self._out_of_shot or estimate.state is State.LOST or self._hidden_frames > MAX_OCCLUDED_FRAMES
            )
            state = State.LOST if gone else State.OCCLUDED
        if state is not State.LOST:
            self._reported = box
        return estimate._replace(box=self._reported, confidence=self._confidence, state=state)


def _filter_confidence(score: float) -> float:
    """Roughly how often the filter's box is right when it has this score."""
    return sigmoid((score - 1) / 3)
