"""Credentials for requests that cannot carry an Authorization header: media elements and downloads."""

from starlette.requests import Request
from starlette.responses import Response

from service import replies
from service.api.bodies import parse_json_body, read_body
from service.api.credentials import SESSION_SECONDS, create_session_token, get_session_cookie_name, sign_link
from service.api.dependencies import ResourcesDep, RootPathDep
from service.api.openapi import describe_request_body
from service.api.problems import describe_errors
from service.api.request_models import LinkRequest
from service.api.routing import create_router
from service.errors import InvalidRequestError

router = create_router("Access")


@router.post(
    "/v1/links",
    responses=describe_errors(400, 408, 413),
    openapi_extra=describe_request_body(json=LinkRequest),
)
async def create_link(request: Request, resources: ResourcesDep, root_path: RootPathDep) -> replies.Link:
    """Sign one path and query, so that anyone can GET it with this key's access for 15 minutes."""
    url = parse_json_body(LinkRequest, await read_body(request, resources.backend.settings)).url
    if url.startswith(f"{root_path}/v1/"):
        url = url.removeprefix(root_path)
    if not url.startswith("/v1/") or "#" in url:
        raise InvalidRequestError(f"url: Expected a path under {root_path}/v1/, with no fragment.")
    if resources.keyring:
        url = sign_link(request.headers["authorization"], url)
    return replies.Link(url=root_path + url)


@router.post("/v1/session", status_code=204)
async def open_session(request: Request, response: Response, root_path: RootPathDep) -> None:
    """Set a cookie that authorizes this browser's GET requests with this key's access for 12 hours."""
    token = create_session_token(request.headers.get("authorization", ""))
    _set_session_cookie(request, response, root_path, token, SESSION_SECONDS)


@router.delete("/v1/session", status_code=204)
async def close_session(request: Request, response: Response, root_path: RootPathDep) -> None:
    """Remove the session cookie."""
    _set_session_cookie(request, response, root_path, "", 0)


def _set_session_cookie(
    request: Request, response: Response, root_path: str, token: str, max_age_seconds: int
) -> None:
    response.set_cookie(
        get_session_cookie_name(request.headers.get("host", "")),
        token,
        max_age_seconds,
        path=f"{root_path}/v1/",
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
