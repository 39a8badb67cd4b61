"""Derives the rows of the calls and reviews tables from a thread's records.

This is independent of the gate's own updates, so that `verify` can compare the two.
"""

from dataclasses import dataclass
from typing import NamedTuple

from sayso.audit._thread_log import CallHistory, ThreadLog
from sayso.gate._digests import compute_call_digest
from sayso.gate._serialization import to_json
from sayso.gate._storage.calls import CallRow
from sayso.gate.calls import FINAL_STATES, TRANSITIONS, CallState
from sayso.gate.errors import ThreadDamaged
from sayso.gate.records import DecisionRecord, EffectRecord, ReviewRecord, Step
from sayso.gate.review import Review, ReviewKind, ReviewRoute
from sayso.guard.policy.costs import Route


@dataclass
class ProjectedCall:
    """The columns of a `CallRow` that the records determine."""

    thread: str
    step: int
    at: float
    setup: str
    tool: str
    args: str
    digest: str
    route: Route
    p_allow: float | None
    guard: str | None
    state: CallState
    replaced: str | None = None
    review: str | None = None
    attempt: int = 0
    answer_step: int | None = None
    grant_id: str | None = None

    def apply_to(self, row: CallRow) -> CallRow:
        return row._replace(**vars(self))

    def transition_to(self, state: CallState, step: Step) -> None:
        if state not in TRANSITIONS[self.state]:
            cause = f"a call cannot change from state {self.state} to {state}"
            raise ThreadDamaged(step.thread, step.id, cause)
        self.state = state


@dataclass
class ProjectedReview:
    """The columns of a `Review` that the log determines. `approvers` is None if it does not."""

    thread: str
    call: str
    kind: ReviewKind
    tool: str
    args_json: str
    route: ReviewRoute
    p_allow: float | None
    why: str
    setup: str
    owner: str | None
    forked: bool
    source: str | None
    approvers: int | None
    status: str = "pending"
    first_approver: str | None = None
    decided_by: str | None = None

    def apply_to(self, row: Review) -> Review:
        approvers = row.approvers if self.approvers is None else self.approvers
        return row._replace(**vars(self))._replace(approvers=approvers)


class ProjectedRows(NamedTuple):
    """The projected rows of one thread, by id."""

    calls: dict[str, ProjectedCall]
    reviews: dict[str, ProjectedReview]


def project_rows(log: ThreadLog) -> ProjectedRows:
    """Raises `ThreadDamaged` if the records of a call contradict `TRANSITIONS` or its review."""
    projection = ProjectedRows(calls={}, reviews={})
    for call_id, history in log.calls.items():
        call = projection.calls[call_id] = _project_verdict(log, history)
        review: ProjectedReview | None = None
        has_question = False
        for step in history.events:
            match step.record:
                case EffectRecord() as effect:
                    _apply_effect(call, review, step, effect)
                    has_question = effect.suspension is not None
                case ReviewRecord(event="opened" | "reopened") as record:
                    review = _project_review(log, history, call, review, record)
                    if has_question and record.event == "opened":
                        review.kind, review.p_allow = "question", None
                        review.approvers, review.first_approver = 1, None
                    if call.state != "unknown":
                        call.transition_to("waiting", step)
                    call.review, projection.reviews[record.review] = record.review, review
                case ReviewRecord() as record if review and record.review == call.review:
                    _apply_review_change(review, record)
                case DecisionRecord() as decision if review and decision.review == call.review:
                    _apply_decision(call, review, step, decision)
                case _:
                    cause = "the record's review id does not match the call's current review"
                    raise ThreadDamaged(step.thread, step.id, cause)
    return projection


def _project_verdict(log: ThreadLog, history: CallHistory) -> ProjectedCall:
    record, verdict = history.record, history.record.verdict
    if record.source not in (None, log.thread.source):
        raise ThreadDamaged(log.thread.id, history.step, "its source is not that of its thread")
    return ProjectedCall(
        thread=log.thread.id,
        step=history.step,
        at=log.steps[history.step - 1].at,
        setup=record.setup,
        tool=record.tool,
        args=to_json(record.args),
        digest=compute_call_digest(record.tool, record.args),
        route=verdict.route,
        p_allow=verdict.p_allow,
        guard=verdict.guard,
        grant_id=verdict.grant if verdict.route == "act" else None,
        state="cleared" if verdict.route == "act" else "waiting",
    )


def _project_review(
    log: ThreadLog,
    history: CallHistory,
    call: ProjectedCall,
    previous: ProjectedReview | None,
    record: ReviewRecord,
) -> ProjectedReview:
    is_outcome = call.state == "unknown"
    review = ProjectedReview(
        thread=call.thread,
        call=record.call,
        kind="outcome" if is_outcome else "approval",
        tool=call.tool,
        args_json=call.args,
        route=record.route,
        p_allow=None if is_outcome or previous else call.p_allow,
        why=record.why.replace("\0", ""),
        setup=call.setup,
        owner=log.thread.owner,
        forked=log.thread.parent is not None,
        source=log.thread.source,
        approvers=history.record.verdict.approvers,
    )
    if record.approvers is not None:
        review.p_allow = None
        review.approvers, review.first_approver = record.approvers, record.approved_by
    elif previous and not is_outcome:
        review.first_approver = previous.decided_by if previous.route == "escalate" else None
        # An edit can match a rule that requires a second approver, which no record shows.
        if review.approvers == 1:
            review.approvers = None
    return review


def _apply_review_change(review: ProjectedReview, record: ReviewRecord) -> None:
    review.route = record.route
    if record.event == "tightened":
        review.why = record.why
        review.approvers, review.first_approver = record.approvers, record.approved_by


def _apply_decision(
    call: ProjectedCall, review: ProjectedReview, step: Step, decision: DecisionRecord
) -> None:
    if decision.args is not None:
        call.replaced = call.replaced or call.digest
        call.args = review.args_json = to_json(decision.args)
        call.digest = compute_call_digest(call.tool, decision.args)
    elif not decision.final:
        review.first_approver = decision.by
        return
    review.status, review.decided_by = decision.action, decision.by
    if decision.action in ("approve", "edit", "rerun") or review.kind == "question":
        call.transition_to("cleared", step)


def _apply_effect(
    call: ProjectedCall, review: ProjectedReview | None, step: Step, effect: EffectRecord
) -> None:
    call.transition_to("cleared" if effect.state == "paused" else effect.state, step)
    call.attempt = max(call.attempt, effect.attempt)
    if is_final := effect.state in FINAL_STATES:
        call.answer_step = step.id
    if review is None or review.status != "pending":
        return
    if is_final and effect.cancelled_by is not None:
        review.status, review.decided_by = "cancelled", effect.cancelled_by
    elif is_final:
        review.status = "finished" if review.kind == "outcome" else "withdrawn"
    elif effect.state == "unknown":
        review.status = "superseded"
