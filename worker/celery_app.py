"""The Celery app: a prefork pool on Redis, whose one task claims and runs whatever is queued.

Celery starts, replaces and wakes the worker processes. The leases in `worker.store` decide which job runs,
and ensure that it ends exactly once. The pool's children are forked or, as on macOS, spawned.
"""

import os
import signal
import ssl
import warnings
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote

import billiard
import cv2
from celery import Celery, signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from kombu import Queue

from tracker.allocator import configure_allocator
from tracker.cpus import count_available_cpus
from tracker.run.hindsight import warm_up
from tracker.scratch import configure_scratch
from tracker.startup import defer_garbage_collection
from tracker.version import compute_tracking_digest
from worker.logs import configure_logging
from worker.settings import Settings
from worker.store.database import parse_connection_options
from worker.store.wake_message import WAKE_QUEUE, WAKE_TASK
from worker.tasks.runner import TaskRunner

_REQUEUE_SIGNAL = signal.SIGUSR2

app = Celery("keepsight", include=[__name__], fixups=[])
app.conf.update(
    # A demoted primary responds with errors, after which the consumer must reconnect and not exit.
    broker_channel_error_retry=True,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    # Leases replace acknowledgements, each of which would be a write to disk.
    broker_transport_options={"ack_emulation": False},
    task_default_queue=WAKE_QUEUE,
    # Declaring a queue is a write, which a Redis that is out of memory would reject.
    task_queues=[Queue(WAKE_QUEUE, no_declare=True)],
    task_ignore_result=True,
    worker_disable_prefetch=True,
    worker_enable_remote_control=False,
    worker_proc_alive_timeout=300,  # A spawned child may have to compile the kernels.
)


@app.task(name=WAKE_TASK)
def run_queued_tasks() -> None:
    """Run queued jobs and renderings until none is left."""
    # Service managers send SIGTERM to the children too, and Celery's handler would terminate this one.
    previous_handler = signal.signal(signal.SIGTERM, _get_runner().stop)
    try:
        _get_runner().run_queued_tasks()
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def run_worker(settings: Settings) -> None:
    """Run a worker with `settings` until SIGTERM, on which its children requeue their tasks."""
    # This also keeps the garbage collector from copying, in each forked child, the parent's pages.
    with defer_garbage_collection():
        _prepare_process()
        app.conf.update(build_broker_configuration(settings))
    app.Worker(
        concurrency=settings.workers or count_available_cpus(),
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def build_broker_configuration(settings: Settings) -> dict[str, Any]:
    """Convert `settings.redis_url` to Celery's syntax for sockets, databases and TLS."""
    options = parse_connection_options(settings)
    credentials = ":".join(quote(options.get(part, ""), safe="") for part in ("username", "password"))
    database = options.get("db", 0)
    if "path" in options:
        return {"broker_url": f"redis+socket://{credentials}@{options['path']}?virtual_host={database}"}
    host = options.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    port = options.get("port", 6379)
    # Celery's default is to accept any certificate.
    tls_options = {"ssl_cert_reqs": ssl.CERT_REQUIRED} | {
        name: value for name, value in options.items() if name.startswith("ssl_")
    }
    return {
        "broker_url": f"redis://{credentials}@{host}:{port}/{database}",
        "broker_use_ssl": tls_options if settings.get_redis_url().startswith("rediss:") else None,
    }


@cache
def _prepare_process() -> None:
    """Load what every task needs. A forked child inherits the result; a spawned one does it again."""
    settings = Settings.load()
    configure_logging(settings)
    configure_scratch(reserve_bytes=settings.min_free_bytes)
    # These concern pickled messages and late acknowledgements, neither of which is used.
    for category in (SecurityWarning, CPendingDeprecationWarning):
        warnings.simplefilter("ignore", category)
    configure_allocator()
    cv2.setNumThreads(0)
    warm_up()
    compute_tracking_digest()


@cache
def _get_runner() -> TaskRunner:
    return TaskRunner(Settings.load())


@signals.setup_logging.connect
def _disable_celery_logging_setup(**_: object) -> None:
    """Celery does not configure logging if this signal has a receiver."""


@signals.worker_process_init.connect
def _initialize_child(**_: object) -> None:
    _prepare_process()
    signal.signal(_REQUEUE_SIGNAL, _get_runner().stop)


@signals.worker_shutting_down.connect
def _stop_children(**_: object) -> None:
    for pid in filter(None, (child.pid for child in billiard.active_children())):
        with suppress(ProcessLookupError):
            os.kill(pid, _REQUEUE_SIGNAL)
