"""The tracker's errors."""

from keepsight_client.errors import KeepsightError as KeepsightError


class InvalidBoxError(KeepsightError, ValueError):
    """The coordinates are not a valid box, or the box is outside the frame."""

    code = "invalid_box"


class InvalidFrameError(KeepsightError, ValueError):
    """An array has a type or shape that the tracker does not accept as a frame."""

    code = "invalid_frame"


class UnknownProfileError(KeepsightError, ValueError):
    """There is no profile of that name."""

    code = "unknown_profile"


class DatasetError(KeepsightError, ValueError):
    """An evaluation's clips, ground truth or results cannot be read."""

    code = "invalid_dataset"


class InvalidPlanError(KeepsightError, ValueError):
    """A plan is incomplete, or contradicts itself."""

    code = "invalid_plan"


class FrameOutOfRangeError(KeepsightError, ValueError):
    """The video has no such frame or time."""

    code = "frame_out_of_range"


class UnreadableVideoError(KeepsightError):
    """The file is not a video that can be decoded."""

    code = "unreadable_video"


class TooManyPixelsError(KeepsightError):
    """A frame is larger than the limit."""

    code = "too_many_pixels"


class VideoTruncatedError(KeepsightError):
    """The video file is truncated."""

    code = "video_truncated"


class InvalidExportError(KeepsightError, ValueError):
    """An export or a rendering cannot be made with the requested options."""

    code = "invalid_export"


class ChildProcessKilledError(KeepsightError):
    """A signal ended one of a run's child processes. The run can be resumed from its last checkpoint."""

    code = "child_process_killed"
