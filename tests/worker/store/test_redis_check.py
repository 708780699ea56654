"""Redis servers and users that keepsight cannot work with are rejected at startup."""

import re
from contextlib import suppress

import pytest

from service.launcher import redis_server
from tests.services import ROOT, get_free_port, wait_until
from tests.worker.helpers import list_records, submit_job
from worker.errors import RedisUnavailableError, SettingsError
from worker.store.records import Idempotency
from worker.store.redis_check import ACL_RULES, REQUIRED_COMMANDS, check_redis


def check_when_loaded(cluster):
    def check():
        with suppress(RedisUnavailableError):
            return cluster.run_coroutine(cluster.backend.check_configuration()) is None

    return wait_until(check)


@pytest.fixture
async def create_user_backend(backend, make_backend, idle_redis):
    """Return a function that creates the Redis user `app` with ACL `rules`, and a backend for it."""

    async def create(rules, password="secret"):
        await backend.database.redis.execute_command("ACL SETUSER", "app", "on", ">secret", *rules.split())
        return make_backend(redis_url=f"unix://app:{password}@{idle_redis.redis_socket}")

    yield create
    await backend.database.redis.acl_deluser("app")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--appendonly", "no"], "appendonly yes"),
        (["--maxmemory-policy", "allkeys-lru"], "noeviction"),
        (["--cluster-enabled", "yes", "--bind", "127.0.0.1", "--cluster-port"], "cluster mode"),
    ],
)
def test_a_misconfigured_server_is_rejected(cluster, options, message):
    cluster.start_redis(*options, *([get_free_port()] if "--cluster-port" in options else []))
    with pytest.raises(SettingsError, match=message):
        check_when_loaded(cluster)


@pytest.mark.slow
def test_every_command_exits_on_a_server_that_could_lose_jobs(cluster):
    cluster.start_redis("--appendonly", "no")
    for command in ("worker", "serve", "api"):
        process = cluster.start_command(command)
        assert wait_until(process.popen.poll) == 1
        assert "appendonly yes" in process.read_output()
        assert "Traceback" not in process.read_output()


def test_a_replicated_server_needs_no_append_only_file(cluster):
    cluster.start_redis("--appendonly", "no")
    backend = cluster.backend
    wait_until(lambda: "REDIS_REPLICATED" in cluster.run_coroutine(backend.check_readiness())["redis"])
    backend.settings = backend.settings.model_copy(update={"redis_replicated": True})
    assert cluster.run_coroutine(backend.check_readiness())["redis"] is None


def test_a_replica_is_reported_as_unavailable(cluster):
    cluster.start_redis("--replicaof", "127.0.0.1", get_free_port())
    wait_until(lambda: "replica" in cluster.run_coroutine(cluster.backend.check_readiness())["redis"])
    with pytest.raises(RedisUnavailableError, match="replica"):
        cluster.run_coroutine(cluster.backend.check_configuration())


def test_the_bundled_server_passes_the_check(cluster):
    cluster.start_redis(program=redis_server.get_bundled_program())
    assert check_when_loaded(cluster)


@pytest.mark.anyio
async def test_an_old_server_is_rejected(backend, monkeypatch):
    async def get_server_info():
        return {"redis_version": "6.2.14"}

    monkeypatch.setattr(backend.database, "get_server_info", get_server_info)
    with pytest.raises(SettingsError, match=r"6\.2\.14; expected 7"):
        await check_redis(backend.database, backend.settings)


@pytest.mark.anyio
async def test_an_unknown_database_number_is_rejected(make_backend, idle_redis):
    with pytest.raises(SettingsError, match=r"KEEPSIGHT_REDIS_URL.*DB index"):
        await make_backend(redis_url=f"unix://{idle_redis.redis_socket}?db=99").check_configuration()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("~* +@all", r"\(SUBSCRIBE, PUBLISH\)"),
        ("~* &* +@all -@dangerous", "info"),
        ("~* &* +@all -@scripting", "evalsha"),
        ("~* &* +@all -zadd", r"\(ZADD\)"),
        ("~other:* &* +@all", "HSET"),
    ],
)
async def test_missing_permissions_are_named(create_user_backend, rules, message):
    backend = await create_user_backend(rules)
    with pytest.raises(SettingsError, match=message) as raised:
        await backend.check_configuration()
    assert ACL_RULES in str(raised.value)


@pytest.mark.anyio
async def test_a_wrong_password_is_rejected_without_being_shown(create_user_backend):
    backend = await create_user_backend(ACL_RULES, password="hunter2")
    with pytest.raises(SettingsError, match="credentials") as raised:
        await backend.check_configuration()
    assert "hunter2" not in str(raised.value)


@pytest.mark.anyio
async def test_permissions_that_are_revoked_at_run_time_duplicate_no_job(create_user_backend):
    backend = await create_user_backend("~* +@all")
    jobs = [await submit_job(backend, idempotency=Idempotency("key", "same")) for _ in range(2)]
    assert await list_records(backend.jobs) == [jobs[0]] == [jobs[1]]
    with pytest.raises(RedisUnavailableError, match="denies"):
        await submit_job(await create_user_backend("-zadd"))


def test_the_permission_check_covers_every_command_in_the_source():
    paths = [*(ROOT / "worker").rglob("*.lua"), *(ROOT / "worker").rglob("*.py")]
    pattern = re.compile(r"""(?:call|run_command)\(\s*['"]([A-Z]+)['"]""")
    used_commands = {command for path in paths for command in pattern.findall(path.read_text())}
    assert len(used_commands) > 30
    assert used_commands <= set(" ".join(REQUIRED_COMMANDS.values()).split())
