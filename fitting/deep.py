"""`python -m fitting.deep DATASET ...` fits `FusionConfig.confidence_weights`, and prints them."""

import sys
from collections.abc import Iterator
from pathlib import Path

from fitting.regression import FOLDS, fit
from fitting.samples import Sample
from tracker.core.protocol import TrackerSetup
from tracker.evaluation.dataset import Clip, read_dataset
from tracker.evaluation.scores import CORRECT_IOU_THRESHOLD
from tracker.profiles import DEEP
from tracker.shapes import Box
from tracker.video import open_video

_FRAMES = 300  # Of each clip.
_RIGHT_ROWS_TO_REVIEW = 0.1


def collect(clip: Clip) -> Iterator[Sample]:
    """Yield, for each tracked frame, its last sighting's cues and whether its box is right."""
    truth = [Box(*box) for box in clip.boxes[:_FRAMES].tolist()]
    with open_video(clip.require_footage(), threads=1) as video:
        frames = video.read_frames()
        picture = next(frames).image
        tracker = DEEP.build_tracker(TrackerSetup(truth[0], picture.box, is_gray=False))
        tracker.initialize(picture)
        for box, frame in zip(truth[1:], frames, strict=False):
            estimate = tracker.update(frame.image)
            if tracker.evidence and not estimate.occluded:
                yield Sample(tracker.evidence, estimate.box.compute_iou(box) >= CORRECT_IOU_THRESHOLD)


def main() -> None:
    """Print the weights, and how they mark the rows of clips that were held out."""
    clips = [clip for dataset in sys.argv[1:] for clip in read_dataset(Path(dataset))]
    result = fit({clip.name: list(collect(clip)) for clip in clips}, _RIGHT_ROWS_TO_REVIEW)
    print("confidence_weights =", tuple(result.weights.round(2).tolist()))
    for fold in range(FOLDS):
        print(
            "held out: ROC AUC {:.2f}, wrong marked {:.2f}, right marked {:.2f}".format(
                *result.fold_scores(fold)
            )
        )


if __name__ == "__main__":
    main()
