"""Writes suggested rules as TOML. Every name and value is quoted, in comments too."""

import json
import re
from collections.abc import Iterator, Mapping

from sayso.guard.escaping import is_visible_character
from sayso.guard.formatting import format_count
from sayso.guard.suggestions._mining import RuleSuggestion, RuleSuggestions

_MAX_EXAMPLE_LENGTH = 160


def iter_suggestion_lines(result: RuleSuggestions) -> Iterator[str]:
    """Yield `result` as TOML. A rule that passes a refusal is commented out."""
    total = format_count(result.interruptions, "past interruption")
    if not result.suggestions:
        yield f"# No rule to suggest from {total} that no rule decides."
        return
    yield f"# The active rules below would have saved {result.saved_without_refusals:,} of {total}."
    yield "# Read each one before you paste it: it also allows calls that nobody has reviewed."
    for suggestion in result.suggestions:
        yield ""
        yield from (f"# {line}" for line in _iter_comment_lines(suggestion))
        prefix, rule = "# " if suggestion.passed_refusals else "", suggestion.rule
        yield f"{prefix}[[rules]]"
        yield f"{prefix}tool = {_format_toml_value(rule.tool)}"
        yield f'{prefix}action = "allow"'
        for path, condition in rule.conditions.items():
            tests = _format_toml_value(condition.model_dump(exclude_none=True))
            yield f"{prefix}when.{_format_toml_key(path)} = {tests}"


def _iter_comment_lines(suggestion: RuleSuggestion) -> Iterator[str]:
    saved = format_count(suggestion.saved_interruptions, "interruption")
    passed = format_count(suggestion.passed_refusals, "refusal")
    yield f"Would have saved {saved} and passed {passed}."
    if suggestion.refused_example is not None:
        example = json.dumps(suggestion.refused_example)
        ellipsis = "..." if len(example) > _MAX_EXAMPLE_LENGTH else ""
        yield f"Refused: {example[:_MAX_EXAMPLE_LENGTH]}{ellipsis}"
    if suggestion.free_arguments:
        yield f"Allows any {', '.join(map(_format_toml_key, suggestion.free_arguments))}."
    if any(condition.command_prefix for condition in suggestion.rule.conditions.values()):
        yield "Allows any options and operands after the prefix."


def _format_toml_value(value: object) -> str:
    if isinstance(value, str):
        return f'"{"".join(map(_escape_character, value))}"'
    if isinstance(value, Mapping):
        pairs = (f"{_format_toml_key(key)} = {_format_toml_value(v)}" for key, v in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    return json.dumps(value).removesuffix(".0")


def _format_toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _format_toml_value(key)


def _escape_character(char: str) -> str:
    """A TOML library would leave invisible and bidirectional characters for the terminal."""
    if char in '"\\':
        return f"\\{char}"
    if is_visible_character(char):
        return char
    return f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08x}"
