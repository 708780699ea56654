"""Serving under the path prefix `KEEPSIGHT_ROOT_PATH`, whether or not the reverse proxy strips it."""

from pathlib import Path

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class RootPathMiddleware:
    """Removes `root_path` from a request's path, so that access control and routing see the same path.

    `web_directory` has the files that are served at "/". Their paths are left alone: with the prefix /api,
    a stripped request for the page's /api/key.js must not be stripped again.
    """

    def __init__(self, app: ASGIApp, root_path: str, web_directory: Path) -> None:
        self._app = app
        self._root_path = root_path
        files = (path for path in web_directory.rglob("*") if path.is_file())
        self._file_paths = {f"/{file.relative_to(web_directory).as_posix()}" for file in files}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        path = scope.get("path", "")
        if path == self._root_path:  # The page's relative URLs need the trailing slash.
            return await RedirectResponse(f"{path}/")(scope, receive, send)
        if path.startswith(f"{self._root_path}/") and path not in self._file_paths:
            scope["path"] = path.removeprefix(self._root_path)
        return await self._app(scope, receive, send)
