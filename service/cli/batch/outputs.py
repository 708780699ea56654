"""The kinds of file that a batch writes, and their names."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tracker.exports import FORMATS, ExportName
from tracker.exports.renderings import RenderOptions, VideoOptions
from tracker.plan import Plan

COMBINED_NAME = "all-videos"
RESULT_SUFFIX = ".json"
STATE_DIRECTORY = ".keepsight"

_OUTSIDE_DIRECTORY = "_outside"


class ExportOptions(NamedTuple):
    """An export of all targets, or of one `target`. Like a rendering's options, it has `key` and `suffix`."""

    format: ExportName
    target: int | None = None

    @property
    def key(self) -> str:
        """Distinguishes it from other files with the same suffix."""
        return self.format

    @property
    def suffix(self) -> str:
        """The end of its file name, which numbers targets from 1."""
        target_suffix = "" if self.target is None else f"-target-{self.target + 1}"
        return target_suffix + FORMATS[self.format].suffix


Output = ExportOptions | RenderOptions


def expand_outputs(plan: Plan, requested_outputs: Sequence[Output]) -> list[Output]:
    """Return one output for each file. An OTB file or a crop has one target, so each target gets its own."""
    targets = range(len(plan.targets))
    outputs: list[Output] = []
    for output in requested_outputs:
        if isinstance(output, VideoOptions) and output.style == "crop":
            outputs += [output.model_copy(update={"target": (target,)}) for target in targets]
        elif output == ExportOptions("otb") and len(targets) > 1:
            outputs += [ExportOptions("otb", target) for target in targets]
        else:
            outputs.append(output)
    return outputs


def get_result_name(video: Path, manifest_directory: Path) -> Path:
    """Return the path of `video` relative to `manifest_directory`, or else its full path under `_outside`."""
    if video.is_relative_to(manifest_directory):
        return video.relative_to(manifest_directory)
    drive_parts = filter(None, video.drive.replace(":", "").split("\\"))
    return Path(_OUTSIDE_DIRECTORY, *drive_parts, *video.parts[1:])
