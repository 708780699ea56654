"""A TCP proxy on loopback that drops connections, and spreads them over several servers."""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def run_flaky_proxy(ports, max_request_bytes):
    """Forward connections to the loopback `ports` in turn, and drop each after `max_request_bytes`.

    Yields the server, with its `url` and its `drop_count`.
    """
    next_ports = itertools.cycle(ports)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", next(next_ports))) as upstream:
                remaining_bytes = max_request_bytes
                while remaining_bytes:
                    [source, *_], _, _ = select.select([upstream, self.request], [], [])
                    chunk = source.recv(2**16 if source is upstream else min(2**16, remaining_bytes))
                    if not chunk:
                        return
                    if source is upstream:
                        self.request.sendall(chunk)
                    else:
                        upstream.sendall(chunk)
                        remaining_bytes -= len(chunk)
                server.drop_count += 1

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        server.drop_count = 0
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
