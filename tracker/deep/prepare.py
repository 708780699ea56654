"""Download of the published SAM 2.1 weights, and their conversion to ONNX graphs."""

import errno
import fcntl
import hashlib
import shutil
from pathlib import Path

from huggingface_hub import constants, hf_hub_download
from safetensors.numpy import load_file

from tracker.deep.graphs import build_graphs
from tracker.deep.model import (
    GRAPH_NAMES,
    MODEL_DIR_VARIABLE,
    ModelUnavailableError,
    get_graph_path,
    get_graphs_directory,
    get_model_directory,
    is_model_ready,
    write_manifest,
)

REPOSITORY = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
WEIGHTS_FILE = "model.safetensors"
WEIGHTS_SHA256 = "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"

# The hub client's network errors are also instances of `OSError`.
_STORAGE_ERRNOS = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENOSPC, errno.EDQUOT}


def prepare_model() -> None:
    """Build the graphs unless they are ready. Their directory is created atomically."""
    if is_model_ready():  # Checked before locking, which fails in a read-only directory.
        return
    directory = get_graphs_directory()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (directory.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_model_ready():
            return
        weights = load_file(fetch_weights())
        temporary_directory = directory.parent / ".partial"
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir()
        for size in GRAPH_NAMES:
            for name, graph in build_graphs(weights, size):
                get_graph_path(temporary_directory, name, size).write_bytes(graph.SerializeToString())
        write_manifest(temporary_directory)
        shutil.rmtree(directory, ignore_errors=True)
        temporary_directory.rename(directory)


def fetch_weights() -> Path:
    """Return the path of the verified weights: in `get_model_directory()` if present, else downloaded."""
    local_path = get_model_directory() / WEIGHTS_FILE
    if local_path.exists():
        if _has_expected_digest(local_path):
            return local_path
        raise ModelUnavailableError(
            f"{local_path} is corrupt, or is not {WEIGHTS_FILE} of {REPOSITORY}: its SHA-256 should be "
            f"{WEIGHTS_SHA256}. Replace it, or delete it to have it downloaded."
        )
    for force_download in (False, True):  # The copy in the hub client's cache may be corrupt.
        path = _download_weights(force_download)
        if _has_expected_digest(path):
            return path
    raise ModelUnavailableError(f"The download of {REPOSITORY} does not have the SHA-256 {WEIGHTS_SHA256}.")


def _download_weights(force_download: bool) -> Path:
    try:
        return Path(
            hf_hub_download(REPOSITORY, WEIGHTS_FILE, revision=REVISION, force_download=force_download)
        )
    except Exception as error:  # The errors of the hub client and its transports have no common base class.
        if isinstance(error, OSError) and error.errno in _STORAGE_ERRNOS:
            raise ModelUnavailableError(
                f"Could not write to the Hugging Face cache, {constants.HF_HUB_CACHE}: {error}\n"
                "Set HF_HOME to a writable directory with 156 MB free, and run this again."
            ) from error
        raise ModelUnavailableError(
            f"Could not download {WEIGHTS_FILE} of {REPOSITORY} from the Hugging Face hub: {error}\n"
            f"With no network, copy that file into {get_model_directory()} ({MODEL_DIR_VARIABLE} names "
            "another directory) and run this again."
        ) from error


def _has_expected_digest(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == WEIGHTS_SHA256
