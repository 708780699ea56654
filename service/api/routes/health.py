"""Liveness, readiness and metrics, for orchestrators and monitoring."""

from starlette.responses import Response

from service.api.dependencies import BackendDep
from service.api.openapi import describe_text_response
from service.api.problems import describe_errors
from service.api.routing import create_router
from service.errors import NotReadyError
from service.replies import Health
from worker.maintenance import metrics

router = create_router("Operations", error_statuses=(403,))


@router.get("/healthz")
async def check_alive() -> Health:
    """Succeeds if this process is serving requests. It needs no key."""
    return Health(status="alive")


@router.get("/readyz", responses=describe_errors(503))
async def check_ready(backend: BackendDep) -> Health:
    """Succeeds if Redis, the file store and at least one worker are available. It needs no key."""
    messages = [message for message in (await backend.check_readiness()).values() if message]
    if messages:
        raise NotReadyError(" ".join(dict.fromkeys(messages)))
    return Health(status="ready")


@router.get(
    "/metrics",
    response_class=Response,
    responses=describe_text_response("text/plain") | describe_errors(401, 429, 503),
)
async def get_metrics(backend: BackendDep) -> Response:
    """Prometheus metrics of the whole service. Every API process returns the same values."""
    return Response(await metrics.render_metrics(backend), media_type=metrics.CONTENT_TYPE)
