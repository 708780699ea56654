"""The queue's rules, on a real Redis, with the test acting as the worker."""

import asyncio
import shutil
from contextlib import aclosing

import pytest

from tests.worker.helpers import (
    OWNER,
    add_video,
    create_plan,
    create_row,
    expire_and_sweep,
    expire_entries,
    finish_next_task,
    get_initial_file_names,
    get_metric,
    list_records,
    list_stored_files,
    stage_video,
    submit_job,
)
from tracker.exports.renderings import DatasetOptions, VideoOptions
from worker import errors
from worker.maintenance import metrics, sweeper
from worker.store.leases import Commit, Lease
from worker.store.records import Failure, Idempotency, Queue, Status
from worker.store.transitions import MAX_RENDERINGS

pytestmark = pytest.mark.anyio


async def test_one_owners_backlog_does_not_starve_another(backend):
    video = await add_video(backend)
    backlog = [await submit_job(backend, video) for _ in range(50)]
    other = await submit_job(backend, owner="other")
    claimed = [(await Lease.claim(backend)).job.id for _ in range(4)]
    assert claimed == [backlog[0].id, other.id, backlog[1].id, backlog[2].id]


async def test_a_full_queue_rejects_only_its_owner_and_keeps_no_upload(make_backend, tmp_path):
    backend = make_backend(max_queued_jobs=1)
    first = await submit_job(backend, idempotency=Idempotency("key", "same"))
    for operation in (submit_job(backend), backend.jobs.check_capacity(OWNER)):
        with pytest.raises(errors.QueueFullError, match="KEEPSIGHT_MAX_QUEUED_JOBS"):
            await operation
    assert (await submit_job(backend, idempotency=Idempotency("key", "same"))).id == first.id
    assert list_stored_files(tmp_path) == get_initial_file_names(first)
    await submit_job(backend, owner="other")


async def test_the_limit_on_size_is_named(make_backend, tmp_path):
    with pytest.raises(errors.VideoTooLargeError, match="KEEPSIGHT_MAX_VIDEO_BYTES"):
        await submit_job(make_backend(max_video_bytes=5), b"123456")
    assert list_stored_files(tmp_path) == []


async def test_a_nearly_full_disk_rejects_uploads_but_lets_accepted_jobs_finish(make_backend, tmp_path):
    await submit_job(make_backend())
    backend = make_backend(min_free_bytes=2 * shutil.disk_usage(tmp_path).free)
    with pytest.raises(errors.StorageFullError, match="KEEPSIGHT_MIN_FREE_BYTES"):
        await submit_job(backend)
    assert (await finish_next_task(backend, [create_row(0)])).status == Status.SUCCEEDED


async def test_concurrent_duplicate_requests_make_one_job_and_one_video(backend, tmp_path):
    jobs = await asyncio.gather(
        *(submit_job(backend, idempotency=Idempotency("key", "same")) for _ in range(20))
    )
    assert len({job.id for job in jobs}) == 1
    assert list_stored_files(tmp_path) == get_initial_file_names(jobs[0])
    with pytest.raises(errors.IdempotencyError):
        await submit_job(backend, idempotency=Idempotency("key", "different"))
    assert (await submit_job(backend, owner="other", idempotency=Idempotency("key", "same"))).id != jobs[0].id
    videos = [await add_video(backend, idempotency=Idempotency("key", "video")) for _ in range(2)]
    assert videos[0] == videos[1]
    await backend.jobs.delete(OWNER, jobs[0].id)
    assert (await submit_job(backend, idempotency=Idempotency("key", "different"))).id != jobs[0].id


async def test_another_owners_records_do_not_exist(backend):
    job = await submit_job(backend)
    jobs = backend.jobs
    videos = backend.videos
    for call in (jobs.get, jobs.cancel, jobs.delete):
        with pytest.raises(errors.JobNotFoundError):
            await call("other", job.id)
    for call in (videos.get, videos.delete):
        with pytest.raises(errors.VideoNotFoundError):
            await call("other", job.video_id)
    with pytest.raises(errors.VideoNotFoundError):
        await submit_job(backend, await videos.get(OWNER, job.video_id), owner="other")
    assert await jobs.list_page("other", 10) == await videos.list_page("other", 10) == ([], None)
    assert (
        await list_records(jobs, "other", video_id=job.video_id)
        == await list_records(jobs, "other", query="clip")
        == []
    )


async def test_lists_page_from_the_newest_even_when_the_cursors_job_is_deleted(backend):
    ids = [(await submit_job(backend)).id for _ in range(5)][::-1]
    first = await backend.jobs.list_page(OWNER, 2)
    await backend.jobs.delete(OWNER, ids[1])
    rest = await backend.jobs.list_page(OWNER, 3, first.next)
    assert [job.id for job, _ in first.entries + rest.entries] == ids
    assert rest.next is None


async def test_nothing_expires_unless_retention_is_set(make_backend, tmp_path):
    backend = make_backend()
    old = await submit_job(backend)
    await add_video(backend)
    await finish_next_task(backend, [create_row(0)])
    await expire_entries(backend, "ended", "unused")
    recent = await submit_job(backend)
    waiting = await submit_job(backend)
    await finish_next_task(backend)
    await expire_and_sweep(backend)
    assert len(list_stored_files(tmp_path)) == 12
    await expire_and_sweep(make_backend(retention_days=1))
    assert list_stored_files(tmp_path) == get_initial_file_names(recent, waiting)
    with pytest.raises(errors.JobNotFoundError):
        await backend.jobs.get(OWNER, old.id)


async def test_an_empty_redis_never_empties_the_store(backend, tmp_path):
    await submit_job(backend)
    await backend.database.redis.flushall()
    await expire_and_sweep(backend)
    assert len(list_stored_files(tmp_path)) == 3


async def test_an_upload_that_has_expired_cannot_become_a_job(backend, tmp_path):
    with pytest.raises(errors.UnavailableError):
        async with stage_video(backend) as video:
            await expire_and_sweep(backend)
            await submit_job(backend, video)
    assert list_stored_files(tmp_path) == []


async def test_no_lease_expires_just_after_redis_restarts(backend):
    job = await submit_job(backend)
    await expire_and_sweep(backend)
    await Lease.claim(backend)
    await expire_entries(backend, "leases")
    await backend.database.run_command("HSET", "sweep", "server", "an earlier one")
    await sweeper.run_sweep(backend)
    assert (await backend.jobs.get(OWNER, job.id)).status == Status.RUNNING


async def test_lost_wake_messages_are_replaced(backend):
    await submit_job(backend)
    await backend.database.run_command("DEL", "wake")
    await sweeper.run_sweep(backend)
    assert await backend.database.run_command("LLEN", "wake") == 1


async def test_a_failed_attempt_is_requeued_behind_the_others(backend):
    failed_job = await submit_job(backend)
    other = await submit_job(backend)
    await (await Lease.claim(backend)).release(Failure(code="test_error", detail=""), max_tries=2)
    assert [(await Lease.claim(backend)).job.id for _ in range(2)] == [other.id, failed_job.id]


async def test_a_rendering_needs_an_ended_job_and_is_queued_again_only_after_failing(backend):
    job = await submit_job(backend)
    renderings = backend.renderings
    blur = VideoOptions(style="blur")
    with pytest.raises(errors.JobNotEndedError):
        await renderings.request(job, blur)
    await finish_next_task(backend)
    with pytest.raises(errors.RenderingNotFoundError):
        await renderings.get(job, blur)
    same_blur = VideoOptions(style="blur", padding=blur.effective_padding)
    assert await renderings.request(job, blur) == await renderings.request(job, same_blur)
    await (await Lease.claim(backend)).release(Failure(code="test_error", detail=""))
    assert (await renderings.get(job, blur)).error.code == "test_error"
    assert (await backend.jobs.get(OWNER, job.id)).status == Status.SUCCEEDED
    assert (await renderings.request(job, blur)).error is None
    assert (await Lease.claim(backend)).rendering.options == blur
    assert await Lease.claim(backend) is None


async def test_a_jobs_renderings_are_limited(backend):
    await submit_job(backend)
    job = await finish_next_task(backend)
    for every in range(1, MAX_RENDERINGS + 1):
        await backend.renderings.request(job, DatasetOptions(format="yolo", every=every))
    with pytest.raises(errors.TooManyRenderingsError):
        await backend.renderings.request(job, VideoOptions())
    await backend.jobs.delete(OWNER, job.id)
    assert await Lease.claim(backend) is None


async def test_a_watcher_is_woken_by_a_change_from_another_process(make_backend, monkeypatch):
    monkeypatch.setattr("worker.store.jobs._POLL_SECONDS", 3600)
    backend = make_backend()
    job = await submit_job(backend)
    async with asyncio.timeout(60), aclosing(backend.jobs.watch(OWNER, job.id)) as versions:
        await anext(versions)
        await anext(versions)  # The second is caused by the subscription.
        await finish_next_task(make_backend())
        while not (job := await anext(versions)).status.ended:
            pass
    assert job.status == Status.SUCCEEDED


async def test_a_deep_job_waits_for_a_worker_with_the_model_and_blocks_no_other(backend):
    deep = await submit_job(backend, plan=create_plan(profile="deep"))
    plain = await submit_job(backend)
    assert (await Lease.claim(backend)).job.id == plain.id
    assert await Lease.claim(backend) is None
    assert (await Lease.claim(backend, list(Queue))).job.id == deep.id


async def test_a_task_is_preempted_only_for_an_owner_with_no_worker(make_backend):
    backend = make_backend(time_slice_seconds=0.001)

    async def get_preemption_flags(*leases):
        await asyncio.sleep(0.01)
        await asyncio.gather(*(lease.renew() for lease in leases))
        return [lease.is_preemption_requested for lease in leases]

    await submit_job(backend)
    job = await finish_next_task(backend)
    for options in (VideoOptions(), VideoOptions(style="blur")):
        await backend.renderings.request(job, options)
    await submit_job(backend)
    await submit_job(backend)
    first_rendering, second_rendering, tracking = leases = [await Lease.claim(backend) for _ in range(3)]
    assert await get_preemption_flags(*leases) == [False, False, False]
    other = await submit_job(backend, owner="other")
    await submit_job(backend, owner="other")
    assert await get_preemption_flags(*leases) == [True, True, True]
    await tracking.commit(Commit(status=Status.QUEUED))
    assert (await Lease.claim(backend)).job.id == other.id
    assert await get_preemption_flags(first_rendering, second_rendering) == [False, False]


async def test_a_paused_rendering_joins_the_round_robin_and_a_crash_is_not_counted_against_it(make_backend):
    backend = make_backend(max_attempts=1)
    await submit_job(backend)
    job = await finish_next_task(backend)
    await backend.renderings.request(job, VideoOptions())
    paused = [await Lease.claim(backend)]
    await submit_job(backend)  # It has waited longest, but its owner has had a time slice.
    others = [await submit_job(backend, owner=owner) for owner in ("second", "second", "third")]

    async def claim_job_id():
        lease = await Lease.claim(backend, paused=paused)
        return lease and lease.job.id

    assert [await claim_job_id() for _ in range(4)] == [others[0].id, others[2].id, None, others[1].id]
    await expire_and_sweep(backend)
    assert (await backend.renderings.get(job, VideoOptions())).status is Status.QUEUED
    assert (await backend.jobs.get("third", others[2].id)).status is Status.FAILED


async def test_a_rendering_survives_crashes_while_it_makes_progress(make_backend):
    backend = make_backend(max_attempts=2)
    await submit_job(backend)
    job = await finish_next_task(backend)
    await backend.renderings.request(job, VideoOptions())
    statuses = []
    for frames_done in (10, 20, 30, 30):
        await (await Lease.claim(backend)).renew({"frames_done": frames_done})
        await expire_and_sweep(backend)
        statuses.append((await backend.renderings.get(job, VideoOptions())).status)
    assert statuses == [Status.QUEUED, Status.QUEUED, Status.QUEUED, Status.FAILED]


async def test_retention_keeps_a_job_until_its_webhook_and_renderings_are_done(make_backend, caplog):
    backend = make_backend(retention_days=1)
    webhook_job, rendered_job = (
        await submit_job(backend, webhook_url="http://hooks.example/"),
        await submit_job(backend),
    )
    await finish_next_task(backend)
    await finish_next_task(backend)
    await backend.renderings.request(rendered_job, VideoOptions())

    async def list_jobs_after_a_day():
        await expire_entries(backend, "ended")
        await sweeper.run_sweep(backend)
        return [job.id for job in await list_records(backend.jobs)]

    caplog.set_level("INFO")
    assert await list_jobs_after_a_day() == [rendered_job.id, webhook_job.id]
    await backend.transitions.record_webhook_attempt(webhook_job, 1, "delivered")
    await finish_next_task(backend)
    assert await list_jobs_after_a_day() == [rendered_job.id], "there is time to download the rendering"
    await backend.database.run_command("HSET", f"rendering:{rendered_job.id}:boxes", "finished_at", 0)
    assert await list_jobs_after_a_day() == []
    assert [line.job_id for line in caplog.records if "retention" in line.message] == [
        webhook_job.id,
        rendered_job.id,
    ]
    assert (
        get_metric((await metrics.render_metrics(backend)).decode(), "retention_removals_total", kind="job")
        == 2
    )


async def test_labelled_counters_are_exported_before_their_first_event(backend):
    text = (await metrics.render_metrics(backend)).decode()
    for series in (
        'jobs_ended_total{status="failed"}',
        'overlays_ended_total{status="failed"}',
        'failures_total{code="worker_crashed"}',
        'webhook_attempts_total{outcome="abandoned"}',
        'retention_removals_total{kind="job"}',
    ):
        assert f"keepsight_{series} 0.0" in text


async def test_an_idle_service_and_a_heartbeat_write_nothing_to_disk(backend):
    await submit_job(backend)
    lease = await Lease.claim(backend)
    before = (await backend.database.get_server_info())["aof_current_size"]
    await lease.renew({"frames_done": 3})
    await backend.transitions.register_worker("worker", list(Queue))
    await sweeper.run_sweep(backend)
    await sweeper.run_pending_deletes(backend)
    assert (await backend.jobs.get(OWNER, lease.job.id)).frames_done == 3
    assert (await backend.database.get_server_info())["aof_current_size"] == before


async def test_every_process_reports_the_same_metrics(make_backend):
    backend = make_backend()
    for _ in range(4):
        await submit_job(backend)
    await (await Lease.claim(backend)).commit(Commit(frames=9, rows=[create_row(0)], status=Status.SUCCEEDED))
    await (await Lease.claim(backend)).release(Failure(code="test_error", detail=""), max_tries=1)
    await Lease.claim(backend)
    await expire_and_sweep(backend)
    text = (await metrics.render_metrics(make_backend())).decode()
    expected = {
        "queue_depth": 2,
        "jobs_submitted_total": 4,
        "frames_total": 9,
        "rows_total": 1,
        "retries_total": 1,
    }
    expected |= {"wait_seconds_count": 3, "run_seconds_count": 2, "video_bytes": 20}
    assert {name: get_metric(text, name) for name in expected} == expected
    assert (
        get_metric(text, "failures_total", code="test_error")
        == get_metric(text, "jobs", status="succeeded")
        == 1
    )
    assert get_metric(text, "wait_seconds_bucket", le="256.0") == 3


async def test_a_redis_that_is_out_of_memory_rejects_new_work_and_nothing_else(make_backend):
    backend = make_backend()
    old = await submit_job(backend)
    deleted = await submit_job(backend)
    await backend.database.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(errors.StorageFullError, match="maxmemory"):
            await submit_job(backend)
        assert (await finish_next_task(backend, [create_row(0)])).status is Status.SUCCEEDED
        with pytest.raises(errors.StorageFullError, match="maxmemory"):
            await backend.renderings.request(old, VideoOptions())
        assert len(await list_records(backend.jobs)) == 2
        await backend.jobs.delete(OWNER, deleted.id)
        await asyncio.sleep(0.01)
        await sweeper.run_sweep(make_backend(retention_days=1e-12))
    finally:
        await backend.database.redis.config_set("maxmemory", 0)
    assert await list_records(backend.jobs) == []
