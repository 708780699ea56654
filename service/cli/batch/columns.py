"""The manifest's columns: their accepted spellings, and which unknown columns are ambiguous."""

import re
from difflib import get_close_matches

from service.errors import ManifestError
from tracker.shapes import Box

REQUIRED_COLUMNS = ("video", *Box._fields)
OPTIONAL_COLUMNS = (
    *("frame", "time", "target", "label", "class", "direction"),
    *("start_frame", "end_frame", "start_time", "end_time"),
)
COLUMNS = REQUIRED_COLUMNS + OPTIONAL_COLUMNS

_ALIASES = {"w": "width", "h": "height", "seconds": "time"}
_UNIT_SUFFIX = re.compile(r"(?<=time)_(in_)?(s|secs?|seconds)$|_(px|pixels)$")

# A pattern for the name of an unknown column, and the known columns that it may be intended as.
_TIME_WORDS = r"(_?(frames?|time\w*|at|s|ms|secs?|seconds|no|number))*"
_AMBIGUOUS_NAMES = [
    (rf"^{_TIME_WORDS}_?(end|stop|last|final|until|to|out){_TIME_WORDS}$", ("end_frame", "end_time")),
    (
        rf"^{_TIME_WORDS}_?(start|begin|first|from|in){_TIME_WORDS}$",
        ("frame", "time", "start_frame", "start_time"),
    ),
    (r"frame|(^|_)time|^(t|at|tc|pts)(_m?s)?$|(^|_)(ms|secs?|(milli)?seconds?)$", ("frame", "time")),
    (r"^((frame|time)_)?range$", ("start_frame", "end_frame", "start_time", "end_time")),
    (r"direction|^(dir|reverse|backwards?)$", ("direction",)),
    (r"^track$|^(track|target|object)_?(id|no|number)$", ("target",)),
    (r"label", ("label",)),
    (r"(^|_)(class|category)", ("class",)),
]


def normalize_column_name(title: str) -> str:
    """Convert a header cell to a column name: `End frame` to `end_frame`, and `Time (s)` to `time`."""
    snake_case = re.sub(r"[\W_]+", "_", title.lower()).strip("_")
    name = _UNIT_SUFFIX.sub("", snake_case)
    return _ALIASES.get(name, name)


def find_unused_columns(location: str, titles: list[str]) -> list[str]:
    """Return those of the header's `titles` that name no known column.

    Raises ManifestError, prefixed with `location`, for a duplicate column, and for an unknown one that may be
    intended as a missing known one. Ignoring it would put boxes on frame 0, or track the wrong frames.
    """
    names = list(map(normalize_column_name, titles))
    for name in COLUMNS:
        if names.count(name) > 1:
            raise ManifestError(f"{location}: two columns are called {name}. Keep one.")
    unused = {title: name for title, name in zip(titles, names, strict=True) if name and name not in COLUMNS}
    for title, name in unused.items():
        candidates = _find_similar_columns(name)
        if candidates and set(candidates).isdisjoint(names) and not name.startswith("note"):
            unit = " (times are in seconds)" if any("time" in column for column in candidates) else ""
            raise ManifestError(
                f"{location}: is the column {title!r} the box's {' or '.join(candidates)}? "
                f"If so, rename it to that{unit}. If not, rename it to 'note {title}'."
            )
    return list(unused)


def _find_similar_columns(name: str) -> tuple[str, ...]:
    for pattern, columns in _AMBIGUOUS_NAMES:
        if re.search(pattern, name):
            return columns
    return tuple(get_close_matches(name, OPTIONAL_COLUMNS, n=1, cutoff=0.75))
