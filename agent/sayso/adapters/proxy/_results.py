"""Converts between MCP tool results and the gate's record of them."""

import json
from typing import Any

from mcp import types

from sayso.adapters._async_gate import describe_pending_review
from sayso.gate import CallStatus, ToolError, format_edit_notice


def convert_to_recorded_value(result: types.CallToolResult) -> Any:
    """Raises `ToolError` if `result` reports an error."""
    if result.is_error:
        raise ToolError(extract_text(result) or "The MCP tool reported an error with no text.")
    if result.structured_content is None and [block.type for block in result.content] == ["text"]:
        return extract_text(result)
    fields = {"content", "structured_content"}
    return result.model_dump(mode="json", by_alias=True, exclude_none=True, include=fields)


def build_result(
    call: CallStatus, live_result: types.CallToolResult | None
) -> types.CallToolResult:
    """Return the client's result: `live_result` if the tool just ran, and otherwise the record."""
    if call.result is None:
        text = f"{describe_pending_review(call)} Repeat the same call later to get its result."
        return create_text_result(text, is_error=True)
    if (result := live_result) is None:
        content = str(call.result.content)
        # Only a value that is not text has an artifact, and its content is its JSON.
        if call.result.artifact is not None:
            result = types.CallToolResult.model_validate_json(content)
        else:
            result = create_text_result(content, is_error=call.result.error)
    if call.is_edited and call.state != "refused":
        return prepend_text(format_edit_notice(call), result)
    return result


def prepend_text(text: str, result: types.CallToolResult) -> types.CallToolResult:
    return result.model_copy(update={"content": [types.TextContent(text=text), *result.content]})


def create_text_result(text: str, *, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def extract_text(result: types.CallToolResult) -> str:
    parts = (getattr(block, "resource", block) for block in result.content)
    text = "\n".join(part.text for part in parts if hasattr(part, "text"))
    structured = result.structured_content
    return text or ("" if structured is None else json.dumps(structured, ensure_ascii=False))


def drop_protocol_metadata[T: types.Result](result: T) -> T:
    """Remove the `_meta` entries that describe the connection to the server, such as its name."""
    entries = (result.meta or {}).items()
    meta = {k: v for k, v in entries if not k.startswith("io.modelcontextprotocol/")}
    return result.model_copy(update={"meta": meta or None})
