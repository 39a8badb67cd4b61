"""Rule semantics of version 1, under which sayso 0.1.0 recorded its verdicts.

Only a stored setup has such a policy. Its behaviour must not change, or those verdicts would no
longer replay.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import field_validator

from sayso.guard.policy import Policy
from sayso.guard.policy._conditions import Condition
from sayso.guard.policy._outcomes import Outcome
from sayso.guard.policy._similarity import (
    Similarity,
    compute_best_option_similarity,
    format_value,
    normalize_text,
)
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import Rule


class PolicyV1(Policy):
    """A policy whose rules are never undecided, and whose patterns run on Python's `re`."""

    @field_validator("rules")
    @classmethod
    def _validate_patterns(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        return rules

    def _find_strictest_rule(
        self, tool: str, args: Mapping[str, Any], context: RuleContext
    ) -> Rule | None:
        matches = (rule for rule in self.rules if tool in rule.tools and _match_rule(rule, args))
        return max(matches, key=lambda rule: rule.strictness, default=None)


def _match_rule(rule: Rule, args: Mapping[str, Any]) -> bool:
    is_restricting = rule.action != "allow"
    for path, condition in rule.conditions.items():
        results = [
            value is not None and _match_condition(condition, value, is_restricting=is_restricting)
            for value in _find_values(args, path)
        ]
        if not (any(results) if is_restricting else results and all(results)):
            return False
    return True


def _find_values(value: object, path: str) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _find_values(item, path)
    elif not path:
        yield value
    elif isinstance(value, Mapping):
        key, _, remainder = (path, "", "") if path in value else path.partition(".")
        yield from _find_values(value.get(key), remainder)
    else:
        yield None


def _match_condition(condition: Condition, value: object, *, is_restricting: bool) -> bool:
    if isinstance(value, Mapping):
        return is_restricting
    equals, one_of, not_one_of = condition.equals, condition.one_of, condition.not_one_of
    matches, not_matches, text = condition.matches, condition.not_matches, format_value(value)
    return (
        condition.compare_bounds(value) >= (Outcome.PRESUMED if is_restricting else Outcome.PROVEN)
        and (equals is None or _match_options(value, [equals], ignore_spelling=is_restricting))
        and (one_of is None or _match_options(value, one_of, ignore_spelling=is_restricting))
        and (
            not_one_of is None
            or not _match_options(value, not_one_of, ignore_spelling=not is_restricting)
        )
        and (matches is None or _match_pattern(text, matches, ignore_spelling=is_restricting))
        and (
            not_matches is None
            or not _match_pattern(text, not_matches, ignore_spelling=not is_restricting)
        )
    )


def _match_options(value: object, options: Sequence[object], *, ignore_spelling: bool) -> bool:
    return compute_best_option_similarity(value, options) >= (
        Similarity.EQUIVALENT if ignore_spelling else Similarity.EXACT
    )


def _match_pattern(text: str, pattern: str, *, ignore_spelling: bool) -> bool:
    if not ignore_spelling:
        return re.fullmatch(pattern, text) is not None
    return any(
        re.fullmatch(variant, spelling, re.IGNORECASE | re.DOTALL)
        for variant in {pattern, unicodedata.normalize("NFC", pattern).replace("\xa0", " ")}
        for spelling in {text, text.strip(), normalize_text(text)}
    )
