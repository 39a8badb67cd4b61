"""Generalizes one value of an approved call to the typed test of a suggested rule."""

from collections.abc import Mapping, Sequence
from typing import Any

from sayso.guard._structure import parse_value
from sayso.guard._wide_scope.proposal import (
    find_shared_directory,
    may_delete_or_execute,
    propose_command_scope,
)
from sayso.guard.conversation import ValueFormat


def generalize_value(
    tool: str, args: Mapping[str, Any], value_format: ValueFormat, texts: Sequence[str]
) -> dict[str, Any] | None:
    """Return the fields of a `Condition` for one argument's `texts`, or None if none is safe."""
    parsed_values = [parse_value(value_format, text) for text in texts]
    if any(parsed.problem for parsed in parsed_values):
        return None
    parts: list[Any] = [part for parsed in parsed_values for part in parsed.parts]
    options: list[str | None]
    match value_format:
        case "sql":
            return {"sql_read_only": True} if all(part.is_read_only for part in parts) else None
        case "shell":
            scopes = [propose_command_scope("", text) for text in texts]
            test, options = (
                "command_prefix",
                [p for s in scopes for p in (s.values if s else [None])],
            )
        case "addresses":
            test, options = "email_domain", [part.domain for part in parts]
        case _ if may_delete_or_execute(tool, args):
            return None
        case "url":
            test, options = "url_host", [part.host for part in parts]
        case _:
            test, options = "path_under", list(map(find_shared_directory, texts))
    return {test: sorted(set(map(str, options)))} if all(options) else None
