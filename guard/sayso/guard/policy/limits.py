"""Limits: a count or a sum of calls over a time window."""

import posixpath
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from sayso.guard._structure.addresses import parse_addresses
from sayso.guard.base_model import FrozenModel
from sayso.guard.errors import InputError
from sayso.guard.policy._arguments import MISSING, find_values
from sayso.guard.policy._similarity import (
    format_value,
    normalize_number,
    normalize_text,
    parse_number,
)
from sayso.guard.policy.rules import match_tool_name

LimitAction = Literal["ask", "escalate", "block"]

_ARGUMENT_PREFIX = "args."
_THREAD_PROPERTIES = {
    "thread": "thread",
    "thread.id": "thread",
    "user": "user",
    "thread.user": "user",
}
# Larger amounts are clamped, so that no total overflows a float.
_MAX_AMOUNT = 1e100
_ADDRESS_TAG = re.compile(r"\+[^@]*(?=@)")
_SEPARATORS = re.compile(r"""[\s_'"#-]|\.$""")


class Limit(FrozenModel):
    """Restricts a call that would take a total above `max`, even under an allow rule or a grant.

    Attributes:
        tool: The name of a tool or a glob, or several of them. All share the total.
        sum: The dotted path of the argument to add up. None counts the calls.
        per: Keeps a total for each `thread`, `user` or value of the argument with this dotted
            path. None keeps one total.
        max: The highest total that needs no `action`.
        window_seconds: How long a call counts towards the total. None means forever.
        action: The minimum route of a call that would exceed `max`.
        reason: An explanation, which is recorded in the verdict.
    """

    tool: str | tuple[str, ...] = Field(min_length=1)
    sum: str | None = Field(default=None, min_length=1)
    per: str | None = Field(default=None, min_length=1)
    max: float = Field(ge=0, lt=_MAX_AMOUNT, strict=True)
    window_seconds: float | None = Field(default=None, gt=0, strict=True)
    action: LimitAction = "escalate"
    reason: str = ""

    @property
    def tools(self) -> tuple[str, ...]:
        """`tool` as a tuple."""
        return (self.tool,) if isinstance(self.tool, str) else self.tool

    @property
    def per_argument(self) -> str | None:
        """The dotted path in `per`, or None if `per` does not name an argument."""
        if self.per is None or self.per in _THREAD_PROPERTIES:
            return None
        return self.per.removeprefix(_ARGUMENT_PREFIX)

    @property
    def argument_paths(self) -> tuple[str, ...]:
        """The dotted paths of the arguments that this limit reads."""
        return tuple(filter(None, (self.sum, self.per_argument)))

    def validate_per_is_unambiguous(self, arguments: Mapping[str, Collection[str] | None]) -> None:
        """Raise `InputError` if `per` is `thread` or `user`, and is in a tool's `arguments`."""
        for tool in filter(self.applies_to_tool, arguments):
            if self.per in ("thread", "user") and self.per in (arguments[tool] or ()):
                name = "thread.id" if self.per == "thread" else "thread.user"
                raise InputError(
                    f'per = "{self.per}" is ambiguous, as {tool} has such an argument; '
                    f'write "{_ARGUMENT_PREFIX}{self.per}" or "{name}"'
                )

    def applies_to_tool(self, tool: str) -> bool:
        """Return whether the calls of `tool` count towards this limit."""
        return any(match_tool_name(pattern, tool) for pattern in self.tools)

    def compute_amount(self, args: Mapping[str, Any]) -> float | None:
        """Compute what a call adds to its totals. A negative value counts by its magnitude.

        Args:
            args: The call's arguments, with defaults.

        Returns:
            The amount, or None if a value of `sum` is absent or is not a finite number.
        """
        if self.sum is None:
            return 1.0
        total = Decimal()
        for value in find_values(args, self.sum):
            if (number := parse_number(format_value(value))) is None:
                return None
            total += min(number.copy_abs(), Decimal(_MAX_AMOUNT))
        return float(total)

    def list_partitions(self, args: Mapping[str, Any], thread: str, user: str) -> list[str]:
        """List the totals that a call adds to. All calls without a `per` value share one.

        Args:
            args: The call's arguments, with defaults.
            thread: The name of the call's thread.
            user: The normalized name of that thread's user.

        Returns:
            Each distinct value of `per`, in a form that its other spellings share.
        """
        if self.per is None:
            return [""]
        if (path := self.per_argument) is None:
            return [thread if _THREAD_PROPERTIES[self.per] == "thread" else user]
        return sorted({p for value in find_values(args, path) for p in _normalize_value(value)})

    def __str__(self) -> str:
        tools = ", ".join(self.tools)
        subject = f"in {self.sum} of {tools}" if self.sum else f"calls of {tools}"
        text = f"at most {self.max:,.15g} {subject}" + (f" per {self.per}" if self.per else "")
        text += f" in {self.window_seconds:,.15g} s" if self.window_seconds else ""
        return f"{text} ({self.reason})" if self.reason else text


def _normalize_value(value: object) -> list[str]:
    """Merging two values can only restrict a call, so every plausible respelling is merged."""
    if value is None or value is MISSING:
        return [""]
    if isinstance(value, Mapping):
        return [repr(sorted((key, _normalize_value(item)) for key, item in value.items()))]
    text = normalize_text(format_value(value)).casefold()
    if "@" in text and (addresses := parse_addresses(text).parts):
        return [_ADDRESS_TAG.sub("", part.address).rstrip(".") for part in addresses]
    if normalize_number(text) is None:
        text = _SEPARATORS.sub("", posixpath.normpath(text) if "/" in text else text)
    return [normalize_number(text) or text]
