"""Calls that a host settled at its own prompt, with no decision that the gate can use."""

from sayso.gate._call_status import (
    close_call_with_result,
    flush_and_get_call_status,
    make_refusal_record,
)
from sayso.gate._execution.results import append_result_and_close_call
from sayso.gate._reviews.lifecycle import close_review
from sayso.gate._reviews.outcomes import open_unknown_outcome_review
from sayso.gate._storage.calls import CallRow, get_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.reviews import get_review
from sayso.gate.calls import UNCLAIMED_STATES, CallStatus
from sayso.gate.records import EffectRecord


def withdraw_unclaimed_call(transaction: ThreadTransaction, call: CallRow, cause: str) -> None:
    """End `call` if it is unclaimed. No person is named, and it is not a label."""
    if call.state not in UNCLAIMED_STATES:
        return
    if call.state == "waiting" and call.review:
        review = get_review(transaction.db, call.review)
        close_review(transaction, review, "withdrawn", None, wake=False)
    outcome = "Not finished" if call.attempt else "Not run"
    close_call_with_result(transaction, make_refusal_record(call.id, f"{outcome}: {cause}."))


def record_unclaimed_run(
    transaction: ThreadTransaction, call_id: str, why: str, result: EffectRecord | None
) -> CallStatus:
    """Open an outcome review of an unclaimed call, and close it at once if `result` is known."""
    call = get_call(transaction.db, call_id)
    if call.state in UNCLAIMED_STATES:
        open_unknown_outcome_review(transaction, call, why)
    if result is not None:
        # The log keeps a late result of an ended call only if it has an attempt number.
        attempt = call.attempt or int(call.answer_step is not None)
        append_result_and_close_call(transaction, call._replace(attempt=attempt), result)
    return flush_and_get_call_status(transaction, call_id)
