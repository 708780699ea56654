"""Deciding from the memory's score whether the target is in sight, and what to do when it may not be."""

from dataclasses import dataclass

from tracker.core.appearance import AppearanceModel, Match
from tracker.core.confidence import ConfidenceModel
from tracker.core.fitted import CONFIDENCE_WEIGHTS
from tracker.core.motion import MotionModel
from tracker.core.recovery.look_alikes import LookAlikeCheck, LookAlikeConfig
from tracker.core.recovery.proposals import Proposals
from tracker.core.recovery.scene import Scene, SceneConfig
from tracker.core.recovery.search import Candidate, Search, SearchConfig
from tracker.core.recovery.second_look import SecondLook, SecondLookConfig
from tracker.core.region import Region
from tracker.core.state import Stateful
from tracker.image import PlanarImage

_BEST_SCORE = 5.0
_FIRST_LEVEL = 3.0
_VISIBLE_LEVEL_RATE, _HIDDEN_LEVEL_RATE = 0.1, 0.05
_FIRST_HIDDEN_DROP = 0.5
_GROWING = 0.008
_JUMP_COST_KEPT = _RETURN_COST_KEPT = 0.9


@dataclass(frozen=True)
class OcclusionConfig:
    """Thresholds on the memory's score, in log odds. The level is what the score has lately been."""

    psr_threshold: float = 4.0  # The least PSR that is learnt. Higher learns from fewer frames.
    search_threshold: float = 1.0  # Search below this. Higher costs more windows.
    hide_threshold: float = 0.2  # Hidden below this. Higher flags sooner, and raises more false alarms.
    hide_drop: float = 3.5  # And only this far below the level. Higher misses slow occlusions.
    learn_threshold: float = 3.0  # The memory learns shapes above this. Higher adapts less.
    learn_drop: float = 2.9  # Or less than this below the level. Higher learns more of an occluder.
    return_threshold: float = 0.3  # In sight again above this. Higher keeps a changed target flagged.
    return_rise: float = 1.6  # Or this far above the level. Higher does the same.
    return_cost: float = 1.5  # Added at first, while a part may still show. Higher flags a stumble longer.
    reject_threshold: float = -3.7  # Below this the box coasts. Higher gives up on a changing target sooner.
    cut_threshold: float = 4.0  # Above this, the target carries on through a cut. Higher ends more tracks.
    same_shot_threshold: float = -0.5  # After a cut, scores above this add up. Higher misses more returns.
    other_shot_threshold: float = 1.0  # The same, in a shot that the target has not been seen in.
    evidence: float = 4.0  # The sum that takes it back. Higher waits longer, and takes fewer strangers.
    confidence_weights: tuple[float, ...] = CONFIDENCE_WEIGHTS
    look_alikes: LookAlikeConfig = LookAlikeConfig()
    scene: SceneConfig = SceneConfig()
    second_look: SecondLookConfig = SecondLookConfig()
    search: SearchConfig = SearchConfig()

    def build_detector(
        self, target: Region, appearance: AppearanceModel, motion: MotionModel
    ) -> "OcclusionDetector":
        """A judge that has seen no picture yet. The appearance model must have a memory."""
        return OcclusionDetector(target, appearance, motion, self)


class OcclusionDetector(Stateful):
    """A `Visibility` that judges by the memory's score, against the level that the score has lately had.

    Targets that change shape score low all the time, and some backgrounds score high. So the target counts
    as hidden only after a sharp fall, and as back when the score is high or has risen clear of all that was
    seen meanwhile. After a cut, only a high score will do.
    """

    STATE_ATTRIBUTES = (
        *("hidden", "out_of_shot", "smoothed_score", "_level", "_jump_cost", "_evidence", "_same_shot"),
        *("_moved", "_smoothed_support", "_return_cost"),
        *("_scene", "_proposals", "_search", "_look_alikes", "confidence_model"),
    )

    def __init__(
        self, target: Region, appearance: AppearanceModel, motion: MotionModel, config: OcclusionConfig
    ) -> None:
        self._appearance, self._memory, self._config = appearance, appearance.memory, config
        self._motion, self._scene = motion, Scene(config.scene)
        self._proposals = Proposals(target, self._memory.colours, self._scene)
        self._second_look = SecondLook(appearance, motion, self._scene, self._proposals, config.second_look)
        self._search = Search(target, appearance, self._proposals, config.search)
        self._look_alikes = LookAlikeCheck(appearance, motion, config.look_alikes)
        self.hidden = self.cut = self.out_of_shot = self._same_shot = False
        self.confidence_model = ConfidenceModel(config.confidence_weights)
        self.confidence, self._evidence, self._moved = 1.0, 0.0, False
        self._score = self.smoothed_score = _BEST_SCORE
        self._level, self._jump_cost = _FIRST_LEVEL, 0.0
        self._support = self._smoothed_support = self._return_cost = 0.0

    def initialize(self, picture: PlanarImage, target: Region) -> None:
        """Take the target to be in sight at this place."""
        self._scene.set_frame(picture)
        self._proposals.save_neighbourhood(picture, target)
        self._search.centre_on(target)
        self.hidden = self.out_of_shot = False
        self.smoothed_score, self._level, self._jump_cost = _BEST_SCORE, _FIRST_LEVEL, 0.0

    def skip_to_frame(self, picture: PlanarImage) -> None:
        """Take this later picture as the last one seen."""
        self._scene.set_frame(picture)

    def revise_match(self, picture: PlanarImage, last: Region, match: Match) -> Match:
        """Allow for light, sudden motion and look-alikes. A poor match as the picture changes is a cut."""
        self._scene.update(picture)
        if not self.out_of_shot:
            if zoom := self._scene.estimate_camera_zoom(is_likely=abs(self._motion.growth_rate) > _GROWING):
                match = self._appearance.locate_target(
                    picture, last.move_to(*match.target[:2]).scale_size(zoom, zoom)
                )
            match = self._second_look.allow_for_light(picture, match, not self.hidden)
        if (
            not self.hidden
            and self._second_look.is_due(match.score, self.smoothed_score)
            and not self._scene.may_be_cut
        ):
            match = self._second_look.find_better(picture, last, match)
        self.cut = self._scene.may_be_cut and match.score < self._config.cut_threshold
        if self.cut:
            if not self.out_of_shot:
                self._scene.save_target_shot()
            self.hidden = self.out_of_shot = True
            self._same_shot, self._evidence = self._scene.is_target_shot(), 0.0
            self._search.restart(everywhere=not self._same_shot)
            if match.score < self._config.same_shot_threshold:
                match = self._appearance.locate_target(picture, self._search.anchor)._replace(jumped=True)
            self._motion.scale_velocity(0)
        if self.hidden or match.jumped:
            self._look_alikes.forget()
        else:
            match = self._look_alikes.check(picture, match)
        # An occluder is an object too, so the regressor's support never keeps a target in sight.
        self._support = self._support_for(picture, match.target, match.score) if self.hidden else 0.0
        return match

    def accept_match(self, match: Match) -> bool:
        """Whether the match is good enough to move the box to. It may be accepted and yet count as hidden."""
        self._jump_cost *= _JUMP_COST_KEPT
        self._score = match.score - self._jump_cost
        self.smoothed_score = (min(self.smoothed_score, _BEST_SCORE) + self._score) / 2
        self._smoothed_support = (self._smoothed_support + self._support) / 2
        accepted = self._score + self._support > self._config.reject_threshold
        if self.out_of_shot:
            self._judge_after_cut()
        elif self.hidden:
            self._judge_hidden(accepted)
        else:
            self._judge_in_sight(accepted)
        fit, jumped = self._memory.refiner.assessment.fit, match.jumped or self._moved
        self.confidence = self.confidence_model.update(match, fit, self.hidden, jumped)
        return accepted

    def _judge_in_sight(self, accepted: bool) -> None:
        config = self._config
        bar = max(min(config.hide_threshold, self._level - config.hide_drop), config.reject_threshold)
        if self.smoothed_score < bar or not accepted:
            self.hidden, self._level, self._return_cost = True, bar - _FIRST_HIDDEN_DROP, config.return_cost
        else:
            self._level += _VISIBLE_LEVEL_RATE * (self.smoothed_score - self._level)

    def _judge_hidden(self, accepted: bool) -> None:
        config, supported = self._config, self.smoothed_score + self._smoothed_support
        bar = min(config.return_threshold, max(self._level + config.return_rise, config.reject_threshold))
        self._return_cost *= _RETURN_COST_KEPT
        if accepted and supported > bar + self._return_cost:
            self._back_in_sight(self.smoothed_score)
        else:
            self._level += _HIDDEN_LEVEL_RATE * (max(supported, self._search.runner_up) - self._level)

    def _judge_after_cut(self) -> None:
        config = self._config
        bar = config.same_shot_threshold if self._same_shot else config.other_shot_threshold
        self._evidence = max(self._evidence + self._score - bar, 0.0)
        if self._evidence > config.evidence:
            self._back_in_sight(self._score)

    def update_model(self, match: Match) -> None:
        """Teach the memory the accepted match, as far as it is trusted."""
        config = self._config
        if not self.hidden:
            self._memory.learn_colours(match.memory_observation)
            if min(self._score, self.smoothed_score) > min(
                config.learn_threshold, self._level - config.learn_drop
            ):
                self._memory.learn_shape(match.memory_observation, match.window.spectrum)

    def redetect_target(self, picture: PlanarImage, target: Region, may_search: bool) -> Region | None:
        """When in doubt, search for a place that is more like the target."""
        if not self.hidden:
            self._search.centre_on(target)
        elif not self.out_of_shot:
            self._search.follow_camera(*self._scene.estimate_camera_shift(picture))
        found = None
        if not self.hidden and min(self._score, self.smoothed_score) > self._config.search_threshold:
            self._search.rest()
        elif may_search and self._search.is_due(self.hidden):
            support = self._support or self._support_for(picture, target, self._score)
            found = self._search.find_better(picture, Candidate(self._score + support, target))
        self._moved = found is not None
        if found:
            self._look_alikes.forget()
            self._evidence, self._jump_cost = 0.0, self._search.cost(found.target)
            self.smoothed_score, self._smoothed_support = found.score - found.support, found.support
            if found.score > self._config.return_threshold and not self.out_of_shot:
                self._back_in_sight(self.smoothed_score)
        self._proposals.save_neighbourhood(picture, found.target if found else target)
        return found.target if found else None

    def _support_for(self, picture: PlanarImage, place: Region, score: float) -> float:
        """Nothing after a cut, where any stranger is an object too."""
        return 0.0 if self.out_of_shot else self._memory.support(picture, place, score)

    def _back_in_sight(self, score: float) -> None:
        self.hidden = self.out_of_shot = False
        self._level = self.smoothed_score = score
