"""Splitting a manifest into a header and records, as spreadsheets save CSV and as people type it."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from service.cli.batch.columns import REQUIRED_COLUMNS, normalize_column_name
from service.errors import ManifestError

ENCODING_ADVICE = "Save the manifest as CSV UTF-8."
ABSENT_MARKERS = ("not here", "absent")
CLICK_MARKER = "click"

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*")
_MIN_BOX_NUMBER_COUNT = 3  # One fewer than a box has, so that an incomplete box is recognized too.


class Record(NamedTuple):
    """One CSV record: the number of its first line, from 1, and its stripped cells."""

    line: int
    cells: list[str]
    has_unclosed_quote: bool = False


class Table(NamedTuple):
    """A manifest's header, and its records other than empty ones, comments, titles and repeated headers."""

    delimiter: str
    header: Record
    records: list[Record]


def read_table(path: Path) -> Table:
    """Read `path` with the first delimiter under which some record has all the required columns.

    Raises ManifestError if there is none, or if a later header has other columns.
    """
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [f"{line}\n" for line in text.split("\n")]
    closest_line = 1
    closest_missing = list(REQUIRED_COLUMNS)
    for delimiter in _DELIMITERS:
        records = list(_split_records(path, lines, delimiter))
        for index, record in enumerate(records):
            missing = _find_missing_columns(record)
            if not missing:
                above = [other for other in records[:index] if _contains_box(other.cells)]
                below = [other for other in records[index + 1 :] if not _repeats_header(path, other, record)]
                return Table(delimiter, record, above + below)
            if len(missing) < len(closest_missing):
                closest_line = record.line
                closest_missing = missing
    advice = f"Expected {','.join(REQUIRED_COLUMNS)}, with frame and label if needed."
    raise ManifestError(
        f"{path}, line {closest_line}: the header lacks {', '.join(closest_missing)}. "
        + (ENCODING_ADVICE if "\0" in text else advice)
    )


def _split_records(path: Path, lines: list[str], delimiter: str) -> Iterator[Record]:
    """Yield each record that is neither empty nor a comment. An unclosed quote ends with its line."""
    start = 0
    while start < len(lines):
        line_count = _count_record_lines(lines, start, delimiter)
        end = start + (line_count or 1)
        try:
            row = next(csv.reader(lines[start:end], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise ManifestError(
                f"{path}, line {start + 1}: invalid CSV ({error}). {ENCODING_ADVICE}"
            ) from None
        cells = [cell.strip() for cell in row]
        if any(cells) and not _is_comment(cells):
            yield Record(start + 1, cells, has_unclosed_quote=line_count is None)
        start = end


def _count_record_lines(lines: list[str], start: int, delimiter: str) -> int | None:
    """Count the lines of the record at `lines[start]`, or return None if it has an unclosed quote.

    A quoted cell may contain line breaks. A stray quote differs from that in one of two ways: the record is
    not strictly valid CSV, or another stray quote closes it and it contains the boxes of several lines.
    """
    if '"' not in lines[start]:
        return 1
    remaining = (lines[index] if index < len(lines) else "\n" for index in range(start, len(lines) + 1))
    reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True)
    try:
        next(reader)
        if reader.line_num == 1:
            return 1
        record_lines = lines[start : start + reader.line_num]
        next(csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    box_count = sum(_contains_box(line.replace('"', "").split(delimiter)) for line in record_lines)
    return len(record_lines) if box_count <= 1 else None


def _contains_box(cells: list[str]) -> bool:
    """Return whether `cells` resemble a row of the manifest, in any column order."""
    values = [cell.strip().lower() for cell in cells]
    number_count = sum(bool(_NUMBER.fullmatch(value)) for value in values)
    return number_count >= _MIN_BOX_NUMBER_COUNT or any(
        value in (*ABSENT_MARKERS, CLICK_MARKER) for value in values
    )


def _is_comment(cells: list[str]) -> bool:
    """A file name may start with `#` too, so a comment has one cell, or starts with `# ` and has no box."""
    if not any(cells[1:]):
        return cells[0].startswith("#")
    return cells[0].startswith("# ") and not _contains_box(cells)


def _find_missing_columns(record: Record) -> list[str]:
    names = set(map(normalize_column_name, record.cells))
    return [name for name in REQUIRED_COLUMNS if name not in names]


def _repeats_header(path: Path, record: Record, header: Record) -> bool:
    """Return whether `record` is `header` again. Another header would have its rows misread, so it raises."""
    if "video" not in map(str.lower, record.cells) or _find_missing_columns(record):
        return False
    if _list_named_columns(record) != _list_named_columns(header):
        raise ManifestError(
            f"{path}, line {record.line}: this header differs from the one on line {header.line}. "
            "Use the same columns in the same order for all rows."
        )
    return True


def _list_named_columns(header: Record) -> list[tuple[int, str]]:
    return [(index, normalize_column_name(title)) for index, title in enumerate(header.cells) if title]
