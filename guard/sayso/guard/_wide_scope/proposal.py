"""Decides whether a call has a wide scope. If anything about it is unrecognized, it has none."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from sayso.guard._structure import infer_format, parse_value
from sayso.guard._structure.formats import list_name_words
from sayso.guard._structure.paths import normalize_path
from sayso.guard._wide_scope.commands import find_prefix
from sayso.guard._wide_scope.scope import (
    DELETION_WORDS,
    WideScope,
    find_origin,
    is_plain_path,
    list_candidate_anchors,
)
from sayso.guard.conversation import ValueFormat

# A tool's name needs one of these words, because nothing else shows what it does to its target.
_TOOL_WORDS = {
    "path": "cat|describe|find|get|glob|grep|head|list|ls|read|search|show|stat|tail|view",
    "url": "api|browse|curl|fetch|get|http|navigate|read|request|visit|web",
}
_WRITING_WORDS = "create|edit|overwrite|patch|post|put|replace|save|send|update|upload|write"
_DELETING_OR_EXECUTING_WORDS = "|".join(
    (*DELETION_WORDS, "clear|del|rm|rmdir|unlink|move|rename|eval|exec|execute|python|run|script")
)
_OPERATION = re.compile(r"[A-Za-z_ -]{1,40}")
_SENSITIVE_DIRECTORY = re.compile(
    r"(?i)/[^/]*|/(home|users|mnt|media|usr|var|volumes)/[^/]*|/(boot|dev|etc|private|proc|run|sys)/.*"
)


def propose_wide_scope(
    tool: str, args: Mapping[str, Any], formats: Mapping[str, ValueFormat]
) -> WideScope | None:
    """Return the wide scope to offer for a call. `formats` are the declared ones, by argument."""
    texts = {name: value for name, value in args.items() if isinstance(value, str)}
    formats = {name: formats.get(name) or infer_format(name, [t]) for name, t in texts.items()}
    # The working directory or the URL of a command does not vary on its own.
    for value_format in ("shell", "url", "path"):
        if names := [name for name in texts if formats[name] == value_format]:
            break
    if len(names) != 1:
        return None
    name, text = names[0], texts[names[0]]
    if value_format == "shell":
        scope = propose_command_scope(name, text)
    elif not _has_word(tool, _TOOL_WORDS[value_format]) or _has_operation(
        tool, args, f"{_WRITING_WORDS}|{_DELETING_OR_EXECUTING_WORDS}"
    ):
        # A write to any path or URL could delete data, so only reads have a wide scope.
        return None
    elif value_format == "url":
        scope = WideScope(argument=name, format="url", values=(find_origin(text) or "",))
    else:
        scope = WideScope(argument=name, format="path", values=(find_shared_directory(text) or "",))
    is_indexed = scope is not None and (name, scope.anchor) in list_candidate_anchors(args)
    return scope if scope and is_indexed and scope.covers_value(text) else None


def propose_command_scope(argument: str, text: str) -> WideScope | None:
    """Return the scope of the commands in `text`, unless it would not cover `text` itself."""
    prefixes = {find_prefix(command.text) or "" for command in parse_value("shell", text).parts}
    scope = WideScope(argument=argument, format="shell", values=tuple(sorted(prefixes)))
    return scope if scope.covers_value(text) else None


def find_shared_directory(path: str) -> str | None:
    """Return the directory of `path`, unless it is a working, home, system or hidden directory."""
    directory = normalize_path(path if path.endswith("/") else posixpath.dirname(path))
    is_ordinary = is_plain_path(directory) and not _SENSITIVE_DIRECTORY.fullmatch(directory)
    return directory if is_ordinary else None


def may_delete_or_execute(tool: str, args: Mapping[str, Any]) -> bool:
    return _has_operation(tool, args, _DELETING_OR_EXECUTING_WORDS)


def _has_operation(tool: str, args: Mapping[str, Any], words: str) -> bool:
    """An argument can select the operation too, as `method="DELETE"` and `purge=True` do."""
    operations = [tool, *(name for name, value in args.items() if value)]
    operations += [v for v in args.values() if isinstance(v, str) and _OPERATION.fullmatch(v)]
    return any(_has_word(operation, words) for operation in operations)


def _has_word(name: str, alternatives: str) -> bool:
    words = (word for segment in name.split(".") for word in list_name_words(segment))
    return any(re.fullmatch(alternatives, word) for word in words)
