"""Closes calls that a user's graph abandoned, by a jump, an edit of its state or a new input."""

import logging

from sayso.agent._compat import GraphTask
from sayso.gate._execution.unclaimed import withdraw_unclaimed_call
from sayso.gate._reviews.outcomes import PROCESS_STOPPED_REASON, open_unknown_outcome_review
from sayso.gate._storage.calls import CallRow, get_call, list_open_calls
from sayso.gate._storage.event_log import ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.store import Store
from sayso.gate.calls import UNCLAIMED_STATES
from sayso.gate.running_call import is_inside_tool

log = logging.getLogger("sayso")


def close_orphaned_calls(store: Store, task: GraphTask) -> None:
    """Close the open calls in `task.thread` that were created before `task.step_started_at`.

    The graph will not return to them, so an approval would be accepted and never acted on.
    """
    # A sub-agent runs beside the other calls of the agent that called it.
    if is_inside_tool():
        return
    with store.read() as db:
        open_calls = list_open_calls(db, task.thread)
    for call in open_calls:
        if call.state != "unknown" and call.at < task.step_started_at:
            with begin_thread_transaction(store, task.thread) as transaction:
                _withdraw_call_or_mark_unknown(transaction, get_call(transaction.db, call.id))


def _withdraw_call_or_mark_unknown(transaction: ThreadTransaction, call: CallRow) -> None:
    db = transaction.db
    if call.state == "started" and not transaction.store.leases.is_live(db, call.lease):
        open_unknown_outcome_review(transaction, call, PROCESS_STOPPED_REASON)
    elif call.state in UNCLAIMED_STATES:
        log.warning("Thread %r abandoned its open call of %s", call.thread, call.tool)
        withdraw_unclaimed_call(transaction, call, "the thread went on without this call")
