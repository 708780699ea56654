"""Parsing a manifest's numbers and times in any spreadsheet locale."""

import re
from collections.abc import Iterable

from service.errors import ManifestError

# 1,234 is a fraction in some locales and an integer in others. No frame is 12,345 pixels wide.
_AMBIGUOUS_PIXELS = re.compile(r"[-+]?[1-9][.,]\d{3}")
_AMBIGUOUS_FRAME = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")  # noqa: RUF001
_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")


class NumberParser:
    """Parses cells with the decimal separator that the unambiguous ones among `sample_cells` use.

    Each method takes a `cell` and the name of its `column`, and raises ManifestError if it is invalid.
    """

    def __init__(self, sample_cells: Iterable[str], delimiter: str) -> None:
        unambiguous_cells = (cell for cell in sample_cells if not _AMBIGUOUS_PIXELS.fullmatch(cell))
        separators = {match[1] for cell in unambiguous_cells if (match := re.search(r"([.,])\d+$", cell))}
        self._decimal_separators = separators or ({"."} if delimiter == "," else set())

    def parse_number(self, column: str, cell: str, ambiguous: re.Pattern[str] = _AMBIGUOUS_PIXELS) -> float:
        """Parse a number. One that matches `ambiguous` is valid only if the decimal separator is known."""
        text = cell.replace("\N{MINUS SIGN}", "-")
        if grouped := _GROUPED_DIGITS.fullmatch(text):
            separator = grouped[1]
            ungrouped = text.replace(separator, "")
            if ambiguous.fullmatch(text):
                if len(self._decimal_separators) != 1:
                    raise ManifestError(
                        f"{column} is {cell!r}, which may be a fraction or thousands. "
                        f"Write {ungrouped} or {text}0."
                    )
                if separator not in self._decimal_separators:
                    text = ungrouped
            elif not _AMBIGUOUS_FRAME.fullmatch(text.lstrip("+-")):
                text = ungrouped
        try:
            return float(text.replace(",", "."))
        except ValueError:
            raise ManifestError(f"{column} is {cell[:40]!r}, which is not a number.") from None

    def parse_frame(self, column: str, cell: str) -> int:
        """Parse a frame number."""
        number = self.parse_number(column, cell, _AMBIGUOUS_FRAME)
        if not number.is_integer():
            raise ManifestError(f"{column} is {cell!r}; expected an integer from 0.")
        return int(number)

    def parse_seconds(self, column: str, cell: str) -> float:
        """Parse a time, such as `75.5`, `75.5 s`, `1:15.5` or `0:01:15.5`, to seconds."""
        if clock_time := _CLOCK_TIME.fullmatch(cell):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock_time.groups("0"))
            return round(3600 * hours + 60 * minutes + seconds, 6)
        if ":" in cell:
            raise ManifestError(
                f"{column} is {cell[:40]!r}. Write the time since frame 0 as 75.5, 1:15.5 or 0:01:15.5."
            )
        return self.parse_number(column, cell.removesuffix("s").strip())
