"""Deciding what a batch must still do for one video. These functions perform no I/O.

`file_sizes` is the size in bytes of each of the video's files that exists, by file name suffix.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from service.cli.batch.outputs import RESULT_SUFFIX, ExportOptions, Output, expand_outputs
from service.cli.batch.plans import join_plans
from service.cli.batch.receipts import Part, Receipt
from service.errors import ManifestError
from tracker.exports.renderings import DatasetOptions, VideoOptions, check_rendering
from tracker.plan import Plan


class Work(NamedTuple):
    """What remains to be done for a video.

    Attributes:
        receipt: The receipt to continue with. It has new parts if the plan changed.
        has_result: Whether the result file is complete and belongs to that receipt.
        missing_outputs: The exports and renderings to write.
        needs_jobs: Whether the service must have a job for every part.
    """

    receipt: Receipt
    has_result: bool
    missing_outputs: list[Output]
    needs_jobs: bool

    @property
    def is_done(self) -> bool:
        """Whether all files are up to date."""
        return self.has_result and not self.missing_outputs


def plan_work(
    receipt: Receipt, plan: Plan, requested_outputs: Sequence[Output], file_sizes: Mapping[str, int]
) -> Work:
    """Compare the manifest's `plan` and the `requested_outputs` with what `receipt` records as done."""
    if not receipt.parts or plan != join_plans([part.plan for part in receipt.parts]):
        receipt = receipt.model_copy(update={"parts": [Part(plan=plan)], "result_size": None})
    has_result = receipt.result_size is not None and file_sizes.get(RESULT_SUFFIX) == receipt.result_size
    missing_outputs = find_missing_outputs(receipt, requested_outputs, file_sizes)
    has_renderings = any(not isinstance(output, ExportOptions) for output in missing_outputs)
    renders_on_service = has_renderings and len(receipt.parts) == 1
    return Work(receipt, has_result, missing_outputs, needs_jobs=not has_result or renders_on_service)


def check_work(work: Work, requested_outputs: Sequence[Output], unread_line: int | None) -> None:
    """Raise a KeepsightError if a rendering cannot be made, or would be wrong.

    `unread_line` is a line of the manifest that may belong to the video but is not in its plan.
    """
    if unread_line is not None and any(map(_needs_all_targets, requested_outputs)):
        raise ManifestError(
            f"A blur or a data set needs all of a video's rows, and line {unread_line} may be one of them. "
            "Correct or remove that line, and do not use a blur or a data set from an earlier run."
        )
    for output in work.missing_outputs:
        if not isinstance(output, ExportOptions):
            check_rendering(output, work.receipt.current_plan, work.receipt.video_info)


def find_missing_outputs(
    receipt: Receipt, requested_outputs: Sequence[Output], file_sizes: Mapping[str, int]
) -> list[Output]:
    """Return the outputs whose file is absent, has another size, or was made from other jobs or options."""
    missing_outputs = []
    for output in expand_outputs(receipt.current_plan, requested_outputs):
        saved = receipt.files.get(output.suffix)
        expected = (receipt.jobs_key, output.key, file_sizes.get(output.suffix))
        if not saved or (saved.job_id, saved.key, saved.size) != expected:
            missing_outputs.append(output)
    return missing_outputs


def find_stale_suffixes(receipt: Receipt, file_sizes: Mapping[str, int]) -> list[str]:
    """Return the suffixes of the files that were made from other jobs than those of `receipt`."""
    return [
        suffix
        for suffix, saved in receipt.files.items()
        if saved.job_id != receipt.jobs_key and file_sizes.get(suffix) == saved.size
    ]


def _needs_all_targets(output: Output) -> bool:
    """A blur would expose a missing target, and a data set would label it as background."""
    return isinstance(output, DatasetOptions) or (isinstance(output, VideoOptions) and output.style == "blur")
