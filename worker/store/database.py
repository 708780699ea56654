"""The connection to Redis: key prefixes, error translation, failover, and running the Lua script."""

import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any

import orjson
import redis
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError

from tracker.errors import KeepsightError
from worker import errors
from worker.settings import Settings
from worker.store.records import FORMAT_VERSION
from worker.store.wake_message import WAKE_MESSAGE

PREFIX = "keepsight:"

_SCRIPT = "".join(
    (files("worker.store") / "lua" / f"{name}.lua").read_text()
    for name in ("shared", "users", "uploads", "workers", "maintenance", "migration", "main")
)
# A Redis that is out of memory rejects only the transitions that accept new work. The others run, so that
# accepted tasks finish and users can free memory.
_DEFAULT_FLAGS = " flags=allow-oom"
_FLAGS = {
    **dict.fromkeys(
        (
            "stage_files",
            "add_video",
            "create_upload",
            "append_upload_part",
            "submit_job",
            "request_rendering",
        ),
        "",
    ),
    **dict.fromkeys(("read_page", "read_upload", "read_metrics"), " flags=no-writes"),
}
# Redis cannot write to its disk, is running another script, or is failing over.
_TRANSIENT_ERROR_CODES = ("MISCONF", "BUSY", "NOREPLICAS", "MASTER", "UNBLOCKED")
_SCRIPT_ACL_ERROR = re.compile("The user executing the script can't|ACL failure")  # Redis 7.0, and later.
_GRACE_LEASES = 3

_ERRORS: dict[str, tuple[type[KeepsightError], str]] = {
    "job": (errors.JobNotFoundError, "There is no job with this id. It may have been deleted."),
    "video": (errors.VideoNotFoundError, "There is no video with this id. It may have been deleted."),
    "rendering": (
        errors.RenderingNotFoundError,
        "This rendering has not been requested. Send a POST with the same options first.",
    ),
    "video_in_use": (
        errors.VideoInUseError,
        "Jobs refer to this video: GET /v1/jobs?video_id={id} lists them. "
        "Delete them first, or add ?cascade=true to delete them with the video.",
    ),
    "job_not_ended": (errors.JobNotEndedError, "The job has not ended. Wait for it, or cancel it."),
    "idempotency": (
        errors.IdempotencyError,
        "This Idempotency-Key was used for a different request. Use a new key for each request.",
    ),
    "queue_full": (
        errors.QueueFullError,
        "You have {limit} jobs waiting, which is the limit (KEEPSIGHT_MAX_QUEUED_JOBS). Try again later.",
    ),
    "too_many_renderings": (
        errors.TooManyRenderingsError,
        "This job has {max_renderings} different renderings, which is the limit. Submit a new job for more.",
    ),
    "upload": (errors.UploadNotFoundError, "There is no upload with this id. It may have expired."),
    "offset_mismatch": (
        errors.OffsetMismatchError,
        "Upload-Offset is not the upload's current offset. Send HEAD to read it, and resume from there.",
    ),
    "too_many_uploads": (
        errors.TooManyUploadsError,
        "You have {limit} unfinished uploads, which is the limit (KEEPSIGHT_MAX_UNFINISHED_UPLOADS). "
        "Finish or delete some, or wait until they expire.",
    ),
    "not_staged": (errors.UnavailableError, "The request expired during a Redis outage. Send it again."),
    "migrating": (errors.UnavailableError, "An API has not finished upgrading the stored data."),
    "later_version": (
        errors.FormatVersionError,
        "Redis holds data from a later keepsight release. Upgrade this installation.",
    ),
}


def generate_id() -> str:
    """Return a random id of 24 hexadecimal digits."""
    return secrets.token_hex(12)


def drop_none(**fields: object) -> dict[str, object]:
    """Return the `fields` that are not None, which a Redis hash cannot hold."""
    return {name: value for name, value in fields.items() if value is not None}


def create_error(reason: str, **values: object) -> KeepsightError:
    """Create the error for a `reason` that the script returns, with `values` formatted into its message."""
    error_type, message = _ERRORS[reason]
    return error_type(message.format(**values))


def parse_connection_options(settings: Settings) -> dict[str, Any]:
    """Parse `settings.redis_url` as redis-py does. Raise `SettingsError` if redis-py cannot use it."""
    try:
        options: dict[str, Any] = dict(parse_url(settings.get_redis_url()))
        BlockingConnectionPool(**options).make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, redis.RedisError) as error:
        # A password with an unescaped character is parsed as the port, which that message would reveal.
        cause = "Percent-encode the password." if str(error).startswith("Port") else error
        raise errors.SettingsError(f"KEEPSIGHT_REDIS_URL cannot be used: {cause}") from None
    return options


class Database:
    """A Redis client that prefixes every key and raises keepsight errors."""

    def __init__(self, settings: Settings) -> None:
        defaults = {"max_connections": 64, "socket_timeout": 10, "socket_connect_timeout": 2}
        required = {"decode_responses": True, "protocol": 2, "retry": Retry(NoBackoff(), 1)}
        options: dict[str, Any] = defaults | parse_connection_options(settings) | required
        self._pool = BlockingConnectionPool(**options)
        self.redis = Redis.from_pool(self._pool)
        self._scripts = {
            flags: self.redis.register_script(f"#!lua{flags}\n{_SCRIPT}")
            for flags in {_DEFAULT_FLAGS, *_FLAGS.values()}
        }
        lease_ms = round(settings.lease_seconds * 1000)
        self._constants = {
            "version": FORMAT_VERSION,
            "lease_ms": lease_ms,
            "grace_ms": _GRACE_LEASES * lease_ms,
            "wake_message": WAKE_MESSAGE,
        }

    async def run_transition(self, name: str, /, **request: object) -> dict[str, Any]:
        """Run the script's function `name`. Call it through `Transitions`, which types each `request`.

        An empty list in the response is decoded as a dict, since Lua has one table type.
        """
        script = self._scripts[_FLAGS.get(name, _DEFAULT_FLAGS)]
        encoded_request = orjson.dumps(self._constants | drop_none(**request))
        async with self.translate_errors():
            response: dict[str, Any] = orjson.loads(await script(args=(name, encoded_request)))
        if "error" in response:
            raise create_error(response["error"], **request)
        return response

    async def run_command(self, command: str, key: str, *arguments: object) -> Any:
        """Run one Redis `command` on `key`, which is given without the prefix."""
        async with self.translate_errors():
            return await self.redis.execute_command(command, PREFIX + key, *arguments)  # type: ignore[no-untyped-call]

    async def read_record(self, key: str) -> dict[str, str]:
        """Return the fields of the hash `key`, or an empty dict if it does not exist."""
        fields: dict[str, str] = await self.run_command("HGETALL", key)
        version = int(fields.get("version", FORMAT_VERSION))
        if version < FORMAT_VERSION:
            raise create_error("migrating")
        if version > FORMAT_VERSION:
            raise create_error("later_version")
        return fields

    async def get_server_info(self, *sections: str) -> dict[str, Any]:
        """Return these `sections` of Redis's INFO, or the default sections."""
        async with self.translate_errors():
            info: dict[str, Any] = await self.redis.info(*sections)
        return info

    async def reset_connections(self) -> None:
        """Make each pooled connection reconnect, so that it reaches the new primary after a failover."""
        await self._pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
        with suppress(redis.RedisError):
            await self._pool.disconnect(inuse_connections=False)

    @asynccontextmanager
    async def translate_errors(self) -> AsyncIterator[None]:
        """Convert redis-py errors to keepsight errors, and reset connections to a demoted primary."""
        try:
            yield
        except redis.OutOfMemoryError as error:
            raise errors.StorageFullError(
                "Redis is out of memory. Delete old jobs, or raise maxmemory."
            ) from error
        except redis.BusyLoadingError as error:
            raise errors.RedisUnavailableError("Redis is still loading its data.") from error
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise errors.RedisUnavailableError(f"Redis cannot be reached: {error}") from error
        except redis.ResponseError as error:
            if isinstance(error, NoPermissionError) or _SCRIPT_ACL_ERROR.search(str(error)):
                raise errors.RedisUnavailableError(f"Redis denies a command: {error}") from error
            if isinstance(error, redis.ReadOnlyError) or any(
                code in str(error) for code in _TRANSIENT_ERROR_CODES
            ):
                await self.reset_connections()
                raise errors.RedisUnavailableError(f"Redis rejects writes: {error}") from error
            raise
