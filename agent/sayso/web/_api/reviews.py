"""The review queue. The author of a decision is always the authenticated user."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from fastapi import Query
from pydantic import Field, model_validator

from sayso.gate import Decision, Grant, ReviewDetailView, ReviewPage, ReviewView
from sayso.gate.grant_views import describe_remembered_approval
from sayso.gate.records import Remember
from sayso.gate.review import ReviewRoute, describe_review_status
from sayso.web import _limits
from sayso.web._api.routing import create_api_router
from sayso.web._auth.dependencies import RequireDecide, RequireSignIn
from sayso.web._middleware.concurrency_limit import CONCURRENCY_LIMIT
from sayso.web._schemas import ApiModel, MessageResponse, PageSize, ReasonRequest

router = create_api_router("reviews", CONCURRENCY_LIMIT)


class ReviewQuery(ApiModel):
    route: ReviewRoute | None = None
    tool: str | None = None
    thread: str | None = None
    assignee: str | None = None
    source: str | None = None
    after: str | None = Field(default=None, description="The `next` of the previous page.")
    limit: PageSize = 25


class DecisionRequest(ReasonRequest):
    """`done` and `rerun` resolve an unknown outcome. An edit's `args` replace all the arguments.

    `respond` gives a tool's question the JSON value `answer`, or else the text `reason`.
    With `remember`, an approval or an edit also gives a grant, as `grant_offer` describes.
    """

    action: Literal["approve", "edit", "reject", "respond", "done", "rerun"]
    digest: str = Field(description="The `digest` of the review that the user saw.")
    args: dict[str, Any] | None = None
    answer: Any = None
    remember: Remember | None = None
    scope: Literal["exact", "wide"] = "exact"
    remember_seconds: float | None = Field(default=None, strict=True)

    @model_validator(mode="after")
    def _validate_args_match_action(self) -> Self:
        if (self.action == "edit") != (self.args is not None):
            raise ValueError('args is required if action is "edit", and forbidden otherwise')
        return self


class ReviewReference(ApiModel):
    id: str
    digest: str


class BulkDecisionRequest(ReasonRequest):
    action: Literal["approve", "reject"]
    reviews: list[ReviewReference] = Field(min_length=1, max_length=_limits.MAX_BULK_REVIEWS)


class ReviewResponse(MessageResponse):
    """The review after the change, or the new review if an edit needs a reviewer."""

    review: ReviewView


class DecisionResponse(ReviewResponse):
    """`grant` is the grant that a decision with `remember` created."""

    grant: Grant | None


class BulkDecisionResponse(MessageResponse):
    """The decided reviews, and the error message for each other review, by id."""

    decided: list[ReviewView]
    refused: dict[str, str]


@router.get("/reviews")
def list_reviews(context: RequireSignIn, query: Annotated[ReviewQuery, Query()]) -> ReviewPage:
    """List pending reviews, by expected cost and age. The user role gets only its own."""
    if context.app.agent is None:
        context.app.queue.expire()
    return context.reviews.list_pending(**query.model_dump())


@router.get("/reviews/{review}")
def get_review(context: RequireSignIn, review: str) -> ReviewDetailView:
    return context.get_review_detail(review)


@router.post("/reviews/{review}/decision", name="decide")
def decide_review(context: RequireDecide, review: str, body: DecisionRequest) -> DecisionResponse:
    """Record a decision and return immediately. The thread resumes in the background."""
    view = context.reviews.decide(review, Decision(by=context.username, **dict(body)))
    context.app.wake_worker()
    if view.status != "pending":
        message = f"{view.tool} {describe_review_status(view.status, view.kind)}."
    elif view.first_approver:
        message = f"Recorded. {view.tool} now needs a second approver."
    else:
        message = f"Recorded. {view.tool} now needs another review: {view.why}"
    grant = context.grants.find_review_grant(view) if body.remember else None
    if body.remember:
        message += f" {describe_remembered_approval(grant)}"
    return DecisionResponse(review=view, grant=grant, says=message)


@router.post("/decisions", name="decide_several")
def decide_reviews(context: RequireDecide, body: BulkDecisionRequest) -> BulkDecisionResponse:
    """Decide each review separately, so that one error blocks no other."""
    service = context.reviews
    decisions = {
        review.id: Decision(body.action, context.username, body.reason, digest=review.digest)
        for review in body.reviews
    }
    result = service.apply_to_each(
        decisions, lambda review_id: service.decide(review_id, decisions[review_id])
    )
    context.app.wake_worker()
    counts = Counter(
        "recorded, and still waiting for another approval"
        if review.status == "pending"
        else describe_review_status(review.status, review.kind)
        for review in result.reviews
    )
    sentences = [f"{count} {description}." for description, count in counts.items()]
    if errors := list(result.errors.values()):
        sentences.append(f"{len(errors)} not decided: {'; '.join(errors[:3])}.")
    message = " ".join(sentences)
    return BulkDecisionResponse(decided=result.reviews, refused=result.errors, says=message)


@router.post("/reviews/{review}/claim", name="claim")
def claim_review(context: RequireDecide, review: str) -> ReviewResponse:
    """Reserve a review until the claim is released or expires."""
    view = context.reviews.claim(review, by=context.username)
    return ReviewResponse(review=view, says="Claimed.")


@router.post("/reviews/{review}/release", name="release")
def release_review(context: RequireDecide, review: str) -> ReviewResponse:
    view = context.reviews.release(review, by=context.username)
    return ReviewResponse(review=view, says="Released.")


@router.post("/reviews/{review}/pass-up", name="pass_up")
def escalate_review(context: RequireDecide, review: str, body: ReasonRequest) -> ReviewResponse:
    """Escalate an ask to the reviewers."""
    view = context.reviews.pass_up(review, by=context.username, reason=body.reason)
    context.app.wake_worker()
    return ReviewResponse(review=view, says="Passed up to the reviewers.")


@router.post("/reviews/{review}/cancel")
def cancel_call(context: RequireDecide, review: str, body: ReasonRequest) -> ReviewResponse:
    """Cancel the review's call, pending or approved, unless it has started."""
    view = context.reviews.cancel(review, by=context.username, reason=body.reason)
    context.app.wake_worker()
    return ReviewResponse(review=view, says=f"{view.tool} cancelled.")
