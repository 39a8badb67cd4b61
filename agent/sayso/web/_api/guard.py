"""The guard's status, versions and plots, and flags on calls that ran."""

from typing import Literal

from fastapi import Response

from sayso import gate
from sayso.gate import GuardManager, GuardStatus, GuardVersion, NotFound
from sayso.gate.limits import validate_name
from sayso.gate.thread_views import get_call_thread_name
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireAdmin, RequireDecide, RequireRead
from sayso.web._context import AppContext
from sayso.web._schemas import ApiModel, MessageResponse, ReasonRequest
from sayso.web._views.conversation import require_owned_thread

router = create_api_router("guard")

PlotName = Literal["interruptions", "reliability", "risk-coverage"]

MAX_PLOTTED_CALLS = 20_000
# A plot has inline styles, and needs no other source.
_PLOT_CSP = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"


class PinRequest(ApiModel):
    pinned: bool


class RollbackRequest(ApiModel):
    version: str | None = None


@router.get("/guard", name="guard_status")
def get_guard_status(context: RequireRead) -> GuardStatus:
    """Get the active guard's thresholds, certificate and drift, and what it needs to act."""
    return gate.status(context.store, context.app.agent_name)


@router.get("/guard/versions", name="guard_versions")
def list_guard_versions(context: RequireRead) -> list[GuardVersion]:
    return gate.list_guard_versions(context.store, context.app.agent_name)


@router.get(
    "/guard/plots/{name}",
    name="guard_plot",
    response_class=Response,
    responses={200: {"content": {"image/svg+xml": {}}}},
)
def get_guard_plot(context: RequireRead, name: PlotName) -> Response:
    """Get a plot as SVG. Reliability and risk-coverage use the labels of the last 20,000 calls."""
    if (svg := _render_plot(context.app, name)) is None:
        raise NotFound(f"the {name} plot has no data yet")
    return Response(svg, 200, {"Content-Security-Policy": _PLOT_CSP}, "image/svg+xml")


@router.post("/guard/pin")
def pin_guard(context: RequireAdmin, body: PinRequest) -> MessageResponse:
    """Pin the active guard so that learning does not replace it, or unpin it."""
    GuardManager(context.store, context.app.agent_name).pin(body.pinned, by=context.username)
    return MessageResponse(says="Pinned." if body.pinned else "Unpinned.")


@router.post("/guard/rollback")
def roll_back_guard(context: RequireAdmin, body: RollbackRequest) -> MessageResponse:
    """Activate a stored guard; by default, the previous one."""
    requested_version = body.version and validate_name("a guard's version", body.version)
    manager = GuardManager(context.store, context.app.agent_name)
    version = manager.rollback(requested_version, by=context.username)
    return MessageResponse(says=f"Guard {version} is in use.")


@router.post("/calls/{call}/flag")
def flag_call(context: RequireDecide, call: str, body: ReasonRequest) -> MessageResponse:
    """Label a call that ran as wrong. The user role may flag only its own calls."""
    if not context.principal.has_permission("read"):
        thread = get_call_thread_name(context.store, call)
        try:
            require_owned_thread(context, thread)
        except NotFound:
            raise NotFound(f"there is no call {call}") from None
    call = gate.flag_call(context.store, call, by=context.username, reason=body.reason)
    context.app.wake_worker()
    return MessageResponse(says=f"Flagged. {gate.describe_flag_effect(context.store, call)}")


def _render_plot(app: AppContext, name: PlotName) -> str | None:
    """Return the plot as SVG, or None if it has no data."""
    from sayso.guard.metrics import plots

    if name == "interruptions":
        series = gate.load_interruptions(app.store, app.agent_name)
        return plots.interruptions_plot(series.asked, marks=series.marks) if series.asked else None
    predictions = gate.load_predictions(app.store, app.agent_name, last=MAX_PLOTTED_CALLS)
    if predictions is None:
        return None
    if name == "reliability":
        return plots.reliability_plot(predictions)
    return plots.risk_coverage_plot(predictions, app.get_config().policy)
