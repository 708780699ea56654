"""The processes that `keepsight serve` and `keepsight worker` start and supervise."""

import asyncio
import shlex
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from service.api.keys import load_api_keys
from service.api.listener import create_listener
from service.launcher import redis_server
from service.launcher.supervisor import ChildProcess, Supervisor, start_python_child
from worker.environment import load_service_settings
from worker.errors import UnavailableError
from worker.permissions import create_private_directory
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.disk_reserve import adjust_disk_reserve

_LOOPBACK_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_STORE_WARNING_SECONDS = 2
_COMPILATION_WARNING_SECONDS = 90


def supervise_worker(options: dict[str, Any]) -> None:
    """Keep one Celery worker running, with an external Redis. `options` override the settings."""
    settings = load_service_settings(**options)
    with Supervisor() as supervisor:
        supervisor.wait_until_available(lambda: asyncio.run(_check_store(settings)), _STORE_WARNING_SECONDS)
        supervisor.add_group(start_python_child("The worker", ["worker"], options))
        supervisor.run()


def supervise_service(options: dict[str, Any]) -> None:
    """Keep a Redis, a worker and an API running on one data directory. `options` override the settings."""
    settings = load_service_settings(**options)
    data_dir = settings.data_dir.resolve()
    redis_directory = data_dir / "redis"
    create_private_directory(redis_directory)
    with ExitStack() as stack:
        lock_descriptor = stack.enter_context(redis_server.lock_directory(data_dir))
        socket_path = stack.enter_context(redis_server.reserve_socket_path(data_dir))
        supervisor = stack.enter_context(Supervisor())
        host = _LOOPBACK_ADDRESSES.get(settings.host, settings.host)
        with create_listener(settings) as listener:
            port = options["port"] = listener.getsockname()[1]
        adjust_disk_reserve(settings, for_delete=True)  # Users can delete jobs only while the service runs.
        key_options = _prepare_key_options(settings, data_dir)
        print(f"Starting, with data in {data_dir}. The first start compiles the tracker.", flush=True)
        if settings.redis_url is None:
            command = redis_server.build_command(redis_directory, socket_path)
            log_path = str(redis_directory / "redis.log")
            supervisor.add_group(ChildProcess("Redis", command, log_path, pass_fds=[lock_descriptor]))
            options["redis_url"] = f"unix://{socket_path}"
            settings = settings.model_copy(update={"redis_url": SecretStr(options["redis_url"])})
        supervisor.wait_until_available(lambda: asyncio.run(_check_store(settings)), _STORE_WARNING_SECONDS)
        supervisor.add_group(
            start_python_child("The worker", ["worker"], options),
            start_python_child("The API", ["service", "api"], options),
        )
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        curl_command = ["curl", *key_options, *_prepare_sample_options(data_dir), f"{url}/v1/jobs"]
        supervisor.wait_until_available(
            lambda: asyncio.run(_check_api_and_worker(settings, host, port)), _COMPILATION_WARNING_SECONDS
        )
        if key_options and not settings.api_keys:
            print(f"Requests need a key. To see it: keepsight key --data-dir {shlex.quote(str(data_dir))}")
        print(
            f"\nkeepsight is listening on {url}\n"
            f"Open it in a browser, or track the sample clip:\n\n  {shlex.join(curl_command)}\n\n"
            "Ctrl-C stops it.",
            flush=True,
        )
        supervisor.run()


async def _check_store(settings: Settings) -> None:
    async with Backend(settings) as backend:
        await backend.check_configuration()


async def _check_api_and_worker(settings: Settings, host: str, port: int) -> None:
    """Raise unless the API listens and a worker is alive. Unlike /readyz, it passes on a full disk."""
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        raise UnavailableError(f"The API does not accept connections: {error}") from error
    async with Backend(settings) as backend:
        await backend.check_workers()


def _prepare_key_options(settings: Settings, data_dir: Path) -> list[str]:
    """Write an API key to a private file and return curl's options for it, since output may be logged."""
    path = data_dir / "authorization-header"
    path.unlink(missing_ok=True)
    for secret in load_api_keys(settings):
        path.touch(mode=0o600)
        path.write_text(f"Authorization: Bearer {secret}\n")
        return ["-H", f"@{path}"]
    return []


def _prepare_sample_options(data_dir: Path) -> list[str]:
    """Write the sample clip to `data_dir` if it is missing, and return curl's options to submit it."""
    # This import is slow, so it runs after the children have started.
    from tracker.video.sample import get_sample_box, write_sample

    path = data_dir / "sample.mp4"
    if not path.exists():
        temporary_path = path.with_suffix(".part")
        with suppress(OSError):  # The service must start on a full disk.
            write_sample(temporary_path)
            temporary_path.replace(path)
    quoted_path = f'"{path}"' if set(str(path)) & set(",;") else path
    return ["-H", "Prefer: wait=60", "-F", f"video=@{quoted_path}", "-F", f"box={get_sample_box()}"]
