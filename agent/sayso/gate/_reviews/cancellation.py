"""Cancels calls that are not claimed yet, one at a time or for a whole turn."""

from collections.abc import Sequence

from sayso.gate._call_status import close_call_with_result, make_refusal_record
from sayso.gate._reviews.current_policy import get_newest_reviewer_list, list_applicable_policies
from sayso.gate._reviews.lifecycle import close_review
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import CallRow, list_open_calls
from sayso.gate._storage.event_log import ThreadTransaction, read_steps
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.store import Store
from sayso.gate._usernames import is_same_user
from sayso.gate.calls import UNCLAIMED_STATES
from sayso.gate.config import AgentConfig
from sayso.gate.errors import AlreadyDecided, NotPermitted
from sayso.gate.records import MessageRecord


def cancel_call(transaction: ThreadTransaction, call: CallRow, by: str, reason: str = "") -> None:
    """End an unclaimed `call` without running it. A cancellation is not a label."""
    if call.state == "waiting" and call.review:
        review = get_review(transaction.db, call.review)
        close_review(transaction, review, "cancelled", by, wake=False)
    outcome = "Not finished, and may have taken effect" if call.attempt else "Not run"
    content = f"{outcome}: a person cancelled this call." + (f" Reason: {reason}" if reason else "")
    close_call_with_result(
        transaction, make_refusal_record(call.id, content).model_copy(update={"cancelled_by": by})
    )


def cancel_turn(transaction: ThreadTransaction, by: str) -> None:
    """Cancel every unclaimed call, and mark the thread cancelled until its next user message."""
    transaction.set_cancelled_by(by)
    for call in list_open_calls(transaction.db, transaction.thread.id):
        if call.state in UNCLAIMED_STATES:
            cancel_call(transaction, call, by)


def authorize_and_cancel_turn(transaction: ThreadTransaction, by: str, config: AgentConfig) -> None:
    """Cancel the thread's turn unless it has ended. Raises `NotPermitted` if `by` may not."""
    db, thread = transaction.db, transaction.thread
    open_calls = list_open_calls(db, thread.id)
    reviewers = get_newest_reviewer_list(
        list_applicable_policies(transaction.store, db, config.version)
    )
    approvers = [name for call in open_calls for name in _list_approvers(db, call)]
    if thread.owner is not None and not _is_user_listed(by, (thread.owner, *reviewers, *approvers)):
        raise NotPermitted(
            f'{by} cannot cancel thread "{thread.id}": only its owner, a listed reviewer or the '
            "approver of an open call can"
        )
    match [step.record for step in read_steps(db, thread.id, thread.length)]:
        case [MessageRecord(role="assistant", calls=())] if not (open_calls or thread.wake_at):
            return
    cancel_turn(transaction, by)


def check_may_cancel_call(
    store: Store, db: Connection, call: CallRow, owner: str | None, by: str
) -> None:
    """Raise `AlreadyDecided` or `NotPermitted` unless `by` can cancel `call` now."""
    if call.state not in UNCLAIMED_STATES:
        progress = "has already started" if call.state in ("started", "unknown") else "has ended"
        raise AlreadyDecided(f"call {call.id} {progress}, so it cannot be cancelled")
    reviewers = get_newest_reviewer_list(list_applicable_policies(store, db, call.setup, call.tool))
    if owner is not None and not _is_user_listed(
        by, (owner, *reviewers, *_list_approvers(db, call))
    ):
        raise NotPermitted(
            f"{by} cannot cancel call {call.id}: only its approver, the thread's owner or a listed "
            "reviewer can"
        )


def _list_approvers(db: Connection, call: CallRow) -> tuple[str | None, ...]:
    if call.review is None:
        return ()
    review = get_review(db, call.review)
    return review.first_approver, review.decided_by


def _is_user_listed(name: str, names: Sequence[str | None]) -> bool:
    return any(is_same_user(name, other) for other in names)
