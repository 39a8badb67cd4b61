"""Parses typed input into a call's new arguments, or into the answer to a tool's question."""

import json
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from sayso.cli.terminal.formatting import truncate_line
from sayso.gate import ArgumentField, ReviewDetailView
from sayso.guard import InputError, escape_control_characters


def build_edited_arguments(detail: ReviewDetailView, changes: Iterable[str]) -> dict[str, Any]:
    """Return the review's arguments after `changes`, each `name=value` or a JSON object."""
    args, fields = (
        dict(detail.review.args),
        {field.name: field for field in detail.list_argument_fields()},
    )
    for change in changes:
        if change.lstrip().startswith("{"):
            args |= _parse_json(change, "the changes")
            continue
        name, separator, text = change.partition("=")
        if not separator:
            raise InputError(f'write a change as name=value, not "{truncate_line(change, 60)}"')
        if name in fields:
            _set_or_clear_argument(args, fields[name], text, fields[name].is_text)
        else:
            args[name] = _parse_json_or_keep_text(name, text)
    return args


def split_changes(line: str) -> list[str]:
    """Split `line` as a shell does, unless it is a JSON object."""
    if line.startswith("{"):
        return [line]
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InputError(f"the changes cannot be parsed: {error}") from None


def prompt_for_arguments(
    detail: ReviewDetailView, read_field: Callable[[str, str], str]
) -> dict[str, Any]:
    """Call `read_field(name, default)` for each argument. An unchanged one keeps its value."""
    args = dict(detail.review.args)
    for field in detail.list_argument_fields():
        value, is_text = field.value, field.is_text
        if not field.is_set:
            default = ""
        elif is_text and isinstance(value, str) and escape_control_characters(value) == value:
            default = value
        else:
            # JSON escapes make invisible characters visible, and parse back to the same value.
            default, is_text = json.dumps(value, ensure_ascii=False), False
            if escape_control_characters(default) != default:
                default = json.dumps(value)
        if (text := read_field(field.name, default)) != default:
            _set_or_clear_argument(args, field, text, is_text)
    return args


def parse_answer(text: str) -> Any:
    """Return the answer to a tool's question: `text`, or the value after a `json:` prefix."""
    answer = _parse_json(text[5:], "the answer") if text.startswith("json:") else text
    if answer in ("", None):
        raise InputError("the answer is empty; to decline, reject the question")
    return answer


def _set_or_clear_argument(
    args: dict[str, Any], field: ArgumentField, text: str, is_text: bool
) -> None:
    """Empty `text` removes an optional argument, and sets a required nullable one to None."""
    if not text and not field.is_required:
        args.pop(field.name, None)
    elif not text and field.is_nullable:
        args[field.name] = None
    else:
        args[field.name] = text if is_text else _parse_json_or_keep_text(field.name, text)


def _parse_json_or_keep_text(name: str, text: str) -> Any:
    if text.lstrip().startswith(("[", "{", '"')):
        return _parse_json(text, name)
    try:
        return json.loads(text)
    except ValueError:
        # The tool's validation then reports the expected type.
        return text


def _parse_json(text: str, label: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label}: not valid JSON: {error}") from None
