"""Builds and stores the result of a claimed call."""

import time
from typing import Any

from sayso.gate import limits
from sayso.gate._call_status import (
    close_call_with_result,
    flush_and_get_call_status,
    get_call_status,
)
from sayso.gate._reviews.lifecycle import close_review
from sayso.gate._reviews.outcomes import open_unknown_outcome_review
from sayso.gate._serialization import replace_surrogates, to_json, to_jsonable
from sayso.gate._storage.calls import CallRow, get_call
from sayso.gate._storage.event_log import ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.reviews import get_review
from sayso.gate._storage.store import Store
from sayso.gate.calls import CallStatus
from sayso.gate.errors import StoreError, ToolError
from sayso.gate.records import EffectRecord
from sayso.guard._message_formats import extract_text

RESULT_WRITE_TIMEOUT_SECONDS = 60.0
_VALUE_KEY = "return_value"


def make_content_result(
    call_id: str, content: str | list[Any], *, is_error: bool = False, artifact: Any = None
) -> EffectRecord:
    """Return the result of a tool that returned `content`, as text or as content blocks."""
    content = (
        _truncate_text(content)
        if isinstance(content, str)
        else _reduce_oversized_blocks_to_text(content)
    )
    return EffectRecord(
        call=call_id, state="done", content=content, error=is_error, artifact=to_jsonable(artifact)
    )


def make_value_result(call_id: str, value: Any) -> EffectRecord:
    """Return the result of a plain function that returned `value`."""
    if isinstance(value, str):
        return make_content_result(call_id, value)
    text = to_json(value := to_jsonable(value))
    artifact = {_VALUE_KEY: value} if len(text) <= limits.MAX_RESULT_CHARS else None
    return make_content_result(call_id, text, artifact=artifact)


def get_result_value(result: EffectRecord) -> Any:
    """Invert `make_value_result`."""
    has_value = isinstance(result.artifact, dict) and _VALUE_KEY in result.artifact
    return result.artifact[_VALUE_KEY] if has_value else result.content


def make_error_result(call_id: str, error: Exception) -> EffectRecord:
    """Return the result of a tool that raised `error`."""
    if isinstance(error, ToolError):
        return make_content_result(call_id, str(error), is_error=True)
    content = f"The tool failed, and may have taken effect. {type(error).__name__}: {error}"
    return EffectRecord(call=call_id, state="failed", content=_truncate_text(content), error=True)


def store_result_with_retries(store: Store, claimed: CallRow, result: EffectRecord) -> CallStatus:
    """Store `result` for the attempt in `claimed`, retrying while the store is unavailable."""
    deadline = time.monotonic() + RESULT_WRITE_TIMEOUT_SECONDS
    while True:
        try:
            with begin_thread_transaction(store, claimed.thread) as transaction:
                return append_result_and_close_call(transaction, claimed, result)
        except StoreError:
            # `result` is only in memory, so it must outlast a restart of the database.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def append_result_and_close_call(
    transaction: ThreadTransaction, claimed: CallRow, result: EffectRecord
) -> CallStatus:
    """End the call with `result`. If it has ended or restarted since, only log `result`."""
    result = result.model_copy(update={"call": claimed.id, "attempt": claimed.attempt})
    call = get_call(transaction.db, claimed.id)
    if call.answer_step is not None or call.attempt != claimed.attempt:
        transaction.append(result)
        return get_call_status(transaction.db, call)
    if call.state == "unknown" and call.review:
        close_review(transaction, get_review(transaction.db, call.review), "finished", None)
    close_call_with_result(transaction, result)
    return get_call_status(transaction.db, call, result)


def store_timeout_outcome(
    store: Store, claimed: CallRow, seconds: float, *, is_idempotent: bool
) -> CallStatus:
    """Fail an idempotent call that timed out, or else mark its outcome unknown."""
    cause = f"its tool gave no result in {seconds:g} s"
    if not is_idempotent:
        return store_unknown_outcome(store, claimed, cause)
    content = f"The call timed out: {cause}."
    failure = EffectRecord(call=claimed.id, state="failed", content=content, error=True)
    with begin_thread_transaction(store, claimed.thread) as transaction:
        return append_result_and_close_call(transaction, claimed, failure)


def store_unknown_outcome(store: Store, claimed: CallRow, cause: str) -> CallStatus:
    """Open an outcome review, unless the attempt in `claimed` has already ended."""
    with begin_thread_transaction(store, claimed.thread) as transaction:
        call = get_call(transaction.db, claimed.id)
        if (call.state, call.attempt) == ("started", claimed.attempt):
            why = f"Outcome unknown: the call started, but {cause}."
            open_unknown_outcome_review(transaction, call, why)
        return flush_and_get_call_status(transaction, claimed.id)


def _reduce_oversized_blocks_to_text(content: list[Any]) -> str | list[Any]:
    """A block cannot be truncated, so past `MAX_RESULT_CHARS` only the text is kept."""
    blocks: list[Any] = to_jsonable(content)
    if (size := len(to_json(blocks))) <= limits.MAX_RESULT_CHARS:
        return blocks
    notice = f"[Only text is kept: the result had {size:,} characters.]"
    return _truncate_text(f"{notice}\n{extract_text(blocks)}")


def _truncate_text(text: str) -> str:
    if len(text) > limits.MAX_RESULT_CHARS:
        text = f"{text[: limits.MAX_RESULT_CHARS]}\n[Cut: the result had {len(text):,} characters.]"
    return replace_surrogates(text)
