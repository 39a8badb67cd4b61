"""Opens, escalates and closes reviews, and queues their webhook notices."""

import math
import secrets
from typing import Literal

from sayso.gate._storage.calls import CallRow, transition_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.notices import OVERDUE_EVENT, delete_overdue_notices, insert_notice
from sayso.gate._storage.reviews import insert_review, update_review
from sayso.gate.records import ReviewRecord
from sayso.gate.review import Review, ReviewKind, ReviewRoute
from sayso.guard.policy import Policy

# How far up the queue a call moves if it is certainly wrong and has the overall `wrong` cost.
PRIORITY_OFFSET_SECONDS = 3600.0


def open_review(
    transaction: ThreadTransaction,
    call: CallRow,
    route: ReviewRoute,
    why: str,
    *,
    kind: ReviewKind = "approval",
    p_allow: float | None = None,
    approvers: int = 1,
    first_approver: str | None = None,
    event: Literal["opened", "reopened"] = "opened",
) -> Review:
    """Pause `call` until a person decides it."""
    policy = transaction.store.get_config(call.setup).policy
    expected_cost = policy.get_costs(call.tool).compute_expected_cost(
        "act", 0.5 if p_allow is None else p_allow
    )
    review = Review(
        id=secrets.token_hex(6),
        thread=call.thread,
        call=call.id,
        kind=kind,
        tool=call.tool,
        args_json=call.args,
        route=route,
        p_allow=p_allow,
        why=why.replace("\0", ""),
        status="pending",
        setup=call.setup,
        owner=transaction.thread.owner,
        forked=transaction.is_fork,
        opened_at=transaction.now,
        due_at=None if transaction.is_fork else _compute_deadline(policy, route, transaction.now),
        rank=transaction.now - PRIORITY_OFFSET_SECONDS * expected_cost / policy.costs.wrong,
        approvers=approvers,
        first_approver=first_approver,
        source=transaction.thread.source,
    )
    insert_review(transaction.db, review)
    record = ReviewRecord(call=call.id, review=review.id, event=event, route=route, why=why)
    if event == "reopened" or (kind == "outcome" and approvers > 1):
        record = record.model_copy(update={"approvers": approvers, "approved_by": first_approver})
    transaction.append(record)
    if kind == "outcome":
        transition_call(transaction.db, call.id, "unknown", review=review.id)
    else:
        transition_call(transaction.db, call.id, "waiting", review=review.id)
    _queue_notice_and_reminder(transaction, review, "review.opened")
    return review


def make_escalation_record(review: Review, why: str, by: str | None = None) -> ReviewRecord:
    return ReviewRecord(
        call=review.call, review=review.id, event="passed_up", route="escalate", why=why, by=by
    )


def escalate_review(transaction: ThreadTransaction, review: Review, record: ReviewRecord) -> Review:
    """Turn an ask into an escalation, whose timeout starts now or when the ask expired."""
    policy = transaction.store.get_config(review.setup).policy
    start = min(transaction.now, review.due_at or math.inf)
    escalation = update_review(
        transaction.db,
        review,
        route="escalate",
        escalated_at=start,
        due_at=None if transaction.is_fork else _compute_deadline(policy, "escalate", start),
        assignee=None,
        claimed_until=None,
    )
    transaction.append(record)
    if start == transaction.now:
        _delete_reminders(transaction, review)
    _queue_notice_and_reminder(transaction, escalation, "review.escalated")
    return escalation


def close_review(
    transaction: ThreadTransaction,
    review: Review,
    status: str,
    by: str | None,
    *,
    wake: bool = True,
) -> Review:
    """Give `review` its final `status`. With `wake`, mark its thread runnable."""
    if status != "expire":
        _delete_reminders(transaction, review)
    if wake:
        transaction.mark_runnable()
    return update_review(
        transaction.db, review, status=status, decided_by=by, decided_at=transaction.now
    )


def get_expiry_seconds(policy: Policy, route: ReviewRoute) -> float | None:
    return policy.expiry.ask_seconds if route == "ask" else policy.expiry.escalate_seconds


def _compute_deadline(policy: Policy, route: ReviewRoute, start: float) -> float | None:
    seconds = get_expiry_seconds(policy, route)
    return None if seconds is None else start + seconds


def _queue_notice_and_reminder(transaction: ThreadTransaction, review: Review, event: str) -> None:
    """Queue a notice of `event`, and a reminder for when `review` is overdue."""
    config = transaction.store.get_config(review.setup)
    if config.overdue_seconds is not None and not transaction.is_fork:
        overdue_at = min(transaction.now + config.overdue_seconds, review.due_at or math.inf)
        insert_notice(transaction.db, config.agent, review.id, event, transaction.now)
        insert_notice(transaction.db, config.agent, review.id, OVERDUE_EVENT, overdue_at)


def _delete_reminders(transaction: ThreadTransaction, review: Review) -> None:
    if transaction.store.get_config(review.setup).overdue_seconds is not None:
        delete_overdue_notices(transaction.db, review.id)
