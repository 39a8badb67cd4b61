"""Converts LangChain messages to the guard's `Message`, and `Message` to OpenAI's format."""

from typing import Any, Protocol

from sayso.guard._message_formats.content_blocks import (
    RESULT_TYPE_PATTERN,
    dump_json,
    extract_block_text,
    extract_text,
    parse_block_type_and_fields,
)
from sayso.guard._message_formats.tool_blocks import UNPARSED_KEY, build_call
from sayso.guard.conversation import Call, Message, Role
from sayso.guard.errors import InputError

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}


class LangChainMessage(Protocol):
    """The attributes that all of LangChain's message classes have."""

    @property
    def type(self) -> str: ...

    @property
    def content(self) -> object: ...


def convert_from_langchain(message: LangChainMessage) -> Message:
    """Return `message` as a `Message`, with its invalid calls after the valid ones."""
    role = parse_role(getattr(message, "role", message.type).removesuffix("MessageChunk"))
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    content = message.content
    if role == "assistant" and isinstance(content, list):
        # The other blocks are reasoning, provider-run tools, or repeats of `calls`.
        content = [block for block in content if extract_block_text(block) is not None]
    elif role != "tool" and isinstance(content, list):
        # A tool's result inside a user's message must not count as the user's text.
        content = [
            block
            for block in content
            if not RESULT_TYPE_PATTERN.fullmatch(parse_block_type_and_fields(block)[0])
        ]
    return Message(
        role,
        extract_text(content, is_result=role == "tool"),
        tuple(build_call(c["id"], c["name"] or UNPARSED_KEY, c["args"]) for c in calls),
        getattr(message, "tool_call_id", None),
    )


def convert_to_openai(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.calls:
        entry["tool_calls"] = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.tool, "arguments": _dump_arguments(c)},
            }
            for c in message.calls
        ]
    if message.call_id is not None:
        entry["tool_call_id"] = message.call_id
    return entry


def _dump_arguments(call: Call) -> str:
    if call.args.keys() == {UNPARSED_KEY}:
        return str(call.args[UNPARSED_KEY])
    return dump_json(dict(call.args))


def parse_role(name: object) -> Role:
    """Return the role that `name` stands for in any supported format."""
    role = _ROLES.get(str(name).strip().lower())
    if role is None:
        raise InputError(f"role {name!r} is not system, user, assistant or tool")
    return role
