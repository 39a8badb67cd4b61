"""The queue page: the list of pending reviews, and the selected review."""

from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from sayso.gate import CallProgress, NotFound
from sayso.web._api.reviews import ReviewQuery, list_reviews
from sayso.web._auth.dependencies import RequestContext, RequireSignIn
from sayso.web._limits import MAX_BULK_REVIEWS
from sayso.web._middleware.concurrency_limit import CONCURRENCY_LIMIT
from sayso.web._views.rendering import render_page
from sayso.web._views.review_card import build_review_card

router = APIRouter(dependencies=[CONCURRENCY_LIMIT])


@router.get("/", name="home")
def redirect_to_start_page(context: RequireSignIn) -> Response:
    starts_in_chat = context.principal.role == "user" and context.app.agent is not None
    return RedirectResponse("/chat" if starts_in_chat else "/queue", 303)


@router.get("/queue", name="queue_page")
def render_queue_page(
    context: RequireSignIn,
    route: Literal["", "ask", "escalate"] = "",
    tool: str = "",
    thread: str = "",
    assignee: str = "",
    after: str = "",
    review: str = "",
    watch: str = "",
) -> Response:
    """`watch` lists the reviews that the browser has selected or approved, with commas."""
    query = {"route": route, "tool": tool, "thread": thread, "assignee": assignee, "after": after}
    filters = {name: value for name, value in query.items() if value}
    page, card = list_reviews(context, ReviewQuery.model_validate(filters)), None
    if selected_id := review or next((view.id for view in page.reviews), None):
        with suppress(NotFound):
            card = build_review_card(context, selected_id)
    return render_page(
        "queue.html",
        context,
        page=page,
        filters=filters,
        card=card,
        unfiltered_total=context.reviews.list_pending(limit=1).total if filters else page.total,
        watched=_get_progress_by_review(context, watch.split(",")[: 2 * MAX_BULK_REVIEWS]),
        max_selection_size=MAX_BULK_REVIEWS,
        requested_review_id=review,
        tools=context.app.list_tool_names(tool),
    )


def _get_progress_by_review(
    context: RequestContext, review_ids: list[str]
) -> dict[str, CallProgress]:
    progress_by_review = {}
    for review_id in filter(None, review_ids):
        try:
            progress_by_review[review_id] = context.reviews.get_progress(review_id)
        except NotFound:
            progress_by_review[review_id] = CallProgress(is_pending=False, has_ended=True)
    return progress_by_review
