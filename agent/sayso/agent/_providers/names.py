"""Aliases for tool names that providers refuse. An alias is used only in model requests."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from sayso.gate._serialization import compute_digest

_MAX_NAME_CHARS = 64

_CALL_BLOCK_TYPES = ("tool_use", "tool_call", "function_call")


@lru_cache(maxsize=1024)
def encode_tool_name(name: str) -> str:
    """Return `name` if it matches `[A-Za-z0-9_-]{1,64}`, or else a stable alias that does."""
    sanitized_name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if sanitized_name == name and 0 < len(name) <= _MAX_NAME_CHARS:
        return name
    return f"{sanitized_name[: _MAX_NAME_CHARS - 9]}_{compute_digest(name)[:8]}"


def make_tools_provider_compatible(tools: Iterable[Any]) -> list[Any]:
    """Return `tools` with names and schemas that providers accept."""
    return [
        _make_tool_provider_compatible(tool) if isinstance(tool, BaseTool) else tool
        for tool in tools
    ]


def encode_message_tool_names(message: BaseMessage) -> BaseMessage:
    """Return `message` with an alias for each refused name, even one that the model invented."""
    if isinstance(message, ToolMessage) and message.name:
        alias = encode_tool_name(message.name)
        return message if alias == message.name else message.model_copy(update={"name": alias})
    if not isinstance(message, AIMessage):
        return message
    calls = [call | {"name": encode_tool_name(call["name"])} for call in message.tool_calls]
    if calls == message.tool_calls:
        return message
    content = message.content
    if isinstance(content, list):
        content = [_encode_block_tool_name(block) for block in content]
    return message.model_copy(update={"tool_calls": calls, "content": content})


def decode_reply_tool_names[M: BaseMessage](reply: M, tool_names: Iterable[str]) -> M:
    """Return `reply` with the real name in each call that used the alias of one of `tool_names`."""
    if not isinstance(reply, AIMessage) or not reply.tool_calls:
        return reply
    names = {encode_tool_name(name): name for name in tool_names}
    calls = [call | {"name": names.get(call["name"], call["name"])} for call in reply.tool_calls]
    return reply if calls == reply.tool_calls else reply.model_copy(update={"tool_calls": calls})


def _make_tool_provider_compatible(tool: BaseTool) -> BaseTool:
    update: dict[str, Any] = {}
    if (alias := encode_tool_name(tool.name)) != tool.name:
        update["name"] = alias
    # OpenAI refuses an object schema that has no "properties".
    if isinstance(tool.args_schema, dict) and "properties" not in tool.args_schema:
        update["args_schema"] = tool.args_schema | {"properties": {}}
    return tool.model_copy(update=update) if update else tool


def _encode_block_tool_name(block: Any) -> Any:
    if isinstance(block, dict) and block.get("type") in _CALL_BLOCK_TYPES:
        return block | {"name": encode_tool_name(block.get("name") or "")}
    return block
