"""Object tracking: frames in, boxes out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracker.tracker import Tracker

__all__ = ["Tracker"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the API process can use this package's types without loading Numba.
    if name == "Tracker":
        from tracker.tracker import Tracker

        return Tracker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
