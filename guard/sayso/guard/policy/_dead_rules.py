"""Finds rules that can never decide a call. It reports only what it can prove."""

import math
from collections.abc import Iterator, Sequence

from sayso.guard._structure.paths import normalize_path
from sayso.guard.policy._commands import parse_prefix
from sayso.guard.policy._conditions import ArgumentContext, Condition
from sayso.guard.policy._locations import is_lexically_under, parse_domain_pattern
from sayso.guard.policy._outcomes import Outcome
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import Rule, is_glob, match_tool_name

_LIST_TESTS = ("command_prefix", "path_under", "url_host", "email_domain", "contains")
_BOUNDS = ("gt", "ge", "lt", "le")
_TEXT_ONLY = ArgumentContext(rule_context=RuleContext.from_record("", {}, {}))


def iter_dead_rules(rules: Sequence[Rule]) -> Iterator[tuple[int, str]]:
    """Yield the index of each dead rule, and the cause."""
    conditions = [_get_conditions(rule) for rule in rules]
    for index, rule in enumerate(rules):
        unsatisfiable = [path for path, test in conditions[index].items() if _is_empty(test)]
        overriding_indexes = (
            other_index
            for other_index, other in enumerate(rules)
            if other.strictness > rule.strictness
            and other.predicate in (None, rule.predicate)
            and _covers_tools(other, rule)
            and all(
                path in conditions[index] and _implies(conditions[index][path], condition)
                for path, condition in conditions[other_index].items()
            )
        )
        if not rule.tools:
            yield index, "it names no tool"
        elif unsatisfiable:
            yield index, f"no value passes its tests on {unsatisfiable[0] or 'the user'}"
        elif (other_index := next(overriding_indexes, None)) is not None:
            yield index, f"rule {other_index + 1} is stricter, and matches all of its calls"


def _get_conditions(rule: Rule) -> dict[str, Condition]:
    """Return the conditions by argument path, with "" for the user."""
    return {**rule.conditions, **({"": rule.user} if isinstance(rule.user, Condition) else {})}


def _covers_tools(broad: Rule, narrow: Rule) -> bool:
    return all(
        any(
            pattern == tool
            or (match_tool_name(pattern, tool) and not ("?" in pattern and is_glob(tool)))
            for pattern in broad.tools
        )
        for tool in narrow.tools
    )


def _list_values(condition: Condition) -> Sequence[object] | None:
    """Return all values that may pass `condition`, or None if it does not list them."""
    return condition.one_of if condition.equals is None else [condition.equals]


def _is_empty(condition: Condition) -> bool:
    if (values := _list_values(condition)) is not None:
        return all(condition.evaluate_value(v, _TEXT_ONLY) is Outcome.FAILED for v in values)
    (low, is_low_open), (high, is_high_closed) = _get_interval(condition)
    return (
        low > high
        or (low == high and (is_low_open or not is_high_closed))
        or (condition.matches is not None and condition.matches == condition.not_matches)
        or any(
            _covers_options(name, getattr(condition, f"not_{name}"), getattr(condition, name))
            for name in _LIST_TESTS
        )
    )


def _implies(narrow: Condition, broad: Condition) -> bool:
    """Return whether every value that passes `narrow` passes `broad`."""
    if (values := _list_values(narrow)) is not None:
        return all(broad.evaluate_value(v, _TEXT_ONLY) >= Outcome.PRESUMED for v in values)
    (narrow_low, narrow_high), (low, high) = _get_interval(narrow), _get_interval(broad)
    return (
        low <= narrow_low
        and narrow_high <= high
        and all(
            test == getattr(narrow, name)
            or (name in _LIST_TESTS and _covers_options(name, test, getattr(narrow, name)))
            for name, test in broad
            if test is not None and name not in _BOUNDS
        )
    )


def _get_interval(condition: Condition) -> tuple[tuple[float, bool], tuple[float, bool]]:
    """Return (lower bound, is open) and (upper bound, is closed), which sort by position."""
    lower = ((-math.inf, False), (condition.ge, False), (condition.gt, True))
    upper = ((math.inf, True), (condition.le, True), (condition.lt, False))
    return (
        max((bound, is_open) for bound, is_open in lower if bound is not None),
        min((bound, is_closed) for bound, is_closed in upper if bound is not None),
    )


def _covers_options(name: str, broad: Sequence[str] | None, narrow: Sequence[str] | None) -> bool:
    if broad is None or narrow is None:
        return False
    return all(any(_covers_option(name, outer, inner) for outer in broad) for inner in narrow)


def _covers_option(name: str, broad: str, narrow: str) -> bool:
    if name == "contains":
        return broad in narrow
    if name == "command_prefix":
        return parse_prefix(narrow)[: len(parse_prefix(broad))] == parse_prefix(broad)
    if name == "path_under":
        return is_lexically_under(normalize_path(narrow), normalize_path(broad))
    broad, narrow = parse_domain_pattern(broad), parse_domain_pattern(narrow)
    return narrow.endswith(broad[1:]) if broad.startswith("*.") else narrow == broad
