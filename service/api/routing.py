"""The router factory, whose routes reject unknown query parameters."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, get_args, get_origin

from fastapi import APIRouter
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from pydantic.fields import FieldInfo
from starlette.requests import Request
from starlette.responses import Response

from service.api.problems import describe_errors
from service.errors import InvalidRequestError, ShuttingDownError


class _StrictRoute(APIRoute):
    """A route that rejects an unknown or duplicate query parameter rather than ignore it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()
        parameters = {
            parameter.alias: parameter.field_info
            for parameter in get_flat_params(self.dependant)
            if _is_query_parameter(parameter.field_info)
        }

        async def check_and_handle_request(request: Request) -> Response:
            if request.scope["query_string"] and self.path.startswith("/v1/"):
                _check_query([name for name, _ in request.query_params.multi_items()], parameters)
            try:
                return await handle_request(request)
            except asyncio.CancelledError:
                # Only uvicorn cancels a request, on shutdown. It would respond with a plain 500.
                raise ShuttingDownError from None

        return check_and_handle_request


def _is_query_parameter(field: FieldInfo) -> bool:
    """The fields of a query model have no `in_` attribute; all other parameters have one."""
    return not hasattr(field, "in_") or field.in_.value == "query"


def _is_repeatable(field: FieldInfo) -> bool:
    """Return whether the type of `field` is a tuple, or a union with one."""
    return any(get_origin(member) is tuple for member in (field.annotation, *get_args(field.annotation)))


def _check_query(names: list[str], parameters: dict[str, FieldInfo]) -> None:
    seen_names = set()
    for name in names:
        if name not in parameters:
            raise InvalidRequestError(
                f"There is no parameter {name[:80]!r}. This route accepts {', '.join(parameters) or 'none'}."
            )
        if name in seen_names and not _is_repeatable(parameters[name]):
            raise InvalidRequestError(f"The parameter {name!r} was sent twice. Send it once.")
        seen_names.add(name)


def create_router(tag: str, error_statuses: tuple[int, ...] = (401, 403, 422, 429, 503)) -> APIRouter:
    """Return a router with the OpenAPI `tag`, all of whose routes can return `error_statuses`."""
    return APIRouter(
        tags=[tag],
        route_class=_StrictRoute,
        responses=describe_errors(*error_statuses),
        generate_unique_id_function=lambda route: route.name,
    )
