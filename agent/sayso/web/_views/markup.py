"""Renders untrusted text as HTML: escaped, with hidden characters shown and sources marked."""

import json
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

from sayso.guard import escape_control_characters
from sayso.guard.sources import list_source_values

_PRINTABLE_ASCII = frozenset(map(chr, range(32, 127)))
_JSON_SCALAR = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*)')
_MARK_TEMPLATE = Markup('<mark class="from-{}">{}</mark>')
_BADGE_TEMPLATE = '<span class="hidden-character" title="A hidden character">{}</span>'
# A longer value with no source is text that the model wrote, which a highlight would obscure.
_MAX_SOURCELESS_MARK_CHARS = 80


def find_hidden_characters(text: str) -> list[str]:
    """Return the distinct characters of `text` that are invisible or change its direction."""
    if text.isascii() and text.isprintable():
        return []
    candidates = set(text).difference(_PRINTABLE_ASCII)
    return [char for char in candidates if escape_control_characters(char) != char]


def escape_text(text: str) -> Markup:
    """Escape `text`. A hidden character becomes a badge, unlike the same escape typed literally."""
    badges = {
        ord(char): _BADGE_TEMPLATE.format(escape_control_characters(char))
        for char in find_hidden_characters(text)
    }
    return Markup(str(escape(text)).translate(badges)) if badges else escape(text)


def highlight_text(text: str, origins: Mapping[str, str]) -> Markup:
    """Escape `text`, and mark each key of `origins` in it by origin. The key 5 also marks 5.0."""
    values = sorted(filter(None, origins), key=len, reverse=True)
    if not values:
        return escape_text(text)
    pattern = "|".join(map(re.escape, values))
    parts = re.split(rf"(?:(?<!\w)|(?<=\\[nt]))(?<!\d\.)((?:{pattern})(?:\.0+)?)(?!\w|\.\d)", text)
    return Markup().join(
        _MARK_TEMPLATE.format(
            origins.get(part) or origins[part.rpartition(".")[0]], escape_text(part)
        )
        if index % 2
        else escape_text(part)
        for index, part in enumerate(parts)
    )


def highlight_value(value: Any, origins: Mapping[str, str]) -> Markup:
    """Return `format_value(value)` with each scalar, and each address in one, marked by origin."""
    if isinstance(value, str) and value:
        return _highlight_scalar(value, value, origins)
    parts = []
    for index, token in enumerate(_JSON_SCALAR.split(format_value(value))):
        if index % 2 == 0:
            parts.append(escape_text(token))
        elif isinstance(scalar := json.loads(token), str):
            parts += [escape('"'), _highlight_scalar(scalar, token[1:-1], origins), escape('"')]
        else:
            parts.append(_highlight_scalar(scalar, token, origins))
    return Markup().join(parts)


def _highlight_scalar(scalar: Any, text: str, origins: Mapping[str, str]) -> Markup:
    value, *addresses = list_source_values(scalar) or [""]
    address_origins = {address: origins[address] for address in addresses if address in origins}
    origin = origins.get(value)
    is_prose = " " in value and (address_origins or len(value) > _MAX_SOURCELESS_MARK_CHARS)
    if origin is None or (origin == "nowhere" and is_prose):
        return highlight_text(text, address_origins)
    return _MARK_TEMPLATE.format(origin, escape_text(text))


def format_code_spans(text: str) -> Markup:
    """Escape a message that sayso wrote, and render its backticks as `<code>`."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", escape_text(text)))


def format_value(value: Any) -> str:
    """Return a non-empty string unchanged, and any other value as JSON, indented if it is long."""
    if isinstance(value, str) and value:
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 70 else json.dumps(value, ensure_ascii=False, indent=2)


def summarize_arguments(args: Mapping[str, Any], max_length: int = 140) -> str:
    """Return `args` on one line, short values first, so that truncation hides none of those."""
    line = _join_arguments(args, max_length)
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def has_hidden_content(args: Mapping[str, Any], max_length: int = 140) -> bool:
    """Return whether `summarize_arguments` omits characters or line breaks."""
    has_line_break = any(isinstance(value, str) and "\n" in value for value in args.values())
    return has_line_break or len(_join_arguments(args, max_length)) > max_length


def _join_arguments(args: Mapping[str, Any], max_length: int) -> str:
    """Join `args`, keeping enough words of each value to exceed `max_length`."""
    texts = (
        (name, " ".join(format_value(value).split(maxsplit=max_length))[: max_length + 1])
        for name, value in args.items()
    )
    return " · ".join(f"{n} {text}" for n, text in sorted(texts, key=lambda t: len(t[1]) > 40))
