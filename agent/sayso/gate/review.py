"""A review, which is a paused call, and a person's decision on it."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sayso.gate._digests import compute_call_digest
from sayso.gate.config import AgentConfig
from sayso.gate.records import Action, MessageRecord, Remember
from sayso.guard.verdict import Verdict

ReviewKind = Literal["approval", "outcome", "question"]
ReviewRoute = Literal["ask", "escalate"]

ACTIONS: dict[ReviewKind, tuple[Action, ...]] = {
    "approval": ("approve", "edit", "reject", "respond"),
    "outcome": ("done", "rerun", "reject"),
    "question": ("respond", "reject"),
}
STATUS_DESCRIPTIONS = {
    "approve": "approved",
    "edit": "edited",
    "reject": "rejected",
    "respond": "answered",
    "done": "marked done",
    "rerun": "cleared to run again",
    "expire": "rejected, when nobody answered in time",
    "withdrawn": "withdrawn, when its thread went on without the call",
    "cancelled": "cancelled",
    "superseded": "replaced by a review of its outcome, when the store was restored",
    "finished": "closed, when its tool finished",
}


def describe_review_status(status: str, kind: str) -> str:
    """Describe the action that closed a review. Rejecting an unknown outcome undoes nothing."""
    description = STATUS_DESCRIPTIONS[status]
    return description.replace("rejected", "left unknown") if kind == "outcome" else description


class Review(NamedTuple):
    """A paused call. Times are seconds since the epoch.

    Attributes:
        kind: `approval` for a call that has not run, `outcome` for one that may have run, and
            `question` for one whose tool asked the question in `why`.
        status: `pending`, or else a key of `STATUS_DESCRIPTIONS`.
        setup: The version of the `AgentConfig` of the call's verdict.
        rank: The sort key of the queue; lower comes first.
        approvers: The number of distinct people who must approve.
        source: The integration that submitted the call, such as `langgraph` or `http`.
    """

    id: str
    thread: str
    call: str
    kind: ReviewKind
    tool: str
    args_json: str
    route: ReviewRoute
    p_allow: float | None
    why: str
    status: str
    setup: str
    owner: str | None
    forked: bool
    opened_at: float
    due_at: float | None
    rank: float
    assignee: str | None = None
    claimed_until: float | None = None
    approvers: int = 1
    first_approver: str | None = None
    decided_by: str | None = None
    decided_at: float | None = None
    escalated_at: float | None = None
    source: str | None = None

    @property
    def args(self) -> dict[str, Any]:
        """The validated arguments, after any edit."""
        args: dict[str, Any] = json.loads(self.args_json)
        return args

    @property
    def digest(self) -> str:
        """The digest of `tool` and `args`. Pass it with a decision to bind the decision to them."""
        return compute_call_digest(self.tool, self.args)

    def get_claimant(self, now: float) -> str | None:
        """Return who holds an unexpired claim on the review at time `now`."""
        return self.assignee if (self.claimed_until or 0) > now else None

    def __repr__(self) -> str:
        return (
            f"Review(id={self.id!r}, thread={self.thread!r}, kind={self.kind!r}, "
            f"tool={self.tool!r}, route={self.route!r}, p_allow={self.p_allow}, "
            f"status={self.status!r})"
        )


@dataclass(frozen=True, slots=True)
class ReviewDetail:
    """A review with the context that a decision needs.

    Attributes:
        messages: The conversation on which the verdict was given.
        proposed: The arguments of the verdict, which differ from the review's after an edit.
    """

    review: Review
    verdict: Verdict
    setup: AgentConfig
    messages: list[MessageRecord]
    proposed: dict[str, Any]

    @property
    def request(self) -> str:
        """The text of the last user message."""
        return next((m.text for m in reversed(self.messages) if m.role == "user"), "")


@dataclass(frozen=True, slots=True)
class Decision:
    """A person's decision on a review.

    Attributes:
        action: One of `ACTIONS` for the review's kind.
        by: The person's name.
        args: For `edit`, the arguments that replace all of the call's.
        digest: If given, the decision is refused unless it equals `Review.digest`.
        answer: For `respond` to a tool's question, the value that the tool receives. By default
            the tool receives `reason`.
        remember: For `approve` or `edit`, creates a grant for this `thread`, for `always` (all
            threads of `by`) or for `everyone`. A call that a rule decides gets no grant.
        scope: Whether the grant covers the `exact` call, or the review's `wide` scope.
        remember_seconds: The grant's lifetime. By default it lasts until it is revoked.
        route: If given, the decision is refused unless the review still has this route.
    """

    action: Action
    by: str
    reason: str = ""
    args: Any = None
    digest: str | None = None
    answer: Any = None
    remember: Remember | None = None
    scope: Literal["exact", "wide"] = "exact"
    remember_seconds: float | None = None
    route: ReviewRoute | None = None
