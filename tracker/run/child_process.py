"""A `TrackerGroup` in a child process, and the pickled messages that pass over its socket.

Threads would not scale: a tracker calls dozens of short kernels for each frame, and contends for the GIL
between them. `multiprocessing` would import the caller's main module again, and refuses to start a process
from a Celery worker.
"""

import os
import pickle
import select
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedRWPair
from typing import Any, Concatenate, NamedTuple, ParamSpec

import cv2

from tracker.allocator import configure_allocator
from tracker.errors import ChildProcessKilledError
from tracker.image import PlanarImage
from tracker.run.group import DecodeFrames, TrackerGroup
from tracker.scratch import configure_scratch, get_reserve_bytes

_Parameters = ParamSpec("_Parameters")


class _Response(NamedTuple):
    """The return value of a call."""

    value: object


class _FrameRequest(NamedTuple):
    """A request for the first of `numbers`. If it `is_continuation`, it follows the previous request."""

    numbers: range
    is_continuation: bool


class ChildProcess:
    """Runs a `TrackerGroup` with these arguments in a new interpreter, which exits when this process does."""

    def __init__(
        self, frame_bytes: int, decode_frames: DecodeFrames, on_progress: Callable[[], object]
    ) -> None:
        self._decode_frames = decode_frames
        self._on_progress = on_progress
        self._is_ready = False
        program = (
            "from tracker.startup import defer_garbage_collection\n"
            f"with defer_garbage_collection(): from {__name__} import serve_requests\n"
            f"serve_requests({frame_bytes}, {get_reserve_bytes():d})"
        )
        parent_socket, child_socket = socket.socketpair()
        with parent_socket, child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # So that Ctrl-C reaches only the parent.
            )
            self._descriptor = parent_socket.fileno()
            self._stream = parent_socket.makefile("rwb")

    def poll_ready(self) -> bool:
        """Return whether the child has finished its imports, without waiting for it."""
        if not self._is_ready:
            poller = select.poll()
            poller.register(self._descriptor, select.POLLIN)
            if poller.poll(0):
                self.receive_response()
                self._is_ready = True
        return self._is_ready

    def send_request(
        self,
        method: Callable[Concatenate[TrackerGroup, _Parameters], object],
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> None:
        """Start a call of `method` on the child's group. Call `receive_response` before the next request."""
        self._send_message((method, args, kwargs))

    def receive_response(self) -> Any:
        """Wait for the return value of the last request, and decode any frames that the child asks for."""
        images: Iterator[PlanarImage] = iter(())
        while True:
            try:
                message = pickle.load(self._stream)
            except (EOFError, ConnectionError, pickle.UnpicklingError):
                raise self._create_exit_error() from None
            self._on_progress()
            if isinstance(message, _Response):
                return message.value
            if isinstance(message, _FrameRequest):
                if not message.is_continuation:
                    images = self._decode_frames(message.numbers)
                self._send_message(next(images, None))

    def close(self) -> None:
        """Kill the child."""
        self._process.kill()
        self._process.wait()
        with suppress(ConnectionError):
            self._stream.close()

    def _send_message(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive_response` reports the cause.
            _write_message(self._stream, message)

    def _create_exit_error(self) -> Exception:
        status = self._process.wait()
        if status < 0:
            return ChildProcessKilledError(
                f"Signal {-status} killed a tracking child process. The system may be out of memory."
            )
        return RuntimeError(f"A tracking child process exited with status {status}; its traceback is above.")


def serve_requests(frame_bytes: int, reserve_bytes: int) -> None:
    """Serve a `ChildProcess` over the socket on standard input, until the parent closes it.

    `frame_bytes` is for the `TrackerGroup`, and `reserve_bytes` for `configure_scratch`.
    """
    configure_allocator()
    configure_scratch(reserve_bytes)
    cv2.setNumThreads(0)
    stream = socket.socket(fileno=sys.stdin.fileno()).makefile("rwb")

    def request_frames(numbers: range) -> Iterator[PlanarImage]:
        for index in range(len(numbers)):
            _write_message(stream, _FrameRequest(numbers[index:], is_continuation=index > 0))
            if (image := pickle.load(stream)) is None:
                return
            yield image

    group = TrackerGroup(frame_bytes, request_frames, on_progress=lambda: _write_message(stream, None))
    with suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        _write_message(stream, _Response(None))
        while True:
            method, args, kwargs = pickle.load(stream)
            _write_message(stream, _Response(method(group, *args, **kwargs)))
            del args  # Releases a batch's frames before the next batch arrives.


def _write_message(stream: BufferedRWPair, message: object) -> None:
    pickle.dump(message, stream, protocol=5)
    stream.flush()
