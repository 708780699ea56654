"""An HTTP server on loopback that stands in for a third party."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBHOOK_SECRET = "whsec_a2VlcHNpZ2h0IHRlc3QgdmFsdWUgb25seQ=="


@contextmanager
def run_remote_server(clip):
    """Serve `clip`, a blank page and /endless, redirect /go/ADDRESS, and log each request in `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if self.path.startswith("/go/"):
                self.send_body(302, Location=f"http://{self.path.removeprefix('/go/')}")
            elif self.path.startswith("/endless"):
                self.send_response(302 if "redirect" in self.path else 200)
                self.send_header("Location", "/clip.mp4")
                self.end_headers()
                with suppress(OSError):
                    while self.wfile.write(bytes(2**16)):
                        time.sleep(0.01)
                server.requests.append("disconnected")
            elif self.path in server.expired_paths:
                self.send_body(403)
            elif self.path == "/":
                self.send_body(200, b"<!doctype html>")
            else:
                self.send_body(*((200, clip.read_bytes()) if ".mp4" in self.path else (404,)))

        def do_POST(self):
            server.requests.append((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_body(204)

        def send_body(self, status, body=b"", **headers):
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.expired_paths = []
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def get_outbound_settings(server):
    """Return the settings that allow a service to contact `server`."""
    return {"video_url_hosts": server.host, "webhook_hosts": server.host, "webhook_secret": WEBHOOK_SECRET}
