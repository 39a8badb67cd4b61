"""The search, timeline, fork, diff, policy, replay and verification pages."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError

from sayso.agent.audit import get_inherited_costs
from sayso.gate import NotFound, StoreDamaged
from sayso.gate.records import VerdictRecord
from sayso.guard.errors import InputError, format_validation_error
from sayso.web._api import audit
from sayso.web._api.forks import list_guard_version_ids
from sayso.web._auth.dependencies import RequireAudit, RequireRead
from sayso.web._schemas import StepId
from sayso.web._views.edit_form import format_editable_json
from sayso.web._views.rendering import build_url, render_page

router = APIRouter(prefix="/audit")

_THREADS_PER_PAGE = 50
_STEPS_PER_PAGE = 200


@router.get("", name="search_page")
def render_search_page(
    request: Request,
    context: RequireRead,
    view: Literal["calls", "threads"] = "calls",
    after: str = "",
) -> Response:
    parameters = {name: value.strip() for name, value in request.query_params.items()}
    search = {name: value for name, value in parameters.items() if value and name != "view"}
    if view == "threads":
        person = search.get("person")
        threads = audit.list_threads(context, after or None, _THREADS_PER_PAGE, person)
        has_next = len(threads) == _THREADS_PER_PAGE
        url = has_next and build_url("/audit", view=view, person=person, after=threads[-1].id)
        return render_page(
            "search.html",
            context,
            result=None,
            search={"person": person} if person else {},
            threads=threads,
            next_page_url=url,
        )
    try:
        result = audit.search_calls(context, audit.SearchQuery.model_validate(search))
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
    return render_page(
        "search.html",
        context,
        result=result,
        search=search,
        tools=context.app.list_tool_names(search.get("tool")),
        next_page_url=result.next and build_url("/audit", **search | {"after": result.next}),
    )


@router.get("/thread", name="timeline_page")
def render_timeline_page(context: RequireRead, thread: str, step: StepId = 1) -> Response:
    timeline = audit.get_timeline(context, thread)
    start = (step - 1) // _STEPS_PER_PAGE * _STEPS_PER_PAGE
    end = start + _STEPS_PER_PAGE
    return render_page(
        "timeline.html",
        context,
        timeline=timeline,
        entries=timeline.entries[start:end],
        previous_page_step=start,
        next_page_step=end + 1 if end < len(timeline.entries) else None,
        pending=context.app.queue.pending(thread=thread),
    )


@router.get("/fork", name="fork_page")
def render_fork_page(context: RequireAudit, thread: str, at: StepId) -> Response:
    timeline = audit.get_timeline(context, thread)
    if timeline.problems:
        raise StoreDamaged(f"a fork is not possible: {timeline.problems[0]}")
    entries = timeline.entries
    if at > len(entries) or entries[at - 1].record is None:
        raise NotFound(f'thread "{thread}" has no step {at}')
    step = entries[at - 1]
    call_entries = [entry for entry in entries if step.call and entry.call == step.call]
    verdicts = (e.record for e in call_entries if isinstance(e.record, VerdictRecord))
    return render_page(
        "fork.html",
        context,
        thread=thread,
        step=step,
        args=next((format_editable_json(verdict.args) for verdict in verdicts), None),
        has_review=any(entry.kind == "review" for entry in call_entries),
        result=next((e.text for e in reversed(call_entries) if e.kind == "effect"), ""),
        costs=get_inherited_costs(context.store, thread, at),
        guards=list_guard_version_ids(context.app),
    )


@router.get("/diff", name="diff_page")
def render_diff_page(context: RequireRead, left: str, right: str) -> Response:
    diff = audit.get_diff(context, left, right)
    pending_count = context.app.queue.count(thread=right)
    return render_page("diff.html", context, diff=diff, pending_count=pending_count)


@router.get("/policy", name="policy_page")
def render_policy_page(context: RequireRead, version: str = "") -> Response:
    return render_page("policy.html", context, policy=audit.get_policy(context, version))


@router.get("/replay", name="replay_page")
def render_replay_page(context: RequireAudit, thread: str) -> Response:
    replay = audit.replay_thread(context, thread)
    return render_page("replay.html", context, thread=thread, replay=replay)


@router.get("/verify", name="verify_page")
def render_verify_page(context: RequireAudit, head: str = "") -> Response:
    verification = audit.verify_store(context, head or None)
    return render_page("verify.html", context, head=head, verification=verification)
