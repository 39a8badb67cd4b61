"""Proposes allow rules from the calls that people reviewed, and counts what each would do."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sayso.guard._masking.mask import has_placeholder
from sayso.guard._structure import extract_texts, infer_format
from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import ValueFormat
from sayso.guard.policy import Policy
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import DefaultRule, Rule, is_glob
from sayso.guard.suggestions._generalization import generalize_value

# An argument is a category, such as an HTTP method, if each of its values repeats this often.
_MIN_MEAN_REPEATS = 4
_MAX_CATEGORY_COUNT = 8
_MAX_LITERAL_LENGTH = 200
_MAX_REFUSED_SHARE = 0.2
_CANDIDATES_PER_SUGGESTION = 3

type _Tests = dict[str, Any]


class ReviewedCall(NamedTuple):
    """A labelled call, with its secrets masked and its defaults filled in.

    Attributes:
        was_interruption: False for a flagged act, and for the arguments that an edit wrote.
        user: The normalized name of the thread's user, or "".
    """

    tool: str
    args: Mapping[str, Any]
    allowed: bool
    was_interruption: bool = True
    user: str = ""


class RuleSuggestion(FrozenModel):
    """An allow rule, and what it alone would have done to the reviewed calls.

    Attributes:
        saved_interruptions: The number of reviews that it would have replaced.
        passed_refusals: The number of refused or flagged calls that it would have allowed.
        refused_example: The arguments of one such call.
        free_arguments: The arguments that it does not constrain.
    """

    rule: Rule
    saved_interruptions: int
    passed_refusals: int
    refused_example: dict[str, Any] | None
    free_arguments: tuple[str, ...]


class RuleSuggestions(FrozenModel):
    """The result of `suggest_rules`.

    Attributes:
        interruptions: The number of reviewed calls that no written rule decides.
        saved_without_refusals: How many of those the suggestions with no refusal cover together.
    """

    interruptions: int
    saved_without_refusals: int
    suggestions: tuple[RuleSuggestion, ...]


@dataclass(frozen=True, slots=True)
class _ToolHistory:
    """The `calls` of one tool, and the format and category status of each of its arguments."""

    tool: str
    calls: Sequence[ReviewedCall]
    context: RuleContext
    formats: Mapping[str, ValueFormat]
    categories: frozenset[str]

    @staticmethod
    def build(calls: Sequence[ReviewedCall], context: RuleContext) -> _ToolHistory:
        values = defaultdict[str, list[Any]](list)
        for call in calls:
            for name, value in call.args.items():
                values[name].append(value)
        formats = {
            name: context.formats.get(name)
            or infer_format(name, [text for item in items for text in extract_texts(name, item)])
            for name, items in values.items()
        }
        categories = frozenset(name for name, items in values.items() if _is_category(items))
        return _ToolHistory(calls[0].tool, calls, context, formats, categories)

    def iter_candidate_rules(self) -> Iterator[tuple[int, Rule]]:
        """Group the approved calls by their conditions. Yield each group's size and rule."""
        groups = defaultdict[str, list[ReviewedCall]](list)
        for call in self.calls:
            if call.allowed and (conditions := self._describe_call(call)) is not None:
                groups[json.dumps(conditions, sort_keys=True)].append(call)
        for key, calls in groups.items():
            conditions = _compute_number_bounds(calls) | json.loads(key)
            try:
                yield len(calls), Rule(tool=self.tool, action="allow", when=conditions)
            except ValueError:
                continue

    def list_matching_indexes(self, rule: Rule) -> list[int]:
        calls = enumerate(self.calls)
        return [i for i, call in calls if rule.apply_to_call(self.tool, call.args, self.context)]

    def _describe_call(self, call: ReviewedCall) -> dict[str, _Tests] | None:
        """Return None if a command, query, path, URL or address can be given no condition."""
        conditions: dict[str, _Tests] = {}
        for name, value in call.args.items():
            if (
                self.formats[name] != "text"
                and (texts := extract_texts(name, value))
                and any(texts)
            ):
                if any(map(has_placeholder, texts)):
                    return None
                if tests := generalize_value(self.tool, call.args, self.formats[name], texts):
                    conditions[name] = tests
                elif _is_literal(value):
                    conditions[name] = {"equals": value}
                else:
                    return None
            elif isinstance(value, bool) or (name in self.categories and _is_literal(value)):
                conditions[name] = {"equals": value}
        return conditions


def suggest_rules(
    calls: Sequence[ReviewedCall],
    policy: Policy,
    schemas: Mapping[str, Mapping[str, Any]],
    *,
    min_count: int = 5,
    limit: int = 20,
) -> RuleSuggestions:
    """Propose allow rules for the calls that `policy` leaves to people.

    Args:
        calls: The labelled calls.
        policy: The current policy. Calls that one of its written rules decides are skipped.
        schemas: The JSON Schema of each tool's arguments, where it is known.
        min_count: The number of approved calls that a rule must add to the better rules.
        limit: The maximum number of rules.

    Returns:
        The rules that pass no refusal and then the others, each ordered by saved interruptions.
    """
    calls_by_tool = defaultdict[str, list[ReviewedCall]](list)
    contexts = {
        tool: RuleContext.from_record("", policy.get_traits(tool, schemas.get(tool)).formats, {})
        for tool in {call.tool for call in calls}
    }
    for call in calls:
        rule = policy.rule_for(call.tool, call.args, replace(contexts[call.tool], user=call.user))
        if (rule is None or isinstance(rule, DefaultRule)) and not is_glob(call.tool):
            calls_by_tool[call.tool].append(call)
    histories = {t: _ToolHistory.build(items, contexts[t]) for t, items in calls_by_tool.items()}
    candidates = [item for h in histories.values() for item in h.iter_candidate_rules()]
    candidates.sort(key=lambda item: -item[0])
    evaluated = [
        _evaluate_rule(histories[rule.tools[0]], rule, schemas.get(rule.tools[0], {}))
        for _, rule in candidates[: _CANDIDATES_PER_SUGGESTION * limit]
    ]
    evaluated.sort(key=lambda item: (item[0].passed_refusals > 0, -item[0].saved_interruptions))
    suggestions: list[RuleSuggestion] = []
    covered, saved_count = defaultdict[str, set[int]](set), 0
    for suggestion, indexes in evaluated:
        tool = suggestion.rule.tools[0]
        new_calls = [calls_by_tool[tool][index] for index in set(indexes) - covered[tool]]
        is_useful = sum(call.allowed for call in new_calls) >= min_count
        is_reliable = suggestion.passed_refusals <= _MAX_REFUSED_SHARE * len(indexes)
        if is_useful and is_reliable and len(suggestions) < limit:
            suggestions.append(suggestion)
            covered[tool].update(indexes)
            if not suggestion.passed_refusals:
                saved_count += sum(call.was_interruption for call in new_calls)
    return RuleSuggestions(
        interruptions=sum(c.was_interruption for items in calls_by_tool.values() for c in items),
        saved_without_refusals=saved_count,
        suggestions=tuple(suggestions),
    )


def _evaluate_rule(
    history: _ToolHistory, rule: Rule, schema: Mapping[str, Any]
) -> tuple[RuleSuggestion, list[int]]:
    """Return the counts of `rule`, and the indexes in `history.calls` that it matches."""
    indexes = history.list_matching_indexes(rule)
    matches = [history.calls[index] for index in indexes]
    refused = [dict(call.args) for call in matches if not call.allowed]
    arguments = {**schema.get("properties", {}), **history.formats}
    suggestion = RuleSuggestion(
        rule=rule,
        saved_interruptions=sum(call.was_interruption for call in matches),
        passed_refusals=len(refused),
        refused_example=refused[0] if refused else None,
        free_arguments=tuple(name for name in arguments if name not in rule.when),
    )
    return suggestion, indexes


def _compute_number_bounds(calls: Sequence[ReviewedCall]) -> dict[str, _Tests]:
    """Bound each argument that is a number in all `calls` by its range, extended to 0."""
    columns = {name: [call.args.get(name) for call in calls] for name in calls[0].args}
    return {
        name: {"ge": min(0, *values), "le": max(0, *values)}  # type: ignore[type-var]
        for name, values in columns.items()
        if all(type(value) in (int, float) for value in values)
    }


def _is_category(values: Sequence[Any]) -> bool:
    counts = Counter(value for value in values if isinstance(value, str))
    return len(counts) <= min(_MAX_CATEGORY_COUNT, max(1, counts.total() // _MIN_MEAN_REPEATS))


def _is_literal(value: object) -> bool:
    """Return whether `value` is a string that a rule can quote."""
    return (
        isinstance(value, str) and len(value) <= _MAX_LITERAL_LENGTH and not has_placeholder(value)
    )
