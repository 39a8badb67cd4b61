"""Opens a review for a call that may or may not have taken effect."""

from sayso.gate._reviews.current_policy import list_applicable_policies
from sayso.gate._reviews.lifecycle import close_review, open_review
from sayso.gate._reviews.reservations import reserve_unconditionally
from sayso.gate._storage.calls import CallRow, get_call
from sayso.gate._storage.event_log import ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.reviews import get_review, list_thread_reviews
from sayso.gate._storage.store import Store
from sayso.gate.records import EffectRecord

PROCESS_STOPPED_REASON = (
    "Outcome unknown: the call started, but its process stopped before the result was kept."
)
_CLAIM_EXPIRED_REASON = "Outcome unknown: the call was claimed, but no result was reported in time."


def open_unknown_outcome_review(transaction: ThreadTransaction, call: CallRow, why: str) -> None:
    """Open an outcome review of `call`, which supersedes its pending review if it has one.

    A rerun needs as many approvers as any earlier review of the call did.
    """
    transaction.append(
        EffectRecord(call=call.id, state="unknown", attempt=call.attempt, content=why)
    )
    policies = list_applicable_policies(transaction.store, transaction.db, call.setup, call.tool)
    reserve_unconditionally(transaction, call, policies)
    if call.state == "waiting" and call.review:
        pending = get_review(transaction.db, call.review)
        close_review(transaction, pending, "superseded", None, wake=False)
    reviews = list_thread_reviews(transaction.db, call.thread)
    approvers = max((review.approvers for review in reviews if review.call == call.id), default=1)
    open_review(transaction, call, "escalate", why, kind="outcome", approvers=approvers)


def expire_remote_claims(store: Store) -> bool:
    """Mark as unknown each call whose claim expired unreported. Return whether there was any."""
    with store.read() as db:
        claims = store.leases.list_expired_claims(db)
        threads = {call_id: get_call(db, call_id).thread for call_id, _ in claims}
    for call_id, token in claims:
        with begin_thread_transaction(store, threads[call_id]) as transaction:
            call = get_call(transaction.db, call_id)
            if (call.state, call.lease) == ("started", token):
                open_unknown_outcome_review(transaction, call, _CLAIM_EXPIRED_REASON)
            store.leases.release(transaction.db, token)
    return bool(claims)
