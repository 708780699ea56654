"""Search and paging: the signature never hides a match, and a page's work is bounded."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.worker.helpers import OWNER, add_video, create_plan, finish_next_task, list_records, submit_job
from worker.store.records import Status
from worker.store.search import SearchDocument, SearchQuery

text_strategy = st.text("aAbß ẞéeé\u0301İſＡ😀-", max_size=12)  # noqa: RUF001


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(text_strategy, text_strategy, text_strategy, text_strategy)
def test_a_text_that_matches_has_every_bit_that_the_query_requires(before, query, after, other):
    document = SearchDocument([other, None, before + query + after], ["abba0123456789abcdef0123"])
    signature = document.compute_signature().encode()
    for text in (query, f"{query} {other}", f"{other} abba0123456 queued"):
        if SearchQuery(text).matches(document, Status.QUEUED):
            assert all(
                signature[index - 1] & mask == mask for index, mask in SearchQuery(text).compute_masks()
            )


@pytest.mark.anyio
async def test_every_word_must_match_a_displayed_value_ignoring_case_and_accents(backend):
    labelled = await submit_job(backend, plan=create_plan(label="Zoë"), name="Cafe\u0301 terrace.mp4")
    await finish_next_task(backend, status=Status.FAILED)
    unlabelled = await submit_job(backend, plan=create_plan(profile="paper"), name="がっこう.mp4")
    expected_results = {
        "TERRACE  zoe café": [labelled],
        "terrace paper": [],
        "target 1 paper": [unlabelled],
        "fail standard": [labelled],
        "queued": [unlabelled],
        "がっこう": [unlabelled],
        "かっこう": [],
        labelled.id: [labelled],
        unlabelled.video_id[:10].upper(): [unlabelled],
        " ": [unlabelled, labelled],
    }
    for query, jobs in expected_results.items():
        assert [job.id for job in await list_records(backend.jobs, query=query)] == [job.id for job in jobs]
    for query in ("cafe", labelled.video_id):
        assert [video.id for video in await list_records(backend.videos, query=query)] == [labelled.video_id]


@pytest.fixture
async def jobs(backend):
    video = await add_video(backend)
    plans = [create_plan(label=f"animal {number * 7919:06}") for number in range(60)]
    job_ids = [(await submit_job(backend, video, plan)).id for plan in plans]
    return job_ids[::-1]


@pytest.mark.anyio
async def test_a_search_reads_few_files_that_do_not_match(backend, jobs, monkeypatch):
    monkeypatch.setattr("worker.store.collection._SIGNATURES_PER_READ", 7)
    read = backend.files.read
    reads = []
    monkeypatch.setattr(backend.files, "read", lambda name: reads.append(name) or read(name))
    assert [job.id for job in await list_records(backend.jobs, query="007919")] == [jobs[-2]]
    assert 1 <= len(reads) <= 6  # Ids are random, and so are the false positives.


@pytest.mark.anyio
@pytest.mark.parametrize(("query", "limit"), [(None, 100), (None, 5), ("animal", 9), ("a", 20), ("z", 100)])
async def test_pages_that_end_early_still_give_each_job_once(backend, jobs, monkeypatch, query, limit):
    monkeypatch.setattr("worker.store.collection._PAGE_BYTES", 9 * 8192)
    pages = [await backend.jobs.list_page(OWNER, limit, query=query)]
    while pages[-1].next:
        pages.append(await backend.jobs.list_page(OWNER, limit, pages[-1].next, query=query))
    assert len(pages) >= 7
    assert [job.id for page in pages for job, _ in page.entries] == ([] if query == "z" else jobs)
