"""The health check and the metrics."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sayso.gate import check_store_readable
from sayso.web._api.routing import ERROR_RESPONSES
from sayso.web._auth.dependencies import RequireRead, get_app_context

router = APIRouter(tags=["operations"], generate_unique_id_function=lambda route: route.name)


@router.get("/health", name="health", responses={503: {"description": "The store cannot be read."}})
def check_health(request: Request) -> dict[str, str]:
    """Check that the server can read its store. This needs no token."""
    check_store_readable(get_app_context(request).store)
    return {"status": "ok"}


@router.get("/metrics", name="metrics", response_class=Response, responses=ERROR_RESPONSES)
def get_metrics(request: Request, _: RequireRead) -> Response:
    """Get the Prometheus metrics."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)
