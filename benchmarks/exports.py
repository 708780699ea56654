"""The throughput of each export format, relative to `json.dumps` of the same rows."""

import json
from functools import partial

from benchmarks.clips import make_plan
from benchmarks.measure import measure_median_seconds
from tests import footage
from tracker.exports import FORMATS, export_rows
from tracker.rows import Row
from tracker.shapes import State
from tracker.video import VideoInfo


def compare_formats(frame_count, target_count):
    boxes = footage.make_curved_trajectory(frame_count)
    rows = [
        Row(frame, round(frame / 30, 6), target, box, 12.34, 0.987, State.TRACKED)
        for frame, box in enumerate(boxes)
        for target in range(target_count)
    ]
    plan = make_plan(boxes[:target_count])
    info = VideoInfo(width=320, height=240, fps=30, frame_count=frame_count)
    names = [name for name in FORMATS if name != "otb" or target_count == 1]

    def count_exported_bytes(name):
        return sum(map(len, export_rows(name, rows, plan, info)))

    baseline, *times = measure_median_seconds(
        lambda: json.dumps([row.to_json() for row in rows]),
        *(partial(count_exported_bytes, name) for name in names),
        repeats=3,
    )
    print(f"\n{frame_count} frames x {target_count} targets    rows/s  x json.dumps")
    for name, seconds in zip(names, times, strict=True):
        print(f"  {name:20}{len(rows) / seconds:12,.0f}{baseline / seconds:14.2f}")


def main():
    for frame_count, target_count in ((300, 1), (108_000, 1), (9000, 20)):
        compare_formats(frame_count, target_count)
