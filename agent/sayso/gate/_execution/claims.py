"""Claims a cleared call for execution, after checking that it may still run."""

from dataclasses import dataclass

from sayso.gate._call_status import (
    close_call_with_result,
    flush_and_get_call_status,
    get_call_status,
    make_refusal_record,
    read_arguments_with_defaults,
)
from sayso.gate._reviews.cancellation import cancel_call
from sayso.gate._reviews.current_policy import (
    Requirement,
    get_shortest_expiry_seconds,
    list_applicable_policies,
    reopen_call,
    reopen_call_if_underapproved,
)
from sayso.gate._reviews.granting import reopen_call_if_grant_ended
from sayso.gate._reviews.outcomes import PROCESS_STOPPED_REASON, open_unknown_outcome_review
from sayso.gate._reviews.reservations import reserve_or_stop_call
from sayso.gate._rule_matching import match_stored_call
from sayso.gate._storage.calls import CallRow, get_call, transition_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.reviews import get_review
from sayso.gate._validation.arguments import Arguments, InvalidArguments, ToolInput
from sayso.gate._validation.tool_registry import ToolSnapshot
from sayso.gate.calls import CallStatus
from sayso.gate.records import INVALID_CALL_PREFIX, EffectRecord
from sayso.guard.policy import Policy

MAX_UNATTENDED_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Claim:
    """The right to run `call` once with `input`. `call.attempt` counts this attempt."""

    call: CallRow
    input: ToolInput


def try_claim_call(
    transaction: ThreadTransaction, call_id: str, lease_token: str, snapshot: ToolSnapshot
) -> Claim | CallStatus:
    """Claim a call under `lease_token`, or return its status if it cannot run now.

    The status has the state `started` if another live lease holds the call.
    """
    db = transaction.db
    call = get_call(db, call_id)
    if (status := get_call_status(db, call)).stage != "act":
        return status
    policies = [snapshot.policy]
    if not transaction.is_fork:
        policies = list_applicable_policies(
            transaction.store, db, call.setup, call.tool, snapshot.policy
        )
    if call.state == "started":
        if call.lease != lease_token and transaction.store.leases.is_live(db, call.lease):
            return status
        is_idempotent = snapshot.policy.get_tool_policy(call.tool).idempotent
        if not is_idempotent or call.attempt >= MAX_UNATTENDED_ATTEMPTS or transaction.cancelled_by:
            open_unknown_outcome_review(transaction, call, PROCESS_STOPPED_REASON)
            return flush_and_get_call_status(transaction, call_id)
    elif _close_or_reopen_if_unauthorized(
        transaction, call, policies
    ) or reopen_call_if_grant_ended(transaction, call, policies, snapshot.tools.specs):
        return flush_and_get_call_status(transaction, call_id)
    if (tool_input := _restore_input_or_stop_call(transaction, call, snapshot, policies)) is None:
        return flush_and_get_call_status(transaction, call_id)
    if not reserve_or_stop_call(transaction, call, policies):
        return flush_and_get_call_status(transaction, call_id)
    attempt = call.attempt + 1
    transaction.append(EffectRecord(call=call_id, state="started", attempt=attempt))
    transition_call(db, call_id, "started", attempt=attempt, lease=lease_token)
    return Claim(call._replace(state="started", attempt=attempt, lease=lease_token), tool_input)


def _close_or_reopen_if_unauthorized(
    transaction: ThreadTransaction, call: CallRow, policies: list[Policy]
) -> bool:
    """End or pause `call` if it was cancelled, or its approval is lapsed or insufficient."""
    if transaction.cancelled_by is not None:
        cancel_call(transaction, call, transaction.cancelled_by)
        return True
    if not transaction.thread.has_real_effect(call.tool):
        return False
    if call.review is not None and call.suspension_step is None and not transaction.is_fork:
        review = get_review(transaction.db, call.review)
        seconds = get_shortest_expiry_seconds(policies, review.route)
        if seconds is not None and transaction.now > (review.decided_at or 0) + seconds:
            outcome = "Not run again" if call.attempt else "Not run"
            content = f"{outcome}: its approval lapsed after {seconds:g} s."
            close_call_with_result(transaction, make_refusal_record(call.id, content))
            return True
    # A rerun is bound by its outcome review. A paused tool restarts, so it is checked again.
    if call.attempt > 0 and call.suspension_step is None:
        return False
    return reopen_call_if_underapproved(transaction, call, policies, is_starting=True) is not None


def _restore_input_or_stop_call(
    transaction: ThreadTransaction, call: CallRow, snapshot: ToolSnapshot, policies: list[Policy]
) -> ToolInput | None:
    """Return the input of `call`. If it is now invalid or blocked, end or pause `call` instead."""
    store, db = transaction.store, transaction.db
    arguments = Arguments.from_call_row(call, read_arguments_with_defaults(store, db, call))
    spec = store.get_config(call.setup).tools.get(call.tool)
    try:
        tool_input = snapshot.tools.restore_input(call.tool, arguments, spec)
    except InvalidArguments as error:
        is_new_edit = call.replaced is not None and call.attempt == 0 and not transaction.is_fork
        if call.review and is_new_edit and snapshot.tools.specs.get(call.tool) == spec:
            # The process that stored the edit did not have the tool's types.
            review = get_review(db, call.review)
            why = f"The tool refused the edited arguments: {error}"
            reopen_call(transaction, call, Requirement(review.route, review.approvers, why), None)
            return None
        reason = f"{INVALID_CALL_PREFIX}{error}"
    else:
        rules = match_stored_call(store, db, call, tool_input.full_args, policies, is_starting=True)
        if (rule := next((r for r in rules if r and r.action == "block"), None)) is None:
            return tool_input
        reason = f"Rule: {rule}."
    close_call_with_result(transaction, make_refusal_record(call.id, f"Not run. {reason}"))
    return None
