"""Reads a call's status and arguments, and ends a call."""

import json
from typing import Any

from sayso.gate._serialization import to_json
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import CallRow, get_call, transition_call
from sayso.gate._storage.event_log import ThreadTransaction, read_record
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.store import Store
from sayso.gate._storage.usage import delete_call_entries
from sayso.gate._validation.arguments import get_argument_defaults
from sayso.gate.calls import CallStage, CallStatus
from sayso.gate.records import EffectRecord, VerdictRecord
from sayso.guard._masking.mask import EDIT_NOTICE


def make_refusal_record(call_id: str, content: str) -> EffectRecord:
    return EffectRecord(call=call_id, state="refused", content=content, error=True)


def close_call_with_result(transaction: ThreadTransaction, result: EffectRecord) -> None:
    """End a call in the final state of `result`."""
    assert result.state != "paused"
    if _had_no_effect(transaction.db, result):
        delete_call_entries(transaction.db, result.call, "limit", "fingerprint")
    step = transaction.append(result)
    transition_call(transaction.db, result.call, result.state, answer_step=step)


def _had_no_effect(db: Connection, result: EffectRecord) -> bool:
    """Return whether the call never started, or its only attempt reported an error."""
    if result.state == "refused":
        call = get_call(db, result.call)
        return call.attempt == 0 and call.state != "unknown"
    return result.state == "done" and result.error and result.attempt == 1


def get_call_status(
    db: Connection, call: CallRow, result: EffectRecord | None = None
) -> CallStatus:
    """Return the status of `call`. Pass its `result` if that was stored after `call` was read."""
    stage: CallStage = "act"
    review_id = None
    if result is None and call.answer_step is not None:
        result = read_record(db, call.thread, call.answer_step, EffectRecord)
    if result is not None:
        stage = "answered"
    elif call.state != "started":
        is_cleared = call.state == "cleared"
        awaited = list_awaited_review_ids(db, call) if is_cleared else filter(None, [call.review])
        reviews = [get_review(db, review) for review in awaited]
        # A paused tool restarts as soon as any one review of its sub-agent closes.
        if reviews and (not is_cleared or all(review.status == "pending" for review in reviews)):
            stage, review_id = reviews[0].route, reviews[0].id
    return CallStatus(
        id=call.id,
        thread=call.thread,
        tool=call.tool,
        args_json=call.args,
        route=call.route,
        p_allow=call.p_allow,
        state=call.state if result is None or result.state == "paused" else result.state,
        stage=stage,
        review_id=review_id,
        last_review_id=call.review,
        attempt=call.attempt,
        result=result,
        is_edited=call.replaced is not None,
    )


def flush_and_get_call_status(transaction: ThreadTransaction, call_id: str) -> CallStatus:
    """Return the status of a call that `transaction` has changed."""
    transaction.flush()
    return get_call_status(transaction.db, get_call(transaction.db, call_id))


def format_edit_notice(call: CallStatus) -> str:
    """Return the text that tells the model the edited arguments of `call`, before its result."""
    return f"{EDIT_NOTICE}{to_json(call.args)}. Result:\n"


def read_arguments_with_defaults(store: Store, db: Connection, call: CallRow) -> dict[str, Any]:
    """Return the arguments that rules match against: those that will run, plus defaults."""
    record = read_record(db, call.thread, call.step, VerdictRecord)
    if call.replaced is None:
        return record.args | record.defaults
    defaults = get_argument_defaults(store.get_config(call.setup).tools[call.tool])
    arguments: dict[str, Any] = defaults | json.loads(call.args)
    return arguments


def format_result_for_model(call: CallStatus) -> str | list[Any] | None:
    """Return what the model receives for `call`: its result, after a notice of any edit."""
    if call.result is None:
        return None
    content = call.result.content
    if not call.is_edited:
        return content
    notice = format_edit_notice(call)
    if isinstance(content, str):
        return notice + content
    return [{"type": "text", "text": notice}, *content]


def list_awaited_review_ids(db: Connection, call: CallRow) -> tuple[str, ...]:
    """Return the reviews of a sub-agent's calls on which the tool of `call` last paused."""
    if call.suspension_step is None:
        return ()
    suspension = read_record(db, call.thread, call.suspension_step, EffectRecord).suspension
    return suspension.reviews if suspension else ()
