"""Extracts text from the content blocks of each provider's message format."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

Fields = Mapping[str, Any]

# Each provider-run tool has its own pair of types, so they are recognised by suffix.
CALL_TYPE_PATTERN = re.compile(r".*(call|call_?chunk|tool_?use)|program|mcp_approval_request", re.I)
RESULT_TYPE_PATTERN = re.compile(
    r".*(tool[_-]?result|call_output|call_response|function_?response)"
    r"|program_output|tool_search_output|mcp_approval_response",
    re.I,
)
_TEXT_KEYS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "json": "json",
    "refusal": "refusal",
    "compaction": "content",
    "citationsContent": "content",
    "custom_tool_call_output": "output",
}
_MEDIA_TYPES = {
    *("image", "image_url", "input_image", "computer_screenshot", "video", "input_video"),
    *("audio", "input_audio", "output_audio", "file", "input_file", "container_upload"),
    *("document", "text-plain", "blob", "uri", "media", "inlineData", "inline_data"),
}
_PAYLOAD_KEYS = {
    *("source", "base64", "data", "text", "url", "uri", "image_url", "input_audio"),
    *("file", "file_id", "file_data", "file_url", "source_type", "modality", "mime_type"),
}
_SIGNATURE_KEYS = ("thought", "thoughtSignature", "thought_signature")
_TEXT_FORMATS = ("txt", "md", "csv", "html", "application/json", "application/xml")


def parse_block_type_and_fields(block: object) -> tuple[str, Fields]:
    """Return the type and the fields of `block`. The type is empty if it has none.

    Bedrock and Gemini write the type as the only key: `{"toolUse": {"name": ...}}`.
    """
    if not isinstance(block, Mapping):
        return "", {}
    if isinstance(block_type := block.get("type"), str):
        if block_type == "non_standard":
            return parse_block_type_and_fields(block.get("value"))
        return block_type, block
    if block.get("thought") is True:
        return "reasoning", block
    keys = [k for k, v in block.items() if v is not None and k not in _SIGNATURE_KEYS]
    if len(keys) != 1:
        return "", block
    is_wrapper = keys[0] != "json" and isinstance(block[keys[0]], Mapping)
    return str(keys[0]), block[keys[0]] if is_wrapper else block


def extract_text(content: object, *, is_result: bool = False) -> str:
    """Return the text in `content`. A block of an unknown type is kept as JSON.

    A tool's result may be a list of records in place of blocks, and is then one JSON array.
    """
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return dump_json(content)
    texts = [extract_block_text(block) for block in content]
    if is_result and not any(texts) and (not texts or None in texts):
        return dump_json(content)
    parts = (
        _dump_unknown_block(block) if text is None else text
        for block, text in zip(content, texts, strict=True)
    )
    return "\n".join(filter(None, parts))


def extract_block_text(block: object) -> str | None:
    """Return the text in `block`, which is empty for binary media, or None for an unknown type."""
    if isinstance(block, str):
        return block
    block_type, fields = parse_block_type_and_fields(block)
    if block_type in _TEXT_KEYS and _TEXT_KEYS[block_type] in fields:
        return extract_text(fields[_TEXT_KEYS[block_type]], is_result=True)
    if block_type == "text" and fields.keys() == {"type", "content"}:
        return extract_text(fields["content"])
    if block_type in ("search_result", "searchResult") and "content" in fields:
        return extract_text(
            [fields.get("source"), fields.get("title"), extract_text(fields["content"])]
        )
    if block_type in ("guardContent", "guard_content"):
        inner = fields.get("text", "")
        return extract_text(inner.get("text") if isinstance(inner, Mapping) else inner)
    if block_type == "cachePoint" or (block_type in _MEDIA_TYPES and fields.keys() == {"type"}):
        return ""
    if block_type in _MEDIA_TYPES and not _PAYLOAD_KEYS.isdisjoint(fields):
        captions = [fields.get(key) for key in ("title", "context", "transcript")]
        return extract_text([*captions, _extract_document_text(fields)])
    return None


def get_first_non_null_field(fields: Fields, *keys: str) -> object:
    """Return the value of the first of `keys` that is present and not null, or else None."""
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def dump_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _dump_unknown_block(block: object) -> str:
    is_empty = block is None or (isinstance(block, Mapping) and block.keys() <= {"type"})
    return "" if is_empty else dump_json(block)


def _extract_document_text(block: Fields) -> str:
    """Return the text of a document that is inline, as plain text or as base64 of a text type."""
    source = block.get("source", block.get("file"))
    fields = {**block, **source} if isinstance(source, Mapping) else block
    if text := fields.get("text"):
        return extract_text(text)
    if "text" in (fields.get("type"), fields.get("source_type")):
        return extract_text(fields.get("data", fields.get("url")))
    if fields.get("content") and fields.get("type") != "blob":
        return extract_text(fields["content"])
    data = get_first_non_null_field(fields, "base64", "data", "bytes", "file_data", "content") or ""
    media_type = get_first_non_null_field(fields, "mime_type", "mimeType", "media_type", "format")
    if isinstance(data, str) and data.startswith("data:"):
        header, _, data = data.removeprefix("data:").partition(",")
        media_type = header.partition(";")[0]
    if not (str(media_type).startswith("text/") or media_type in _TEXT_FORMATS):
        return ""
    try:
        raw = data if isinstance(data, bytes) else base64.b64decode(str(data), validate=True)
    except ValueError:
        return str(data)
    return raw.decode(errors="replace")
