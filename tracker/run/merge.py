"""Merging the forward track from one keyframe with the backward track from the next.

Boxes are handled as poses: the centre's x and y, and the logarithms of the width and height. Distances are
in units of the box's size.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import mean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.estimate import Estimate
from tracker.shapes import Box, State

Floats = NDArray[np.float64]

# A track that ends within this distance of the other keyframe has kept its target.
_MAX_ARRIVAL_DISTANCE = 0.5
# Tracks are blended up to the first distance. From the second, only one of them is used.
_MAX_BLEND_DISTANCE = 0.3
_MIN_SELECTION_DISTANCE = 0.6
# The cost, in frames, of each unit of distance between the tracks where the result switches between them.
_SWITCH_COST = 3.0
# The distance per frame of the interpolated rows that connect the tracks there, and their highest confidence.
_INTERPOLATION_SPEED = 0.4
_MAX_INTERPOLATED_CONFIDENCE = 0.25
# Added to each confidence in a blend, so that no weight is zero.
_MIN_BLEND_WEIGHT = 0.05
# Above this IoU, the tracks confirm each other and their confidences are combined.
_MIN_AGREEMENT_IOU = 0.6
# Added to the mean confidence of a track in the shot of its own keyframe.
_KEYFRAME_SHOT_BONUS = 0.3
# Below this IoU, the tracks disagree. Either may then be the correct one, which limits the confidence.
_MAX_DISAGREEMENT_IOU = 0.5
_MAX_DISAGREEMENT_CONFIDENCE = 0.5
# A keyframe is truncated on a side that lies within this fraction of the frame's size from its border.
_BORDER_TOLERANCE = 0.01
# The fraction of a truncated box that another must cover to count as the whole of the same object.
_MIN_COVERED_FRACTION = 0.5
# A truncated box that has to grow by more than this ratio of areas is replaced.
_MAX_EXTENSION_RATIO = 1.25

_OUTWARD_SIGNS: Floats = np.array([-1.0, -1.0, 1.0, 1.0])


class MergedEstimate(NamedTuple):
    """One frame of a merged track."""

    estimate: Estimate
    passes_disagree: bool


class _ScoredTrack(NamedTuple):
    """A track's `poses`, of shape (frames, 4). `scores` are `confidences` plus a bonus for arriving."""

    poses: Floats
    confidences: Floats
    scores: Floats


def merge_tracks(
    forward: Sequence[Estimate], backward: Sequence[Estimate], frame_box: Box
) -> list[MergedEstimate]:
    """Merge two tracks that both cover the frames from one keyframe to the next, in the order of the video.

    `frame_box` is the whole frame. Where the tracks give different boxes, the result has a low confidence.
    """
    backward, forward = _reconcile_truncation(backward, forward, backward[-1].box, frame_box)
    forward, backward = _reconcile_truncation(forward, backward, forward[0].box, frame_box)
    cuts = [index for index in range(1, len(forward)) if forward[index].cut or backward[index - 1].cut]
    merged = _select_by_shot(forward, backward, cuts) if cuts else _blend_tracks(forward, backward, frame_box)
    return list(map(_flag_disagreement, merged, forward, backward))


def _reconcile_truncation(
    track: Sequence[Estimate], other_track: Sequence[Estimate], keyframe_box: Box, frame_box: Box
) -> tuple[Sequence[Estimate], Sequence[Estimate]]:
    """Make two tracks agree on each side where the border truncates `keyframe_box`, the start of `track`.

    That track follows only the part of the target that was visible on its keyframe. Wherever `other_track`
    covers most of this part, both get the outer of their two edges on those sides, clipped to the frame. If
    that adds much, the part's other edges are no guide either, and the other track's box replaces it.
    """
    is_truncated = _find_truncated_sides(keyframe_box, frame_box)
    if not is_truncated.any():
        return track, other_track
    parts = list(track)
    wholes = list(other_track)
    for index, (part, whole) in enumerate(zip(track, other_track, strict=True)):
        visible_part = part.box.intersection(frame_box)
        if (
            whole.occluded
            or visible_part.intersection(whole.box).area <= _MIN_COVERED_FRACTION * visible_part.area
        ):
            continue
        outer_edges = np.maximum(_convert_to_edges(part.box), _convert_to_edges(whole.box))
        edges = np.minimum(outer_edges, _convert_to_edges(frame_box))
        part_box = _replace_edges(part.box, edges, is_truncated)
        whole_box = _replace_edges(whole.box, edges, is_truncated)
        if part_box.area > _MAX_EXTENSION_RATIO * part.box.area:
            part_box = whole_box
        parts[index] = part._replace(box=part_box)
        wholes[index] = whole._replace(box=whole_box)
    return parts, wholes


def _find_truncated_sides(box: Box, frame_box: Box) -> NDArray[np.bool_]:
    """Return whether the left, top, right and bottom of `box` lie on the border of `frame_box`."""
    distances = np.abs(_convert_to_edges(box) - _convert_to_edges(frame_box))
    return np.asarray(distances <= _BORDER_TOLERANCE * np.tile(frame_box[2:], 2))


def _convert_to_edges(box: Box) -> Floats:
    """Return the left, top, right and bottom coordinates, signed so that each increases outward."""
    return np.array([box.x, box.y, box.x + box.width, box.y + box.height], np.float64) * _OUTWARD_SIGNS


def _replace_edges(box: Box, edges: Floats, mask: NDArray[np.bool_]) -> Box:
    """Return `box` with those of `edges` that `mask` selects."""
    left, top, right, bottom = (np.where(mask, edges, _convert_to_edges(box)) * _OUTWARD_SIGNS).tolist()
    return Box(left, top, right - left, bottom - top)


def _flag_disagreement(merged: Estimate, forward: Estimate, backward: Estimate) -> MergedEstimate:
    """Limit the confidence of a visible `merged` estimate unless all the visible boxes are alike."""
    boxes = [estimate.box for estimate in (merged, forward, backward) if not estimate.occluded]
    if merged.occluded or all(a.compute_iou(b) >= _MAX_DISAGREEMENT_IOU for a, b in combinations(boxes, 2)):
        return MergedEstimate(merged, False)
    return MergedEstimate(
        merged._replace(confidence=min(merged.confidence, _MAX_DISAGREEMENT_CONFIDENCE)), True
    )


def _select_by_shot(
    forward: Sequence[Estimate], backward: Sequence[Estimate], cuts: list[int]
) -> list[Estimate]:
    """Take each shot from the more confident track. `cuts` are the indices at which shots start."""
    merged = []
    for start, stop in pairwise([0, *cuts, len(forward)]):
        preferred = forward[start:stop]
        fallback = backward[start:stop]
        margin = mean(map(_get_visible_confidence, preferred)) - mean(map(_get_visible_confidence, fallback))
        margin += _KEYFRAME_SHOT_BONUS * ((start == 0) - (stop == len(forward)))
        if margin < 0:
            preferred, fallback = fallback, preferred
        for first, second in zip(preferred, fallback, strict=True):
            merged.append(second if first.occluded and not second.occluded else first)
    return merged


def _blend_tracks(
    forward: Sequence[Estimate], backward: Sequence[Estimate], frame_box: Box
) -> list[Estimate]:
    """Merge two tracks within one shot.

    Where the tracks are close they are blended, each with more weight near its own keyframe. Elsewhere the
    result follows the forward track up to the best frame to switch, and the backward track from there.
    """
    forward_track = _score_track(forward, backward[-1].box, frame_box)
    reversed_track = _score_track(backward[::-1], forward[0].box, frame_box)
    backward_track = _ScoredTrack(*(values[::-1] for values in reversed_track))
    indices = np.arange(len(forward))
    distances = _compute_distance(forward_track.poses, backward_track.poses)
    separation = np.interp(distances, (_MAX_BLEND_DISTANCE, _MIN_SELECTION_DISTANCE), (0, 1))

    forward_margins = np.cumsum(separation * (forward_track.scores - backward_track.scores))
    switch_scores = forward_margins - _SWITCH_COST * separation * np.minimum(distances, 2)
    switch_index = int(np.argmax(switch_scores[:-1])) + 1

    forward_weights = indices[::-1] * (forward_track.confidences + _MIN_BLEND_WEIGHT)
    backward_weights = indices * (backward_track.confidences + _MIN_BLEND_WEIGHT)
    blended_fractions = backward_weights / (forward_weights + backward_weights)
    backward_fractions = separation * (indices >= switch_index) + (1 - separation) * blended_fractions
    poses = forward_track.poses + backward_fractions[:, None] * (backward_track.poses - forward_track.poses)
    selected = [
        backward[index] if backward_fractions[index] > 0.5 else forward[index] for index in indices.tolist()
    ]

    jump_distance = _compute_distance(poses[switch_index - 1], poses[switch_index])
    jump_distance *= separation[switch_index - 1 : switch_index + 1].max()
    in_jump = abs(indices + 0.5 - switch_index) < jump_distance / _INTERPOLATION_SPEED / 2
    is_measured = ~in_jump & [not estimate.occluded for estimate in selected]
    is_measured[[0, -1]] = True
    poses = np.column_stack(
        [np.interp(indices, indices[is_measured], column[is_measured]) for column in poses.T]
    )

    merged = []
    for index, box in enumerate(_convert_to_boxes(poses)):
        estimate = selected[index]._replace(box=box)
        pair = (forward[index], backward[index])
        if not is_measured[index]:
            state = State.LOST if pair[0].state is pair[1].state is State.LOST else State.OCCLUDED
            estimate = estimate._replace(
                confidence=min(estimate.confidence, _MAX_INTERPOLATED_CONFIDENCE), state=state
            )
        elif pair[0].box.compute_iou(pair[1].box) > _MIN_AGREEMENT_IOU:
            forward_error, backward_error = (1 - _get_visible_confidence(each) for each in pair)
            estimate = estimate._replace(confidence=1 - forward_error * backward_error)
        merged.append(estimate)
    return merged


def _score_track(track: Sequence[Estimate], end_box: Box, frame_box: Box) -> _ScoredTrack:
    """Score `track`, which is in tracking order, by whether it ended on the other keyframe's `end_box`."""
    poses = _convert_to_poses([estimate.box for estimate in track])
    (end_pose,) = _convert_to_poses([end_box])
    confidences = np.array(list(map(_get_visible_confidence, track)))
    progress = np.linspace(0, 1, len(track))
    if track[-1].occluded or _compute_distance(poses[-1], end_pose) > _MAX_ARRIVAL_DISTANCE:
        return _ScoredTrack(poses, confidences, confidences + 1 - progress)
    if not _find_truncated_sides(end_box, frame_box).any():
        # The drift is now known. It is subtracted mostly from the late frames, where it most likely arose.
        poses = poses + progress[:, None] ** 2 * (end_pose - poses[-1])
    return _ScoredTrack(poses, confidences, confidences + 1)


def _get_visible_confidence(estimate: Estimate) -> float:
    return 0.0 if estimate.occluded else estimate.confidence


def _convert_to_poses(boxes: list[Box]) -> Floats:
    corners, sizes = np.hsplit(np.array(boxes, np.float64), 2)
    return np.hstack([corners + sizes / 2, np.log(sizes)])


def _convert_to_boxes(poses: Floats) -> list[Box]:
    sizes = np.exp(poses[:, 2:])
    return [Box(*box) for box in np.hstack([poses[:, :2] - sizes / 2, sizes]).tolist()]


def _compute_distance(first: Floats, second: Floats) -> Floats:
    offsets = (first[..., :2] - second[..., :2]) / np.exp(np.maximum(first[..., 2:], second[..., 2:]))
    return np.asarray(np.linalg.norm(offsets, axis=-1))
