"""A Label Studio task with one `videorectangle` prediction for each target."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, pairwise

from tracker.exports.result import Result, format_number, get_class_name
from tracker.rows import Row
from tracker.shapes import Box
from tracker.video.info import ASSUMED_FPS, VideoInfo


def write_label_studio(result: Result) -> Iterator[str]:
    """Yield `result` as a JSON list of one task, with each target labelled with its class."""
    info = result.info
    rate = info.fps or ASSUMED_FPS
    if rate < 1:  # Label Studio would read it as a frame duration. A multiple keeps the frames' times.
        rate = round(rate * math.ceil(1 / rate), 9)
    data = json.dumps({"video": result.source, "fps": rate})
    yield f'[{{"data": {data}, "predictions": [{{"model_version": "keepsight", "result": ['
    separator = "\n"
    for target, rows in groupby(result.iter_rows_by_target(), key=lambda row: row.target):
        label = json.dumps(get_class_name(result.targets[target]))
        yield (
            f'{separator}{{"id": "target-{target}", "type": "videorectangle", "from_name": "box", '
            f'"to_name": "video", "value": {{"labels": [{label}], "sequence": ['
        )
        frame = 0
        for index, (frame, box, enabled) in enumerate(_iter_keypoints(rows, info, rate)):
            yield (
                f'{"," if index else ""}\n{{"frame": {frame}, "time": {format_number(frame / rate)}, '
                f'"enabled": {"true" if enabled else "false"}, "rotation": 0, '
                f'"x": {format_number(100 * box.x / info.width)}, '
                f'"y": {format_number(100 * box.y / info.height)}, '
                f'"width": {format_number(100 * box.width / info.width)}, '
                f'"height": {format_number(100 * box.height / info.height)}}}'
            )
        frame_count = max(round(info.duration * rate) if info.duration else info.frame_count or 0, frame)
        yield f'\n], "framesCount": {frame_count}, "duration": {format_number(frame_count / rate)}}}}}'
        separator = ",\n"
    yield "\n]}]}]\n"


def _iter_keypoints(rows: Iterable[Row], info: VideoInfo, rate: float) -> Iterator[tuple[int, Box, bool]]:
    """Yield the visible boxes on Label Studio's frames, each with whether the target stays visible after it.

    Its frames are evenly spaced in time, so at a variable rate some have several rows and some have none.
    """
    frame_box = Box(0, 0, info.width, info.height)

    def get_studio_frame(row: Row) -> int:
        return 1 + (row.frame if row.time is None else round(row.time * rate))

    def get_visible_box(row: Row) -> Box | None:
        box = row.box and row.box.intersection(frame_box)
        return box if box and box.area and not row.state.hidden else None

    boxes = ((frame, get_visible_box(next(group))) for frame, group in groupby(rows, key=get_studio_frame))
    for (frame, box), (_, next_box) in pairwise(chain(boxes, [(0, None)])):
        if box:
            yield frame, box, next_box is not None
