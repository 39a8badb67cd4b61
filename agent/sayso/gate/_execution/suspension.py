"""Stores the pause of a tool that asks a question, or that waits for its sub-agent's review."""

from sayso.gate import limits
from sayso.gate._call_status import flush_and_get_call_status
from sayso.gate._reviews.cancellation import cancel_call
from sayso.gate._reviews.lifecycle import open_review
from sayso.gate._serialization import replace_surrogates, to_json
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import CallRow, get_call, transition_call
from sayso.gate._storage.event_log import begin_thread_transaction, read_steps
from sayso.gate._storage.store import Store
from sayso.gate.calls import CallStatus
from sayso.gate.records import DecisionRecord, EffectRecord, Suspension
from sayso.gate.running_call import PastSuspension


def store_suspension(store: Store, claimed: CallRow, suspension: Suspension | None) -> CallStatus:
    """Record that the attempt in `claimed` paused, and open a review if it asked a question."""
    with begin_thread_transaction(store, claimed.thread) as transaction:
        db = transaction.db
        call = get_call(db, claimed.id)
        # After a timeout, a person already decides what happens to the call.
        if (call.state, call.attempt) == ("started", claimed.attempt):
            step = transaction.append(
                EffectRecord(
                    call=call.id, state="paused", attempt=call.attempt, suspension=suspension
                )
            )
            transition_call(db, call.id, "cleared", suspension_step=step)
            if suspension is not None and not suspension.reviews:
                question = suspension.question
                text = (
                    replace_surrogates(question) if isinstance(question, str) else to_json(question)
                )
                open_review(
                    transaction, call, "ask", text[: limits.MAX_REASON_CHARS], kind="question"
                )
            if transaction.cancelled_by is not None:
                cancel_call(transaction, get_call(db, call.id), transaction.cancelled_by)
        return flush_and_get_call_status(transaction, call.id)


def list_suspensions(db: Connection, call: CallRow) -> list[PastSuspension]:
    """Return each earlier pause of `call`, oldest first."""
    history: list[PastSuspension] = []
    for step in read_steps(db, call.thread, call.step):
        match step.record:
            case EffectRecord(state="paused") as effect if effect.call == call.id:
                history.append(PastSuspension(effect.suspension))
            case DecisionRecord(action="respond") as decision if decision.call == call.id:
                answer = decision.reason if decision.answer is None else decision.answer
                history[-1] = PastSuspension(history[-1].suspension, answer)
    return history
