"""Converts between LangChain's messages and the gate's records."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from sayso.agent._messages.replies import NOTES_KEY, get_notes
from sayso.gate._digests import compute_reply_call_ids
from sayso.gate._execution.results import make_content_result
from sayso.gate._serialization import replace_surrogates, to_jsonable
from sayso.gate.records import Conversation, EffectRecord, MessageRecord, ProposedCall
from sayso.guard._message_formats import convert_from_langchain


def to_conversation(messages: Sequence[BaseMessage]) -> Conversation[BaseMessage]:
    return Conversation(messages, to_message_record)


def list_reply_call_ids(thread: str, messages: Sequence[BaseMessage]) -> list[str]:
    """Return the gate's id for each call of the last of `messages`."""
    return compute_reply_call_ids(thread, to_message_record(messages[-1]), len(messages))


def to_effect_record(call_id: str, message: ToolMessage) -> EffectRecord:
    is_error = message.status == "error"
    return make_content_result(
        call_id, message.content, is_error=is_error, artifact=message.artifact
    )


def to_message_record(message: BaseMessage) -> MessageRecord:
    converted = convert_from_langchain(message)
    content = message.content
    return MessageRecord(
        role=converted.role,
        text=replace_surrogates(converted.text),
        id=message.id,
        calls=tuple(ProposedCall(id=c.id, tool=c.tool, args=dict(c.args)) for c in converted.calls),
        call_id=converted.call_id,
        blocks=None if isinstance(content, str) else to_jsonable(content),
        error=getattr(message, "status", None) == "error",
        notes=dict(get_notes(message)),
    )


def to_langchain_message(record: MessageRecord) -> BaseMessage:
    """Invert `to_message_record`."""
    content = record.text if record.blocks is None else record.blocks
    fields: dict[str, Any] = {"id": record.id}
    if record.notes:
        fields["response_metadata"] = {NOTES_KEY: record.notes}
    if record.role == "assistant":
        calls = [{"id": c.id, "name": c.tool, "args": c.args} for c in record.calls]
        return AIMessage(content, tool_calls=calls, **fields)
    if record.role == "tool":
        status = "error" if record.error else "success"
        return ToolMessage(content, tool_call_id=record.call_id, status=status, **fields)
    return (HumanMessage if record.role == "user" else SystemMessage)(content, **fields)
