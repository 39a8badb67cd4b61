"""Tests values against a wide scope, describes it, and derives the anchors that index it."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal

from sayso.guard._structure.paths import normalize_path
from sayso.guard._wide_scope.commands import (
    OPTIONS_BY_PREFIX,
    build_command_pattern,
    describe_commands,
    find_prefix,
)
from sayso.guard.base_model import FrozenModel
from sayso.guard.policy._conditions import ArgumentContext, Condition
from sayso.guard.policy._outcomes import Outcome
from sayso.guard.policy._patterns import match_pattern
from sayso.guard.policy.context import RuleContext

DELETION_WORDS = ("delete", "destroy", "drop", "erase", "purge", "remove", "truncate", "wipe")

# These bound the number of keys in one lookup.
_MAX_ARGUMENT_COUNT = 16
_MAX_DIRECTORY_DEPTH = 16
_MAX_VALUE_LENGTH = 2_000

_ORIGIN = re.compile(r"https?://([a-z0-9.-]+)(:\d+)?(?=[/?#]|$)")
_PATH_SEGMENT = r"\w[\w.,+=@ -]*"
_PLAIN_PATH = re.compile(rf"(\./|/)?{_PATH_SEGMENT}(/{_PATH_SEGMENT})*/?")
# A percent-encoded letter could spell one of the words.
_DELETING_URL = rf"(?i){'|'.join(DELETION_WORDS)}|%[46][1-9a-f]|%[57][0-9a]"

ScopeFormat = Literal["shell", "path", "url"]


class WideScope(FrozenModel):
    """How one argument of a granted call may vary. Every other argument must stay equal.

    Attributes:
        argument: The name of that argument.
        format: How its value is parsed.
        values: The command prefixes, or else one directory, or one scheme, host and port.
    """

    argument: str
    format: ScopeFormat
    values: tuple[str, ...]

    @property
    def anchor(self) -> str:
        """A string that `list_candidate_anchors` returns for every covered value."""
        return "shell" if self.format == "shell" else f"{self.format} {self.values[0]}"

    def covers_value(self, value: object) -> bool:
        """Return whether `argument` may have `value`. A path's symbolic links are resolved."""
        if not isinstance(value, str) or self.anchor not in _iter_anchors(value):
            return False
        if self.format == "url" and match_pattern(_DELETING_URL, value, partial=True) is not False:
            return False
        if (condition := _build_condition(self.format, self.values)) is None:
            return False
        context = ArgumentContext(rule_context=RuleContext(formats={"": self.format}))
        return condition.evaluate_value(value, context) is Outcome.PROVEN

    def describe_coverage(self) -> str:
        """Return the covered calls in words, with backticks around names and values."""
        match self.format:
            case "shell":
                coverage = describe_commands(self.values)
            case "path":
                coverage = f"lies under `{self.values[0]}`, with no .. and no hidden name"
            case "url":
                words = ", ".join(DELETION_WORDS)
                coverage = f"is on `{self.values[0]}`, and contains none of: {words}"
        return f"Any `{self.argument}` that {coverage}. All other arguments must be the same."


def list_candidate_anchors(args: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the `argument` and `anchor` of every wide scope that could cover `args`."""
    if len(args) > _MAX_ARGUMENT_COUNT:
        return []
    texts = {name: value for name, value in args.items() if isinstance(value, str)}
    return [(name, anchor) for name, text in texts.items() for anchor in _iter_anchors(text)]


def find_origin(url: str) -> str | None:
    """Return the scheme, host and port that `url` starts with, as it spells them."""
    return match[0] if (match := _ORIGIN.match(url)) else None


def is_plain_path(text: str) -> bool:
    """Return whether `text` has no hidden segment, `..`, `~`, backslash or special character."""
    return _PLAIN_PATH.fullmatch(text) is not None


def _iter_anchors(text: str) -> Iterator[str]:
    if len(text) > _MAX_VALUE_LENGTH:
        return
    if find_prefix(text):
        yield "shell"
    if origin := find_origin(text):
        yield f"url {origin}"
    if is_plain_path(text):
        segments = normalize_path(text).split("/")[:_MAX_DIRECTORY_DEPTH]
        yield from (f"path {path}" for path in accumulate(segments, "{}/{}".format) if path)


@lru_cache(maxsize=1024)
def _build_condition(value_format: ScopeFormat, values: tuple[str, ...]) -> Condition | None:
    """Return None if `values` are not valid options, so that the scope covers nothing."""
    try:
        if value_format == "path":
            return Condition(path_under=values)
        if value_format == "url":
            return Condition(url_host=(values[0].split("/")[2].partition(":")[0],))
        if OPTIONS_BY_PREFIX.keys() >= set(values):
            return Condition(command_prefix=values, matches=build_command_pattern(values))
    except ValueError:
        pass
    return None
