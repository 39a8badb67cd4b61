"""Sanitizes the model's replies, builds tool messages, and prepares the model's input."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from sayso.agent._messages.completion import STREAMED_ARGUMENTS, Completion, classify_completion
from sayso.agent._messages.custom_calls import convert_custom_call_and_result
from sayso.gate import limits
from sayso.gate._call_status import format_result_for_model
from sayso.gate._serialization import to_json
from sayso.gate._validation.arguments import (
    InvalidArguments,
    check_argument_values,
    format_discarded_arguments,
)
from sayso.gate.calls import CallStatus
from sayso.guard.escaping import escape_control_characters

NOTES_KEY = "sayso"
CANCELLED_REPLY = "Stopped: the turn was cancelled."


class CompletionNote(TypedDict):
    status: Literal["complete", "unknown", "suspended", "incomplete"]
    cause: str


class MessageNotes(TypedDict, total=False):
    """What sayso stores in a message's `response_metadata`, which providers do not receive.

    Attributes:
        completion: On a reply that is not known to be complete: its `Completion`.
        invalid: On a reply: the error of each invalid call, by the model's call id.
        discarded: On a reply: the start of each such call's arguments, for masking its secrets.
        place: On a reply in a user's graph: a digest of its position, the source of its call ids.
        graph: On the same: a digest of the graph's namespace.
        model: On a reply under middleware: the name of the model that wrote it.
        system: On the same: the id of its system prompt.
        stopped: On a reply that sayso wrote to end the turn.
        exhausted: On such a reply in a fork whose recording has no more replies.
        call: On a tool message: the gate's id for the call.
        state: On a tool message: the state of the call's result.
        edited: On a tool message: the arguments that ran, if a person edited them.
        unasked: On a tool message: the call was refused with no person involved.
    """

    completion: CompletionNote
    invalid: dict[str, str]
    discarded: dict[str, str]
    place: str
    graph: str
    model: str
    system: str
    stopped: bool
    exhausted: bool
    call: str
    state: str
    edited: dict[str, Any]
    unasked: bool


def get_notes(message: BaseMessage) -> MessageNotes:
    notes: MessageNotes = message.response_metadata.get(NOTES_KEY, {})
    return notes


def add_notes[M: BaseMessage](message: M, notes: MessageNotes) -> M:
    """Return a copy of `message` with `notes` merged into its notes."""
    metadata = message.response_metadata | {NOTES_KEY: get_notes(message) | notes}
    return message.model_copy(update={"response_metadata": metadata})


def get_completion(message: BaseMessage) -> Completion:
    """Return the completion status that `sanitize_ai_message` noted on a reply."""
    note = get_notes(message).get("completion")
    return Completion(**note) if note else Completion("complete")


def is_truncated_text_reply(message: BaseMessage) -> bool:
    """Return whether `message` is a truncated reply with no calls."""
    if not isinstance(message, AIMessage) or message.tool_calls:
        return False
    return get_completion(message).is_truncated


def sanitize_ai_message(
    reply: AIMessage, earlier: Sequence[BaseMessage], *, stop_reason_optional: bool = False
) -> AIMessage:
    """Give the reply and its calls distinct ids, and empty the calls that cannot be trusted.

    A call that did not parse, exceeds a limit or was truncated keeps no arguments, and its error is
    noted. It still gets a tool message, and the provider never receives invalid JSON.
    """
    completion = classify_completion(reply, stop_reason_optional=stop_reason_optional)
    proposed_calls: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    calls: dict[str, ToolCall] = {}
    invalid: dict[str, str] = {}
    discarded: dict[str, str] = {}
    for index, call in enumerate(proposed_calls):
        call_id = (
            call["id"] if call["id"] and call["id"] not in calls else f"call_{uuid4().hex[:24]}"
        )
        try:
            if len(proposed_calls) > limits.MAX_CALLS_PER_MESSAGE:
                raise InvalidArguments(
                    f"more than {limits.MAX_CALLS_PER_MESSAGE} calls in one reply"
                )
            if completion.is_truncated:
                raise InvalidArguments(
                    f"the reply was cut short ({completion.cause}), so the call may be incomplete"
                )
            if index >= len(reply.tool_calls):
                raise InvalidArguments("the arguments are not a JSON object")
            check_argument_values(call["args"])
        except InvalidArguments as error:
            invalid[call_id] = str(error)
            discarded[call_id] = format_discarded_arguments(call["args"])
        name = escape_control_characters(call["name"] or "unnamed", exempt="")[
            : limits.MAX_NAME_CHARS
        ]
        args = {} if call_id in invalid else call["args"]
        calls[call_id] = {**call, "type": "tool_call", "id": call_id, "name": name, "args": args}
        calls[call_id].pop("error", None)  # type: ignore[typeddict-item]
    update: dict[str, Any] = {"tool_calls": list(calls.values()), "invalid_tool_calls": []}
    if not reply.id or any(message.id == reply.id for message in earlier):
        update["id"] = str(uuid4())
    notes = get_notes(reply).copy()
    if completion.status != "complete":
        notes["completion"] = {"status": completion.status, "cause": completion.cause}
    if invalid:
        notes["invalid"], notes["discarded"] = invalid, discarded
        update["additional_kwargs"] = _omit_key(reply.additional_kwargs, "tool_calls")
        if isinstance(reply.content, list):
            update["content"] = [b for b in reply.content if _get_block_call_id(b) not in invalid]
    metadata = _omit_key(reply.response_metadata, STREAMED_ARGUMENTS)
    update["response_metadata"] = metadata | ({NOTES_KEY: notes} if notes else {})
    return reply.model_copy(update=update)


def build_tool_message(call: ToolCall, status: CallStatus) -> ToolMessage:
    """Return the tool message for a call that has ended."""
    result = status.result
    assert result is not None
    content: Any = format_result_for_model(status)
    notes: MessageNotes = {"call": status.id, "state": result.state}
    if status.is_edited:
        notes["edited"] = status.args
    if status.is_auto_refused:
        notes["unasked"] = True
    return ToolMessage(
        content,
        id=f"answer-{status.id}",
        name=call["name"],
        tool_call_id=call["id"],
        status="error" if result.error else "success",
        artifact=result.artifact,
        response_metadata={NOTES_KEY: notes},
    )


def find_unanswered_reply_index(messages: Sequence[BaseMessage]) -> int | None:
    """Return the index of the last reply, if it has a call that has no tool message yet."""
    answered_ids = set()
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        if isinstance(message, ToolMessage):
            answered_ids.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            return index if any(c["id"] not in answered_ids for c in message.tool_calls) else None
    return None


def apply_edits_and_order_results(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return `messages` with edits applied to calls, and results directly after their reply."""
    prompt: list[BaseMessage] = []
    reply_index = result_index = -1
    for message in messages:
        if message.type == "tool" and reply_index >= 0:
            if "edited" in get_notes(message):
                prompt[reply_index] = _apply_edit(prompt[reply_index], message)
            prompt[reply_index], result = convert_custom_call_and_result(
                prompt[reply_index], message
            )
            prompt.insert(result_index, result)
            result_index += 1
        else:
            prompt.append(message)
            if message.type == "ai":
                reply_index, result_index = len(prompt) - 1, len(prompt)
    return prompt


def get_current_turn(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Return the user's last message and all later ones."""
    for index in range(len(messages) - 1, -1, -1):
        if isinstance(messages[index], HumanMessage):
            return messages[index:]
    return messages


def _apply_edit(reply: Any, result: Any) -> BaseMessage:
    """Return `reply` with the edited arguments that the tool message `result` notes."""
    args, call_id = get_notes(result)["edited"], result.tool_call_id
    update: dict[str, Any] = {
        "tool_calls": [c | {"args": args} if c["id"] == call_id else c for c in reply.tool_calls],
        "additional_kwargs": _omit_key(reply.additional_kwargs, "tool_calls"),
    }
    if isinstance(reply.content, list):
        # Providers repeat a call among the content blocks, each under its own key.
        values_by_key = {"input": args, "args": args, "arguments": to_json(args)}
        update["content"] = [
            block | {k: v for k, v in values_by_key.items() if k in block}
            if _get_block_call_id(block) == call_id
            else block
            for block in reply.content
        ]
    edited: BaseMessage = reply.model_copy(update=update)
    return edited


def _get_block_call_id(block: Any) -> Any:
    return block.get("call_id", block.get("id")) if isinstance(block, dict) else None


def _omit_key(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return {k: v for k, v in mapping.items() if k != key}
