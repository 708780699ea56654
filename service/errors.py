"""Errors of the HTTP API, the launcher and the command line."""

from tracker.errors import KeepsightError
from worker.errors import ConflictError, NotFoundError, UnavailableError


class StartError(KeepsightError):
    """The service or one of its processes cannot start."""

    code = "cannot_start"


class ManifestError(KeepsightError, ValueError):
    """A batch's manifest cannot be read."""

    code = "invalid_manifest"


class MalformedRequestError(KeepsightError):
    """The request body is not valid JSON or multipart data."""

    code = "malformed_request"


class InvalidRequestError(KeepsightError):
    """A field or parameter is unknown, missing or invalid."""

    code = "invalid_request"


class RequestTooLargeError(KeepsightError):
    """The request body, excluding the video, exceeds its size limit."""

    code = "request_too_large"


class UnsupportedMediaTypeError(KeepsightError):
    """The body is not of a media type that the route accepts."""

    code = "unsupported_media_type"


class UnsupportedTusVersionError(KeepsightError):
    """The Tus-Resumable header is missing, or names another version."""

    code = "unsupported_tus_version"


class MethodNotAllowedError(KeepsightError):
    """The path does not support this HTTP method."""

    code = "method_not_allowed"


class RangeNotSatisfiableError(KeepsightError):
    """The byte range starts after the end of the file."""

    code = "range_not_satisfiable"


class UploadStalledError(KeepsightError):
    """No part of the request body arrived within the stall timeout."""

    code = "upload_stalled"


class UnauthorizedError(KeepsightError):
    """The request has no valid API key, session cookie or link signature."""

    code = "unauthorized"


class UnknownHostError(KeepsightError):
    """The service has no API keys, and the Host header is neither loopback nor in `allowed_hosts`."""

    code = "unknown_host"


class OriginNotAllowedError(KeepsightError):
    """The request is cross-origin, and its origin is not allowed."""

    code = "origin_not_allowed"


class TooManyRequestsError(KeepsightError):
    """The API key is at its limit of concurrent requests or event streams."""

    code = "too_many_requests"


class ShuttingDownError(UnavailableError):
    """The API process is shutting down."""

    def __init__(self) -> None:
        super().__init__("The service is shutting down. Retry the request.")


class EmptyVideoError(KeepsightError):
    """The video file has 0 bytes."""

    code = "empty_video"


class DecoderCrashedError(KeepsightError):
    """The decoder process crashed while reading the video."""

    code = "decoder_crashed"


class DecoderUnavailableError(UnavailableError):
    """The decoder process was terminated by an external signal."""

    code = "decoder_unavailable"


class NotReadyError(UnavailableError):
    """Redis, the file store or every worker is unavailable."""

    code = "not_ready"


class FrameNotFoundError(NotFoundError):
    """The video has no such frame."""

    code = "frame_not_found"


class RenderingNotReadyError(ConflictError):
    """The rendering is still queued or running."""

    code = "overlay_not_ready"


class RenderingFailedError(ConflictError):
    """The rendering failed or was cancelled."""

    code = "overlay_failed"
