"""The result types that all parsers share, and their size limit and cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Literal, NamedTuple

MAX_TEXT_LENGTH = 100_000
_MAX_CACHED_TEXT_LENGTH = 2_000

PropertyKind = Literal[
    "program",
    "subcommand",
    "flag",
    "option",
    "redirection",
    "environment prefix",
    "substitution",
    "shell construct",
    "directory",
    "hidden path",
    "scheme",
    "host",
    "credentials",
    "query parameter",
    "statement type",
    "table",
    "function",
    "clause",
    "unfiltered write",
    "email domain",
]


class Property(NamedTuple):
    """A fact about a part that ordinary calls share. It never holds an id, a name or a literal."""

    kind: PropertyKind
    value: str


@dataclass(frozen=True, slots=True)
class Part:
    """One command, statement, address, path or URL of a value."""

    text: str
    properties: tuple[Property, ...]


@dataclass(frozen=True, slots=True)
class ParsedValue[PartT: Part = Part]:
    """The parts of a value. If `problem` is set, `parts` may be incomplete or wrong."""

    parts: tuple[PartT, ...]
    problem: str | None = None


def limit_and_cache[PartT: Part](
    parse: Callable[[str], ParsedValue[PartT]],
) -> Callable[[str], ParsedValue[PartT]]:
    """Decorate a parser with the checks that all formats share, and cache its results."""

    def parse_checked(text: str) -> ParsedValue[PartT]:
        if "\0" in text or text.encode(errors="replace").decode() != text:
            return ParsedValue((), "contains a null character or an unpaired surrogate")
        if not text.strip():
            return ParsedValue((), "is empty")
        try:
            return parse(text)
        except RecursionError:
            return ParsedValue((), "is nested too deeply")

    parse_short, parse_long = lru_cache(8192)(parse_checked), lru_cache(32)(parse_checked)

    @wraps(parse)
    def parse_cached(text: str) -> ParsedValue[PartT]:
        if len(text) > MAX_TEXT_LENGTH:
            return ParsedValue((), f"is longer than {MAX_TEXT_LENGTH:,} characters")
        return parse_short(text) if len(text) <= _MAX_CACHED_TEXT_LENGTH else parse_long(text)

    return parse_cached
