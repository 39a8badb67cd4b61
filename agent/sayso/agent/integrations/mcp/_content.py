"""Converts an MCP tool result to LangChain content blocks."""

import json
from typing import TYPE_CHECKING, Any

from sayso.agent._providers.media import Media, parse_media

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock


def convert_result_to_blocks(result: CallToolResult) -> list[dict[str, Any]]:
    """Structured content is added as JSON text, unless the text blocks already hold it."""
    blocks = [_convert_block(block) for block in result.content]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    structured = result.structured_content
    if structured is not None and not _is_duplicate_of_text(structured, texts):
        blocks.append(_create_text_block(json.dumps(structured, ensure_ascii=False)))
    return blocks


def _convert_block(block: ContentBlock) -> dict[str, Any]:
    if block.type == "text":
        return _create_text_block(block.text)
    if block.type == "resource_link":
        fields = {"uri", "name", "title", "description", "mime_type", "size"}
        link = block.model_dump_json(include=fields, by_alias=True, exclude_none=True)
        return _create_text_block(f"Resource link: {link}")
    if block.type != "resource":
        return _convert_binary(block.data, block.mime_type)
    resource = block.resource
    if hasattr(resource, "text"):
        return _create_text_block(resource.text)
    mime_type = resource.mime_type or "application/octet-stream"
    return _convert_binary(resource.blob, mime_type, str(resource.uri).rpartition("/")[2])


def _convert_binary(data: str, mime_type: str, filename: str = "") -> dict[str, Any]:
    """Text is decoded here, so that the guard can trace values to it."""
    # LangChain turns a whole result into a string if it has a block of type audio or video.
    kind = "image" if mime_type.startswith("image/") else "file"
    block = Media(kind, mime_type, data, filename=filename).to_block()
    media = parse_media(block)
    text = media.decode_text() if media else f"[Empty {kind}: {mime_type}]"
    return block if text is None else _create_text_block(text)


def _create_text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _is_duplicate_of_text(structured: Any, texts: list[str]) -> bool:
    """The SDKs wrap a value that is not an object as `{"result": value}`."""
    values = [_parse_json_or_keep_text(text) for text in texts]
    forms = [*values, *texts, *([values, texts] if texts else [])]
    return any(structured in (form, {"result": form}) for form in forms)


def _parse_json_or_keep_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
