"""Reads a content block of any format as media, and describes media as text."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_MEDIA_BLOCK_TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain"), "file"),
    "video": "video",
}
_TEXT_MIME_TYPE = re.compile(r"text/.*|application/(?:.*\+)?(?:json|xml|yaml|x-yaml|toml|sql)")
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,(.*)", re.DOTALL)
_MIME_ALIASES = {"image/jpg": "image/jpeg", "audio/mpeg": "audio/mp3", "audio/x-wav": "audio/wav"}
_SIGNATURES = {
    "image/png": (b"\x89PNG",),
    "image/jpeg": (b"\xff\xd8\xff",),
    "image/gif": (b"GIF8",),
    "image/webp": (b"RIFF",),
    "application/pdf": (b"%PDF",),
    "audio/wav": (b"RIFF",),
    "audio/mp3": (b"ID3", b"\xff"),
}


@dataclass(frozen=True, slots=True)
class Media:
    """`kind` is image, audio, video or file. `data` is base64. A field is empty if unknown."""

    kind: str
    mime_type: str = ""
    data: str = ""
    url: str = ""
    file_id: str = ""
    filename: str = ""

    def has_supported_mime_type(self) -> bool:
        """Whether OpenAI or Anthropic documents this MIME type."""
        return self.mime_type in _SIGNATURES

    def has_valid_magic_bytes(self) -> bool:
        try:
            content = base64.b64decode(self.data, validate=True)
        except ValueError:
            return False
        return content.startswith(_SIGNATURES.get(self.mime_type, ()))

    def decode_text(self) -> str | None:
        """Return the content if it is UTF-8 text."""
        if self.data and _TEXT_MIME_TYPE.fullmatch(self.mime_type):
            with suppress(ValueError):
                return base64.b64decode(self.data).decode()
        return None

    def to_text_or_placeholder(self) -> str:
        """Return the content if it is text, or else a description of what is omitted."""
        if (text := self.decode_text()) is not None:
            return text
        size = f"{len(self.data.rstrip('=')) * 3 // 4:,} bytes" if self.data else ""
        details = filter(None, (self.filename, self.mime_type, size, self.url, self.file_id))
        return f"[{self.kind.capitalize()} not shown to the model: {', '.join(details)}]"

    def to_block(self) -> dict[str, Any]:
        """Return LangChain's standard block."""
        fields = {
            "mime_type": self.mime_type,
            "base64": self.data,
            "url": "" if self.data else self.url,
            "file_id": self.file_id,
            "filename": self.filename or ("file.pdf" if self.mime_type.endswith("/pdf") else ""),
        }
        return {"type": self.kind} | {key: value for key, value in fields.items() if value}


def parse_media(block: Any) -> Media | None:
    """Read a LangChain, OpenAI, Anthropic or MCP media block. Return None for any other value."""
    block_type = block.get("type") if isinstance(block, dict) else None
    if not isinstance(block_type, str) or block_type not in _MEDIA_BLOCK_TYPES:
        return None
    nested = block.get(block_type) or block.get("source")
    fields = block | (nested if isinstance(nested, dict) else {})

    def get_field(*keys: str) -> str:
        return next((fields[key] for key in keys if isinstance(fields.get(key), str)), "")

    mime_type = get_field("mime_type", "mimeType", "media_type")
    data, url = get_field("base64", "data", "file_data"), get_field("url", "image_url", "file_url")
    file_id = (
        get_field("file_id", "id") if fields.get("source_type") == "id" else get_field("file_id")
    )
    if block_type == "input_audio":
        mime_type = f"audio/{get_field('format')}"
    if "text" in (fields.get("type"), fields.get("source_type")) or block_type == "text-plain":
        text = get_field("text", "data").encode(errors="replace")
        mime_type, data = "text/plain", base64.b64encode(text).decode()
    elif data_url := _DATA_URL.fullmatch(url or data):
        mime_type, data, url = data_url[1], data_url[2], ""
    # Without a source the block is ordinary data, such as a directory entry of type "file".
    if not (data or url or file_id):
        return None
    mime_type = mime_type.partition(";")[0].strip().lower()
    mime_type = _MIME_ALIASES.get(mime_type, mime_type)
    kind = mime_type.partition("/")[0]
    kind = kind if kind in ("image", "audio", "video") else _MEDIA_BLOCK_TYPES[block_type]
    return Media(kind, mime_type, data, url, file_id, get_field("filename"))
