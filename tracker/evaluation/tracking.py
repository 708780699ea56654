"""Running keepsight on clips, through the same engine as every job."""

import time
from collections.abc import Generator
from contextlib import closing
from itertools import chain

import numpy as np

from tracker.errors import DatasetError, InvalidBoxError, KeepsightError
from tracker.evaluation.protocols import Start, list_starts
from tracker.evaluation.regions import compute_ious
from tracker.evaluation.resets import RESTART_DELAY_FRAMES, Segment
from tracker.evaluation.scores import Trajectory
from tracker.evaluation.trials import Trial, TrialResult
from tracker.plan import Keyframe, Plan, Target
from tracker.rows import Row
from tracker.run import Run
from tracker.shapes import Box
from tracker.video import open_video
from tracker.video.reader import VideoReader


def run_trial(trial: Trial) -> TrialResult:
    """Perform all runs of `trial`, and measure their CPU time."""
    start_time = time.process_time()
    try:
        with open_video(trial.clip.require_footage(), threads=1) as video:
            is_vot = trial.protocol == "vot"
            runs = [_track_with_resets(video, trial)] if is_vot else _track_without_resets(video, trial)
    except KeepsightError as error:
        raise DatasetError(f"{trial.clip.name}: {error}") from error
    return TrialResult(runs, time.process_time() - start_time)


def _track_without_resets(video: VideoReader, trial: Trial) -> list[Trajectory]:
    """Track every start as a target of one job, to decode once. An invalid start is flagged throughout."""
    starts = list_starts(trial.clip, trial.protocol)
    frame_count = len(trial.clip)
    boxes = np.array([np.full((frame_count, 4), start.box, float) for start in starts])
    flagged = np.ones((len(starts), frame_count), bool)
    confidence = np.zeros((len(starts), frame_count))
    valid_indices = [index for index, start in enumerate(starts) if _is_valid_start(video, start.box)]
    if valid_indices:
        for row in _iterate_rows(video, trial, [starts[index] for index in valid_indices]):
            position = valid_indices[row.target], row.frame
            boxes[position] = row.box
            flagged[position] = row.state.hidden
            confidence[position] = row.confidence
    return [
        Trajectory(frame, boxes[index, frame:], flagged[index, frame:], confidence[index, frame:])
        for index, (frame, _) in enumerate(starts)
    ]


def _track_with_resets(video: VideoReader, trial: Trial) -> list[Segment]:
    boxes = trial.clip.boxes
    segments = []
    frame = 0
    while frame < len(boxes):
        box = Box(*boxes[frame].tolist())
        if _is_valid_start(video, box):
            segments.append(_track_until_failure(video, trial, Start(frame, box)))
            frame += len(segments[-1].ious) - 1 + RESTART_DELAY_FRAMES
        else:
            frame += 1
    return segments


def _track_until_failure(video: VideoReader, trial: Trial, start: Start) -> Segment:
    frame_size = video.info.width, video.info.height
    ious: list[float] = []
    pending_boxes = {}  # Rows can arrive out of frame order.
    with closing(_iterate_rows(video, trial, [start])) as rows:
        for row in rows:
            pending_boxes[row.frame] = row.box
            while (frame := start.frame + len(ious)) in pending_boxes:
                ground_truth = trial.clip.regions[frame : frame + 1]
                ious.append(compute_ious(ground_truth, np.array([pending_boxes.pop(frame)]), frame_size)[0])
                if ious[-1] == 0:
                    return Segment(np.array(ious), failed=True)
    return Segment(np.array(ious), failed=False)


def _is_valid_start(video: VideoReader, box: Box) -> bool:
    """Return whether the ground-truth `box` can start a run. It can be NaN, or almost outside the frame."""
    try:
        box.check_inside(video.info.width, video.info.height)
    except InvalidBoxError:
        return False
    return True


def _iterate_rows(video: VideoReader, trial: Trial, starts: list[Start]) -> Generator[Row]:
    """Yield the final rows of one target for each of `starts`, numbered like the ground truth's frames."""
    clip = trial.clip
    offset = clip.first_frame or 0
    plan = Plan(
        profile=trial.config.profile,
        hindsight=trial.config.hindsight,
        end_frame=None if clip.first_frame is None else offset + len(clip) - 1,
        targets=[Target(keyframes=[Keyframe(frame=offset + frame, box=box)]) for frame, box in starts],
    )
    frame_count = 0
    for row in chain.from_iterable(Run(video, plan)):
        frame = row.frame - offset
        frame_count = max(frame_count, frame + 1)
        if frame < len(clip):
            yield row._replace(frame=frame)
    if frame_count != len(clip):
        raise DatasetError(
            f"The footage has {frame_count} frames but {clip.ground_truth_path} has {len(clip)} lines."
        )
