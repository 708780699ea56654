"""Parsing a manifest's records into each video's keyframes, and accounting for every other record."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from service.cli.batch.columns import COLUMNS, REQUIRED_COLUMNS, find_unused_columns, normalize_column_name
from service.cli.batch.numbers import NumberParser
from service.cli.batch.table import ABSENT_MARKERS, CLICK_MARKER, ENCODING_ADVICE, Record, Table, read_table
from service.errors import ManifestError
from tracker.plan import Direction, FrameNumber, Keyframe, Name, Seconds, describe_first_error
from tracker.prompts import PromptPoint
from tracker.shapes import Box

_UNCLOSED_QUOTE = 'The row has an unclosed quote. Close it, or write a literal quote as "" in a quoted cell.'
_FILE_EXTENSION = re.compile(r"\.\w{1,5}$")
_FRAME_RANGE = re.compile(r"(?P<frame>\d+)\s*[-\N{EN DASH}]\s*(?P<end_frame>\d+)")
_AGGREGATE_TITLE = re.compile(r"(.*\s)?(sub)?totals?(\W.*)?|(sum|count|average|mean)\W*", re.IGNORECASE)
_MIN_MISSPELLING_SIMILARITY = 0.6


class ManifestRow(BaseModel):
    """One keyframe and its target's fields. A video's rows with the same `target` are one target.

    A row with a `click` has no box in its `keyframe` until the click is resolved.
    """

    line: int
    keyframe: Keyframe
    click: PromptPoint | None = None
    target: str | None = None
    label: Name | None = None
    class_: Name | None = Field(default=None, validation_alias="class")
    direction: Direction | None = None
    start_frame: FrameNumber | None = None
    end_frame: FrameNumber | None = None
    start_time: Seconds | None = None
    end_time: Seconds | None = None


class RowProblem(NamedTuple):
    """Why the row on `line` of the manifest was not tracked."""

    line: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


@dataclass
class Manifest:
    """The valid rows of each video, by absolute path and in order, and everything that was not used.

    `directory` is the base of relative video paths. `unread_lines` has, by the path that they name, the lines
    that are invalid or name no file; None stands for an unknown video. `total_lines` are spreadsheet totals.
    """

    directory: Path
    videos: dict[Path, list[ManifestRow]] = field(default_factory=dict)
    problems: list[RowProblem] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    total_lines: list[int] = field(default_factory=list)
    unread_lines: dict[Path | None, list[int]] = field(default_factory=dict)
    missing_files: set[Path] = field(default_factory=set)

    def find_unread_line(self, video: Path) -> int | None:
        """Return the number of an unread line that may describe a target of `video`, if there is one."""
        for path, lines in self.unread_lines.items():
            if path is None or path == video:
                return lines[0]
            if path in self.missing_files and self._may_be_misspelling(path, video):
                return lines[0]
        return None

    def _may_be_misspelling(self, missing_path: Path, video: Path) -> bool:
        """Return whether `missing_path` may stand for `video`. A ditto mark or a word may stand for any."""
        if not _FILE_EXTENSION.search(missing_path.name):
            return True
        if _fold_name(missing_path.stem) == _fold_name(video.stem):
            return True
        prefix = f"{self.directory}{os.sep}"
        missing_name, name = (
            _fold_name(str(path.with_suffix("")).removeprefix(prefix)) for path in (missing_path, video)
        )
        return SequenceMatcher(a=missing_name, b=name).ratio() >= _MIN_MISSPELLING_SIMILARITY


def read_manifest(path: Path) -> Manifest:
    """Read the manifest at `path`. Raises ManifestError if its header is invalid or it has no rows."""
    table = read_table(path)
    header = table.header
    manifest = Manifest(Path(os.path.normpath(path.absolute().parent)))
    manifest.unused_columns = find_unused_columns(f"{path}, line {header.line}", header.cells)
    if header.has_unclosed_quote:
        raise ManifestError(f"{path}, line {header.line}: the header has an unclosed quote.")
    if not table.records:
        raise ManifestError(f"{path} has no rows below its header on line {header.line}.")
    names = list(map(normalize_column_name, header.cells))
    for index, name in enumerate(names):
        if not name and any(any(record.cells[index : index + 1]) for record in table.records):
            manifest.unused_columns.append(f"column {index + 1}, which has no title")

    rows = []
    for record in table.records:
        cells = {
            name: cell for name, cell in zip(names, record.cells, strict=False) if cell and name in COLUMNS
        }
        if _is_total(manifest.directory, record, cells, is_last=record is table.records[-1]):
            manifest.total_lines.append(record.line)
        else:
            rows.append((record, cells))
    sample_cells = (cells.get(name, "") for _, cells in rows for name in (*Box._fields, "time"))
    number_parser = NumberParser(sample_cells, table.delimiter)
    first_spellings: dict[str, Path] = {}
    for record, cells in rows:
        video = _resolve_video(manifest.directory, cells.get("video", ""), first_spellings)
        is_missing = not _is_file(video)
        if is_missing:
            manifest.missing_files.add(video)
        try:
            _check_record(table, record)
            row = _parse_row(record.line, cells, number_parser)
        except ValueError as error:
            cause = describe_first_error(error) if isinstance(error, ValidationError) else str(error)
            manifest.problems.append(RowProblem(record.line, cause))
            is_video_known = "video" in cells and not record.has_unclosed_quote
            manifest.unread_lines.setdefault(video if is_video_known else None, []).append(record.line)
        else:
            manifest.videos.setdefault(video, []).append(row)
            if is_missing:
                manifest.unread_lines.setdefault(video, []).append(record.line)
    return manifest


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  # Path.is_file raises for a name that is too long.


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _resolve_video(directory: Path, cell: str, first_spellings: dict[str, Path]) -> Path:
    """Return the absolute path for a `video` cell.

    On a file system that ignores case, all spellings of a file resolve to its entry in `first_spellings`.
    """
    path = Path(os.path.normpath(directory / cell.replace("\\", "/")))
    if not _is_file(path):
        return path
    first_spelling = first_spellings.setdefault(_fold_name(str(path)), path)
    return first_spelling if first_spelling.samefile(path) else path


def _is_total(directory: Path, record: Record, cells: dict[str, str], *, is_last: bool) -> bool:
    """Return whether `record` has a title such as "Total" as its video, or is last and starts with one."""
    title = cells.get("video") or (next(filter(None, record.cells)) if is_last else "")
    if record.has_unclosed_quote or _FILE_EXTENSION.search(title):
        return False
    return bool(_AGGREGATE_TITLE.fullmatch(title)) and not _is_file(directory / title)


def _check_record(table: Table, record: Record) -> None:
    """Raise ManifestError if the cells of `record` cannot be assigned to the table's columns."""
    if record.has_unclosed_quote:
        raise ManifestError(_UNCLOSED_QUOTE)
    if record.line < table.header.line:
        raise ManifestError(f"The row is above the header on line {table.header.line}. Move it below.")
    if any(record.cells[len(table.header.cells) :]):
        raise ManifestError(
            f"The row has more cells than the header. Quote any cell that contains {table.delimiter!r}."
        )


def _parse_row(line: int, cells: dict[str, str], number_parser: NumberParser) -> ManifestRow:
    """Parse the non-empty `cells` of one record, which are keyed by column name."""
    for name, cell in cells.items():
        if "\ufffd" in cell:
            raise ManifestError(f"{name} has characters that are not UTF-8. {ENCODING_ADVICE}")
        if "\n" in cell:
            raise ManifestError(f"{name} contains a line break. Remove it, or close the cell's quote.")
    click = _parse_click(cells, number_parser)
    box = None if click else _parse_box(cells, number_parser)
    frame_range = _FRAME_RANGE.fullmatch(cells.get("frame", ""))
    if not (box or click) and frame_range and "end_frame" not in cells:
        cells = cells | frame_range.groupdict()
    fields: dict[str, Any] = dict(cells)
    for name, cell in cells.items():
        if name.endswith("frame"):
            fields[name] = number_parser.parse_frame(name, cell)
        elif name.endswith("time"):
            fields[name] = number_parser.parse_seconds(name, cell)
        elif name == "target":
            fields[name] = re.sub(r"(?<=\d)[.,]0$", "", cell)  # A column with gaps is often saved as floats.
        elif name == "direction":
            fields[name] = cell.lower().removesuffix("s")
    keyframe = Keyframe(frame=fields.get("frame"), time=fields.get("time"), box=box)
    return ManifestRow(line=line, keyframe=keyframe, click=click, **fields)


def _parse_box(cells: dict[str, str], number_parser: NumberParser) -> Box | None:
    """Check that `cells` has the required columns, and return its box, or None for "not here"."""
    box_cells = [cells[name].lower() for name in Box._fields if name in cells]
    is_absent = bool(box_cells) and all(cell in ABSENT_MARKERS for cell in box_cells)
    _check_required_cells(cells, ["video"] if is_absent else REQUIRED_COLUMNS)
    if is_absent:
        if "target" not in cells:
            raise ManifestError('"not here" needs a target column, to identify the rows that it belongs to.')
        return None
    box = Box(*(number_parser.parse_number(name, cells[name]) for name in Box._fields))
    box.check()
    return box


def _parse_click(cells: dict[str, str], number_parser: NumberParser) -> PromptPoint | None:
    """Return the point (x, y) if `cells` has "click" in place of the box's size."""
    if {cells[name].lower() for name in ("width", "height") if name in cells} != {CLICK_MARKER}:
        return None
    _check_required_cells(cells, ["video", "x", "y"])
    return PromptPoint(
        x=number_parser.parse_number("x", cells["x"]), y=number_parser.parse_number("y", cells["y"])
    )


def _check_required_cells(cells: dict[str, str], columns: Sequence[str]) -> None:
    empty_columns = [name for name in columns if name not in cells]
    if empty_columns == ["video"]:
        raise ManifestError("The row has no video. Name it on every row: CSV does not keep merged cells.")
    if empty_columns == list(Box._fields):
        raise ManifestError('The row has no box. If the target is absent, write "not here" under x.')
    if empty_columns:
        raise ManifestError(f"The row has no {', '.join(empty_columns)}.")
