"""A delete that succeeds has removed the files, and no others."""

import pytest

from tests.worker.helpers import (
    OWNER,
    add_video,
    expire_and_sweep,
    finish_next_task,
    get_initial_file_names,
    list_records,
    list_stored_files,
    submit_job,
)
from tracker.exports.renderings import VideoOptions
from worker import errors
from worker.store.leases import Lease

pytestmark = pytest.mark.anyio


def make_removal_fail(backend, monkeypatch):
    async def fail(name):
        raise errors.StorageUnavailableError("The bucket is unreachable.")

    monkeypatch.setattr(backend.files, "remove", fail)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (0, 2, 1)])
async def test_a_video_sent_with_a_job_is_deleted_with_its_last_job(backend, tmp_path, order):
    first_job = await submit_job(backend)
    video = await backend.videos.get(OWNER, first_job.video_id)
    jobs = [first_job, await submit_job(backend, video), await submit_job(backend, video)]
    for index in order[:2]:
        await backend.jobs.delete(OWNER, jobs[index].id)
    last_job = await backend.jobs.get(OWNER, jobs[order[2]].id)
    assert last_job.owns_video
    assert list_stored_files(tmp_path) == get_initial_file_names(last_job)
    with pytest.raises(errors.VideoInUseError):
        await backend.videos.delete(OWNER, video.id)
    await backend.jobs.delete(OWNER, last_job.id)
    assert list_stored_files(tmp_path) == []
    assert await list_records(backend.videos) == []


async def test_a_separately_uploaded_video_outlives_its_jobs(backend, tmp_path):
    video = await add_video(backend)
    await backend.jobs.delete(OWNER, (await submit_job(backend, video)).id)
    assert list_stored_files(tmp_path) == get_initial_file_names(video)
    await backend.videos.delete(OWNER, video.id)
    assert list_stored_files(tmp_path) == []


@pytest.mark.parametrize("is_sent_with_job", [False, True])
async def test_a_cascade_deletes_the_jobs_of_one_video_in_any_state(backend, tmp_path, is_sent_with_job):
    first_job = await submit_job(backend, b"video" if is_sent_with_job else await add_video(backend))
    video = await backend.videos.get(OWNER, first_job.video_id)
    await backend.renderings.request(await finish_next_task(backend), VideoOptions())
    for _ in range(70):  # More than one batch.
        await submit_job(backend, video)
    lease = await Lease.claim(backend)
    unrelated_job = await submit_job(backend)
    with pytest.raises(errors.VideoNotFoundError):
        await backend.videos.delete("other", video.id, cascade=True)

    await backend.videos.delete(OWNER, video.id, cascade=True)
    await lease.renew()
    assert not lease.is_held
    assert await list_records(backend.jobs) == [unrelated_job]
    assert list_stored_files(tmp_path) == get_initial_file_names(unrelated_job)
    with pytest.raises(errors.VideoNotFoundError):
        await backend.videos.delete(OWNER, video.id, cascade=True)


async def test_a_delete_fails_until_the_files_are_removed(backend, tmp_path, monkeypatch):
    job = await submit_job(backend)
    make_removal_fail(backend, monkeypatch)
    for _ in range(2):
        with pytest.raises(errors.StorageUnavailableError, match=r"not deleted yet.*unreachable"):
            await backend.jobs.delete(OWNER, job.id)
    with pytest.raises(errors.JobNotFoundError):
        await backend.jobs.delete("other", job.id)
    monkeypatch.undo()
    await backend.jobs.delete(OWNER, job.id)
    assert list_stored_files(tmp_path) == []
    with pytest.raises(errors.JobNotFoundError):
        await backend.jobs.delete(OWNER, job.id)


async def test_the_sweeper_completes_a_failed_delete(backend, tmp_path, monkeypatch, caplog):
    job = await submit_job(backend)
    make_removal_fail(backend, monkeypatch)
    with pytest.raises(errors.StorageUnavailableError):
        await backend.jobs.delete(OWNER, job.id)
    await expire_and_sweep(backend)
    assert "files not deleted yet" in caplog.text
    monkeypatch.undo()
    await expire_and_sweep(backend)
    assert list_stored_files(tmp_path) == []


async def test_a_process_with_another_file_store_neither_deletes_nor_accepts_anything(make_backend, tmp_path):
    backend = make_backend()
    await backend.check_configuration()
    job = await submit_job(backend)
    mismatched = make_backend(data_dir=tmp_path / "other")
    with pytest.raises(errors.SettingsError, match="KEEPSIGHT_DATA_DIR"):
        await mismatched.check_configuration()
    assert "KEEPSIGHT_DATA_DIR" in (await mismatched.check_readiness())["storage"]
    for operation in (mismatched.jobs.delete(OWNER, job.id), submit_job(mismatched)):
        with pytest.raises(errors.StoreMismatchError):
            await operation
    assert await list_records(backend.jobs) == [job]

    await backend.transitions.delete_record("job", OWNER, job.id, cascade=False)
    with pytest.raises(errors.StoreMismatchError):
        await expire_and_sweep(mismatched)
    await expire_and_sweep(backend)
    assert list_stored_files(tmp_path) == []
