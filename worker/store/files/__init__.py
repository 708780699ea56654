"""The file store that all processes share: a local directory or an S3 bucket, behind one interface."""

from worker.settings import Settings
from worker.store.files.base import FileStore
from worker.store.files.local import LocalFileStore
from worker.store.files.s3 import S3FileStore

__all__ = ["FileStore", "open_file_store"]


def open_file_store(settings: Settings) -> FileStore:
    """Return the store at `settings.storage_url`, or the one in `settings.data_dir` if that is unset."""
    return S3FileStore(settings) if settings.storage_url else LocalFileStore(settings)
