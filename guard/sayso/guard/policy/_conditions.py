"""Conditions: the tests that a rule applies to one argument."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from sayso.guard._structure import Part, parse_value
from sayso.guard._structure.addresses import Address
from sayso.guard._structure.formats import suspect_format
from sayso.guard._structure.paths import FilePath
from sayso.guard._structure.shell import Command
from sayso.guard._structure.urls import Url
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import ValueFormat
from sayso.guard.policy._commands import match_command, parse_prefix
from sayso.guard.policy._locations import (
    match_domain,
    match_path,
    parse_directory,
    parse_domain_pattern,
)
from sayso.guard.policy._outcomes import AMBIGUOUS, DIFFERENT, EQUIVALENT, EXACT, Match, Outcome
from sayso.guard.policy._part_patterns import covers_every_part, matches_any_part
from sayso.guard.policy._similarity import (
    Similarity,
    compute_best_option_similarity,
    compute_pattern_similarity,
    format_value,
    has_parent_segment,
    parse_number,
)
from sayso.guard.policy.context import RuleContext

Scalar = bool | int | float | str

_BOUND_OPERATORS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_OPERATOR_LABELS = {
    "gt": ">",
    "ge": "≥",
    "lt": "<",
    "le": "≤",
    "equals": "is",
    "command_prefix": "starts with",
    "not_command_prefix": "does not start with",
    "path_under": "is under",
    "not_path_under": "is not under",
    "url_host": "has the host",
    "not_url_host": "does not have the host",
    "email_domain": "has the domain",
    "not_email_domain": "does not have the domain",
    "sql_read_only": "is read-only:",
}
_COMPARISON_PATTERN = re.compile(r"\s*([<>≤≥]=?|[!=]=)\s*-?\d")
_MATCHES = {
    Similarity.DIFFERENT: DIFFERENT,
    Similarity.AMBIGUOUS: AMBIGUOUS,
    Similarity.EQUIVALENT: EQUIVALENT,
    Similarity.EXACT: EXACT,
}
_FORMATS_BY_TEST: dict[str, ValueFormat] = {
    "command_prefix": "shell",
    "path_under": "path",
    "url_host": "url",
    "email_domain": "addresses",
    "sql_read_only": "sql",
}
_OPTION_PARSERS: dict[str, Callable[[str], object]] = {
    "command_prefix": parse_prefix,
    "path_under": parse_directory,
    "url_host": parse_domain_pattern,
    "email_domain": parse_domain_pattern,
}
_RELEASED_TESTS = (
    *("equals", "one_of", "not_one_of", "gt", "ge", "lt", "le", "matches", "not_matches"),
)

# Stored policies are hashed, so a later test is omitted from dumps unless it is set.
_OMIT_IF_UNSET = Field(default=None, exclude_if=lambda value: value is None)
_Texts = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...] | None,
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
]


class ArgumentContext(NamedTuple):
    """Where a tested value comes from. With `needs_every_part`, the worst part decides."""

    tool: str = ""
    path: str = ""
    rule_context: RuleContext | None = None
    needs_every_part: bool = True

    def find_format(self, text: str) -> ValueFormat:
        """Return the declared format of this argument, or else the one that `text` suggests."""
        formats = self.rule_context.formats if self.rule_context else {}
        return formats.get(self.path) or suspect_format(self.tool, self.path, text)

    def is_unparsed_code(self, text: str) -> bool:
        """Return whether `text` is a command line or SQL in which a part may be hidden."""
        value_format = self.find_format(text)
        return value_format in ("shell", "sql") and bool(parse_value(value_format, text).problem)


class Condition(FrozenModel):
    """Tests on one argument, all of which must hold. Patterns match the whole value."""

    equals: Scalar | None = None
    one_of: tuple[Scalar, ...] | None = None
    not_one_of: tuple[Scalar, ...] | None = None
    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None
    matches: str | None = None
    not_matches: str | None = None
    contains: _Texts = _OMIT_IF_UNSET
    not_contains: _Texts = _OMIT_IF_UNSET
    command_prefix: _Texts = _OMIT_IF_UNSET
    not_command_prefix: _Texts = _OMIT_IF_UNSET
    path_under: _Texts = _OMIT_IF_UNSET
    not_path_under: _Texts = _OMIT_IF_UNSET
    url_host: _Texts = _OMIT_IF_UNSET
    not_url_host: _Texts = _OMIT_IF_UNSET
    email_domain: _Texts = _OMIT_IF_UNSET
    not_email_domain: _Texts = _OMIT_IF_UNSET
    sql_read_only: bool | None = _OMIT_IF_UNSET

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, Enum):
            return {"equals": value.value}
        if isinstance(value, str) and _COMPARISON_PATTERN.match(value):
            raise ValueError(
                f'"{value}" would be compared as text; write a bound as in {{ gt = 1000 }}'
            )
        if isinstance(value, list | tuple):
            raise ValueError("write a list as { one_of = [...] }")
        return {"equals": value} if isinstance(value, Scalar) else value

    @model_validator(mode="after")
    def _validate_tests(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError(
                f"the condition is empty; set one of {', '.join(type(self).model_fields)}"
            )
        for pattern in self.patterns:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return self

    @model_validator(mode="after")
    def _validate_typed_tests(self) -> Self:
        names = [name for name, value in self if value is not None]
        if empty := [n for n in names if n not in _RELEASED_TESTS and getattr(self, n) == ()]:
            raise ValueError(f"{empty[0]} is an empty list")
        if len(tests := {n.removeprefix("not_") for n in names} & _FORMATS_BY_TEST.keys()) > 1:
            raise ValueError(f"{' and '.join(sorted(tests))} test different kinds of value")
        for name, options in self.iter_typed_tests():
            for option in options:
                _OPTION_PARSERS[name.removeprefix("not_")](option)
        return self

    def iter_typed_tests(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield the name and options of each test of commands, paths, hosts or domains."""
        for name in _OPTION_PARSERS:
            for test in (name, f"not_{name}"):
                if options := getattr(self, test):
                    yield test, options

    @property
    def value_format(self) -> ValueFormat | None:
        """The format that the typed tests parse, or None if there is no such test."""
        if self.sql_read_only is not None:
            return "sql"
        names = (name.removeprefix("not_") for name, _ in self.iter_typed_tests())
        return next((_FORMATS_BY_TEST[name] for name in names), None)

    @property
    def patterns(self) -> list[str]:
        return [pattern for pattern in (self.matches, self.not_matches) if pattern is not None]

    @property
    def needs_value(self) -> bool:
        """Whether a test is negative or numeric, and so is undecided for an absent value."""
        tests = (self.not_one_of, self.not_matches, self.gt, self.ge, self.lt, self.le)
        return (
            any(test is not None for test in (*tests, self.not_contains))
            or self.sql_read_only is False
            or any(name.startswith("not_") for name, _ in self.iter_typed_tests())
        )

    def evaluate_value(self, value: object, argument: ArgumentContext | None = None) -> Outcome:
        """Test one value that is neither null nor a list."""
        if isinstance(value, Mapping):
            return Outcome.PRESUMED
        return min(self._iter_test_outcomes(value, argument or ArgumentContext()))

    def compare_bounds(self, value: object) -> Outcome:
        """Test `value` against `gt`, `ge`, `lt` and `le` only."""
        bounds = {
            name: bound for name in _BOUND_OPERATORS if (bound := getattr(self, name)) is not None
        }
        if not bounds:
            return Outcome.PROVEN
        if (number := parse_number(format_value(value))) is None:
            return Outcome.PRESUMED
        is_in_range = all(
            _BOUND_OPERATORS[name](number, Decimal(str(bound))) for name, bound in bounds.items()
        )
        return Outcome.PROVEN if is_in_range else Outcome.FAILED

    def _iter_test_outcomes(self, value: object, argument: ArgumentContext) -> Iterator[Outcome]:
        yield self.compare_bounds(value)
        equals = None if self.equals is None else [self.equals]
        for options, is_negated in ((equals, False), (self.one_of, False), (self.not_one_of, True)):
            if options is not None:
                similarity = compute_best_option_similarity(value, options)
                if similarity is Similarity.DIFFERENT and has_parent_segment(value):
                    similarity = Similarity.AMBIGUOUS
                yield _MATCHES[similarity][is_negated]
        for pattern, is_negated in (
            (self.matches, False),
            (self.not_matches, True),
            (_build_substring_pattern(self.contains), False),
            (_build_substring_pattern(self.not_contains), True),
        ):
            if pattern is not None:
                outcome = _MATCHES[_compare_pattern(value, pattern, argument)][is_negated]
                # The text of a path with `..` neither proves nor refutes where it leads.
                if has_parent_segment(value):
                    outcome = Outcome.PRESUMED if outcome >= Outcome.PRESUMED else Outcome.UNDECIDED
                yield outcome
        if (value_format := self.value_format) is not None:
            yield self._evaluate_parts(value_format, value, argument)

    def _evaluate_parts(
        self, value_format: ValueFormat, value: object, argument: ArgumentContext
    ) -> Outcome:
        if not isinstance(value, str):
            return Outcome.PRESUMED
        parsed, context = parse_value(value_format, value), argument.rule_context or RuleContext()
        outcomes = [min(self._iter_part_outcomes(part, context)) for part in parsed.parts]
        if parsed.problem is None:
            return min(outcomes) if argument.needs_every_part else max(outcomes)
        has_only_negations = not any(getattr(self, name) for name in _FORMATS_BY_TEST)
        return min(Outcome.PRESUMED, max([AMBIGUOUS[has_only_negations], *outcomes]))

    def _iter_part_outcomes(self, part: Part, context: RuleContext) -> Iterator[Outcome]:
        if self.sql_read_only is not None:
            is_read_only = getattr(part, "is_read_only", None)
            match = EXACT if is_read_only == self.sql_read_only else DIFFERENT
            yield Outcome.UNDECIDED if is_read_only is None else match.positive
        for name, options in self.iter_typed_tests():
            yield _match_part(part, options, context)[name.startswith("not_")]

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # Stored trials hash the repr, so a later test must not appear in it unless it is set.
        fields = super().__repr_args__()
        return ((k, v) for k, v in fields if v is not None or k in _RELEASED_TESTS)

    def __str__(self) -> str:
        return " and ".join(
            f"{_OPERATOR_LABELS.get(name, name.replace('_', ' '))} "
            + json.dumps(value, ensure_ascii=False).removesuffix(".0")
            for name, value in self.model_dump(exclude_none=True).items()
        )


def _build_substring_pattern(substrings: Sequence[str] | None) -> str | None:
    return f"(?s).*(?:{'|'.join(map(re.escape, substrings))}).*" if substrings else None


def _compare_pattern(value: object, pattern: str, argument: ArgumentContext) -> Similarity:
    """A structured value matches exactly only if each part does, and loosely if one does."""
    similarity = compute_pattern_similarity(value, pattern)
    if not isinstance(value, str) or not value.strip():
        return similarity
    if (value_format := argument.find_format(value)) in ("text", "path"):
        return similarity
    parsed = parse_value(value_format, value)
    if similarity is Similarity.EXACT:
        return similarity if covers_every_part(pattern, value, parsed) else Similarity.EQUIVALENT
    if matches_any_part(pattern, parsed, re.IGNORECASE | re.DOTALL):
        return Similarity.EQUIVALENT
    if similarity is Similarity.DIFFERENT and argument.is_unparsed_code(value):
        return Similarity.AMBIGUOUS
    return similarity


def _match_part(part: Part, options: Sequence[str], context: RuleContext) -> Match:
    match part:
        case Command():
            return match_command(part, options)
        case FilePath():
            return match_path(part, options, context)
        case Url():
            # With another scheme, such as `file`, the host need not be where the call goes.
            match = match_domain(part.host, options)
            return match if part.scheme in ("http", "https", "ws", "wss") else match.remove_proof()
        case Address():
            return match_domain(part.domain, options)
    return AMBIGUOUS
