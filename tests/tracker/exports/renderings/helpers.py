"""Building plans and rows, rendering them, and decoding the result."""

import av

from tracker.exports.renderings import write_rendering
from tracker.plan import Keyframe, Plan, Target
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.video import open_video


def make_plan(*targets, frame=0, **plan_fields):
    """Return a plan with a target for each dict of fields in `targets`, or with one default target."""
    keyframes = [Keyframe(frame=frame, box=Box(0, 0, 9, 9))]
    targets = [Target(**{"keyframes": keyframes} | fields) for fields in targets or [{}]]
    return Plan(targets=targets, **plan_fields)


def make_row(frame, box, state=State.TRACKED, target=0, confidence=0.9):
    return Row(frame, None, target, box, 9.0, confidence, state if box else State.ABSENT)


def make_rows(*tracks):
    """Return reliable rows from each target's list of boxes, starting at frame 0."""
    return sorted(
        make_row(frame, box, target=target)
        for target, boxes in enumerate(tracks)
        for frame, box in enumerate(boxes)
    )


def render_file(video_source, rows, plan, options, path, **metadata):
    """Write a rendering to `path`, and return its final report."""
    with open_video(video_source) as video:
        *_, report = write_rendering(video, lambda: iter(rows), plan, options, path, **metadata)
    return report


def decode_video(path, pixel_format="bgr24"):
    """Return the frame times and the integer arrays of the video at `path`."""
    with av.open(path) as container:
        frames = [(frame.time, frame.to_ndarray(format=pixel_format)) for frame in container.decode(video=0)]
    return [time for time, _ in frames], [image.astype(int) for _, image in frames]
