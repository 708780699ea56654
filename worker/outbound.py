"""HTTP requests to other servers, restricted to the operator's host allowlists."""

from functools import cache
from ssl import SSLContext
from typing import Literal

import httpx
from socksio import SOCKSError

from worker.errors import HostNotAllowedError, SettingsError
from worker.settings import Settings

Purpose = Literal["webhook", "video_url"]

# httpx does not wrap the error for a malformed response from a SOCKS proxy.
REQUEST_ERRORS = (httpx.HTTPError, SOCKSError)

_DEFAULT_PORTS = {"http": 80, "https": 443}
_TIMEOUT_SECONDS = 15


def check_url(settings: Settings, purpose: Purpose, url: str | httpx.URL) -> None:
    """Raise unless the allowlist for `purpose` has the HOST:PORT of `url`, or its HOST for a default port."""
    try:
        url = httpx.URL(url)
        host = url.raw_host.decode()
    except (httpx.InvalidURL, UnicodeError):
        host = ""
    if isinstance(url, str) or not host or url.scheme not in _DEFAULT_PORTS:
        raise HostNotAllowedError(f"The {purpose} address must be an absolute http:// or https:// URL.")
    host = f"[{host}]" if ":" in host else host
    names = [host, f"{host}:{_DEFAULT_PORTS[url.scheme]}"] if url.port is None else [f"{host}:{url.port}"]
    allowlist = settings.webhook_hosts if purpose == "webhook" else settings.video_url_hosts
    if not any(name in allowlist for name in names):
        raise HostNotAllowedError(
            f"This service may not contact {names[0]}. "
            f"Its operator can list the host in KEEPSIGHT_{purpose.upper()}_HOSTS."
        )


def create_client(settings: Settings, purpose: Purpose) -> httpx.AsyncClient:
    """Create a client that applies the allowlist for `purpose` to every request, including redirects."""

    async def check_request(request: httpx.Request) -> None:
        check_url(settings, purpose, request.url)

    return httpx.AsyncClient(
        verify=_load_ssl_context(),
        timeout=_TIMEOUT_SECONDS,
        headers={"User-Agent": "keepsight", "Accept-Encoding": "identity"},
        event_hooks={"request": [check_request]},
    )


def check_proxy_settings(settings: Settings) -> None:
    """Raise `SettingsError` if outbound requests are enabled and httpx cannot use the environment."""
    if not (settings.webhook_hosts or settings.video_url_hosts):
        return
    try:
        create_client(settings, "webhook")
    except OSError as error:
        raise SettingsError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
    except (ValueError, httpx.InvalidURL):  # Their messages may contain the proxy's password.
        raise SettingsError(
            "ALL_PROXY, HTTP_PROXY, HTTPS_PROXY or NO_PROXY is invalid. "
            "A proxy URL must start with http://, https://, socks5:// or socks5h://."
        ) from None


@cache
def _load_ssl_context() -> SSLContext:
    """Load the CA certificates once, since that blocks the event loop for tens of milliseconds."""
    return httpx.create_ssl_context()
