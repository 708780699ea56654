"""What `track` and `batch` say about a click's result."""

from tracker.prompts import InvalidPointsError, PromptPoint
from tracker.shapes import Box


def check_click_score(score: float, point: PromptPoint, frame: int) -> None:
    """Raise InvalidPointsError if the `score` of a click at `point` means that no object was found."""
    if score == 0:
        raise InvalidPointsError(
            f"No object was found at {point.x:g},{point.y:g} on frame {frame}. Give a box."
        )


def describe_click(point: PromptPoint, frame: int, box: Box) -> str:
    """Return a note with the `box` that a click at `point` on `frame` selected."""
    return f"The click at {point.x:g},{point.y:g} on frame {frame} selected the box {box}."
