"""Forks. No real tool runs in a fork that these routes create or resume."""

from typing import Any, Literal

from pydantic import Field

from sayso.agent import audit
from sayso.gate import Decision, NotFound, NotPermitted, list_guard_versions
from sayso.guard import Costs
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireAudit
from sayso.web._context import AppContext
from sayso.web._schemas import ApiModel, ReasonRequest, StepId

router = create_api_router("audit")


class ForkRequest(ReasonRequest):
    """The fork point and the change to make there. `reason` belongs to `decision`."""

    thread: str
    at: StepId
    decision: Literal["approve", "reject"] | None = None
    args: dict[str, Any] | None = None
    message: str | None = None
    result: str | None = None
    costs: Costs | None = Field(default=None, description="An omitted cost keeps its value.")
    guard: str | None = Field(default=None, description="The version of a stored guard.")
    live_model: bool = False
    follow: bool = Field(default=False, description="Repeat later decisions and user messages.")


class ForkDecisionRequest(ReasonRequest):
    review: str
    action: Literal["approve", "reject"]


class ForkResponse(ApiModel):
    """A fork. `waits` is true if it has a pending review."""

    thread: str
    parent: str | None
    waits: bool


@router.post("/audit/forks", name="fork", status_code=201)
def create_fork(context: RequireAudit, body: ForkRequest) -> ForkResponse:
    """Copy a thread up to a step, apply a change, and run the copy to a reply or a review."""
    # `audit.fork` would read any other value as a directory on the server.
    if body.guard is not None and body.guard not in list_guard_version_ids(context.app):
        raise NotFound(f'the store has no guard version "{body.guard[:80]}"')
    turn = audit.fork(
        context.store,
        body.thread,
        body.at,
        decision=Decision(body.decision, context.username, body.reason) if body.decision else None,
        args=body.args,
        message=body.message,
        result=body.result,
        costs=body.costs,
        guard=body.guard,
        model="live" if body.live_model else None,
        follow=body.follow,
        by=context.username,
        agent=context.app.agent,
    )
    return ForkResponse(thread=turn.thread, parent=body.thread, waits=bool(turn.pending))


@router.post("/audit/forks/decision", name="suppose")
def decide_fork_review(context: RequireAudit, body: ForkDecisionRequest) -> ForkResponse:
    """Decide a fork's review and resume the fork. This adds no label and runs no real tool."""
    app = context.app
    thread = audit.show(app.store, app.queue.get(body.review).thread).thread
    if thread.parent is None or thread.live_tools:
        raise NotPermitted(f"review {body.review} belongs to a live call, not a simulated one")
    app.queue.decide(body.review, Decision(body.action, context.username, body.reason))
    turn = audit.resume_fork(app.store, thread.id, agent=app.agent)
    return ForkResponse(thread=thread.id, parent=thread.parent, waits=bool(turn.pending))


def list_guard_version_ids(app: AppContext) -> list[str]:
    """Return the versions of the stored guards, newest first."""
    return [guard.version for guard in reversed(list_guard_versions(app.store, app.agent_name))]
