"""Errors that a user can correct, and formatters for their messages."""

import difflib
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SaysoError(Exception):
    """Base class of every error that sayso raises deliberately."""


class InputError(SaysoError, ValueError):
    """A file, option or argument is invalid. The message names the input, cause and fix."""


def format_validation_error(error: ValidationError) -> str:
    """Return one line with the path and the cause of each invalid field in `error`."""
    descriptions = []
    for detail in error.errors(include_url=False):
        path = ".".join(map(str, detail["loc"]))
        cause = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            cause = "unknown key" + ("" if path.islower() else " (keys are in lower case)")
        elif detail["type"] == "tuple_type":
            cause = "must be a list"
        descriptions.append(f"{path}: {cause}" if path else cause)
    return "; ".join(descriptions)


def format_suggestion(name: str, valid_names: Collection[str]) -> str:
    """Build the suffix of an error message about an unknown name.

    Args:
        name: The unknown name.
        valid_names: The names that exist.

    Returns:
        A clause with the closest of `valid_names`, or with all of them if none is close.
    """
    if matches := difflib.get_close_matches(name, list(valid_names), n=1):
        return f'; did you mean "{matches[0]}"?'
    return f"; choose from {', '.join(sorted(valid_names))}" if valid_names else ""
