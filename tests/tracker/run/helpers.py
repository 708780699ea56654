from tracker.plan import Keyframe, Plan, Target
from tracker.run import Run
from tracker.video import open_video


def make_plan(scene, *keyframes, **fields):
    """Return a plan with true boxes. `keyframes` has a list of frame numbers for each target of `scene`."""
    targets = [
        Target(keyframes=[Keyframe(frame=frame, box=boxes[frame]) for frame in frames])
        for boxes, frames in zip(scene.tracks, keyframes, strict=False)
    ]
    return Plan(targets=targets, **fields)


def sort_rows(rows):
    return sorted(rows, key=lambda row: (row.frame, row.target))


def track_video(source, plan, checkpoint=None, **video_options):
    with open_video(source, **video_options) as video:
        return sort_rows(row for rows in Run(video, plan, checkpoint) for row in rows)


def compute_min_iou(rows, scene):
    return min(row.box.compute_iou(scene.tracks[row.target][row.frame]) for row in rows)


def limit_scratch(monkeypatch, budget_bytes, unit_bytes=250_000):
    """Set the scratch budget to `budget_bytes`, of which one file gets half."""
    monkeypatch.setattr("tracker.scratch._UNIT_BYTES", unit_bytes)
    monkeypatch.setattr("tracker.scratch._MAX_DISK_BYTES", budget_bytes)
    monkeypatch.setattr("tracker.scratch._MAX_MEMORY_BYTES", budget_bytes)
    monkeypatch.setattr("tracker.scratch._reserve_bytes", 0)


def read_previous_images(images, index, count):
    """Yield the `count` entries of `images` before `index`, from newest to oldest."""
    return reversed(images[index - count : index])
