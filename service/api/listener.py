"""The API's listening socket. The launcher also binds it, to allocate a port or to fail early."""

import socket

from worker.errors import SettingsError
from worker.settings import Settings


def create_listener(settings: Settings) -> socket.socket:
    """Return a socket that listens on `settings.host` and `settings.port`."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. "
            "Choose another with --host or --port."
        ) from None
