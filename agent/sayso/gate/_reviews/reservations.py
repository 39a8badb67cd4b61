"""Checks the limits again, and reserves their amounts, when a call is approved or claimed."""

from collections.abc import Sequence

from sayso.gate._call_status import (
    close_call_with_result,
    make_refusal_record,
    read_arguments_with_defaults,
)
from sayso.gate._reviews.current_policy import Requirement, reopen_call
from sayso.gate._storage.calls import CallRow
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.usage import (
    StoredLedger,
    delete_call_entries,
    delete_reserved_entries,
    get_limit_entry_times,
    insert_entries,
    lock_keys,
)
from sayso.gate.errors import NotPermitted
from sayso.gate.review import Review
from sayso.guard._usage.charges import (
    Charge,
    Violation,
    build_limit_entries,
    get_route_strictness,
    list_charges,
    list_violations,
)
from sayso.guard._usage.fingerprints import compute_fingerprints
from sayso.guard._usage.ledger import Entry
from sayso.guard.policy import Policy


def reserve_or_stop_call(
    transaction: ThreadTransaction,
    call: CallRow,
    policies: Sequence[Policy],
    *,
    is_new_edit: bool = False,
) -> bool:
    """Reserve the amounts of a cleared `call`, and return True. If it may not run, stop it.

    It may exceed a limit only if its approver was told so. Otherwise its review reopens, or it is
    refused. With `is_new_edit`, a limit that blocks raises `NotPermitted` instead.
    """
    if call.attempt > 0:
        reserve_unconditionally(transaction, call, policies)
        return True
    if not (charges := _list_call_charges(transaction, call, policies)):
        return True
    db, now = transaction.db, transaction.now
    lock_keys(db, (key for charge in charges for key in charge.keys))
    entry_times = get_limit_entry_times(db, call.id)
    delete_call_entries(db, call.id, "limit")
    unreserved = [c for c in charges if not _is_reserved(c, entry_times, now)]
    totals = [charge.measure_total(StoredLedger(db), now) for charge in unreserved]
    violations = list_violations(unreserved, totals)
    review = get_review(db, call.review) if call.review else None
    if all(_is_approved(violation, entry_times, review) for violation in violations):
        insert_entries(db, build_limit_entries(charges, call.id, call.thread, now))
        return True
    route, why = violations[0].route, " ".join(violation.why for violation in violations)
    if route == "block":
        if is_new_edit:
            raise NotPermitted(f"the edited call is blocked. {why}")
        close_call_with_result(transaction, make_refusal_record(call.id, f"Not run. {why}"))
        return False
    exceeded = [violation.charge for violation in violations]
    insert_entries(db, build_limit_entries(exceeded, call.id, call.thread, now), is_pending=True)
    route = "escalate" if review and review.route == "escalate" else route
    reopen_call(transaction, call, Requirement(route, review.approvers if review else 1, why), None)
    return False


def reserve_unconditionally(
    transaction: ThreadTransaction, call: CallRow, policies: Sequence[Policy]
) -> None:
    """Count `call`, which may already have taken effect, once towards each limit, as of now."""
    if charges := _list_call_charges(transaction, call, policies):
        delete_call_entries(transaction.db, call.id, "limit")
        entries = build_limit_entries(charges, call.id, call.thread, transaction.now)
        insert_entries(transaction.db, entries)


def reset_edited_call_usage(transaction: ThreadTransaction, call: CallRow) -> None:
    """Release what `call` reserved, and make later calls compare with its edited arguments."""
    db, thread = transaction.db, transaction.thread
    if thread.has_real_effect(call.tool):
        args = read_arguments_with_defaults(transaction.store, db, call)
        keys = set(compute_fingerprints(thread.agent, call.tool, args))
        delete_call_entries(db, call.id, "fingerprint")
        delete_reserved_entries(db, call.id)
        insert_entries(
            db, (Entry(k, "fingerprint", call.id, thread.id, transaction.now) for k in keys)
        )


def _list_call_charges(
    transaction: ThreadTransaction, call: CallRow, policies: Sequence[Policy]
) -> list[Charge]:
    limits = dict.fromkeys(
        limit for policy in policies for limit in policy.limits if limit.applies_to_tool(call.tool)
    )
    thread = transaction.thread
    if not limits or not thread.has_real_effect(call.tool):
        return []
    transaction.flush()
    args = read_arguments_with_defaults(transaction.store, transaction.db, call)
    return list_charges(limits, thread.agent, thread.id, thread.user, call.tool, args)


def _is_reserved(charge: Charge, entry_times: dict[str, float | None], now: float) -> bool:
    """A reservation that is older than the window is in no total, so it does not count."""
    times = (entry_times.get(key) for key in charge.keys)
    return all(at is not None and at > charge.get_window_start(now) for at in times)


def _is_approved(
    violation: Violation, entry_times: dict[str, float | None], review: Review | None
) -> bool:
    was_reported = all(
        key in entry_times and entry_times[key] is None for key in violation.charge.keys
    )
    return (
        was_reported
        and review is not None
        and get_route_strictness(review.route) >= get_route_strictness(violation.route)
    )
