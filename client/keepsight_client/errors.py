"""The base of every keepsight error, and the errors that the client raises."""

from typing import Any


class KeepsightError(Exception):
    """A failure with a stable `code` and a message that says what to change."""

    code = "error"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without calling `__init__`, whose parameters may differ from `args`."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class InvalidArgumentError(KeepsightError, ValueError):
    """An argument of the client is invalid, so no request was sent."""

    code = "invalid_argument"


class ServiceUnreachableError(KeepsightError):
    """No response arrived within `retry_seconds`."""

    code = "service_unreachable"


class ServiceError(KeepsightError):
    """The service rejected a request, with the HTTP `status` and its own `code`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class JobFailedError(KeepsightError):
    """The result of a job that failed or was cancelled was requested. `code` is that of the job's error."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
