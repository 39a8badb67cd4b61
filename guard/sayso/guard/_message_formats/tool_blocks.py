"""The tool calls and results in content blocks, and in items of OpenAI's Responses API."""

import json
import re
from collections.abc import Mapping

from sayso.guard._message_formats.content_blocks import (
    CALL_TYPE_PATTERN,
    RESULT_TYPE_PATTERN,
    Fields,
    extract_block_text,
    extract_text,
    get_first_non_null_field,
    parse_block_type_and_fields,
)
from sayso.guard.conversation import Call, Message
from sayso.guard.errors import InputError

UNPARSED_KEY = "(unparsed)"
"""The key that holds the raw arguments of a call if they are not a JSON object."""

_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "server_tool_call")
_RESULT_KEYS = ("content", "output", "response", "result", "server_tool_call_response")
_INLINE_RESULT_KEYS = ("output", "outputs", "results", "result", "error")
_METADATA_KEYS = {
    *_ID_KEYS,
    *("type", "id", "status", "index", "extras", "caller", "execution", "fingerprint"),
    *("approval_request_id", "cache_control", "is_error", "name", "created_by"),
}


def parse_tool_block(block: object) -> list[Call | Message]:
    """Return the call and the result that `block` holds. A provider-run tool's item has both."""
    if result := parse_result_block(block):
        return [result]
    block_type, fields = parse_block_type_and_fields(block)
    if not CALL_TYPE_PATTERN.fullmatch(block_type):
        has_call_fields = "name" in fields and not fields.keys().isdisjoint(_ARGUMENT_KEYS)
        if has_call_fields or any(
            CALL_TYPE_PATTERN.fullmatch(k) for k, value in fields.items() if value
        ):
            raise InputError(f"a tool call has an unknown format, with the keys {sorted(fields)}")
        return []
    call = parse_call(fields, block_type)
    # A generated image's `result` is base64, and an invalid call's `error` is from the parser.
    has_text_result = block_type not in ("image_generation_call", "invalid_tool_call")
    results = [fields[key] for key in _INLINE_RESULT_KEYS if fields.get(key) is not None]
    if not (results and has_text_result):
        return [call]
    text = "\n".join(extract_text(result, is_result=True) for result in results)
    return [call, Message("tool", text, (), call.id)]


def parse_call(block: Fields, block_type: str = "tool_call") -> Call:
    """Return the call in a block, or in an entry of `tool_calls`."""
    inner = block.get("function") or block.get("custom")
    fields = inner if isinstance(inner, Mapping) else block
    name = fields.get("name") or fields.get("toolName")
    args = get_first_non_null_field(fields, *_ARGUMENT_KEYS)
    if block_type == "custom_tool_call" or fields is block.get("custom"):
        # LangChain gives a custom tool's free-form input this name in a live call.
        args = {"__arg1": args}
    elif not name and not re.search("function|tool[_-]?(call|use)|mcp", block_type, re.I):
        name = block_type.removesuffix("_call")
        if args is None:
            args = _omit_metadata_and_nulls(fields, *_INLINE_RESULT_KEYS)
    call_id = get_first_non_null_field(block, *_ID_KEYS, "id")
    if call_id is None and block_type in ("function_call", "functionCall"):
        # The result of a function call with no id is addressed to the function's name.
        call_id = name
    return build_call(call_id, name, args)


def parse_result_block(block: object) -> Message | None:
    """Return the tool result in `block`, or None if it is another type of block."""
    block_type, fields = parse_block_type_and_fields(block)
    if not RESULT_TYPE_PATTERN.fullmatch(block_type):
        return None
    content = get_first_non_null_field(fields, *_RESULT_KEYS)
    if content is None:
        content = _omit_metadata_and_nulls(fields) or None
    elif isinstance(content, Mapping) and "type" in content and extract_block_text(content) == "":
        content = None
    call_id = get_first_non_null_field(fields, "approval_request_id", *_ID_KEYS, "id", "name")
    text = extract_text(content, is_result=True)
    return Message("tool", text, (), None if call_id is None else str(call_id))


def build_call(call_id: object, tool: object, args: object) -> Call:
    """Return a call with `args` parsed from JSON, or under `UNPARSED_KEY` if not an object."""
    if not tool or not isinstance(tool, str):
        raise InputError('a tool call has no "name"')
    parsed = {} if args is None or args == "" else args
    if isinstance(parsed, str):
        try:
            parsed = json.loads(parsed, strict=False, parse_constant=_reject_constant)
        except ValueError, RecursionError:
            parsed = None
    if not isinstance(parsed, Mapping):
        parsed = {UNPARSED_KEY: args if isinstance(args, str) else json.dumps(args)}
    return Call("" if call_id is None else str(call_id), tool, parsed)


def _reject_constant(constant: str) -> None:
    raise ValueError(constant)


def _omit_metadata_and_nulls(fields: Fields, *other_keys: str) -> dict[str, object]:
    return {
        key: value
        for key, value in fields.items()
        if value is not None and key not in _METADATA_KEYS and key not in other_keys
    }
