"""Parses one entry of a message log, in any supported format."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sayso.guard._message_formats.content_blocks import (
    Fields,
    dump_json,
    extract_text,
    get_first_non_null_field,
    parse_block_type_and_fields,
)
from sayso.guard._message_formats.conversion import parse_role
from sayso.guard._message_formats.tool_blocks import (
    parse_call,
    parse_result_block,
    parse_tool_block,
)
from sayso.guard.conversation import Call, Message, Role
from sayso.guard.errors import InputError

logger = logging.getLogger("sayso")

_REASONING_TYPES = {
    "reasoning",
    "thinking",
    "redacted_thinking",
    "reasoningContent",
    "reasoning_content",
}
# These configure the request, or hold only encrypted data.
_CONTROL_TYPES = {
    *("additional_tools", "mcp_list_tools", "configuration_update", "reasoning_deadline"),
    *("compaction", "compaction_trigger", "fallback", "mcp_tool_listing"),
    *("tool_addition", "tool_removal"),
}
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool", "function")
# Keys of a message are compared in lower case and without underscores.
_CONTENT_KEYS = ("content", "parts", "contentblocks", "text")
_CALL_KEYS = ("toolcalls", "invalidtoolcalls", "toolcall", "functioncalls", "functioncall")
_CALL_LIKE_KEY = re.compile("calls?|tool(use|invocation|request)s?")
_METADATA_KEYS = {
    *("role", "type", "id", "name", "status", "toolcallid", "finishreason", "timestamp"),
    *("additionalkwargs", "responsemetadata", "usagemetadata", "refusal", "audio"),
    *("reasoning", "reasoningcontent"),
}


def parse_log_entry(entry: object) -> list[Message]:
    """Return the messages in `entry`, one for each tool result, or raise `InputError`."""
    if not isinstance(entry, Mapping):
        raise InputError('expected an object with "role" and "content"')
    entry = _unwrap_langchain(entry)
    fields = {key.lower().replace("_", ""): value for key, value in entry.items()}
    item_type = str(entry.get("type"))
    if item_type in _CONTROL_TYPES and not fields.get("content"):
        return []
    is_tool_item = "type" in entry and "call_id" in entry and "content" not in fields
    if "role" in fields and not is_tool_item:
        return _parse_entry_messages(parse_role(fields["role"]), fields)
    if (role := item_type.lower().removesuffix("messagechunk")) in _LANGCHAIN_TYPES:
        return _parse_entry_messages(parse_role(role), fields)
    return _parse_responses_item(item_type, entry)


def _unwrap_langchain(entry: Fields) -> Fields:
    """Return the fields inside the output of `messages_to_dict` or `dumpd`."""
    data, kwargs, class_path = entry.get("data"), entry.get("kwargs"), entry.get("id")
    if "role" not in entry and isinstance(data, Mapping):
        return {"type": entry.get("type"), **data}
    if "lc" in entry and isinstance(kwargs, Mapping) and isinstance(class_path, list):
        return {"type": "".join(map(str, class_path[-1:])).removesuffix("Message"), **kwargs}
    return entry


def _parse_responses_item(item_type: str, item: Fields) -> list[Message]:
    if item_type == "reasoning":
        return [Message("assistant", "")]
    if item_type == "current_time_reminder":
        return [Message("system", extract_text(item.get("current_time")))]
    if item_type == "item_reference":
        logger.warning("The log has only a reference to item %r, not its content.", item.get("id"))
        return [Message("assistant", dump_json(item))]
    if "type" not in item:
        raise InputError('"role" is missing')
    if not (parts := parse_tool_block(item)):
        raise InputError(f'"role" is missing, and "type" {item_type!r} is unknown')
    return [Message("assistant", "", (p,)) if isinstance(p, Call) else p for p in parts]


def _parse_entry_messages(role: Role, fields: Fields) -> list[Message]:
    contents = [fields[key] for key in _CONTENT_KEYS if fields.get(key) is not None]
    listed_calls = _parse_listed_calls(fields)
    _reject_unknown_content_keys(fields, is_empty=not contents and not listed_calls)
    content = _merge_contents(contents)
    blocks = content if isinstance(content, list) else [content]
    if role == "tool" and not any(map(_is_result_with_call_id, blocks)):
        call_id = get_first_non_null_field(fields, "toolcallid", "name")
        text = extract_text(content, is_result=True)
        return [Message(role, text, (), None if call_id is None else str(call_id))]
    audio = fields.get("audio")
    transcript = audio.get("transcript") if isinstance(audio, Mapping) else None
    messages = list(_convert_blocks_to_messages(role, [*blocks, fields.get("refusal"), transcript]))
    return _merge_calls(messages, listed_calls) or [Message(role, "")]


def _merge_contents(contents: list[object]) -> object:
    """Join `content` and `parts` where a message has both, without repeating their text."""
    if len(contents) < 2:
        return contents[0] if contents else None
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    for content in contents:
        if not isinstance(content, list) and extract_text(content) not in extract_text(blocks):
            blocks.insert(0, content)
    return blocks or None


def _is_result_with_call_id(block: object) -> bool:
    """Return whether `block` is a result that names its call, and not a record from a tool."""
    result = parse_result_block(block)
    return result is not None and result.call_id is not None


def _convert_blocks_to_messages(role: Role, blocks: list[object]) -> Iterator[Message]:
    """Yield the results among `blocks`, and messages for the text and calls between them."""
    text_blocks, calls = list[object](), list[Call]()

    def flush_pending() -> Iterator[Message]:
        text = extract_text(text_blocks)
        if text and role != "assistant":
            yield Message(role, text)
        if calls or (text and role == "assistant"):
            yield Message("assistant", text if role == "assistant" else "", tuple(calls))
        text_blocks.clear()
        calls.clear()

    for block in blocks:
        block_type, fields = parse_block_type_and_fields(block)
        is_control = block_type in _CONTROL_TYPES and not fields.get("content")
        if is_control or block_type in _REASONING_TYPES:
            continue
        if not (parts := parse_tool_block(block)):
            text_blocks.append(block)
        for part in parts:
            if isinstance(part, Call):
                calls.append(part)
                continue
            # A user message's results answer the previous message, so they precede its text.
            if role == "assistant" or calls:
                yield from flush_pending()
            yield part
    yield from flush_pending()


def _parse_listed_calls(fields: Fields) -> list[Call]:
    """Return the calls under `_CALL_KEYS`, or else those in LangChain's `additional_kwargs`."""
    calls: list[Call] = []
    for key in _CALL_KEYS:
        entries = fields.get(key) or []
        entries = [entries] if isinstance(entries, Mapping) else entries
        if not isinstance(entries, list) or not all(isinstance(e, Mapping) for e in entries):
            raise InputError('"tool_calls" must be a list of objects')
        # Some servers repeat the first of `tool_calls` as `function_call`.
        if key != "functioncall":
            calls += map(parse_call, entries)
        elif not calls:
            calls += (parse_call(entry, "function_call") for entry in entries)
    if not calls and isinstance(extra := fields.get("additionalkwargs"), Mapping):
        return _parse_listed_calls({key.replace("_", ""): value for key, value in extra.items()})
    return calls


def _merge_calls(messages: list[Message], listed_calls: list[Call]) -> list[Message]:
    """Add `listed_calls`, each in place of the block that repeats it, if there is one."""
    if not listed_calls:
        return messages
    unmatched = Counter((call.id, call.tool) for call in listed_calls)
    merged = []
    for message in messages:
        unlisted_calls = []
        for call in message.calls:
            unmatched[call.id, call.tool] -= 1
            if unmatched[call.id, call.tool] < 0:
                unlisted_calls.append(call)
        merged.append(replace(message, calls=tuple(unlisted_calls)))
    last = merged.pop() if merged and merged[-1].role == "assistant" else Message("assistant", "")
    return [*merged, replace(last, calls=(*last.calls, *listed_calls))]


def _reject_unknown_content_keys(fields: Fields, *, is_empty: bool) -> None:
    """Raise if an unknown key may hold calls, or the text of a message that `is_empty`."""
    for key, value in fields.items():
        if not value or key in _METADATA_KEYS or key in _CALL_KEYS:
            continue
        if isinstance(value, list | Mapping) and _CALL_LIKE_KEY.fullmatch(key):
            raise InputError(f'tool calls are under the unknown key "{key}"; use "tool_calls"')
        if is_empty and isinstance(value, str | list | Mapping):
            raise InputError(f'unknown key "{key}"; expected "content", "parts" or "tool_calls"')
