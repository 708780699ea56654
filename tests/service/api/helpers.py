"""Requests and assertions that the API's tests share."""

import json
import socket
from contextlib import contextmanager

import cv2
import numpy as np

from tracker.rows import Row
from tracker.shapes import Box, State
from worker.store.leases import Commit, Lease
from worker.store.records import Status

BOX = {"x": 40, "y": 60, "width": 48, "height": 40}
BOX_TEXT = "40,60,48,40"
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=cut"}
WAIT_HEADERS = {"Prefer": "wait=170"}


def assert_problem(response, status, code, *expected_words):
    """Assert that `response` is a problem with `status` and `code`, whose detail has `expected_words`."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    assert all(expected_word in problem["detail"] for expected_word in expected_words), problem


def post_form(cluster, video, path="/v1/jobs", *, name="clip.mp4", headers=None, **fields):
    content = video if isinstance(video, bytes) else video.read_bytes()
    return cluster.client.post(path, files={"video": (name, content)}, data=fields, headers=headers)


def upload_video(cluster, video, **options):
    response = post_form(cluster, video, "/v1/videos", **options)
    assert response.status_code == 201, response.text
    return response.json()


def write_padded_video(source, path, padding_bytes):
    """Copy the MP4 `source` to `path`, with a `free` box of random bytes appended."""
    padding = np.random.default_rng(0).bytes(padding_bytes)
    path.write_bytes(source.read_bytes() + (padding_bytes + 8).to_bytes(4) + b"free" + padding)
    return path


def make_target(*keyframes, label=None):
    """Return a target as JSON. `keyframes` are (frame, box) pairs."""
    return {"label": label, "keyframes": [{"frame": n, "box": Box(*box)._asdict()} for n, box in keyframes]}


def post_plan(cluster, video, targets=None, *, headers=None, **options):
    targets = [make_target((0, BOX.values()))] if targets is None else targets
    return cluster.client.post(
        "/v1/jobs", json={"video_id": video["id"], "targets": targets, **options}, headers=headers
    )


def run_job(cluster, video, targets, **options):
    """Submit a job, and return it once it has succeeded."""
    job = post_plan(cluster, video, targets, headers=WAIT_HEADERS, **options).json()
    assert job["status"] == "succeeded", job
    return job


def decode_jpeg(response):
    assert (response.headers["content-type"], response.content[:2]) == ("image/jpeg", b"\xff\xd8"), (
        response.text
    )
    return cv2.imdecode(np.frombuffer(response.content, np.uint8), cv2.IMREAD_COLOR_RGB)


def compute_ious(rows, boxes):
    return [Box(**row["box"]).compute_iou(boxes[row["frame"]]) for row in rows]


def make_file_part_header():
    """Return a multipart body up to the start of its file's content."""
    return b'--cut\r\nContent-Disposition: form-data; name="video"; filename="a.mp4"\r\n\r\n'


@contextmanager
def open_partial_upload(cluster, body, length=2**30, path="/v1/videos"):
    """Yield a socket that has sent only `body` of a form that declares `length` bytes."""
    with socket.create_connection(("127.0.0.1", cluster.settings["port"]), timeout=170) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
        connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=cut\r\n\r\n".encode() + body)
        yield connection


def read_problem(connection):
    received = b""
    while not received.endswith(b"}"):
        chunk = connection.recv(65536)
        assert chunk, received
        received += chunk
    return json.loads(received.partition(b"\r\n\r\n")[2])


def open_request(port, path, headers):
    """Send a GET on a new socket, and return the socket without reading the response."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=170)
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{header_lines}\r\n".encode())
    return connection


def iter_events(response):
    """Yield (name, id, data) for each server-sent event."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield fields["event"], fields.get("id"), json.loads(fields["data"])
            fields = {}


class ManualWorker:
    """Claims the next queued task, and makes a worker's commits under the test's control."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._lease = cluster.run_coroutine(Lease.claim(cluster.backend))

    def commit_rows(self, frames, *, before, targets=(0,)):
        rows = [
            Row(frame, frame / 30, target, Box(frame, target, 9, 9), 20.0, 0.9, State.TRACKED)
            for frame in frames
            for target in targets
        ]
        self.commit(rows=rows, fields={"settled_before": before, "frames_done": max(frames) + 1})

    def commit_rendering(self, content):
        with self._cluster.backend.files.create_temporary_file(
            self._lease.next_file_names.rendering
        ) as temporary_path:
            temporary_path.write_bytes(content)
            self.commit(status=Status.SUCCEEDED, rendering=temporary_path)

    def commit(self, **changes):
        self._cluster.run_coroutine(self._lease.commit(Commit(**changes)))
