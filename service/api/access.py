"""Access control: authentication, the Host and Origin checks, the request quota, and security headers."""

import re

from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api.credentials import get_session_cookie_name
from service.api.dependencies import Resources
from service.api.keys import DEFAULT_OWNER, is_loopback
from service.api.problems import create_problem_response
from service.errors import OriginNotAllowedError, UnknownHostError
from tracker.errors import KeepsightError

PROTECTED_PATHS = ("/v1/", "/metrics")

_SIGNED_QUERY_PATTERN = re.compile(rb"(?:(?P<query>.*)&)?signature=(?P<token>[0-9a-f.]+)")
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob:; object-src 'none'; "
        b"base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


class AccessMiddleware:
    """Rejects a request before its body is read, or sets `scope["owner"]` and passes it to `app`."""

    def __init__(self, app: ASGIApp, resources: Resources) -> None:
        self._app = app
        self._settings = resources.backend.settings
        self._keyring = resources.keyring
        self._quotas = resources.quotas

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        is_protected = scope["path"].startswith(PROTECTED_PATHS)
        is_origin_listed = _get_origin(headers) in self._settings.allowed_origins

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = self._add_response_headers(
                    message["headers"], is_protected, is_origin_listed
                )
            await send(message)

        try:
            if not self._keyring:
                _check_host(headers.get("host", "localhost").lower(), self._settings.allowed_hosts)
            if not is_protected:
                return await self._app(scope, receive, send_with_headers)
            scope["owner"] = self._authenticate(scope, headers, is_origin_listed)
            with self._quotas[scope["owner"]].requests:
                return await self._app(scope, receive, send_with_headers)
        except KeepsightError as error:
            return await create_problem_response(error)(scope, receive, send_with_headers)

    def _authenticate(self, scope: Scope, headers: dict[str, str], is_origin_listed: bool) -> str:
        """Return the request's owner. A link's signature is removed from the query string in `scope`."""
        is_read_only = scope["method"] in ("GET", "HEAD")
        if self._keyring:
            if is_read_only and (link := _SIGNED_QUERY_PATTERN.fullmatch(scope["query_string"])):
                scope["query_string"] = link["query"] or b""
                query = scope["query_string"].decode("latin-1")
                return self._keyring.authenticate_link(link["token"].decode(), scope["path"], query)
            if "authorization" in headers:
                return self._keyring.authenticate_key(headers["authorization"])
        is_cross_origin = _is_cross_origin(headers)
        if is_cross_origin and not is_origin_listed:
            raise OriginNotAllowedError(
                "This request is cross-origin, and its origin is not in KEEPSIGHT_ALLOWED_ORIGINS."
            )
        if not self._keyring:
            return DEFAULT_OWNER
        cookies = cookie_parser(headers.get("cookie", "")) if is_read_only and not is_cross_origin else {}
        cookie_name = get_session_cookie_name(headers.get("host", ""))
        return self._keyring.authenticate_session(cookies.get(cookie_name, ""))

    def _add_response_headers(
        self, headers: list[tuple[bytes, bytes]], is_protected: bool, is_origin_listed: bool
    ) -> list[tuple[bytes, bytes]]:
        if self._keyring and is_protected:
            cache_control = b"no-store"  # A browser's cache would outlive the key.
        else:
            cache_control = dict(headers).get(b"cache-control", b"private, no-cache")
        headers = [header for header in headers if header[0] != b"cache-control"]
        headers.append((b"cache-control", cache_control))
        resource_policy = b"cross-origin" if is_origin_listed else b"same-origin"
        headers.append((b"cross-origin-resource-policy", resource_policy))
        if self._settings.allowed_origins:
            headers.append((b"vary", b"Referer"))
        return headers + _SECURITY_HEADERS


def _check_host(host: str, allowed_hosts: tuple[str, ...]) -> None:
    """Reject an unknown Host header, which prevents DNS rebinding."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    is_local = name.endswith(".localhost") or is_loopback(name)
    if not (is_local or name in allowed_hosts or host in allowed_hosts):
        raise UnknownHostError(
            f"Without API keys, the Host header must be a loopback name, not {host!r}. "
            "Set KEEPSIGHT_API_KEYS, or list the name in KEEPSIGHT_ALLOWED_HOSTS.",
        )


def _get_origin(headers: dict[str, str]) -> str:
    """Return the origin of the requesting page, or "". An <img> or a <video> sends only Referer."""
    if "origin" in headers:
        return headers["origin"]
    return "/".join(headers.get("referer", "").split("/")[:3])


def _is_cross_origin(headers: dict[str, str]) -> bool:
    """Return whether a browser marked the request as cross-origin. Other clients send neither header."""
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    if "origin" not in headers:
        return False
    return headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()
