"""A call whose tool runs outside this process: the caller claims it, and reports its result."""

import secrets

from sayso.gate._call_status import flush_and_get_call_status, get_call_status
from sayso.gate._execution.claims import Claim, try_claim_call
from sayso.gate._execution.results import append_result_and_close_call
from sayso.gate._reviews.outcomes import expire_remote_claims
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import begin_thread_transaction
from sayso.gate._storage.store import Store
from sayso.gate._validation.tool_registry import ToolSnapshot
from sayso.gate.calls import CallStatus
from sayso.gate.errors import AlreadyDecided, CallNotCleared, NotPermitted
from sayso.gate.records import EffectRecord
from sayso.guard.errors import InputError

DEFAULT_CLAIM_SECONDS = 300.0


def claim_remote_call(
    store: Store, snapshot: ToolSnapshot, call_id: str, timeout: float | None
) -> CallStatus:
    """Claim a call under a lease that is never renewed and that outlives this process."""
    if timeout is not None and not timeout > 0:
        raise InputError(f"`timeout` must be positive, not {timeout}")
    expire_remote_claims(store)
    with store.read() as db:
        call = get_call(db, call_id)
    seconds = timeout or snapshot.policy.get_tool_policy(call.tool).timeout_seconds
    token = secrets.token_hex(8)
    with begin_thread_transaction(store, call.thread, allow_forks=False) as transaction:
        claim = try_claim_call(transaction, call_id, token, snapshot)
        if isinstance(claim, Claim):
            store.leases.insert_remote_claim(
                transaction.db, call_id, token, seconds or DEFAULT_CLAIM_SECONDS
            )
            return flush_and_get_call_status(transaction, call_id)
    raise CallNotCleared(claim)


def report_remote_result(store: Store, result: EffectRecord, attempt: int | None) -> CallStatus:
    """Store `result` for `attempt` of its call. The result of an earlier attempt is only logged."""
    with store.read() as db:
        thread = get_call(db, result.call).thread
    with begin_thread_transaction(store, thread, allow_forks=False) as transaction:
        call = get_call(transaction.db, result.call)
        if call.lease is None:
            raise NotPermitted(f"call {call.id} was not claimed, so it has no result to report")
        if attempt is None and call.attempt == 1:
            attempt = 1
        if attempt is None or attempt not in range(1, call.attempt + 1):
            raise InputError(
                f"call {call.id} was claimed {call.attempt} times, so `attempt` must be that of "
                f"the claim, from 1 to {call.attempt}; got {attempt}"
            )
        status = get_call_status(transaction.db, call)
        if status.result is None or status.result.attempt != attempt:
            if attempt == call.attempt:
                store.leases.release(transaction.db, call.lease)
            return append_result_and_close_call(transaction, call._replace(attempt=attempt), result)
        if status.result != result.model_copy(update={"attempt": attempt}):
            raise AlreadyDecided(f"call {call.id} already has another result")
        return status
