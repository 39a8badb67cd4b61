"""After a restore, each call that might have run since the backup has an unknown outcome.

Those are the calls that were open in the backup, and the later calls of each unfinished turn.
"""

import time

from sayso.gate._reviews.outcomes import open_unknown_outcome_review
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import list_open_calls, list_threads_with_open_calls
from sayso.gate._storage.checkpoints import get_last_input_time
from sayso.gate._storage.event_log import ThreadTransaction, read_steps
from sayso.gate._storage.reviews import list_thread_reviews
from sayso.gate._storage.status import get_store_status, set_store_state
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import find_thread
from sayso.gate.records import ContextRanges, MessageRecord

_RESTORED_REASON = (
    "Outcome unknown: the store was restored from a backup, and this call may have run since."
)


def restore_if_backup(store: Store) -> None:
    """Make a backup the live store. Of several processes that try, one does it."""
    with store.read() as db:
        if get_store_status(db).state != "backup":
            return
    with store.write() as db:
        if get_store_status(db, lock=True).state == "backup":
            _activate_and_mark_calls_unknown(store, db)


def mark_restored(store: Store) -> int:
    """Mark a store as restored from a dump or a snapshot. Call it before any agent starts.

    Each call that may have run after the dump gets an `outcome` review, so none runs twice.

    Args:
        store: The restored store, or a retired one to reactivate.

    Returns:
        The number of `outcome` reviews opened.
    """
    with store.write() as db:
        get_store_status(db, lock=True)
        return _activate_and_mark_calls_unknown(store, db)


def mark_open_calls_unknown(transaction: ThreadTransaction) -> int:
    """Open an outcome review for each call of the thread that could run, and count them."""
    open_calls = list_open_calls(transaction.db, transaction.thread.id)
    runnable_calls = [call for call in open_calls if call.state != "unknown"]
    for call in runnable_calls:
        open_unknown_outcome_review(transaction, call, _RESTORED_REASON)
    transaction.flush()
    return len(runnable_calls)


def is_turn_older_than_restore(
    transaction: ThreadTransaction, context: ContextRanges, parent_call: str | None
) -> bool:
    """Whether the turn that `context` ends in began before the store was last restored.

    `parent_call` is the call whose tool runs this conversation, if it is a sub-agent's.
    """
    db, thread = transaction.db, transaction.thread
    if (restored_at := get_store_status(db).restored_at) is None:
        return False
    # A user message is checkpointed before it is recorded, so prefer the checkpoint's time.
    if (input_time := get_last_input_time(db, thread.id)) is not None:
        return input_time < restored_at
    if parent_call is not None:
        reviews = list_thread_reviews(db, thread.id)
        return any((review.call, review.kind) == (parent_call, "outcome") for review in reviews)
    transaction.flush()
    message_times = [
        step.at
        for first, last in context
        for step in read_steps(db, thread.id, first, last, "message")
        if isinstance(step.record, MessageRecord) and step.record.role == "user"
    ]
    return max(message_times, default=thread.created_at) < restored_at


def _activate_and_mark_calls_unknown(store: Store, db: Connection) -> int:
    store.leases.release_all(db)
    set_store_state(db, "active", copied_to=None, restored_at=time.time())
    threads = (find_thread(db, thread, lock=True) for thread in list_threads_with_open_calls(db))
    return sum(
        mark_open_calls_unknown(ThreadTransaction(store, db, thread))
        for thread in threads
        if thread
    )
