"""An API that runs in the test's process, so that a test can observe its calls."""

import threading
from contextlib import asynccontextmanager

import httpx

from service.api.app import create_app
from service.api.credentials import Keyring
from service.api.dependencies import Resources
from worker.settings import Settings
from worker.store.backend import Backend


@asynccontextmanager
async def connect_in_process(cluster):
    """Yield a client of an API that runs in this process, on the store of `cluster`."""
    async with Backend(Settings(**cluster.settings)) as backend:
        app = create_app(Resources(backend, None, Keyring({}), max_requests=256))
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://localhost"
        ) as client:
            yield client


def record_threads(monkeypatch, namespace, name):
    """Return a list that receives the calling thread of each call to `namespace.name`."""
    threads = []
    original = getattr(namespace, name)

    def wrapper(*arguments, **options):
        threads.append(threading.current_thread())
        return original(*arguments, **options)

    monkeypatch.setattr(namespace, name, wrapper)
    return threads
