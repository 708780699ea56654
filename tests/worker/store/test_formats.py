"""What earlier releases stored must keep opening. Never change a directory under stored/.

version-1 is a dump of Redis with a job that was interrupted. version-1-data-folder is what `keepsight serve`
of that release left when it was killed, with its responses in replies.json. version-2-data-directory is the
same for version 2, with a queued, a running and a succeeded job whose rows and renderings are placeholders.
"""

import asyncio
import json
import re
import shutil
from pathlib import Path

import pytest
from redis import Redis

from tests.service.api.helpers import WAIT_HEADERS
from tests.services import find_texts, wait_until
from tests.worker.helpers import (
    OWNER,
    create_row,
    finish_next_task,
    get_metric,
    list_records,
    list_stored_files,
    read_stored_rows,
    submit_job,
    wait_until_ended,
)
from worker.errors import FormatVersionError, StorageUnavailableError, UnavailableError
from worker.store.migration import migrate
from worker.store.records import FORMAT_VERSION, Idempotency, Status

STORED = Path(__file__).parent / "stored"
ROWS = [create_row(frame, hidden=frame in (2, 3)) for frame in range(6)]
IDEMPOTENCY = Idempotency("key", "fingerprint")
VERSION_1_TEXTS = ["Zoë-the-runner", "second-label", "harbour-camera", "kept-token", "erased-", "keyframes"]


def load_version_1(cluster, data_dir):
    shutil.copytree(STORED / "version-1/files", data_dir / "files", dirs_exist_ok=True)
    with Redis(unix_socket_path=str(cluster.redis_socket)) as redis:
        for command in json.loads((STORED / "version-1/redis.json").read_text()):
            redis.execute_command(*command)


def is_superset(actual, released):
    """Return whether the response `actual` has every value of the earlier release's response `released`."""
    if isinstance(released, dict):
        return all(is_superset(actual[name], value) for name, value in released.items())
    if isinstance(released, list):
        return len(actual) == len(released) and all(map(is_superset, actual, released))
    return actual == released


@pytest.mark.slow
def test_version_1_jobs_resume_and_gain_review_spans(cluster):
    cluster.start_redis()
    load_version_1(cluster, cluster.data_dir)
    cluster.start_worker()
    cluster.start_api()
    cluster.wait_until_ready()
    backend = cluster.backend
    call = cluster.run_coroutine

    queued, interrupted, finished = call(list_records(backend.jobs))
    assert call(read_stored_rows(backend, finished)) == ROWS
    (summary,) = cluster.get_job({"id": finished.id})["summary"]
    assert (summary["label"], summary["hidden_spans"]) == ("ball", [{"start_frame": 2, "end_frame": 3}])
    assert summary["review_spans"] == [
        {"start_frame": 1, "end_frame": 1, "reason": "low_confidence"},  # Frame 0 is the keyframe.
        {"start_frame": 4, "end_frame": 5, "reason": "low_confidence"},
    ]
    assert call(submit_job(backend, idempotency=IDEMPOTENCY)).id == finished.id

    assert (
        wait_until_ended(cluster, queued).status
        is wait_until_ended(cluster, interrupted).status
        is Status.SUCCEEDED
    )
    assert (
        call(read_stored_rows(backend, interrupted))
        == ROWS + call(read_stored_rows(backend, queued))[len(ROWS) :]
    )
    assert (
        cluster.get_job({"id": interrupted.id})["summary"][0]["review_spans"][0] == summary["review_spans"][0]
    )

    for job in (queued, interrupted, finished):
        call(backend.jobs.delete(OWNER, job.id))
    assert cluster.list_files() == []


@pytest.mark.slow
def test_a_version_1_data_directory_opens_completely_and_its_text_is_purged_from_redis(cluster):
    directory = STORED / "version-1-data-folder"
    client = cluster.client
    shutil.copytree(directory, cluster.data_dir, ignore=shutil.ignore_patterns("replies.json"))
    released = json.loads((directory / "replies.json").read_text())
    queued, second, first = released["jobs"]
    assert find_texts(cluster.data_dir / "redis", VERSION_1_TEXTS) == VERSION_1_TEXTS
    cluster.start_command("serve", redis_url="")
    cluster.wait_until_ready()

    assert is_superset(client.get("/v1/videos").json()["videos"], released["videos"])
    for job in (first, second):
        # The pending webhook is due by now, so its attempts continue.
        assert is_superset(
            cluster.get_job(job), job | {"webhook": job["webhook"] and {"url": job["webhook"]["url"]}}
        )
        assert cluster.get_rows(job) == released["rows"][job["id"]]
    assert cluster.wait_for_job(queued)["status"] == "succeeded"
    (overlay,) = directory.rglob("*.mp4")
    assert client.get(f"/v1/jobs/{first['id']}/overlay").content == overlay.read_bytes()
    assert client.get(f"/v1/jobs/{second['id']}/overlay", headers=WAIT_HEADERS).status_code == 200
    assert [job["id"] for job in client.get("/v1/jobs?q=ZOË").json()["jobs"]] == [first["id"]]
    assert len(client.get(f"/v1/jobs?video_id={first['video']['id']}").json()["jobs"]) == 3
    text = client.get("/metrics").text
    assert (
        get_metric(text, "overlays_ended_total", status="succeeded"),
        get_metric(text, "queue_depth"),
    ) == (2, 0)

    fields = {"label": "Zoë-the-runner", "profile": "paper", "webhook_url": first["webhook"]["url"]}
    video = directory / "files/videos" / first["video"]["id"]
    headers = {"Idempotency-Key": "order-17"}
    assert cluster.submit_job(video, (80, 100, 48, 40), headers, **fields)["id"] == first["id"]

    wait_until(lambda: not find_texts(cluster.data_dir / "redis", VERSION_1_TEXTS))
    for job in released["jobs"]:
        client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    assert (cluster.list_files(), find_texts(cluster.data_dir, VERSION_1_TEXTS)) == ([], [])


@pytest.mark.slow
def test_a_version_2_data_directory_opens_completely_and_its_jobs_resume(cluster):
    directory = STORED / "version-2-data-directory"
    client = cluster.client
    shutil.copytree(directory, cluster.data_dir, ignore=shutil.ignore_patterns("responses.json"))
    released = json.loads((directory / "responses.json").read_text())
    queued, running, succeeded = released["jobs"]
    cluster.start_command("serve", redis_url="", lease_seconds=1)
    cluster.wait_until_ready()

    assert is_superset(client.get("/v1/videos").json()["videos"], released["videos"])
    assert is_superset(cluster.get_job(succeeded), succeeded)
    assert cluster.get_rows(succeeded) == released["rows"][succeeded["id"]]
    for path in ("overlay", "overlay?style=blur"):
        assert client.get(f"/v1/jobs/{succeeded['id']}/{path}").text == path
    assert [job["id"] for job in client.get("/v1/jobs?q=zoe+cafe").json()["jobs"]] == [succeeded["id"]]
    assert len(client.get("/v1/videos?q=cafe").json()["videos"]) == 1
    video = directory / "files/videos" / succeeded["video"]["id"]
    fields = {"label": "Zoë", "class": "person", "metadata": '{"order": 17}'}
    headers = {"Idempotency-Key": "order-17"}
    assert cluster.submit_job(video, (80, 100, 48, 40), headers, **fields)["id"] == succeeded["id"]

    for job in (queued, running):
        assert cluster.wait_for_job(job)["status"] == "succeeded"
        assert len(cluster.get_rows(job)) == 12
    assert cluster.get_rows(running)[:4] == released["rows"][running["id"]]
    for job in (succeeded, running, queued):
        client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    wait_until(lambda: not cluster.list_files())


@pytest.mark.anyio
@pytest.mark.parametrize("writes_before_the_crash", [0, 1, 3])
async def test_an_upgrade_survives_a_crash_a_corrupt_file_and_several_apis_at_once(
    idle_redis, make_backend, tmp_path, writes_before_the_crash
):
    load_version_1(idle_redis, tmp_path)
    min(tmp_path.rglob("*.rows")).write_bytes(b"keepsight rows 1\ncut short")
    crashing_backend = make_backend()
    write = crashing_backend.files.write
    allowed_writes = iter(range(writes_before_the_crash))

    async def write_or_fail(*arguments):
        if next(allowed_writes, None) is None:
            raise StorageUnavailableError
        await write(*arguments)

    crashing_backend.files.write = write_or_fail
    with pytest.raises(StorageUnavailableError):
        await migrate(crashing_backend)
    backend = make_backend()
    with pytest.raises(UnavailableError, match="upgrading"):
        await submit_job(backend)
    await asyncio.gather(*(migrate(make_backend()) for _ in range(3)))
    jobs = await list_records(backend.jobs, query="ball")
    assert [job.status for job in jobs] == [Status.QUEUED, Status.QUEUED, Status.SUCCEEDED]
    assert sorted(jobs[2].edges.split()).count("d:0:0") == 1


@pytest.mark.anyio
async def test_no_upgrade_begins_on_the_wrong_directory_or_while_the_old_release_runs(
    idle_redis, backend, tmp_path
):
    load_version_1(idle_redis, tmp_path)
    before = list_stored_files(tmp_path)
    await backend.database.run_command("SET", "store", "store-of-another-directory")
    with pytest.raises(UnavailableError, match="KEEPSIGHT_DATA_DIR"):
        await migrate(backend)
    await backend.database.run_command("DEL", "store")
    await backend.database.run_command("ZADD", "workers", "+inf", "an old worker")
    with pytest.raises(UnavailableError, match="earlier release still runs"):
        await migrate(backend)
    assert (await backend.database.run_command("GET", "version"), list_stored_files(tmp_path)) == (
        "1",
        before,
    )


@pytest.mark.anyio
async def test_data_from_a_later_release_is_rejected(backend, tmp_path):
    await submit_job(backend)
    job = await finish_next_task(backend, ROWS)
    for path in tmp_path.glob("files/jobs/*/*"):
        path.write_bytes(re.sub(rb" \d\n", b" 9\n", path.read_bytes(), count=1))
    await backend.database.run_command("SET", "version", FORMAT_VERSION + 1)
    for operation in (
        backend.rows.read_page(job, 10),
        backend.jobs.read_details(job),
        backend.check_configuration(),
        submit_job(backend),
    ):
        with pytest.raises(FormatVersionError):
            await operation
