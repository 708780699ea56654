"""The input of each export format's writer."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tracker.plan import Plan, Target
from tracker.rows import PACKED_SIZE, Row, pack_rows, unpack_rows
from tracker.video.info import VideoInfo

_DEFAULT_CLASS_NAME = "object"
_BLOCK_SIZE = 256 * PACKED_SIZE
_MAX_SPOOLED_BYTES = 2**22


class Result(NamedTuple):
    """A job's rows and metadata.

    Attributes:
        all_rows: The rows of every target of `plan`, sorted by frame and then target. Iterable once.
        targets: The targets to export, by their index in `plan`.
        source: The video's name.
        frame_names: For an image directory, each frame's file name.
    """

    all_rows: Iterable[Row]
    plan: Plan
    targets: dict[int, Target]
    info: VideoInfo
    source: str
    job_id: str | None = None
    frame_names: Sequence[str] | None = None

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows of `targets`, sorted by frame and then target."""
        return (row for row in self.all_rows if row.target in self.targets)

    def iter_rows_by_target(self) -> Iterator[Row]:
        """Yield the rows of `targets`, sorted by target and then frame. All but the first's are spooled."""
        first_target, *other_targets = self.targets
        buffers = {target: bytearray() for target in other_targets}
        block_offsets: dict[int, list[int]] = {target: [] for target in other_targets}
        with tempfile.SpooledTemporaryFile(_MAX_SPOOLED_BYTES) as file:
            for row in self.iter_rows():
                if row.target == first_target:
                    yield row
                    continue
                buffer = buffers[row.target]
                buffer += pack_rows([row])
                if len(buffer) == _BLOCK_SIZE:
                    block_offsets[row.target].append(file.tell())
                    file.write(buffer)
                    buffer.clear()
            for target in other_targets:
                for offset in block_offsets[target]:
                    file.seek(offset)
                    yield from unpack_rows(file.read(_BLOCK_SIZE))
                yield from unpack_rows(buffers[target])


def get_class_name(target: Target) -> str:
    """Return the class of `target`, or a default, for formats in which every box needs one."""
    return target.class_name or _DEFAULT_CLASS_NAME


def format_number(value: float) -> str:
    """Format `value` with at most six decimals and no exponent."""
    return f"{value:.6f}".rstrip("0").rstrip(".")
