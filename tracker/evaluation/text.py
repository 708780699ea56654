"""Parsing of numbers and tables in text files, as benchmark toolkits and spreadsheets write them."""

import re
from pathlib import Path

from tracker.errors import DatasetError


def read_text(path: Path) -> str:
    """Read the UTF-8 file at `path`, with or without a byte-order mark."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def split_cells(line: str) -> list[str]:
    """Split `line` at tabs, or else at semicolons, or else at commas. Empty cells are omitted."""
    separator = next((candidate for candidate in "\t;" if candidate in line), ",")
    cells = (cell.strip().strip('"').strip() for cell in line.split(separator))
    return [cell for cell in cells if cell]


def read_numbers(path: Path) -> dict[int, list[float]]:
    """Return the numbers on each non-empty line of `path`, by 1-based line number, skipping any header."""
    values_by_line = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if values := _parse_numbers(line):
                values_by_line[line_number] = values
        except ValueError:
            if values_by_line or re.match(r"\W*\d", line):
                message = f"{path}, line {line_number}: expected numbers, not {line[:60]!r}."
                raise DatasetError(message) from None
    return values_by_line


def _parse_numbers(line: str) -> list[float]:
    line = line.replace('"', "").strip()
    if line.startswith("m"):  # A VOT mask: its bounding box, then its run lengths.
        return _parse_numbers(line[1:])[:4]
    fields = line.replace(";", " ").split()
    has_decimal_commas = len(fields) >= 4 and all(field == field.strip(",") for field in fields)
    if has_decimal_commas:
        return [float(field.replace(",", ".")) for field in fields]
    return list(map(float, " ".join(fields).replace(",", " ").split()))
