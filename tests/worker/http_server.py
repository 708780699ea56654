"""Runs a mock server on loopback in a background thread."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def run_server(handler_class, port=0):
    """Provide a server with `host`, its HOST:PORT, and an empty list `requests` for `handler_class`."""
    with ThreadingHTTPServer(("127.0.0.1", port), handler_class) as server:
        server.requests = []
        server.host = f"127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # Clients may disconnect early.
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
