import pytest

from service.cli.batch.outputs import ExportOptions
from service.cli.batch.planner import find_stale_suffixes, plan_work
from service.cli.batch.receipts import Receipt
from tracker.exports.renderings import VideoOptions
from tracker.plan import parse_plan

TARGET = {"keyframes": [{"box": {"x": 1, "y": 2, "width": 30, "height": 40}}]}
PLAN = parse_plan({"targets": [TARGET, TARGET]})
MOT = ExportOptions("mot")
OVERLAY = VideoOptions()
FILE_SIZES = {".json": 100, MOT.suffix: 10, OVERLAY.suffix: 20}


def make_receipt(job_count):
    """Return the receipt of a video whose result, MOT export and overlay are saved."""
    plan = parse_plan({"targets": [TARGET] * (2 // job_count)})
    job_ids = [f"job-{index}" for index in range(job_count)]
    return Receipt(
        content={"sha256": "", "signature": (0, 0, 0)},
        video={"id": "video", "name": None, "width": 100, "height": 100},
        parts=[{"plan": plan, "job_id": job_id} for job_id in job_ids],
        result_size=FILE_SIZES[".json"],
        files={
            output.suffix: {"job_id": " ".join(job_ids), "key": output.key, "size": FILE_SIZES[output.suffix]}
            for output in (MOT, OVERLAY)
        },
    )


@pytest.mark.parametrize(
    ("job_count", "damaged_suffix", "expected"),
    [
        (1, None, (True, [], False)),
        (1, ".json", (False, [], True)),
        (1, MOT.suffix, (True, [MOT], False)),
        (1, OVERLAY.suffix, (True, [OVERLAY], True)),
        (2, OVERLAY.suffix, (True, [OVERLAY], False)),
    ],
)
def test_only_a_missing_result_or_a_rendering_of_one_job_needs_the_service(
    job_count, damaged_suffix, expected
):
    work = plan_work(make_receipt(job_count), PLAN, [MOT, OVERLAY], FILE_SIZES | {damaged_suffix: 1})
    assert (work.has_result, work.missing_outputs, work.needs_jobs) == expected


def test_a_changed_plan_invalidates_every_file_and_leaves_the_receipt_unchanged():
    receipt = make_receipt(2)
    work = plan_work(receipt, PLAN.model_copy(update={"direction": "both"}), [MOT], FILE_SIZES)
    assert (work.has_result, work.missing_outputs, work.needs_jobs) == (False, [MOT], True)
    assert find_stale_suffixes(work.receipt, FILE_SIZES) == [MOT.suffix, OVERLAY.suffix]
    assert receipt == make_receipt(2)
