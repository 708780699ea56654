"""The format of a checkpoint: a zip file with a JSON header and NumPy arrays, and no pickles."""

import io
import zipfile
import zlib
from collections.abc import Iterable
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tracker.core.state import StateDict
from tracker.video.index import SeekPoint


class CheckpointHeader(BaseModel):
    """The position of a run, and what it has found out about the video. Tracks are given by their index."""

    version: Literal[4] = 4
    completed_pass_count: int
    frames_into_pass: int
    active_tracks: list[int]
    ended_tracks: list[int]
    damaged_pts: set[int]
    seek_points: list[SeekPoint] | None


def encode_checkpoint(header: CheckpointHeader, named_states: Iterable[tuple[str, StateDict]]) -> bytes:
    """Encode `header` and `named_states`, which are consumed one at a time to bound memory."""
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("header", header.model_dump_json())
        for name, state in named_states:
            arrays = io.BytesIO()
            np.savez(arrays, allow_pickle=False, **state)
            # On floats, this strategy compresses as well as `savez_compressed` in a fraction of the time.
            compressor = zlib.compressobj(strategy=zlib.Z_RLE)
            archive.writestr(name, compressor.compress(arrays.getvalue()) + compressor.flush())
    return output.getvalue()


class CheckpointReader:
    """Decodes a `checkpoint` that `encode_checkpoint` returned."""

    def __init__(self, checkpoint: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(checkpoint))
        self.header = CheckpointHeader.model_validate_json(self._archive.read("header"))

    def read_state(self, name: str) -> StateDict:
        """Return the state that was encoded under `name`."""
        with np.load(io.BytesIO(zlib.decompress(self._archive.read(name)))) as arrays:
            return dict(arrays)
