"""A small result with every state, two targets and labels that need escaping."""

from tracker.exports import export_rows
from tracker.plan import Keyframe, Plan, Target
from tracker.rows import Row
from tracker.shapes import Box, State
from tracker.video import VideoInfo

INFO = VideoInfo(width=200, height=100, fps=10, frame_count=8, duration=0.8)
LABELS = ['<b>"car" & co', "=1+1"]
STATES = [State.KEYFRAME, State.TRACKED, State.OCCLUDED, State.LOST, State.TRACKED]


def make_row(frame, target, state=State.TRACKED, box=None, time=None):
    psr = None if state is State.KEYFRAME else 12.5
    confidence = 1.0 if state is State.KEYFRAME else 0.75
    box = box or Box(10.1 + frame, 20.0 + 30 * target, 40.0, 25.5)
    if state is State.ABSENT:
        box = psr = None
        confidence = 0.0
    return Row(frame, frame / 10 if time is None else time, target, box, psr, confidence, state)


ROWS = sorted(
    [make_row(frame, 0, state) for frame, state in enumerate(STATES, 1)]
    + [make_row(6, 1, State.KEYFRAME), make_row(7, 1, box=Box(180.0, -10.0, 40.0, 30.0))]
)


def export_example(name, rows=ROWS, labels=LABELS, info=INFO, classes=(None, None), **export_options):
    keyframes = [Keyframe(box=ROWS[0].box)]
    plan = Plan(
        targets=[
            Target(label=label, keyframes=keyframes, **{"class": name})
            for label, name in zip(labels, classes, strict=True)
        ]
    )
    return b"".join(export_rows(name, iter(rows), plan, info, **export_options)).decode()
