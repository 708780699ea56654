"""The location and integrity check of the prepared SAM 2.1 model. Imports neither NumPy nor ONNX Runtime."""

import json
import os
from functools import lru_cache
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_128_hexdigest

from tracker.errors import KeepsightError

MODEL_DIR_VARIABLE = "KEEPSIGHT_MODEL_DIR"
SETUP_COMMAND = "`python3 run.py model` (or `keepsight model`, with the `deep` extra installed)"

# Increment this when the graphs change, so that graphs from another release are not loaded.
GRAPHS_VERSION = 3
CROP_SIZE = 160  # For tracking.
SEGMENTATION_CROP_SIZE = 448  # For clicks and exported masks.
GRAPH_NAMES = {
    CROP_SIZE: ("encode_image", "attend_memory", "decode_masks", "encode_memory"),
    SEGMENTATION_CROP_SIZE: ("encode_image", "attend_memory", "decode_masks", "encode_memory", "embed_mask"),
}
_MANIFEST_NAME = "manifest.json"


class ModelUnavailableError(KeepsightError):
    """The SAM 2.1 model is missing, corrupt or unreadable, or cannot be prepared."""

    code = "model_unavailable"

    def __init__(self, message: str = f"The SAM 2.1 model is not installed. Run {SETUP_COMMAND}.") -> None:
        super().__init__(message)


def get_model_directory() -> Path:
    """Return `KEEPSIGHT_MODEL_DIR` if it is set, or else keepsight's directory in the user's cache."""
    configured_path = os.environ.get(MODEL_DIR_VARIABLE)
    return Path(configured_path).expanduser() if configured_path else user_cache_path("keepsight")


def get_graphs_directory() -> Path:
    """Return the subdirectory of `get_model_directory()` that holds this release's graphs."""
    return get_model_directory() / f"sam2.1-hiera-tiny-v{GRAPHS_VERSION}"


def get_graph_path(directory: Path, name: str, size: int) -> Path:
    """Return the path in `directory` of the graph `name`, which is one of `GRAPH_NAMES[size]`."""
    return directory / f"{name}_{size}.onnx"


def check_model() -> None:
    """Raise `ModelUnavailableError`, with the cause and the setup command, unless the model is usable.

    A file is hashed again only after its size or ctime changes, so this is cheap enough for every job.
    """
    directory = get_graphs_directory()
    try:
        if not directory.exists():
            raise ModelUnavailableError(
                f"The SAM 2.1 model is not in {get_model_directory()}. Run {SETUP_COMMAND}."
            )
        if json.loads((directory / _MANIFEST_NAME).read_bytes()) == _compute_digests(directory):
            return
        problem = "is corrupt"
    except (FileNotFoundError, ValueError):
        problem = "is corrupt"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    raise ModelUnavailableError(f"The SAM 2.1 model in {directory} {problem}. Run {SETUP_COMMAND}.")


def is_model_ready() -> bool:
    """Return whether `check_model` passes. A running process sees the result of `keepsight model`."""
    try:
        check_model()
    except ModelUnavailableError:
        return False
    return True


def write_manifest(directory: Path) -> None:
    """Write the digests of the graphs in `directory`, which `check_model` verifies."""
    (directory / _MANIFEST_NAME).write_text(json.dumps(_compute_digests(directory)))


def _compute_digests(directory: Path) -> dict[str, str]:
    paths = [get_graph_path(directory, name, size) for size, names in GRAPH_NAMES.items() for name in names]
    return {path.name: _compute_digest(path) for path in paths}


def _compute_digest(path: Path) -> str:
    status = path.stat()
    return _hash_file(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=sum(map(len, GRAPH_NAMES.values())))
def _hash_file(path: Path, _size: int, _ctime_ns: int) -> str:
    return xxh3_128_hexdigest(path.read_bytes())
