"""The Celery app: the script's wake message, spawned children, and Redis URL forms."""

import base64
import json
import ssl

import psutil
import pytest
from celery import Celery

from benchmarks.clips import loop_video
from tests.services import get_free_port, wait_until
from tests.worker.helpers import create_plan, read_stored_rows, submit_job, wait_for_job, wait_until_ended
from worker.celery_app import app, build_broker_configuration
from worker.settings import Settings
from worker.store.records import Status
from worker.store.redis_check import ACL_RULES
from worker.store.wake_message import WAKE_TASK


@pytest.mark.anyio
async def test_the_wake_message_is_what_celery_sends_without_its_optional_fields(backend):
    await submit_job(backend)
    script_message = json.loads(await backend.database.run_command("LPOP", "wake"))
    with Celery(set_as_current=False) as sender:
        sender.conf.update(
            build_broker_configuration(backend.settings), task_default_queue=app.conf.task_default_queue
        )
        sender.send_task(WAKE_TASK, task_id=script_message["headers"]["id"])
    celery_message = json.loads(await backend.database.run_command("LPOP", "wake"))

    assert WAKE_TASK in app.tasks
    assert script_message.keys() == celery_message.keys()
    assert json.loads(base64.b64decode(script_message.pop("body"))) == json.loads(
        base64.b64decode(celery_message["body"])
    )
    assert script_message["properties"].pop("delivery_tag") and celery_message["properties"]["delivery_tag"]
    for name, value in script_message.items():
        assert (
            value.items() <= celery_message[name].items()
            if isinstance(value, dict)
            else value == celery_message[name]
        )


@pytest.mark.slow
def test_spawned_children_run_jobs_are_replaced_and_requeue_on_sigterm(cluster, clip, tmp_path):
    cluster.settings["lease_seconds"] = 3600
    cluster.start_redis()
    worker = cluster.start_worker("tests.worker.spawning")

    def submit_file(path):
        return cluster.run_coroutine(submit_job(cluster.backend, path.read_bytes(), create_plan(clip.box)))

    for _ in range(2):
        assert (
            cluster.run_coroutine(
                read_stored_rows(cluster.backend, wait_until_ended(cluster, submit_file(clip.path)))
            )
            == clip.rows
        )
        wait_until(
            lambda: worker.read_output().count('"started"') == worker.read_output().count('"succeeded"')
        )
        child = psutil.Process(json.loads(worker.read_output().splitlines()[-1])["pid"])
        assert "spawn_main" in " ".join(child.cmdline())
        child.kill()
        wait_until(lambda child=child: not child.is_running())
    job = wait_for_job(
        cluster,
        submit_file(loop_video(clip.path, tmp_path / "long.mp4", 300)),
        lambda current: current.chunks,
    )
    assert worker.stop() == 0
    assert wait_for_job(cluster, job, lambda current: current.status is Status.QUEUED).checkpoint


@pytest.mark.slow
def test_a_worker_needs_only_the_documented_acl_and_no_system_time_zone_data(cluster, clip, monkeypatch):
    monkeypatch.setenv("PYTHONTZPATH", "")
    port = get_free_port()
    cluster.settings["redis_url"] = f"redis://app:p%40ss%2F@127.0.0.1:{port}?db=3&socket_timeout=5&protocol=3"
    cluster.start_redis(
        "--port", port, "--bind", "127.0.0.1", "--user", "app", "on", ">p@ss/", *ACL_RULES.split()
    )
    cluster.start_worker()
    job = cluster.run_coroutine(submit_job(cluster.backend, clip.path.read_bytes(), create_plan(clip.box)))
    assert wait_until_ended(cluster, job).status is Status.SUCCEEDED
    cluster.run_coroutine(cluster.backend.check_configuration())
    assert "Traceback" not in cluster.worker.read_output()
    assert list(cluster.run_coroutine(cluster.backend.database.get_server_info("keyspace"))) == ["db3"]


def test_tls_is_verified_with_the_urls_own_certificates():
    settings = Settings(redis_url="rediss://ann:secret@[::1]:6380/2?ssl_ca_certs=/etc/ca.pem")
    assert build_broker_configuration(settings) == {
        "broker_url": "redis://ann:secret@[::1]:6380/2",
        "broker_use_ssl": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": "/etc/ca.pem"},
    }
