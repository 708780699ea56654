"""Errors of the settings, the store and the queue."""

from tracker.errors import KeepsightError


class SettingsError(KeepsightError):
    """A setting is invalid, or Redis or the file store is misconfigured."""

    code = "invalid_settings"


class NotFoundError(KeepsightError):
    """The requested resource does not exist."""

    code = "not_found"


class JobNotFoundError(NotFoundError):
    """There is no such job, or it belongs to another owner."""

    code = "job_not_found"


class VideoNotFoundError(NotFoundError):
    """There is no such video, or it belongs to another owner."""

    code = "video_not_found"


class FileMissingError(NotFoundError):
    """A record names a file that the file store does not have."""

    code = "file_missing"


class ConflictError(KeepsightError):
    """The request conflicts with the state of the resource."""

    code = "conflict"


class VideoInUseError(ConflictError):
    """Jobs refer to the video, so it cannot be deleted."""

    code = "video_in_use"


class JobNotEndedError(ConflictError):
    """The job is still queued or running."""

    code = "job_not_ended"


class IdempotencyError(KeepsightError):
    """The idempotency key was used for a different request."""

    code = "idempotency_key_reused"


class TooManyTargetsError(KeepsightError):
    """The plan has more targets than the limit."""

    code = "too_many_targets"


class VideoTooLargeError(KeepsightError):
    """The video has more bytes than the limit."""

    code = "video_too_large"


class QueueFullError(KeepsightError):
    """The owner has `max_queued_jobs` queued tasks."""

    code = "queue_full"


class StorageFullError(KeepsightError):
    """The disk is full, or Redis is out of memory."""

    code = "storage_full"


class UnavailableError(KeepsightError):
    """A transient failure, after which a retry may succeed."""

    code = "unavailable"


class RedisUnavailableError(UnavailableError):
    """Redis is unreachable, busy, loading or read-only."""

    code = "redis_unavailable"


class StorageUnavailableError(UnavailableError):
    """The data directory or the bucket cannot be used."""

    code = "storage_unavailable"


class StoreMismatchError(StorageUnavailableError):
    """This process's file store is not the one paired with its Redis."""


class FormatVersionError(KeepsightError):
    """The data was stored by a later release."""

    code = "unknown_format_version"


class HostNotAllowedError(KeepsightError):
    """The URL is not on the operator's allowlist."""

    code = "host_not_allowed"


class DownloadError(KeepsightError):
    """The `video_url` could not be fetched."""

    code = "download_failed"


class DownloadInterruptedError(UnavailableError):
    """The server of `video_url` failed transiently, and retries did not succeed."""

    code = "download_interrupted"


class RenderingNotFoundError(NotFoundError):
    """The rendering has not been requested."""

    code = "overlay_not_found"


class TooManyRenderingsError(ConflictError):
    """The job has the maximum number of renderings."""

    code = "too_many_renderings"


class DecoderTimeoutError(KeepsightError):
    """Decoding made no progress for `stall_seconds`."""

    code = "decoder_timeout"


class WorkerCrashedError(KeepsightError):
    """The worker, or one of its child processes, died in `max_attempts` consecutive attempts."""

    code = "worker_crashed"

    def __init__(self) -> None:
        super().__init__(
            "The worker died in every attempt (KEEPSIGHT_MAX_ATTEMPTS). The video probably crashes the "
            "decoder or exhausts the worker's memory. Re-encode the video, or give the workers more memory."
        )


class InternalError(KeepsightError):
    """A bug in keepsight, whose traceback is in the log."""

    code = "internal_error"


class UploadNotFoundError(NotFoundError):
    """The resumable upload does not exist, has expired, or belongs to another owner."""

    code = "upload_not_found"


class OffsetMismatchError(ConflictError):
    """The request's offset is not the number of bytes that the upload has."""

    code = "offset_mismatch"


class UploadIncompleteError(ConflictError):
    """The resumable upload has not become a video yet."""

    code = "upload_incomplete"


class TooManyUploadsError(KeepsightError):
    """The owner has the maximum number of unfinished uploads."""

    code = "too_many_uploads"
