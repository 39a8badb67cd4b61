"""Runs a cleared call in this process: claims it, runs its tool and stores the result."""

import math
import time
from concurrent.futures import wait
from contextlib import ExitStack

from sayso.gate._async_bridge import raise_if_run_cancelled
from sayso.gate._execution.claims import Claim, try_claim_call
from sayso.gate._execution.results import (
    make_error_result,
    store_result_with_retries,
    store_timeout_outcome,
    store_unknown_outcome,
)
from sayso.gate._execution.suspension import list_suspensions, store_suspension
from sayso.gate._storage.event_log import begin_thread_transaction
from sayso.gate._storage.leases import get_thread_lease_name
from sayso.gate._storage.store import Store
from sayso.gate._validation.tool_registry import ToolSnapshot
from sayso.gate.calls import CallStatus
from sayso.gate.errors import OutcomeUnknown
from sayso.gate.running_call import RUNNING_CALL, RunningCall, RunTool, ToolAborted, ToolSuspended
from sayso.guard._daemon import start_daemon_thread

_POLL_SECONDS = 0.05


def execute_at_most_once(
    store: Store,
    snapshot: ToolSnapshot,
    thread: str,
    call_id: str,
    run_tool: RunTool,
    *,
    allow_forks: bool,
) -> CallStatus:
    """Run a call if it is cleared. If another process is running it, wait for that to end."""
    with ExitStack() as stack:
        lease = store.leases.get_held_lease(get_thread_lease_name(thread)) or stack.enter_context(
            store.leases.acquire(f"call {call_id}", timeout=math.inf)
        )
        while True:
            lease.renew_if_expired_or_raise()
            raise_if_run_cancelled()
            with begin_thread_transaction(store, thread, allow_forks=allow_forks) as transaction:
                claim = try_claim_call(transaction, call_id, lease.token, snapshot)
            if isinstance(claim, Claim):
                break
            if claim.state != "started":
                return claim
            time.sleep(_POLL_SECONDS)
        tool_policy = snapshot.policy.get_tool_policy(claim.call.tool)
        if (seconds := tool_policy.timeout_seconds) is None:
            return _run_tool_and_store_outcome(store, claim, run_tool)
        future = start_daemon_thread(lambda: _run_tool_and_store_outcome(store, claim, run_tool))
        if wait([future], seconds).done:
            return future.result()
        return store_timeout_outcome(
            store, claim.call, seconds, is_idempotent=tool_policy.idempotent
        )


def _run_tool_and_store_outcome(store: Store, claim: Claim, run_tool: RunTool) -> CallStatus:
    call, suspensions = claim.call, []
    if call.attempt > 1:
        with store.read() as db:
            suspensions = list_suspensions(db, call)
    running = RunningCall(call.id, call.thread, call.tool, call.attempt, claim.input, suspensions)
    try:
        with RUNNING_CALL.set(running):
            result = run_tool(running)
    except ToolSuspended as suspended:
        return store_suspension(store, call, suspended.suspension)
    except ToolAborted as aborted:
        store_suspension(store, call, None)
        raise aborted.__cause__ or aborted from None
    except OutcomeUnknown as error:
        return store_unknown_outcome(store, call, str(error))
    except Exception as error:
        result = make_error_result(call.id, error)
    return store_result_with_retries(store, call, result)
