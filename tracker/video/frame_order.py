"""Natural sort order for the file names of an image sequence."""

import re
from itertools import pairwise
from pathlib import PurePath

from tracker.errors import UnreadableVideoError

_INTEGER_PATTERN = r"\d+"
_DECIMAL_PATTERN = r"\d+(?:\.\d+)?"


def sort_frame_names(names: list[str]) -> list[str]:
    """Sort `names` by the numbers in them: 2 before 10, 0.05 before 0.1, and -1 before 0.

    In `1.9` and `1.10` the dot separates two integers, and in `0.9` and `0.95` it is a decimal point. If the
    two interpretations give different orders and the names fit both, raise `UnreadableVideoError`.
    """
    stems = {name: PurePath(name).stem.casefold() for name in sorted(names)}
    _check_unique_stems(stems)
    # A hyphen is a minus sign only if some names lack it, as in `t-1` and `t0`.
    unsigned_templates = {re.sub(_DECIMAL_PATTERN, "0", stem) for stem in stems.values()}
    signed_templates = {re.sub("-?" + _DECIMAL_PATTERN, "0", stem) for stem in stems.values()}
    sign_pattern = "-?" if len(unsigned_templates) > len(signed_templates) == 1 else ""
    integer_order = _sort_by_numbers(stems, sign_pattern + _INTEGER_PATTERN)
    decimal_order = _sort_by_numbers(stems, sign_pattern + _DECIMAL_PATTERN)
    if integer_order == decimal_order:
        return integer_order
    fractions = {digits for stem in stems.values() for digits in re.findall(r"\d\.(\d+)", stem)}
    if len(set(map(len, fractions))) > 1 and any(re.search(r"\d0$", digits) for digits in fractions):
        return integer_order  # No decimal format prints both 0.10 and 0.9.
    has_leading_zero = any(re.match(r"0\d", digits) for digits in fractions)
    if sign_pattern or has_leading_zero or _is_evenly_spaced(decimal_order):
        return decimal_order
    first, second = next(
        pair for pair in zip(integer_order, decimal_order, strict=True) if pair[0] != pair[1]
    )
    raise UnreadableVideoError(
        f"The order of {first} and {second} depends on whether their dots are decimal points. "
        "Use the same number of digits after the dot in every name."
    )


def _sort_by_numbers(stems: dict[str, str], number_pattern: str) -> list[str]:
    def make_sort_key(name: str) -> list[str | float]:
        parts = re.split(f"({number_pattern})", stems[name])
        key: list[str | float] = list(parts)
        key[1::2] = [float(part) if "." in part else int(part) for part in parts[1::2]]
        return key

    return sorted(stems, key=make_sort_key)


def _is_evenly_spaced(names: list[str]) -> bool:
    """Return whether the last decimal number in each of `names` increases in roughly equal steps."""
    values = [
        float(number) for name in names for number in re.findall(_DECIMAL_PATTERN, PurePath(name).stem)[-1:]
    ]
    steps = [later - earlier for earlier, later in pairwise(values)]
    return len(steps) > 1 and max(steps) < 1.5 * min(steps)


def _check_unique_stems(stems: dict[str, str]) -> None:
    """Reject `1.jpg` with `1.png`: one is a mask or a copy, and they would be read as alternate frames."""
    names_by_stem: dict[str, str] = {}
    for name, stem in stems.items():
        if names_by_stem.setdefault(stem, name) != name:
            raise UnreadableVideoError(
                f"{names_by_stem[stem]} and {name} appear to be duplicates of one frame. "
                "Keep one image type in the directory."
            )
