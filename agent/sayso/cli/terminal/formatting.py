"""Formats values for display. `build_text` escapes control characters and parses no markup."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from sayso.guard import escape_control_characters

type TextPart = str | tuple[str, str] | Text
"""A plain string, a `(string, style)` pair, or a result of `build_text`."""


def build_text(*parts: TextPart) -> Text:
    """Concatenate `parts`, escaping the control characters in each string."""
    text = Text()
    for part in parts:
        if isinstance(part, Text):
            text.append(part)
        else:
            string, style = (part, None) if isinstance(part, str) else part
            text.append(escape_control_characters(string), style)
    return text


def truncate_line(text: str, max_length: int) -> str:
    """Collapse the whitespace in `text`, and cut it to `max_length` with an ellipsis."""
    scan_length = 8 * max_length
    line = " ".join(text[:scan_length].split())
    is_complete = len(line) <= max_length and len(text) <= scan_length
    return line if is_complete else line[: max_length - 1] + "…"


def format_value(value: Any) -> str:
    """Format `value` as JSON, but leave a non-empty string with no outer whitespace unquoted."""
    if isinstance(value, str) and value == value.strip() and value:
        return value
    return json.dumps(value, ensure_ascii=False)


def format_call(tool: str, args: Mapping[str, Any], max_length: int | None = None) -> str:
    """Format a call as `tool(name=value, ...)`, truncated if `max_length` is set."""
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in args.items())
    line = f"{tool}({', '.join(pairs)})"
    return line if max_length is None else truncate_line(line, max_length)


def format_probability(p_allow: float | None) -> str:
    """Round down to three decimals, so that no value appears as 1 or above its threshold."""
    return "none" if p_allow is None else f"{min(999, int(p_allow * 1000 + 1e-9)) / 1000:.3f}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= unit_seconds:
            return f"{seconds // unit_seconds:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def format_command(*arguments: str, env: Mapping[str, str] | None = None) -> Text:
    """Quote `arguments` and `env` as a command that can be pasted into a shell."""
    assignments = [f"{name}={shlex.quote(value)}" for name, value in (env or {}).items()]
    return build_text((" ".join([*assignments, shlex.join(arguments)]), "command"))
