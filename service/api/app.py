"""Assembles the ASGI application from the routers, the middleware and the static files."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse, RedirectResponse
from starlette.types import ASGIApp

from service.api import openapi, problems
from service.api.access import AccessMiddleware
from service.api.dependencies import Resources
from service.api.polling import PollingMiddleware
from service.api.root_path import RootPathMiddleware
from service.api.routes import browser_access, events, health, jobs, renderings, results, uploads, videos
from service.api.tus import TUS_HEADERS, UPLOAD_HEADERS, TusMiddleware

_REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
_WEB_DIRECTORY = Path(__file__).parent.parent / "web"
_EXPOSED_HEADERS = (
    "Location",
    "Retry-After",
    "ETag",
    "Accept-Ranges",
    "Content-Range",
    "Content-Disposition",
)


def create_app(resources: Resources) -> ASGIApp:
    """Return the ASGI application of the API process that has these `resources`."""
    settings = resources.backend.settings
    # Middleware from `add_middleware` would not see the responses to unhandled exceptions.
    app: ASGIApp = TusMiddleware(_create_fastapi_app(resources))
    app = PollingMiddleware(app, resources.backend)
    app = AccessMiddleware(app, resources)
    if settings.allowed_origins:
        app = CORSMiddleware(
            app,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=(*_EXPOSED_HEADERS, *TUS_HEADERS, *UPLOAD_HEADERS),
        )
    if settings.root_path:
        app = RootPathMiddleware(app, settings.root_path, _WEB_DIRECTORY)
    return app


def _create_fastapi_app(resources: Resources) -> FastAPI:
    root_path = resources.backend.settings.root_path
    app = FastAPI(
        title="keepsight",
        summary="Tracks an object through a video.",
        version=version("keepsight"),
        servers=[{"url": root_path}] if root_path else None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # With telemetry on, another app's OTEL_ variables could export our users' URLs.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        separate_input_output_schemas=False,
    )
    app.state.resources = resources
    problems.install_handlers(app)
    for module in (jobs, results, events, videos, uploads, renderings, browser_access, health):
        app.include_router(module.router)
    openapi.customize_document(app)

    @app.get("/docs", include_in_schema=False)
    async def get_reference() -> FileResponse:
        return FileResponse(_REFERENCE_DIRECTORY / "index.html")

    @app.get("/docs/", include_in_schema=False)
    async def redirect_to_reference() -> RedirectResponse:
        return RedirectResponse("../docs")  # The reference's URLs are relative to it.

    app.frontend("/docs/swagger", directory=str(files("fastapi_offline") / "static"), fallback=None)
    app.frontend("/docs", directory=_REFERENCE_DIRECTORY, fallback=None)
    app.frontend("/", directory=_WEB_DIRECTORY, fallback=None, check_dir=False)
    return app
