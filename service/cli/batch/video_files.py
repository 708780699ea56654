"""The files of one video in the output directory: its receipt, result, exports and renderings."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path

from pydantic import ValidationError

from service.cli.batch.outputs import RESULT_SUFFIX, STATE_DIRECTORY, ExportOptions
from service.cli.batch.receipts import Receipt
from service.cli.batch.results import read_result_rows
from service.files import write_atomically
from tracker.exports import export_rows


class VideoFiles:
    """The files under `output_directory` whose paths are the video's `name` followed by a suffix."""

    def __init__(self, output_directory: Path, name: Path) -> None:
        self.name = name
        self._output_directory = output_directory
        self._receipt_path = output_directory / STATE_DIRECTORY / f"{name}.receipt"
        self.result_path = self.get_path(RESULT_SUFFIX)

    def get_path(self, suffix: str) -> Path:
        """Return the path of the file with `suffix`."""
        return self._output_directory / f"{self.name}{suffix}"

    def get_sizes(self, receipt: Receipt) -> dict[str, int]:
        """Return the size in bytes of the result and each file in `receipt`, by suffix, if it exists."""
        paths = {suffix: self.get_path(suffix) for suffix in (RESULT_SUFFIX, *receipt.files)}
        return {suffix: path.stat().st_size for suffix, path in paths.items() if path.is_file()}

    def write_file(self, suffix: str, chunks: Iterable[bytes]) -> Path:
        """Atomically write `chunks` to the file with `suffix`, and return its path."""
        path = self.get_path(suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, chunks)
        return path

    def load_receipt(self) -> Receipt | None:
        """Return the stored receipt, or None if it is missing or invalid, which only repeats the work."""
        try:
            return Receipt.model_validate_json(self._receipt_path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def save_receipt(self, receipt: Receipt) -> None:
        """Atomically replace the stored receipt."""
        self._receipt_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._receipt_path, [receipt.model_dump_json().encode()])

    def export_result(self, receipt: Receipt, options: ExportOptions) -> Iterator[bytes]:
        """Convert the result file, which `receipt` describes, to the format in `options`."""
        plan = receipt.current_plan
        source = self.name.as_posix()

        def export_targets(job_id: str | None, targets: range) -> Iterator[bytes]:
            rows = (row for row in read_result_rows(self.result_path) if row.target in targets)
            return export_rows(
                options.format, rows, plan, receipt.video_info, options.target, source, job_id=job_id
            )

        if options.format != "csv":
            return export_targets(receipt.parts[0].job_id, range(len(plan.targets)))
        # Each line of a CSV names its own job, so the jobs are exported one after another.
        target_counts = (len(part.current_plan.targets) for part in receipt.parts)
        bounds = pairwise(accumulate(target_counts, initial=0))
        return concatenate_csv(
            export_targets(part.job_id, range(start, stop))
            for part, (start, stop) in zip(receipt.parts, bounds, strict=True)
        )


def concatenate_csv(tables: Iterable[Iterator[bytes]]) -> Iterator[bytes]:
    """Concatenate CSV exports under the first one's header."""
    for index, chunks in enumerate(tables):
        if index:
            yield next(chunks).partition(b"\n")[2]
        yield from chunks
