"""The interface between an attempt and the work that it runs."""

from collections.abc import Generator
from typing import Protocol

from worker.store.leases import Commit


class Task(Protocol):
    """Tracking or rendering, independent of leases, heartbeats and retries."""

    def run_steps(self) -> Generator[Commit | None]:
        """Do the work, yielding a commit or None after each frame. The last commit has a status."""

    def get_progress(self) -> tuple[int, int | None]:
        """Return the number of frames done, and the total if it is known."""

    def suspend(self) -> Commit:
        """Return the commit that requeues the task. Call it between two steps."""
