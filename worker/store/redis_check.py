"""Rejects a Redis server that keepsight cannot work with, or that could lose jobs."""

from importlib.resources import files
from typing import Any

import redis
from redis.exceptions import NoPermissionError

from worker.errors import RedisUnavailableError, SettingsError
from worker.settings import Settings
from worker.store.database import PREFIX, Database, create_error
from worker.store.records import FORMAT_VERSION

MIN_MAJOR_VERSION = 7
ACL_RULES = f"~{PREFIX}* &{PREFIX}* +@all -@dangerous +info"

# The commands that keepsight and Celery send, by an argument count that is valid for them.
REQUIRED_COMMANDS = {
    0: "EXEC MULTI PING TIME",
    1: "DEL EXISTS GET HGETALL HKEYS HVALS LLEN SCAN SCARD SMEMBERS SUBSCRIBE UNLINK ZCARD",
    2: "BRPOP HDEL HEXISTS HGET LPOS LPUSH PEXPIRE PEXPIREAT PUBLISH RENAME RPUSH SADD SET SREM ZREM ZSCORE",
    3: "HINCRBY HINCRBYFLOAT HSET HSETNX LRANGE ZADD ZCOUNT ZRANGE ZRANGEBYSCORE ZREMRANGEBYSCORE "
    "ZREVRANGEBYSCORE",
}
_PERMISSIONS_SCRIPT = (files("worker.store") / "lua" / "permissions.lua").read_text()


async def check_redis(database: Database, settings: Settings) -> None:
    """Raise `SettingsError` for a misconfigured server, and `RedisUnavailableError` during an outage."""
    try:
        info = await database.get_server_info()
        _check_server_info(info, allow_no_append_only_file=settings.redis_replicated)
        if info.get("role", "master") != "master":
            await database.reset_connections()
            raise RedisUnavailableError("KEEPSIGHT_REDIS_URL points to a read-only replica, not the primary.")
        await _check_permissions(database)
    except redis.ResponseError as error:
        raise SettingsError(f"KEEPSIGHT_REDIS_URL cannot be used: {error}") from error
    except RedisUnavailableError as error:
        cause = error.__cause__
        if isinstance(cause, redis.AuthenticationError):
            raise SettingsError(f"Redis rejects the credentials in KEEPSIGHT_REDIS_URL: {cause}") from error
        if isinstance(cause, NoPermissionError):
            raise _create_permission_error(str(cause)) from error
        raise
    if int(await database.run_command("GET", "version") or 0) > FORMAT_VERSION:
        raise create_error("later_version")


def _check_server_info(info: dict[str, Any], *, allow_no_append_only_file: bool) -> None:
    version = str(info["redis_version"])
    if int(version.partition(".")[0]) < MIN_MAJOR_VERSION:
        raise SettingsError(f"This Redis is version {version}; expected {MIN_MAJOR_VERSION} or later.")
    if info.get("cluster_enabled"):
        raise SettingsError("This Redis is in cluster mode, which is unsupported. Set `cluster-enabled no`.")
    # While it loads, Redis reports no append-only file, regardless of its configuration.
    if info.get("loading") or info.get("async_loading"):
        raise RedisUnavailableError("Redis is still loading its data.")
    if not (info.get("aof_enabled") or allow_no_append_only_file):
        raise SettingsError(
            "This Redis has no append-only file, so a restart would lose jobs. "
            "Set `appendonly yes` and `appendfsync always`. For a managed server that fails over to "
            "replicas instead, set KEEPSIGHT_REDIS_REPLICATED=true."
        )
    if info.get("maxmemory_policy") != "noeviction":
        raise SettingsError(
            "This Redis may evict keys, which would lose jobs. Set `maxmemory-policy noeviction`."
        )


async def _check_permissions(database: Database) -> None:
    """Check the ACL in advance: a script that is denied a command midway keeps its earlier writes."""
    commands = [
        " ".join([command, *[f"{PREFIX}changed"] * argument_count])
        for argument_count, names in REQUIRED_COMMANDS.items()
        for command in names.split()
    ]
    async with database.translate_errors():
        denied_commands = await database.redis.register_script(_PERMISSIONS_SCRIPT)(args=commands)
    if denied_commands:
        raise _create_permission_error(", ".join(denied_commands))


def _create_permission_error(detail: str) -> SettingsError:
    return SettingsError(f"The Redis user lacks permissions ({detail}). Give it the ACL rules `{ACL_RULES}`.")
