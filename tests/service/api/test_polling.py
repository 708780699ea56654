"""The polling fast path returns what the route returns. A `Prefer` header selects the route."""

import asyncio

import pytest

from tests.service.api.helpers import ManualWorker, assert_problem, post_plan, upload_video
from tests.service.api.in_process import connect_in_process, record_threads
from tests.worker.helpers import submit_job
from worker.store.job_batches import JobBatchReader
from worker.store.records import Failure, Status


def test_fast_path_matches_the_route_in_every_status(idle, clip):
    url = post_plan(idle, upload_video(idle, clip), metadata={"text": 'é/"\\\n😀'}).headers["location"]

    def assert_responses_match(expected_status):
        fast = idle.client.get(url)
        routed = idle.client.get(url, headers={"Prefer": "wait=0"})
        assert fast.json()["status"] == expected_status
        assert fast.content == routed.content
        assert {**fast.headers, "date": None} == {**routed.headers, "date": None}

    assert_responses_match("queued")
    worker = ManualWorker(idle)
    worker.commit_rows(range(10), before=10)
    assert_responses_match("running")
    worker.commit(status=Status.FAILED, failure=Failure(code="internal_error", detail='é/"\\😀'))
    assert_responses_match("failed")
    assert_problem(idle.client.get(f"{url}?unknown=1"), 422, "invalid_request")


@pytest.mark.parametrize(("job_count", "expected_read_count"), [(5, 1), (70, 2)])
def test_concurrent_polls_share_reads_and_each_gets_its_own_job(
    idle, monkeypatch, job_count, expected_read_count
):
    own_ids = [idle.run_coroutine(submit_job(idle.backend)).id for _ in range(5)]
    other_job = idle.run_coroutine(submit_job(idle.backend, owner="other"))
    missing_ids = [other_job.id, *(f"{number:024x}" for number in range(job_count - 5))]
    reads = record_threads(monkeypatch, JobBatchReader, "read")

    async def send_requests():
        async with connect_in_process(idle) as client:
            return await asyncio.gather(*(client.get(f"/v1/jobs/{id}") for id in missing_ids + own_ids * 2))

    responses = asyncio.run(send_requests())
    idle.run_coroutine(idle.backend.jobs.delete("other", other_job.id))
    assert len(reads) == expected_read_count
    assert [response.json()["id"] for response in responses[-10:]] == own_ids * 2
    for response in responses[:-10]:
        assert_problem(response, 404, "job_not_found")
