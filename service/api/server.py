"""One API process: the HTTP server, the decoders and the sweeper, started and stopped together."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import uvicorn

from service.api.app import create_app
from service.api.credentials import Keyring
from service.api.decoders import DecoderPool
from service.api.dependencies import Resources
from service.api.downloads import DownloadAbortedError
from service.api.keys import load_api_keys
from service.api.listener import create_listener
from service.api.quotas import raise_open_file_limit
from service.api.serialization import encode_webhook_event
from worker.errors import StorageFullError, UnavailableError
from worker.maintenance.sweeper import run_sweeper
from worker.settings import Settings
from worker.store.backend import Backend
from worker.store.migration import migrate

log = logging.getLogger(__name__)

_SHUTDOWN_GRACE_SECONDS = 5
# Longer than clients and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
# With asyncio's default, one owner's uploads could occupy every thread while they wait for fsync.
_MAX_FILE_THREADS = 1024
# The event loop waits this long for the GIL after each system call while a thread encodes or parses.
_GIL_SWITCH_SECONDS = 0.0005
# A request uses a socket and up to one file, so one owner can use at most half of the file descriptors.
_OPEN_FILES_PER_REQUEST_SLOT = 4


class _Server(uvicorn.Server):
    def __init__(self, resources: Resources) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(resources),
                http="httptools",
                ws="none",
                workers=1,  # Overrides any WEB_CONCURRENCY in the environment.
                log_config=None,
                log_level="warning",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
            )
        )
        self._shutdown_started = resources.shutdown_started

    def begin_shutdown(self, *_: object) -> None:
        """Stop accepting connections, complete long polls and end event streams."""
        self.should_exit = True
        self._shutdown_started.set()

    @contextmanager
    def capture_signals(self) -> Generator[None]:
        """Shut down on a signal. Uvicorn's own handler re-raises it, which would interrupt our cleanup."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self.begin_shutdown)
        yield


async def run_server(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Wait for an unreachable store, and raise if it is misconfigured."""
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    max_requests = min(
        settings.max_concurrent_requests, raise_open_file_limit() // _OPEN_FILES_PER_REQUEST_SLOT
    )
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_FILE_THREADS))
    async with Backend(settings) as backend, DecoderPool(settings) as decoders:
        keyring = Keyring(load_api_keys(settings), is_generated=not settings.api_keys)
        with suppress(UnavailableError):
            await backend.check_configuration()
        logging.getLogger("uvicorn.error").addFilter(_should_log)
        server = _Server(Resources(backend, decoders, keyring, max_requests))
        with create_listener(settings) as listener:
            host, port = listener.getsockname()[:2]
            log.info("listening", extra={"host": host, "port": port, "needs_key": bool(keyring)})
            gc.freeze()  # Exclude module objects from the collections that large pages trigger.
            maintenance = asyncio.create_task(_run_maintenance(backend))
            maintenance.add_done_callback(server.begin_shutdown)
            await server.serve([listener])
        # Uvicorn has cancelled the requests that outlasted the grace period. Let them remove their files.
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)
        maintenance.cancel()
        with suppress(asyncio.CancelledError):
            await maintenance


def _should_log(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], DownloadAbortedError))


async def _run_maintenance(backend: Backend) -> None:
    """Wait for the store, migrate it if an earlier release wrote it, and then run the sweeper."""
    while True:
        try:
            await backend.check_configuration()
            await migrate(backend)
        except (UnavailableError, StorageFullError) as error:
            log.warning("waiting: %s", error)
            await asyncio.sleep(1)
        else:
            await run_sweeper(backend, encode_webhook_event)
