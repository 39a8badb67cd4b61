"""The gate's blocking operations, for adapters that run on an event loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio

from sayso.gate import (
    AlreadyDecided,
    CallFailed,
    CallNotCleared,
    CallStatus,
    Decision,
    Gate,
    NotPermitted,
    OutcomeUnknown,
    ReviewService,
    ToolAborted,
    run_in_thread,
)

# A waiting thread cannot be cancelled, so it returns at this interval.
_WAIT_INTERVAL_SECONDS = 1.0
_CANCEL_TIMEOUT_SECONDS = 5.0


async def wait_for_decision(gate: Gate, call: CallStatus, timeout: float) -> CallStatus:
    """Return the status of `call` once no review is pending, or after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while call.review_id is not None:
        interval = min(deadline - time.monotonic(), _WAIT_INTERVAL_SECONDS)
        call = await run_in_thread(gate.wait_for_decision, call.id, interval)
        if time.monotonic() >= deadline:
            break
    return call


async def execute_call(
    gate: Gate, call: CallStatus, run_tool: Callable[[dict[str, Any]], Awaitable[Any]]
) -> CallStatus:
    """Await `run_tool(args)` at most once if `call` is cleared, and return the call's status.

    Cancelling the caller cancels `run_tool`. An idempotent call is then cleared again, and the
    outcome of any other is unknown.
    """
    loop, caller_cancelled, finished = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    is_idempotent = False

    async def run_until_cancelled(**args: Any) -> Any:
        tool_task = asyncio.ensure_future(run_tool(args))
        caller_task = asyncio.create_task(caller_cancelled.wait())
        try:
            await asyncio.wait([tool_task, caller_task], return_when=asyncio.FIRST_COMPLETED)
            tool_task.cancel()
            return await tool_task
        except asyncio.CancelledError:
            error = OutcomeUnknown("it was cancelled before its result")
            if is_idempotent:
                raise ToolAborted from error
            raise error from None
        finally:
            caller_task.cancel()

    def execute_blocking() -> CallStatus:
        nonlocal is_idempotent
        try:
            is_idempotent = gate.config.policy.get_tool_policy(call.tool).idempotent
            with suppress(CallFailed, CallNotCleared):
                gate.execute_call(call.id, run_until_cancelled)
            return gate.get_call(call.id)
        finally:
            loop.call_soon_threadsafe(finished.set)

    if call.stage != "act":
        return call

    try:
        return await run_in_thread(execute_blocking)
    except asyncio.CancelledError:
        caller_cancelled.set()
        # The outcome is stored only if the loop runs until the tool has stopped.
        with anyio.move_on_after(_CANCEL_TIMEOUT_SECONDS, shield=True):
            await finished.wait()
        raise


def submit_user_decision(gate: Gate, call: CallStatus, decision: Decision) -> CallStatus:
    """Record an answer from a host's prompt, and return the status of `call`.

    The answer applies only to an ask with no earlier event. After a decision or an escalation, the
    pending review is not the one that the prompt showed.
    """
    service = ReviewService(gate.queue)
    if call.stage == "ask" and call.review_id and not service.get_detail(call.review_id).trail:
        with suppress(AlreadyDecided, NotPermitted):
            service.decide(call.review_id, replace(decision, route="ask"))
    return gate.get_call(call.id)


def describe_pending_review(call: CallStatus) -> str:
    """Return the text for the model about a `call` that still waits for a review."""
    if call.state == "unknown":
        return f"This call may have taken effect. A person must settle review {call.review_id}."
    return f"Not run yet: this call waits for a person to decide review {call.review_id}."
