"""CVAT for video 1.1."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from xml.sax.saxutils import escape, quoteattr

from tracker.exports.result import Result, format_number, get_class_name
from tracker.rows import Row, pack_rows, unpack_rows
from tracker.shapes import Box, State
from tracker.video.info import VideoInfo

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_cvat(result: Result) -> Iterator[str]:
    """Yield the XML of `result`, with a track for each target, labelled with its class."""
    names = {
        index: _INVALID_XML_CHARACTER.sub("\ufffd", get_class_name(target))
        for index, target in result.targets.items()
    }
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in dict.fromkeys(names.values()))
    info = result.info
    size = "" if info.frame_count is None else f"<size>{info.frame_count}</size>"
    yield (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        "<annotations>\n"
        "  <version>1.1</version>\n"
        "  <meta>\n"
        "    <task>\n"
        f"      <mode>interpolation</mode>{size}\n"
        f"      <labels>{labels}</labels>\n"
        f"      <original_size><width>{info.width}</width><height>{info.height}</height></original_size>\n"
        "    </task>\n"
        "  </meta>\n"
    )
    for target, rows in groupby(result.iter_rows_by_target(), key=lambda row: row.target):
        yield f'  <track id="{target}" label={quoteattr(names[target])} source="semi-auto">\n'
        yield from _write_track(rows, info)
        yield "  </track>\n"
    yield "</annotations>\n"


def _write_track(rows: Iterable[Row], info: VideoInfo) -> Iterator[str]:
    """Yield one target's boxes. CVAT extends a box until an `outside` one, so each visible span is closed."""
    last_inside: tuple[int, Box] | None = None
    for row, inside in _classify_occlusions(rows):
        if row.box:
            yield _format_box(row.frame, row.box, outside=not inside, occluded=row.state.hidden)
        elif last_inside:
            yield _format_box(row.frame, last_inside[1], outside=True, occluded=False)
        last_inside = (row.frame, row.box) if row.box and inside else None
    # CVAT rejects a frame that the video does not have.
    frame_count = info.frame_count or round((info.duration or 0) * (info.fps or 0))
    if last_inside and last_inside[0] + 1 != frame_count:
        yield _format_box(last_inside[0] + 1, last_inside[1], outside=True, occluded=False)


def _classify_occlusions(rows: Iterable[Row]) -> Iterator[tuple[Row, bool]]:
    """Yield each of `rows` with whether its target is inside the scene.

    An occluded target is inside only if it is visible both before and after. Otherwise the shot may have
    ended, and the estimated box is meaningless.
    """
    was_visible = False
    pending_rows = bytearray()
    for row in rows:
        if row.state is State.OCCLUDED and was_visible:
            pending_rows += pack_rows([row])
            continue
        was_visible = not row.state.hidden
        if pending_rows:
            yield from ((occluded, was_visible) for occluded in unpack_rows(pending_rows))
            pending_rows = bytearray()
        yield row, was_visible
    yield from ((occluded, False) for occluded in unpack_rows(pending_rows))


def _format_box(frame: int, box: Box, *, outside: bool, occluded: bool) -> str:
    """Format `box` as a CVAT keyframe, since CVAT's importer drops other boxes."""
    x, y, width, height = box
    return (
        f'    <box frame="{frame}" keyframe="1" outside="{outside:d}" occluded="{occluded:d}" '
        f'xtl="{format_number(x)}" ytl="{format_number(y)}" '
        f'xbr="{format_number(x + width)}" ybr="{format_number(y + height)}" z_order="0"/>\n'
    )
