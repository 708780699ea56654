"""Keeps child processes running, and stops them in order."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from service.errors import StartError
from worker.errors import UnavailableError
from worker.logs import OutageLog

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_STOP_TIMEOUT_SECONDS = 8
_STABLE_SECONDS = 10
_MAX_BACKOFF_SECONDS = 4
_PR_SET_PDEATHSIG = 1


class ChildProcess:
    """Runs `command` in a new session, so that Ctrl-C reaches only the supervisor.

    `name` and `log_location` appear in messages, and `options` are passed to `subprocess.Popen`.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log_location: str = "its messages above",
        **options: Any,
    ) -> None:
        self.name = name
        self.log_location = log_location
        self._command = command
        self._options = options
        self._backoff_seconds = 0.0
        self._restart_at: float | None = None
        self._start()

    def _start(self) -> None:
        self._started_at = time.monotonic()
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # Logs go to standard error.
            start_new_session=True,
            preexec_fn=set_parent_death_signal,
            **self._options,
        )

    def restart_if_exited(self) -> None:
        """Restart the process if it has exited, with exponential backoff if it exits repeatedly."""
        now = time.monotonic()
        if self._restart_at is None and self.process.poll() is not None:
            self._kill_group()
            if now - self._started_at > _STABLE_SECONDS:
                self._backoff_seconds = 0
            log.warning("%s exited with status %d; restarting it", self.name, self.process.returncode)
            self._restart_at = now + self._backoff_seconds
            self._backoff_seconds = min(2 * self._backoff_seconds + 0.25, _MAX_BACKOFF_SECONDS)
        if self._restart_at is not None and now >= self._restart_at:
            self._restart_at = None
            self._start()

    def join(self, deadline: float) -> None:
        """Wait for the process to exit, and kill its group at the monotonic time `deadline`."""
        try:
            self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            log.warning("%s did not stop in time; killing it", self.name)
            self._kill_group()
            self.process.wait()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)


class _StopRequested(BaseException):
    """Unwinds the supervisor's `with` block after a termination signal."""


class Supervisor:
    """Keeps groups of children running. On exit from its `with` block, they stop in reverse order."""

    def __init__(self) -> None:
        self._groups: list[Sequence[ChildProcess]] = []
        self._is_stopping = False

    def __enter__(self) -> Self:
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, SIGHUP stays ignored.
            if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._on_signal)
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> bool:
        for group in reversed(self._groups):
            deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
            for child in group:
                child.process.terminate()
            for child in group:
                child.join(deadline)
        return exception_type is _StopRequested

    def add_group(self, *group: ChildProcess) -> None:
        """Supervise a `group` of children that can be stopped concurrently."""
        self._groups.append(group)

    def wait_until_available(self, check: Callable[[], None], warning_delay_seconds: float) -> None:
        """Call `check` until it stops raising `UnavailableError`, logged after `warning_delay_seconds`.

        A child that fails during startup would fail again, so only one that a signal killed is restarted.
        """
        warning_time = time.monotonic() + warning_delay_seconds
        outage_log = OutageLog(log, "waiting")
        while True:
            try:
                return check()
            except UnavailableError as error:
                if time.monotonic() > warning_time:
                    outage_log.report_error(error)
            for child in self._list_children():
                if (child.process.poll() or 0) > 0:
                    raise StartError(
                        f"{child.name} could not start. For the cause, see {child.log_location}."
                    )
            self._poll_children()

    def run(self) -> None:
        """Restart children that exit, until a termination signal arrives."""
        while True:
            self._poll_children()

    def _poll_children(self) -> None:
        time.sleep(_POLL_SECONDS)
        if self._is_stopping:
            raise _StopRequested
        for child in self._list_children():
            child.restart_if_exited()

    def _list_children(self) -> list[ChildProcess]:
        return [child for group in self._groups for child in group]

    def _on_signal(self, *_: object) -> None:
        self._is_stopping = True


def start_python_child(name: str, module: Sequence[str], settings: Mapping[str, object]) -> ChildProcess:
    """Start `python -m *module`, with the `settings` that are not None overriding the environment."""
    variables = {
        f"KEEPSIGHT_{key.upper()}": str(value) for key, value in settings.items() if value is not None
    }
    return ChildProcess(name, [sys.executable, "-P", "-m", *module], env=os.environ | variables)


def set_parent_death_signal() -> None:
    """On Linux, kill this process when its parent dies, so that no orphan holds the port or the lock."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
