"""Search, timelines, replay, verification, export and erasure."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import Query, Response
from fastapi.responses import FileResponse
from pydantic import Field
from starlette.background import BackgroundTask

from sayso.agent import audit
from sayso.guard import Costs, Route
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireAdmin, RequireAudit, RequireRead
from sayso.web._schemas import ApiModel, MessageResponse, PageSize, ReasonRequest

router = create_api_router("audit")


class FilterQuery(ApiModel):
    text: str | None = Field(default=None, max_length=1000, pattern=r"^[^\x00]*$")
    argument: str | None = Field(default=None, description="The only argument to search.")
    exact: bool = Field(default=False, description="Whether `text` must equal a whole value.")
    tool: str | None = None
    person: str | None = None
    route: Route | None = None
    thread: str | None = None
    since: str | None = Field(default=None, description="ISO 8601; UTC if it has no time zone.")
    until: str | None = None


class SearchQuery(FilterQuery):
    after: str | None = None
    limit: PageSize = 50


class ExportQuery(FilterQuery):
    format: Literal["html", "csv", "bundle"] = "html"


class WhatIfQuery(Costs, ApiModel):
    """An omitted cost keeps the policy's value."""

    certified: bool = Field(default=False, description="Route as if the guard had a certificate.")


class EraseRequest(ReasonRequest):
    thread: str


@router.get("/audit/calls")
def search_calls(context: RequireRead, query: Annotated[SearchQuery, Query()]) -> audit.SearchPage:
    """Search the calls of all threads, newest first. `text` matches their arguments."""
    return audit.search(context.store, **query.model_dump())


@router.get("/audit/threads")
def list_threads(
    context: RequireRead, after: str | None = None, limit: PageSize = 50, person: str | None = None
) -> list[audit.ThreadInfo]:
    """List threads and forks, newest first. `person` owns the thread or decided in it."""
    return audit.threads(context.store, person=person, limit=limit, after=after)


@router.get("/audit/timeline")
def get_timeline(context: RequireRead, thread: str) -> audit.Timeline:
    return audit.show(context.store, thread)


@router.get("/audit/policy")
def get_policy(context: RequireRead, version: str | None = None) -> audit.PolicyText:
    """Describe the version of the policy that a verdict names; by default, the current one."""
    return audit.show_policy(context.store, version or context.app.get_config().version)


@router.get("/audit/diff")
def get_diff(context: RequireRead, left: str, right: str) -> audit.Diff:
    """Compare two threads, from the first step at which they differ."""
    return audit.diff(context.store, left, right)


@router.get("/audit/whatif", name="what_if")
def run_what_if(context: RequireRead, query: Annotated[WhatIfQuery, Query()]) -> audit.WhatIf:
    """Route every past call again under other costs."""
    costs = query.model_dump(exclude_unset=True, exclude={"certified"})
    return audit.whatif(context.store, costs=costs, certified=query.certified)


@router.get("/audit/replay", name="replay")
def replay_thread(context: RequireAudit, thread: str) -> audit.Replay:
    """Replay a thread from its records, without a model or tools, and compare the result."""
    return audit.replay(context.store, thread)


@router.get("/audit/verify", name="verify")
def verify_store(context: RequireAudit, head: str | None = None) -> audit.Verification:
    """Verify the hash chains, and that they contain `head`, a digest that was saved elsewhere."""
    return audit.verify(context.store, head=head)


@router.get("/audit/export", name="export", response_class=Response)
def export_threads(context: RequireAudit, query: Annotated[ExportQuery, Query()]) -> Response:
    """Export the matching calls as a table, or their threads as a report or a replayable bundle."""
    store, threads = context.store, None if query.thread is None else [query.thread]
    filters = query.model_dump(exclude={"format", "thread"})
    if query.format == "bundle":
        selected = audit.select_threads(store, threads, **filters)
        directory = TemporaryDirectory()
        audit.export_bundle(store, path := Path(directory.name) / "audit.sayso", selected)
        return FileResponse(path, filename=path.name, background=BackgroundTask(directory.cleanup))
    if query.format == "csv":
        content = audit.calls_csv(store, threads, **filters).encode("utf-8-sig")
    else:
        content = audit.report_html(store, audit.select_threads(store, threads, **filters)).encode()
    headers = {"Content-Disposition": f'attachment; filename="audit.{query.format}"'}
    return Response(content, headers=headers, media_type=f"text/{query.format}")


@router.post("/audit/erase", name="erase")
def erase_thread(context: RequireAdmin, body: EraseRequest) -> MessageResponse:
    """Erase a thread with its forks, labels and precedents. A verifiable marker remains."""
    app = context.app
    checkpointer = app.agent.graph.checkpointer if app.agent else None
    audit.erase(
        app.store,
        body.thread,
        by=context.username,
        reason=body.reason,
        checkpointer=None if isinstance(checkpointer, bool) else checkpointer,
    )
    if app.chat_runner:
        app.chat_runner.discard_progress(body.thread)
    return MessageResponse(says="Erased.")
