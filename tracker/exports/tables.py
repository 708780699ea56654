"""The formats with one line per row: JSON, CSV, OTB and MOT."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import repeat

import orjson

from tracker.exports.result import Result, format_number
from tracker.shapes import Box
from tracker.summary import Summarizer

CSV_HEADER = (
    "frame,time,target,label,x,y,width,height,psr,confidence,occluded,state,"
    "class,video,frame_width,frame_height,fps,job_id,file\r\n"
)

_OTB_MISSING_BOX = "NaN,NaN,NaN,NaN\n"
# Matches where a spreadsheet would start a formula, even if it splits cells at semicolons.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-=+@])")


def write_json(result: Result) -> Iterator[str]:
    """Yield one JSON object with the metadata of `result`, its rows as `frames`, and their summary."""
    header = {
        "job_id": result.job_id,
        "video": {"name": result.source, **result.info.model_dump()},
        "targets": [
            {"target": index, "label": target.label, "class": target.class_name}
            for index, target in result.targets.items()
        ],
    }
    yield json.dumps(header, ensure_ascii=False).removesuffix("}") + ',\n"frames": ['
    summarizer = Summarizer(result.plan)
    separator = "\n"
    for row in result.all_rows:
        summarizer.add_row(row)
        if row.target not in result.targets:
            continue
        fields = row.to_json()
        if result.frame_names:
            fields["file"] = result.frame_names[row.frame].encode(errors="replace").decode()
        yield separator + orjson.dumps(fields).decode()
        separator = ",\n"
    summaries = summarizer.get_summaries()
    summary = [summaries[target].model_dump() for target in result.targets]
    yield f'\n],\n"summary": {json.dumps(summary, ensure_ascii=False)}}}\n'


def write_csv(result: Result) -> Iterator[str]:
    """Yield `CSV_HEADER` and a self-contained line per row, so that results can be concatenated."""
    info = result.info
    names = result.frame_names
    video_cells = (
        f"{quote_cell(result.source)},{info.width},{info.height},{info.fps or ''},{quote_cell(result.job_id)}"
    )
    labels = {index: quote_cell(target.label) for index, target in result.targets.items()}
    classes = {index: quote_cell(target.class_name) for index, target in result.targets.items()}
    yield CSV_HEADER
    for frame, time, target, box, psr, confidence, state, _ in result.iter_rows():
        x, y, width, height = box or ("", "", "", "")
        yield (
            f"{frame},{'' if time is None else time},{target},{labels[target]},{x},{y},{width},{height},"
            f"{'' if psr is None else psr},{confidence},{'true' if state.hidden else 'false'},{state},"
            f"{classes[target]},{video_cells},{quote_cell(names[frame]) if names else ''}\r\n"
        )


def write_otb(result: Result) -> Iterator[str]:
    """Yield the box of the only target of `result` for every frame from 0, as NaN where it has none."""
    line_count = 0
    for row in result.iter_rows():
        yield from repeat(_OTB_MISSING_BOX, row.frame - line_count)
        yield f"{_format_one_based_box(row.box)}\n" if row.box else _OTB_MISSING_BOX
        line_count = row.frame + 1


def write_mot(result: Result) -> Iterator[str]:
    """Yield `result` in MOTChallenge's format, which has no classes and omits hidden targets."""
    for row in result.iter_rows():
        if row.box and not row.state.hidden:
            box = _format_one_based_box(row.box)
            yield f"{row.frame + 1},{row.target + 1},{box},{row.confidence},-1,-1,-1\n"


def quote_cell(text: str | None) -> str:
    """Quote `text` as a CSV cell that no spreadsheet evaluates as a formula."""
    if not text:
        return ""
    output = io.StringIO()
    csv.writer(output).writerow([_FORMULA_START.sub("'", text)])
    return output.getvalue().removesuffix("\r\n")


def _format_one_based_box(box: Box) -> str:
    return ",".join(map(format_number, (box.x + 1, box.y + 1, box.width, box.height)))
