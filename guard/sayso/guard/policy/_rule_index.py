"""Finds the strictest matching rule without evaluating the rules that cannot match."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from sayso.guard._structure.paths import normalize_path
from sayso.guard.policy._arguments import MISSING, find_values
from sayso.guard.policy._conditions import ArgumentContext, Condition
from sayso.guard.policy._index_keys import (
    KeyKind,
    LinkDetector,
    compute_value_keys,
    iter_condition_keys,
)
from sayso.guard.policy._locations import fold_path
from sayso.guard.policy._similarity import format_value, parse_number
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import Rule

MAX_UNINDEXED_RULE_COUNT = 8


class _Group(NamedTuple):
    """The rules that are indexed by one kind of test on `path`. A `path` of None is the user."""

    path: str | None
    kind: KeyKind
    ignores_absent: bool


class RuleIndex:
    """Builds the index of each tool on its first call."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules = rules
        self._indexes_by_tool: dict[str, ToolRuleIndex] = {}

    def get_tool_index(self, tool: str) -> ToolRuleIndex:
        if tool not in self._indexes_by_tool:
            rules = tuple(rule for rule in self.rules if rule.matches_tool(tool))
            self._indexes_by_tool[tool] = ToolRuleIndex(tool, rules)
        return self._indexes_by_tool[tool]


class ToolRuleIndex:
    """The `rules` of one tool. A rule's rank is its position by strictness, and then by order."""

    def __init__(self, tool: str, rules: tuple[Rule, ...]) -> None:
        self.rules, self._tool = rules, tool
        self._ranked = sorted(enumerate(rules), key=lambda item: item[1].strictness, reverse=True)
        self._last_comparison: tuple[tuple[Rule, ...], Rule | None] = (), None
        self._unindexed_ranks: list[int] = []
        self._ranks_by_key = defaultdict[_Group, dict[Hashable, list[int]]](dict)
        self._intervals = defaultdict[str, list[tuple[float, float, int]]](list)
        conditions = [condition for rule in rules for condition in rule.conditions.values()]
        self.has_path_rule = any(c.path_under or c.not_path_under for c in conditions)
        self._link_detector = LinkDetector(
            normalize_path(directory) for c in conditions for directory in c.path_under or ()
        )
        if len(rules) <= MAX_UNINDEXED_RULE_COUNT:
            self._unindexed_ranks += range(len(rules))
            return
        choices = [list(_iter_rule_keys(rule)) for _, rule in self._ranked]
        counts = Counter((g, key) for choice in choices for g, keys in choice for key in keys)
        for rank, choice in enumerate(choices):
            costs = [max(counts[group, key] for key in keys) for group, keys in choice]
            interval = next(_iter_intervals(self._ranked[rank][1]), None)
            if interval and min(costs, default=math.inf) > MAX_UNINDEXED_RULE_COUNT:
                self._intervals[interval[0]].append((*interval[1:], rank))
            elif choice:
                group, keys = choice[costs.index(min(costs))]
                for key in keys:
                    self._ranks_by_key[group].setdefault(key, []).append(rank)
            else:
                self._unindexed_ranks.append(rank)

    def find_strictest_rule(self, args: Mapping[str, Any], context: RuleContext) -> Rule | None:
        """Return the strictest rule that applies, and of equally strict ones the first."""
        strictest, best_key = None, ((-1, 0), 0)
        for rank in sorted({*self._unindexed_ranks, *self._iter_candidate_ranks(args, context)}):
            position, rule = self._ranked[rank]
            if (rule.strictness, -position) < best_key:
                break
            # An undecided block rule escalates, so a later rule may still be stricter.
            match = rule.apply_to_call(self._tool, args, context)
            if match is not None and (match.strictness, -position) > best_key:
                strictest, best_key = match, (match.strictness, -position)
        return strictest

    def find_removed_rule(self, earlier_rules: tuple[Rule, ...]) -> Rule | None:
        """Compare with a certificate's rules. Each call asks, so the last answer is kept."""
        compared_rules, removed_rule = self._last_comparison
        if compared_rules is not earlier_rules:
            conditions = set(map(_get_conditions_key, self.rules))
            tool_rules = (rule for rule in earlier_rules if rule.matches_tool(self._tool))
            removed_rules = (r for r in tool_rules if _get_conditions_key(r) not in conditions)
            removed_rule = next(removed_rules, None)
            self._last_comparison = earlier_rules, removed_rule
        return removed_rule

    def _iter_candidate_ranks(self, args: Mapping[str, Any], context: RuleContext) -> Iterator[int]:
        for group, ranks_by_key in self._ranks_by_key.items():
            keys = _compute_group_keys(group, self._tool, args, context)
            if keys is None:
                keys = set(ranks_by_key)
            elif group.kind == "substring":
                text = "\n".join(map(str, keys))
                keys = {key for key in ranks_by_key if str(key) in text}
            elif group.kind == "path" and keys and context.reads_file_system:
                # A path inside a link's target need not have the link's name as a segment.
                keys |= set(map(fold_path, self._link_detector.iter_link_names()))
            for key in keys:
                yield from ranks_by_key.get(key, ())
        for path, intervals in self._intervals.items():
            for value in find_values(args, path):
                number = parse_number(format_value(value))
                point = None if number is None else float(number)
                yield from (
                    rank for low, high, rank in intervals if point is None or low <= point <= high
                )


def _get_conditions_key(rule: Rule) -> Hashable:
    return frozenset(rule.describe_conditions()), rule.skip_absent, rule.predicate


def _iter_rule_keys(rule: Rule) -> Iterator[tuple[_Group, set[Hashable]]]:
    for path, condition in (*rule.conditions.items(), (None, rule.user)):
        # An absent value has no key, yet a restricting rule that needs it is undecided.
        if isinstance(condition, Condition):
            for kind, keys in iter_condition_keys(condition):
                yield _Group(path, kind, not condition.needs_value), keys


def _iter_intervals(rule: Rule) -> Iterator[tuple[str, float, float]]:
    for path, condition in rule.conditions.items():
        lower_bounds = [bound for bound in (condition.gt, condition.ge) if bound is not None]
        upper_bounds = [bound for bound in (condition.lt, condition.le) if bound is not None]
        if lower_bounds or upper_bounds:
            yield path, max(lower_bounds, default=-math.inf), min(upper_bounds, default=math.inf)


def _compute_group_keys(
    group: _Group, tool: str, args: Mapping[str, Any], context: RuleContext
) -> set[Hashable] | None:
    """Return the keys of all values of `group.path`, or None if any rule of `group` may match."""
    path, keys = group.path, set[Hashable]()
    values: list[object] = [context.user or None]
    if path is not None:
        values = list(find_values(args, path))
        if group.kind in ("shell", "substring", "option"):
            values += [value for value in find_values(args, path, path) if value not in values]
    for value in values:
        if group.ignores_absent and (value is None or (value is MISSING and "." not in str(path))):
            continue
        is_searched = group.kind == "substring" and isinstance(value, str)
        if is_searched and ArgumentContext(tool, path or "", context).is_unparsed_code(str(value)):
            return None
        if (value_keys := compute_value_keys(group.kind, value, context)) is None:
            return None
        keys |= value_keys
    return keys
