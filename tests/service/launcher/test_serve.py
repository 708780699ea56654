import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from redis import Redis, RedisError

from service.launcher import redis_server
from tests import footage
from tests.service.api.helpers import BOX_TEXT, WAIT_HEADERS, assert_problem, post_form
from tests.service.api.remote_server import WEBHOOK_SECRET
from tests.services import (
    Process,
    build_environment,
    fill_disk,
    find_texts,
    get_free_port,
    mount_tmpfs,
    wait_until,
)
from tests.worker.helpers import add_video, list_records, populate_store, submit_job

pytestmark = pytest.mark.slow


def start_service(cluster, *arguments, **settings):
    """Start `keepsight serve` and wait until it is ready. `process.curl` is the command that it printed."""
    process = cluster.start_command("serve", *arguments, **{"redis_url": ""} | settings)
    process.curl = wait_until(
        lambda: cluster.assert_alive(process) and re.search(r"curl .*", process.read_output())
    )[0]
    return process


def run_curl(line):
    return json.loads(subprocess.run(line, shell=True, cwd="/", check=True, capture_output=True).stdout)


def list_descendants(process):
    return psutil.Process(process.popen.pid).children(recursive=True)


def wait_for_exit(processes):
    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_until(lambda: all(map(has_exited, processes)))


def test_the_printed_command_works_children_are_restarted_and_jobs_survive_a_restart(cluster):
    cluster.data_dir.mkdir(mode=0o755)
    process = start_service(cluster)
    assert f"listening on {cluster.url}" in process.read_output()
    job = run_curl(process.curl)
    assert job["status"] == "succeeded"
    rows = cluster.get_rows(job)
    stored_paths = [*cluster.data_dir.iterdir(), *cluster.list_files(), *cluster.data_dir.glob("redis/*/*")]
    assert [path for path in stored_paths if path.stat().st_mode & 0o077] == []

    second = cluster.start_command("serve", "--port", 0, redis_url="")
    for child in psutil.Process(process.popen.pid).children():
        child.kill()
    assert wait_until(second.popen.poll) == 1
    assert "Another keepsight is using" in second.read_output()
    wait_until(lambda: process.read_output().count("restarting it") >= 3)
    cluster.wait_until_ready()
    assert run_curl(process.curl)["status"] == "succeeded"

    children = list_descendants(process)
    log_offset = len(process.read_output())
    os.killpg(process.popen.pid, signal.SIGINT)
    assert process.popen.wait(60) == 0
    assert wait_for_exit(children)
    assert not re.search("Traceback|error|warning", process.read_output()[log_offset:])

    process = start_service(cluster)
    assert cluster.get_rows(job) == rows
    children = list_descendants(process)
    process.popen.kill()
    assert wait_for_exit(children)


def test_the_printed_command_works_with_a_key_and_special_characters_in_the_path_and_shows_no_secret(cluster):
    directory = cluster.directory / ("Ann's files, 100% é; " * 5)
    process = start_service(
        cluster, "--port", 0, "--data-dir", directory, api_keys="studio:a-secret-that-is-long-enough"
    )
    assert run_curl(process.curl)["status"] == "succeeded"
    assert run_curl(shlex.join(["curl", shlex.split(process.curl)[-1]]))["status"] == 401
    assert process.stop() == 0
    assert "a-secret" not in process.read_output()
    assert directory.stat().st_mode & 0o077 == 0


def test_a_port_in_use_is_named(cluster):
    with socket.create_server(("127.0.0.1", cluster.settings["port"])):
        process = cluster.start_command("serve", redis_url="")
        assert wait_until(process.popen.poll) == 1
    assert "--port" in process.read_output()


def test_a_child_that_cannot_start_stops_the_service(cluster):
    (cluster.data_dir / "redis").mkdir(parents=True)
    (cluster.data_dir / "redis" / "appendonlydir").write_text("not a directory")
    process = cluster.start_command("serve", redis_url="")
    assert wait_until(process.popen.poll) == 1
    assert re.search(r"Redis could not start.*redis\.log", process.read_output())


def test_the_worker_command_waits_for_redis_and_has_a_health_check(cluster):
    def run_health_check():
        return cluster.start_command("worker", "--check").popen.wait(60)

    worker = cluster.start_command("worker")
    wait_until(lambda: "waiting: Redis cannot be reached" in worker.read_output())
    cluster.start_redis()
    cluster.start_api()
    cluster.wait_until_ready()
    assert run_health_check() == 0
    assert worker.stop() == 0
    cluster.run_coroutine(cluster.backend.database.run_command("DEL", "workers:general"))
    cluster.run_coroutine(cluster.backend.transitions.register_worker("another-host", ["general"]))
    assert run_health_check() == 1


@pytest.mark.parametrize("command", ["api", "worker"])
def test_a_process_with_another_data_directory_exits(cluster, tmp_path, command):
    cluster.start_redis()
    wait_until(lambda: cluster.run_coroutine(cluster.backend.check_readiness())["redis"] is None)
    cluster.run_coroutine(cluster.backend.check_configuration())
    process = cluster.start_command(command, data_dir=tmp_path / "other")
    assert wait_until(process.popen.poll) == 1
    assert "same KEEPSIGHT_DATA_DIR" in process.read_output()
    assert "Traceback" not in process.read_output()


def test_the_systems_server_and_the_bundled_one_read_each_others_files(cluster):
    ids = []
    backend = cluster.backend
    for program in (None, redis_server.get_bundled_program(), None):
        cluster.start_redis(program=program)
        wait_until(lambda: cluster.run_coroutine(backend.check_readiness())["redis"] is None)
        assert [job.id for job in cluster.run_coroutine(list_records(backend.jobs))] == ids
        ids.insert(0, cluster.run_coroutine(submit_job(backend)).id)
        cluster.run_coroutine(backend.database.redis.bgrewriteaof())
        wait_until(
            lambda: not cluster.run_coroutine(backend.database.redis.info())["aof_rewrite_in_progress"]
        )
        assert cluster.redis.stop() == 0


def test_every_command_waits_for_a_redis_that_is_still_loading(cluster):
    cluster.start_redis("--appendfsync", "no")
    wait_until(lambda: cluster.run_coroutine(cluster.backend.check_readiness())["redis"] is None)
    cluster.run_coroutine(
        cluster.backend.database.redis.eval("for n = 1, 5e4 do redis.call('SET', n, n) end", 0)
    )
    cluster.redis.stop()
    cluster.start_redis("--key-load-delay", "3000")  # 150 s in all, so it outlasts the slowest start.
    worker = cluster.start_command("worker")
    api = cluster.start_command("api")
    for process in (worker, api):
        wait_until(
            lambda process=process: cluster.assert_alive(process) and "still loading" in process.read_output()
        )
    cluster.run_coroutine(cluster.backend.database.redis.config_set("key-load-delay", 0))
    cluster.wait_until_ready()


def test_a_populated_service_restarts_and_is_restored_from_a_backup(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("worker.store.files.local._flush_to_disk", lambda *_: None)  # For speed only.
    clip = footage.make_moving_scene(20).write(tmp_path / "clip.mp4")
    cluster.start_redis("--appendfsync", "no", directory=cluster.data_dir / "redis")
    video = cluster.run_coroutine(add_video(cluster.backend, clip.read_bytes()))
    ids = cluster.run_coroutine(populate_store(cluster.backend, video, 1400))
    cluster.redis.stop()

    def assert_store_is_intact():
        pages = [cluster.client.get("/v1/jobs?limit=1000").json()]
        pages.append(cluster.client.get(pages[0]["next"]).json())
        assert {job["id"] for page in pages for job in page["jobs"]} == set(ids.values())
        assert [job["id"] for job in cluster.client.get("/v1/jobs?q=job-000010").json()["jobs"]] == [ids[10]]
        assert cluster.client.get(f"/v1/jobs/{ids[10]}/overlay").text == ids[10]
        assert len(cluster.get_rows({"id": ids[1]})) == 2
        new_job = post_form(cluster, clip, box=BOX_TEXT, headers=WAIT_HEADERS).json()
        assert new_job["status"] == "succeeded"
        cluster.client.delete(f"/v1/jobs/{new_job['id']}").raise_for_status()

    process = start_service(cluster)
    assert_store_is_intact()
    children = list_descendants(process)
    process.kill()
    assert wait_for_exit(children)
    backup = shutil.copytree(cluster.data_dir, tmp_path / "backup", ignore=shutil.ignore_patterns("*.sock"))
    process = start_service(cluster)
    assert_store_is_intact()
    cluster.client.delete(f"/v1/jobs/{ids[10]}").raise_for_status()
    assert process.stop() == 0
    assert find_texts(cluster.data_dir, ["job-000007", "job-000010", "job-000011"]) == ["job-000011"]
    shutil.rmtree(cluster.data_dir)
    start_service(cluster, "--data-dir", backup)
    assert_store_is_intact()


def test_nothing_of_a_job_stays_in_the_data_directory_after_a_delete_or_retention(cluster, tmp_path):
    clip = footage.make_moving_scene(20).write(tmp_path / "clip.mp4")
    webhook_host = f"127.0.0.1:{get_free_port()}"
    settings = {
        "webhook_hosts": webhook_host,
        "webhook_secret": WEBHOOK_SECRET,
        "webhook_retry_seconds": 1e-6,
    }
    process = start_service(cluster, **settings)

    def create_private_job(word):
        texts = [f"{word}-{part}" for part in ("name", "label", "class", "token", "metadata", "key")]
        fields = {"label": texts[1], "class": texts[2], "metadata": json.dumps({"a": texts[4]})}
        fields |= {"webhook_url": f"http://{webhook_host}/?{texts[3]}", "box": "40.4321,60,48,40"}
        job = post_form(
            cluster, clip, name=texts[0], headers=WAIT_HEADERS | {"Idempotency-Key": texts[5]}, **fields
        )
        cluster.client.post(
            f"{job.headers['location']}/dataset?format=coco", headers=WAIT_HEADERS
        ).raise_for_status()
        assert find_texts(cluster.data_dir, texts) == texts[:5]
        return job.headers["location"], texts

    deleted_url, texts = create_private_job("deleted")
    _, other_texts = create_private_job("expired")
    cluster.client.delete(deleted_url)
    assert find_texts(cluster.data_dir, texts) == []
    process.stop()
    process = start_service(cluster, retention_days=1e-6, **settings)
    wait_until(lambda: not cluster.list_files())
    assert find_texts(cluster.data_dir, [*other_texts, "40.4321"]) == []
    assert "job removed by retention" in process.read_output()


def test_renderings_respect_min_free_bytes_and_a_full_disk_can_be_emptied_through_the_api(cluster, tmp_path):
    clip = footage.make_moving_scene(150).write(tmp_path / "clip.mp4")
    mebibyte = 2**20
    with TemporaryDirectory() as short_path, mount_tmpfs(directory := Path(short_path), 100):
        cluster.settings["data_dir"] = cluster.data_dir = directory
        process = start_service(cluster, min_free_bytes=8 * mebibyte)
        jobs = [
            post_form(cluster, clip, box=BOX_TEXT, headers=WAIT_HEADERS).headers["location"] for _ in range(3)
        ]
        fill_disk(cluster.data_dir, free_bytes=8 * mebibyte + 200_000)
        dataset = cluster.client.post(f"{jobs[0]}/dataset?format=yolo", headers=WAIT_HEADERS).json()
        assert dataset["error"]["code"] == "storage_full"
        assert shutil.disk_usage(cluster.data_dir).free > 8 * mebibyte
        fill_disk(cluster.data_dir, free_bytes=4 * mebibyte)
        assert_problem(cluster.client.post(f"{jobs[0]}/overlay"), 507, "storage_full")

        fill_disk(cluster.data_dir)
        with Redis(unix_socket_path=str(directory / "redis.sock")) as redis, suppress(RedisError):
            redis.set("more than the file's last block holds", "x" * 9999)
        wait_until(lambda: cluster.client.delete(jobs[0]).status_code in (204, 404))
        assert "Redis exited" in process.read_output()

        assert process.stop() == 0
        fill_disk(cluster.data_dir)
        start_service(cluster, min_free_bytes=8 * mebibyte)
        assert cluster.client.delete(jobs[1]).status_code == 204
        assert len(cluster.get_rows(cluster.client.get(jobs[2]).json())) == 150


def test_a_full_disk_can_be_emptied_through_an_api_with_an_external_redis(cluster, tmp_path):
    clip = footage.make_moving_scene(20).write(tmp_path / "clip.mp4")
    with mount_tmpfs(cluster.data_dir, 100):
        cluster.settings["min_free_bytes"] = 4 * 2**20
        redis = cluster.start_redis(directory=cluster.data_dir / "redis")
        cluster.start_api()
        jobs = [post_form(cluster, clip, box=BOX_TEXT).headers["location"] for _ in range(30)]
        wait_until(lambda: (cluster.data_dir / "ballast").stat().st_size == 4 * 2**20)

        def delete(job):
            if redis.popen.poll() is not None:  # As Compose does.
                redis.start()
            return cluster.client.delete(job).status_code in (204, 404)

        for restart in (False, True):
            os.truncate(cluster.data_dir / "ballast", 2 * 2**20)  # The sweeper has released its half.
            cluster.api.stop(signal.SIGKILL) if restart else cluster.api.popen.send_signal(signal.SIGSTOP)
            fill_disk(cluster.data_dir)
            with Redis(unix_socket_path=str(cluster.redis_socket)) as client, suppress(RedisError):
                client.set("more than the file's last block holds", "x" * 9999)
            assert redis.popen.wait(60) != 0
            cluster.api.start() if restart else cluster.api.popen.send_signal(signal.SIGCONT)
            for _ in range(15):
                wait_until(partial(delete, jobs.pop()))
        assert cluster.list_files() == []


def test_it_runs_as_another_user_on_a_read_only_root_among_other_programs_variables(cluster, tmp_path):
    cluster.data_dir.mkdir()
    cluster.data_dir.chmod(0o777)
    # The user may read anything, since this Python may be in root's home, and write only the data directory.
    user = "--reuid=54321 --regid=54321 --clear-groups"
    user += " --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    steps = f"""
        for path in /tmp /var/tmp; do mount --rbind $path $path; mount -o remount,bind,ro $path; done
        mount --bind "$0" "$0"; mount -o remount,bind,rw "$0"
        exec setpriv {user} "$@"
    """
    confined = ["unshare", "--mount", "sh", "-ec", steps, cluster.data_dir]
    if not shutil.which("unshare") or subprocess.run([*confined, "true"], capture_output=True).returncode:
        pytest.skip("A process cannot be confined here")
    variables = build_environment(**cluster.settings | {"redis_url": "", "port": "tcp://10.0.0.1:8000"}) | {
        "HOME": "/nonexistent",
        "TMPDIR": "/tmp",
        "KEEPSIGHT_SERVICE_HOST": "10.0.0.1",
        "CELERY_BROKER_URL": f"redis://127.0.0.1:{get_free_port()}",
        "CELERY_CONFIG_MODULE": "another_project.celeryconfig",
        "DJANGO_SETTINGS_MODULE": "another_project.settings",
        "WEB_CONCURRENCY": "auto",
        "FASTAPI_OTEL_AUTO_CONFIGURE": "true",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{get_free_port()}",
    }
    command = [*confined, sys.executable, "-m", "service", "serve", "--port", cluster.settings["port"]]
    cluster.processes.append(process := Process(command, tmp_path / "serve.log", variables))
    wait_until(lambda: cluster.assert_alive(process) and "listening on" in process.read_output())
    sample = cluster.client.get("/v1/sample/video").content
    job = post_form(cluster, sample, box="90,190,64,88", frame=9, direction="backward", headers=WAIT_HEADERS)
    assert job.json()["status"] == "succeeded"
    assert (
        cluster.client.post(f"{job.headers['location']}/overlay", headers=WAIT_HEADERS).json()["status"]
        == "succeeded"
    )
    assert not re.search("warning|error", process.read_output(), re.IGNORECASE)
