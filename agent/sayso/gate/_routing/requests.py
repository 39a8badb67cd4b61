"""Builds the conversation of a call that a caller submits directly, with no framework."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from sayso.gate import limits
from sayso.gate._serialization import compute_digest, replace_surrogates, to_jsonable
from sayso.gate._storage.calls import get_call
from sayso.gate._storage.event_log import read_record
from sayso.gate._storage.store import Store
from sayso.gate._validation.arguments import (
    InvalidArguments,
    convert_arguments_to_json,
    format_discarded_arguments,
)
from sayso.gate.records import MessageRecord, ProposedCall, VerdictRecord
from sayso.guard._message_formats import convert_from_langchain
from sayso.guard._message_formats.log_entries import parse_log_entry
from sayso.guard.conversation import Message
from sayso.guard.errors import InputError


def build_request_records(
    call_id: str, tool: str, args: Any, history: Iterable[Any]
) -> list[MessageRecord]:
    """Return `history`, ending in an assistant message that proposes only this call."""
    messages = _parse_history(history)
    text = messages.pop()[0].text if messages and messages[-1][0].role == "assistant" else ""
    try:
        call, notes = ProposedCall(id=call_id, tool=tool, args=convert_arguments_to_json(args)), {}
    except InvalidArguments as error:
        call = ProposedCall(id=call_id, tool=tool, args={})
        notes = {
            "invalid": {call_id: str(error)},
            "discarded": {call_id: format_discarded_arguments(args)},
        }
    reply = MessageRecord(
        role="assistant", text=replace_surrogates(text), calls=(call,), notes=notes
    )
    return [*_build_records(messages), reply]


def build_history_records(history: Iterable[Any]) -> list[MessageRecord]:
    """Return `history`, with the message ids that `build_request_records` gives it."""
    return _build_records(_parse_history(history))


def check_idempotent_request_matches(store: Store, key: str, reply: MessageRecord) -> None:
    """Raise `InputError` unless the call in `reply` was first checked with the same request."""
    with store.read() as db:
        call = get_call(db, reply.calls[0].id)
        verdict = read_record(db, call.thread, call.step, VerdictRecord)
        stored = read_record(db, call.thread, verdict.context[-1][1], MessageRecord)
    digests = {compute_digest(r.calls[0].tool, r.calls[0].args, r.notes) for r in (reply, stored)}
    if len(digests) > 1:
        raise InputError(
            f'idempotency_key "{key}" was already used in thread "{call.thread}", for call '
            f"{call.id} with another tool or other arguments"
        )


def _parse_history(history: Iterable[Any]) -> list[tuple[Message, object]]:
    """Return each message with the `id` of its entry, which is None if that has none."""
    if isinstance(history, str | Mapping) or not isinstance(history, Iterable):
        raise InputError(f"`messages` must be a list of messages, not {type(history).__name__}")
    messages: list[tuple[Message, object]] = []
    for index, entry in enumerate(history):
        if index >= limits.MAX_THREAD_MESSAGES:
            raise InputError(f"`messages` has more than {limits.MAX_THREAD_MESSAGES:,} entries")
        entry_id = entry.get("id") if isinstance(entry, Mapping) else getattr(entry, "id", None)
        try:
            messages += [(message, entry_id) for message in _parse_entry(entry)]
        except InputError as error:
            raise InputError(f"messages[{index}]: {error}") from None
    return messages


def _build_records(messages: list[tuple[Message, object]]) -> list[MessageRecord]:
    counts = Counter[str]()
    return [_build_record_with_derived_id(*message, counts) for message in messages]


def _parse_entry(entry: Any) -> list[Message]:
    if isinstance(entry, Message):
        return [entry]
    if hasattr(entry, "response_metadata"):
        return [convert_from_langchain(entry)]
    return parse_log_entry(entry)


def _build_record_with_derived_id(
    message: Message, entry_id: object, counts: Counter[str]
) -> MessageRecord:
    """Derive an id from the content and from `counts`, the equal messages that came before.

    It does not depend on the message's index, so trimming the history does not start a turn.
    """
    calls = tuple(
        ProposedCall(id=call.id, tool=call.tool, args=to_jsonable(call.args))
        for call in message.calls
    )
    call_ids = [message.call_id, *(call.id for call in calls)]
    digest = compute_digest(str(entry_id), message.role, message.text, call_ids)[:20]
    counts[digest] += 1
    return MessageRecord(
        role=message.role,
        text=replace_surrogates(message.text),
        id=f"{digest}-{counts[digest]}",
        calls=calls,
        call_id=message.call_id,
    )
