"""The parts of the tus 1.0 protocol that apply to every request: its version, and its headers' syntax."""

import binascii
from base64 import b64decode

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.errors import InvalidRequestError

UPLOADS_PATH = "/v1/uploads"
TUS_VERSION = "1.0.0"
TUS_HEADERS = ("Tus-Resumable", "Tus-Version", "Tus-Extension", "Tus-Max-Size")
UPLOAD_HEADERS = ("Upload-Offset", "Upload-Length", "Upload-Metadata", "Upload-Expires")

_VERSION_HEADERS = [(b"tus-resumable", TUS_VERSION.encode()), (b"tus-version", TUS_VERSION.encode())]


class TusMiddleware:
    """Under `UPLOADS_PATH`, applies X-HTTP-Method-Override and adds the version to responses and errors."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if not scope.get("path", "").startswith(UPLOADS_PATH):
            return await self._app(scope, receive, send)

        async def send_with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_VERSION_HEADERS]
            await send(message)

        if scope["method"] == "POST":  # A GET may have been authorized by a read-only session or link.
            scope = {**scope, "method": Headers(scope=scope).get("x-http-method-override", "POST").upper()}
        return await self._app(scope, receive, send_with_version)


def parse_file_name(upload_metadata: str) -> str:
    """Return the `filename`, or else the `name`, in an Upload-Metadata header. Return "" for neither."""
    values = {}
    for pair in filter(str.strip, upload_metadata.split(",")):
        key, _, encoded_value = pair.strip().partition(" ")
        try:
            values[key] = b64decode(encoded_value.encode(), validate=True)
        except binascii.Error:
            raise InvalidRequestError(
                f"The value of {key[:80]!r} in Upload-Metadata is not Base64. Send `KEY BASE64,KEY BASE64`."
            ) from None
    return (values.get("filename") or values.get("name", b"")).decode(errors="replace")
