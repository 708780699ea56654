"""Tracking a whole video by a plan: the engine, its schedule, hindsight and the merging of tracks."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracker.run.engine import Run

__all__ = ["Run"]


def __getattr__(name: str) -> Any:
    # Lazy, so that a tracking child process starts without importing the decoder and the plan's models.
    if name == "Run":
        from tracker.run.engine import Run

        return Run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
