"""Detects a task that makes no progress."""

from collections.abc import Iterator
from contextlib import contextmanager


class Watchdog:
    """Counts heartbeats without progress. Unlike elapsed time, the count stops while the process does."""

    def __init__(self) -> None:
        self._stalled_heartbeats = 0
        self._is_suspended = False

    def reset(self) -> None:
        """Record progress."""
        self._stalled_heartbeats = 0

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Count no heartbeats during the block, in which the task waits for Redis or the file store."""
        was_suspended = self._is_suspended
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = was_suspended
            self.reset()

    def count_heartbeat(self) -> int:
        """Count one heartbeat, and return the number of consecutive heartbeats without progress."""
        self._stalled_heartbeats = 0 if self._is_suspended else self._stalled_heartbeats + 1
        return self._stalled_heartbeats
