"""Tells the gate how a host ended a call, and what a person answered at the host's prompt."""

from contextlib import suppress

from sayso.adapters.hooks._entries import Outcome
from sayso.gate import (
    AlreadyDecided,
    CallNotCleared,
    CallStatus,
    Decision,
    Gate,
    NotPermitted,
    ToolError,
    flag_call,
)
from sayso.gate.limits import MAX_REASON_CHARS
from sayso.gate.records import Action

_UNAPPROVED_RUN = "The host ran this call, but no valid approval by a person was recorded."


def record_outcome(gate: Gate, call: CallStatus, outcome: Outcome, user: str) -> None:
    """Record `outcome` of `call`. Only `outcome.answer` becomes a label, by `user`."""
    reason = outcome.reason[:MAX_REASON_CHARS]
    if outcome.answer is not None and call.state == "waiting" and call.review_id:
        action: Action = "approve" if outcome.answer else "reject"
        with suppress(AlreadyDecided, NotPermitted):
            gate.queue.decide(call.review_id, Decision(action, user, reason, route="ask"))
        call = gate.get_call(call.id)
    if call.state == "cleared" and outcome.status != "denied" and not call.is_edited:
        with suppress(CallNotCleared):
            call = gate.claim_call(call.id)
    if call.attempt:
        _report_claimed_call(gate, call, outcome)
        if outcome.answer is False:
            # The host has rules of its own, so it can ask about a call that the gate let act.
            with suppress(AlreadyDecided):
                flag_call(gate.store, call.id, by=user, reason=reason)
    elif outcome.status == "denied":
        gate.withdraw_call(call.id, "the host denied the call")
    else:
        gate.report_unclaimed_run(call.id, _UNAPPROVED_RUN, outcome.text)
    gate.schedule_background_tasks()


def _report_claimed_call(gate: Gate, call: CallStatus, outcome: Outcome) -> None:
    error: Exception | None = None
    if outcome.status == "denied":
        error = ToolError(f"Not run: the host denied the call. {outcome.text}")
    elif outcome.status == "interrupted":
        error = InterruptedError(outcome.text)
    elif outcome.status == "error" and call.tool != "Bash":
        # A command's exit status is a result. Failing tests, for example, are run again.
        error = RuntimeError(outcome.text)
    if call.result is None:
        gate.report_result(call.id, outcome.text, error=error, attempt=call.attempt)
