"""Converts every error to an RFC 9457 problem response."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from service import errors as api
from service.replies import Problem
from tracker import errors as tracker
from tracker.deep.model import ModelUnavailableError
from tracker.errors import KeepsightError
from tracker.prompts import InvalidPointsError
from worker import errors as store

_MEDIA_TYPE = "application/problem+json"

ERRORS_BY_STATUS: dict[int, list[type[KeepsightError]]] = {
    400: [api.MalformedRequestError],
    401: [api.UnauthorizedError],
    403: [api.UnknownHostError, api.OriginNotAllowedError],
    404: [
        store.NotFoundError,
        store.JobNotFoundError,
        store.VideoNotFoundError,
        api.FrameNotFoundError,
        store.RenderingNotFoundError,
        store.UploadNotFoundError,
        store.FileMissingError,
    ],
    405: [api.MethodNotAllowedError],
    408: [api.UploadStalledError],
    409: [
        store.VideoInUseError,
        store.JobNotEndedError,
        api.RenderingNotReadyError,
        api.RenderingFailedError,
        store.TooManyRenderingsError,
        store.OffsetMismatchError,
        store.UploadIncompleteError,
    ],
    412: [api.UnsupportedTusVersionError],
    413: [store.VideoTooLargeError, api.RequestTooLargeError],
    415: [api.UnsupportedMediaTypeError],
    416: [api.RangeNotSatisfiableError],
    422: [
        api.InvalidRequestError,
        tracker.InvalidBoxError,
        InvalidPointsError,
        tracker.InvalidPlanError,
        tracker.InvalidExportError,
        tracker.FrameOutOfRangeError,
        store.TooManyTargetsError,
        tracker.TooManyPixelsError,
        ModelUnavailableError,
        api.EmptyVideoError,
        tracker.UnreadableVideoError,
        tracker.VideoTruncatedError,
        api.DecoderCrashedError,
        store.DecoderTimeoutError,
        store.IdempotencyError,
        store.HostNotAllowedError,
        store.DownloadError,
    ],
    429: [store.QueueFullError, api.TooManyRequestsError, store.TooManyUploadsError],
    500: [store.InternalError, store.FormatVersionError],
    503: [
        store.RedisUnavailableError,
        store.StorageUnavailableError,
        api.DecoderUnavailableError,
        store.DownloadInterruptedError,
        store.UnavailableError,
        api.NotReadyError,
    ],
    507: [store.StorageFullError],
}
"""The errors that the API can return, by HTTP status."""

_STATUS_BY_CODE = {error.code: status for status, errors in ERRORS_BY_STATUS.items() for error in errors}
_ERROR_BY_CODE = {error.code: error for errors in ERRORS_BY_STATUS.values() for error in errors}
_RETRY_SECONDS_BY_CODE = {
    **{error.code: 1 for error in ERRORS_BY_STATUS[503]},
    store.JobNotEndedError.code: 1,
    api.RenderingNotReadyError.code: 1,
    api.TooManyRequestsError.code: 1,
    store.QueueFullError.code: 5,
}
_MAX_REPORTED_FIELDS = 5


def create_error_from_code(code: str, detail: str) -> KeepsightError:
    """Rebuild an error from the `code` and `detail` that a child process reported."""
    return _ERROR_BY_CODE.get(code, store.InternalError)(detail)


def create_problem_response(error: KeepsightError, headers: Mapping[str, str] | None = None) -> Response:
    """Return the response for `error`, with any additional `headers`."""
    problem = _create_problem(error)
    response = Response(problem.model_dump_json(), problem.status, headers, _MEDIA_TYPE)
    if error.code in _RETRY_SECONDS_BY_CODE:
        response.headers["Retry-After"] = str(_RETRY_SECONDS_BY_CODE[error.code])
    if problem.status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, api.TooManyRequestsError | store.OffsetMismatchError):
        # Release the file descriptor, and stop the client from sending a body that would be discarded.
        response.headers["Connection"] = "close"
    return response


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` for the error `statuses` of a route."""
    entries: dict[int | str, dict[str, Any]] = {}
    for status in statuses:
        example = _create_problem(ERRORS_BY_STATUS[status][0]("The cause, and what to change."))
        content = {"schema": {"$ref": "#/components/schemas/Problem"}, "example": example.model_dump()}
        codes = ", ".join(f"`{error.code}`" for error in ERRORS_BY_STATUS[status])
        entries[status] = {"description": f"{example.title}: {codes}", "content": {_MEDIA_TYPE: content}}
    return entries


def convert_validation_errors(errors: Sequence[Mapping[str, Any]]) -> KeepsightError:
    """Merge pydantic's `errors` into one error, whose code is determined by the first."""
    causes = [error.get("ctx", {}).get("error") for error in errors[:_MAX_REPORTED_FIELDS]]
    detail = " ".join(
        _format_validation_error(error, cause) for error, cause in zip(errors, causes, strict=False)
    )
    if isinstance(causes[0], KeepsightError):
        return type(causes[0])(detail)
    return (tracker.InvalidBoxError if "box" in errors[0]["loc"] else api.InvalidRequestError)(detail)


def _create_problem(error: KeepsightError) -> Problem:
    status = _STATUS_BY_CODE.get(error.code, 500)
    return Problem(title=HTTPStatus(status).phrase, status=status, code=error.code, detail=str(error))


def _format_validation_error(error: Mapping[str, Any], cause: object) -> str:
    location = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in error["loc"])
    if isinstance(cause, KeepsightError):
        message = str(cause)
    elif error["type"] == "extra_forbidden":
        message = "There is no such field. /docs lists the fields."
    elif error["type"] == "model_type":
        message = "Input should be a JSON object."
    else:
        message = f"{error['msg']}."
    return f"{location.removeprefix('.')}: {message}" if location else message


def install_handlers(app: FastAPI) -> None:
    """Register exception handlers on `app` that return problem responses."""

    @app.exception_handler(KeepsightError)
    async def handle_keepsight_error(_: Request, error: KeepsightError) -> Response:
        return create_problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_parameter(_: Request, error: RequestValidationError) -> Response:
        return create_problem_response(
            convert_validation_errors([entry | {"loc": entry["loc"][1:]} for entry in error.errors()])
        )

    @app.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"][:200]
        if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            detail = f"{path} does not support {request.method}. /docs lists the routes."
            # Starlette's own header names the methods of only one of the path's routes.
            route = getattr(request.scope.get("route"), "path", None)
            allowed = ", ".join(app.openapi()["paths"].get(route, ["get"])).upper()
            return create_problem_response(api.MethodNotAllowedError(detail), {"Allow": allowed})
        return create_problem_response(store.NotFoundError(f"There is no {path}. /docs lists the routes."))

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(*_: object) -> Response:
        return create_problem_response(api.MalformedRequestError("The client disconnected."))

    @app.exception_handler(Exception)
    async def handle_unexpected_error(*_: object) -> Response:
        return create_problem_response(store.InternalError("The service failed. Its log has the cause."))
