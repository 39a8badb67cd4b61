"""Flags: a person's report that a call that ran should not have run."""

import json
import re

from sayso.gate._grants.revocation import revoke_grants_covering_call
from sayso.gate._labels import insert_call_labels
from sayso.gate._rule_matching import match_stored_call
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import (
    begin_thread_transaction,
    read_record,
    read_steps,
)
from sayso.gate._storage.labels import list_active_call_labels
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread
from sayso.gate.errors import AlreadyDecided
from sayso.gate.learning.repository import GuardRepository
from sayso.gate.limits import MAX_REASON_CHARS, validate_name, validate_text
from sayso.gate.records import VerdictRecord
from sayso.guard.errors import InputError

_STARTED_STATES = ("started", "unknown", "done", "failed")


def flag_call(store: Store, call: str, *, by: str, reason: str = "") -> str:
    """Label an executed call as wrong. Similar calls stop acting, unless a rule allows them.

    Each grant that covers the call is revoked.

    Args:
        store: The store that holds the call.
        call: The call's id, or `THREAD:STEP` of its verdict.
        by: The name of the person who flags it.
        reason: Why the call was wrong.

    Returns:
        The call's id.

    Raises:
        NotFound: If there is no such call.
        InputError: If the call has not run, or is in a fork.
        AlreadyDecided: If the call was already flagged.
    """
    by = validate_name("a person's name", by)
    reason = validate_text("a reason", reason, MAX_REASON_CHARS)
    call_id = _resolve_call_id(store, call)
    with store.read() as db:
        thread = get_call(db, call_id).thread
    with begin_thread_transaction(store, thread) as transaction:
        row = get_call(transaction.db, call_id)
        if transaction.is_fork:
            raise InputError(f"call {call_id} is in a fork, and forks give no labels")
        if row.state not in _STARTED_STATES:
            raise InputError(f"call {call_id} has not run, so there is no act to flag")
        for label in list_active_call_labels(transaction.db, call_id):
            if label.source == "flag":
                raise AlreadyDecided(f"call {call_id} was already flagged by {label.by}")
        args = json.loads(row.args)
        insert_call_labels(
            transaction, call_id, args, source="flag", allowed=False, by=by, reason=reason
        )
    revoke_grants_covering_call(store, row, by, f"Call {call_id} was flagged as wrong.")
    return call_id


def describe_flag_effect(store: Store, call_id: str) -> str:
    """Describe whether calls like a flagged one still act under the agent's current policy.

    Args:
        store: The store that holds the call.
        call_id: The id that `flag_call` returned.

    Returns:
        A message for the person who flagged the call.
    """
    with store.read() as db:
        call = get_call(db, call_id)
        agent = get_thread(db, call.thread).agent
        defaults = read_record(db, call.thread, call.step, VerdictRecord).defaults
    policy = GuardRepository(store, agent).get_config().policy
    with store.read() as db:
        (rule,) = match_stored_call(store, db, call, defaults | json.loads(call.args), [policy])
    if rule is not None and rule.action == "allow":
        return (
            f"A rule allows this call of {call.tool}, so calls like it still run alone. "
            "To have them reviewed, change that rule in the policy."
        )
    revocation = f"Grant {call.grant_id} is revoked. " if call.grant_id else ""
    return f"{revocation}Calls like it no longer run alone."


def _resolve_call_id(store: Store, reference: str) -> str:
    """Return the call of the verdict at `THREAD:STEP`, or else `reference` itself."""
    thread, _, step = validate_name("a call's id", reference).rpartition(":")
    if not re.fullmatch("[0-9]{1,9}", step):
        return reference
    with store.read() as db:
        records = [s.record for s in read_steps(db, thread, int(step), int(step), "verdict")]
    return next((r.call for r in records if isinstance(r, VerdictRecord)), reference)
