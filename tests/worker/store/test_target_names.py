"""Renaming the targets of an ended job."""

import asyncio

import pytest

from tests.services import find_texts
from tests.worker.helpers import (
    OWNER,
    create_plan,
    expire_and_sweep,
    finish_next_task,
    list_records,
    list_stored_files,
    submit_job,
)
from tracker.exports.renderings import VideoOptions
from worker import errors
from worker.store.leases import Commit, Lease
from worker.store.records import Status

pytestmark = pytest.mark.anyio


async def rename_target(backend, job, label, class_name=None):
    details = await backend.jobs.read_details(job)
    return await backend.jobs.replace_details(job, details.copy_with_target_names([(label, class_name)]))


async def test_renaming_replaces_the_plan_and_the_index_and_deletes_the_renderings(backend, tmp_path):
    await submit_job(backend, plan=create_plan(label="old-label"), metadata={"order": 17})
    job = await finish_next_task(backend)
    for options in (VideoOptions(), VideoOptions(style="blur")):
        await backend.renderings.request(job, options)
    lease = await Lease.claim(backend)
    with backend.files.create_temporary_file(lease.next_file_names.rendering) as path:
        path.write_text("old-label")
        await lease.commit(Commit(rendering=path, status=Status.SUCCEEDED))
    running_lease = await Lease.claim(backend)

    renamed_job = await rename_target(backend, job, "new-label", "person")
    await running_lease.renew()
    assert not running_lease.is_held
    await expire_and_sweep(backend)
    assert find_texts(tmp_path, ["old-label", "new-label"]) == ["new-label"]
    for record in (renamed_job, job):  # A reader may hold the earlier record.
        details = await backend.jobs.read_details(record)
        (target,) = details.parse_plan().targets
        assert (target.label, target.class_, details.metadata) == ("new-label", "person", {"order": 17})
        assert target.keyframes == create_plan().targets[0].keyframes
    assert await list_records(backend.jobs, query="new-label person") == [renamed_job]
    assert await list_records(backend.jobs, query="old-label") == []
    with pytest.raises(errors.RenderingNotFoundError):
        await backend.renderings.get(job, VideoOptions())
    await backend.jobs.delete(OWNER, job.id)
    assert list_stored_files(tmp_path) == []
    assert not await backend.database.run_command("EXISTS", f"search:job:{OWNER}")


async def test_concurrent_renames_leave_one_details_file(backend, tmp_path):
    await submit_job(backend)
    job = await finish_next_task(backend)
    labels = [f"label-{number}" for number in range(5)]
    await asyncio.gather(*(rename_target(backend, job, label) for label in labels))
    await expire_and_sweep(backend)
    assert find_texts(tmp_path, labels) == [(await backend.jobs.read_details(job)).targets[0].label]


async def test_an_active_or_deleted_job_is_not_renamed_and_no_file_remains(backend, tmp_path):
    job = await submit_job(backend)
    details = (await backend.jobs.read_details(job)).copy_with_target_names([("new-label", None)])
    with pytest.raises(errors.JobNotEndedError):
        await backend.jobs.replace_details(job, details)
    await expire_and_sweep(backend)
    assert find_texts(tmp_path, ["new-label"]) == []
    await backend.jobs.delete(OWNER, job.id)
    with pytest.raises(errors.JobNotFoundError):
        await backend.jobs.replace_details(job, details)
    await expire_and_sweep(backend)
    assert list_stored_files(tmp_path) == []
