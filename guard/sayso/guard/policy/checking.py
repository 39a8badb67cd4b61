"""Tests a policy file's examples, finds its dead rules, and explains the rule for one call."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from sayso.guard._structure import parse_value
from sayso.guard.base_model import FrozenModel
from sayso.guard.errors import InputError, format_validation_error
from sayso.guard.policy._arguments import find_values
from sayso.guard.policy._conditions import ArgumentContext
from sayso.guard.policy._dead_rules import iter_dead_rules
from sayso.guard.policy._outcomes import Outcome
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.policy import EXAMPLE_KEYS, Policy, read_policy_file
from sayso.guard.policy.rules import Action, Rule, is_glob

_Schemas = Mapping[str, Mapping[str, Any]]


class RuleFinding(FrozenModel):
    """A statement about the rule at position `number`, which counts from 1."""

    number: int
    rule: str
    message: str

    def __str__(self) -> str:
        return f"Rule {self.number} ({self.rule}): {self.message}."


class PolicyCheck(FrozenModel):
    """The result of `check_policy_file`.

    Attributes:
        rule_count: The number of rules.
        example_count: The number of examples and counterexamples.
        failures: One finding for each of those that failed.
        dead_rules: The rules that can never decide a call.
    """

    rule_count: int
    example_count: int
    failures: tuple[RuleFinding, ...]
    dead_rules: tuple[RuleFinding, ...]


class CallExplanation(FrozenModel):
    """The result of `explain_call`.

    Attributes:
        action: The action of the deciding rule or the default, or None if the guard decides.
        number: The position of the deciding rule, from 1, or None if no rule matches.
        rules: For each rule on the tool, whether it matches, and if not, why.
    """

    action: Action | None
    number: int | None
    rules: tuple[RuleFinding, ...]

    def describe_decision(self) -> str:
        """Return a clause that names the action and its origin."""
        if self.action is None:
            return "no rule matches, so the guard decides"
        origin = "the default action" if self.number is None else f"rule {self.number}"
        return f"{self.action}, by {origin}"


class _Example(FrozenModel):
    args: dict[str, Any] = Field(default_factory=dict)
    tool: str | None = None
    user: str = ""


def check_policy_file(path: str | Path, schemas: _Schemas | None = None) -> PolicyCheck:
    """Run the examples beside each rule, and find the rules that can never decide a call.

    Args:
        path: The policy's TOML file.
        schemas: The JSON Schema of each tool's arguments, for the formats that they declare.

    Returns:
        The failed examples and the dead rules.

    Raises:
        InputError: The policy or one of its examples is invalid.
    """
    policy, failures, example_count = Policy.load(path), [], 0
    for index, table in enumerate(read_policy_file(path).get("rules", ())):
        rule = policy.rules[index]
        for key in EXAMPLE_KEYS:
            location = f"{path}: rules.{index}.{key}"
            for position, example in enumerate(_parse_examples(table.get(key, []), location), 1):
                tool = example.tool or next((t for t in rule.tools if not is_glob(t)), None)
                if tool is None:
                    raise InputError(f"{location}: set `tool`, because the rule has only globs")
                example_count += 1
                context = _create_context(policy, tool, example.user, schemas)
                cause = _run_example(policy, rule, tool, example.args, context, key == "examples")
                if cause is not None:
                    message = f"{key.removesuffix('s')} {position} {cause}"
                    failures.append(RuleFinding(number=index + 1, rule=str(rule), message=message))
    dead_rules = tuple(
        RuleFinding(number=i + 1, rule=str(policy.rules[i]), message=f"never decides, as {cause}")
        for i, cause in iter_dead_rules(policy.rules)
    )
    return PolicyCheck(
        rule_count=len(policy.rules),
        example_count=example_count,
        failures=tuple(failures),
        dead_rules=dead_rules,
    )


def explain_call(
    policy: Policy,
    tool: str,
    args: Mapping[str, Any],
    user: str = "",
    schemas: _Schemas | None = None,
) -> CallExplanation:
    """Find the rule that decides a call, and why each other rule on the tool does not.

    Args:
        policy: The policy.
        tool: The name of the called tool.
        args: The call's arguments, with their defaults.
        user: The thread's user.
        schemas: As in `check_policy_file`.

    Returns:
        The deciding rule, and a finding for each rule on `tool`.
    """
    context = _create_context(policy, tool, user, schemas)
    decision, number, findings = policy.rule_for(tool, args, context), None, []
    for index, rule in enumerate(policy.rules):
        if not rule.matches_tool(tool):
            continue
        match = rule.apply_to_call(tool, args, context)
        if number is None and match is not None and match == decision:
            number = index + 1
        message = _describe_match(rule, match, tool, args, context)
        findings.append(RuleFinding(number=index + 1, rule=str(rule), message=message))
    action = decision.action if decision else None
    return CallExplanation(action=action, number=number, rules=tuple(findings))


def _parse_examples(value: object, location: str) -> list[_Example]:
    try:
        return TypeAdapter(list[_Example]).validate_python(value)
    except ValidationError as error:
        hint = 'write [{ args.NAME = "value" }]'
        raise InputError(f"{location}: {format_validation_error(error)}; {hint}") from None


def _create_context(policy: Policy, tool: str, user: str, schemas: _Schemas | None) -> RuleContext:
    formats = policy.get_traits(tool, (schemas or {}).get(tool)).formats
    context = RuleContext(user.strip().casefold(), formats)
    seconds = policy.predicate_timeout_seconds or context.predicate_timeout_seconds
    return replace(context, predicate_timeout_seconds=seconds)


def _run_example(
    policy: Policy,
    rule: Rule,
    tool: str,
    args: Mapping[str, Any],
    context: RuleContext,
    must_match: bool,
) -> str | None:
    """Return why the example fails. An example must also get its rule's action from the policy."""
    match = rule.apply_to_call(tool, args, context)
    if match is not (rule if must_match else None):
        return _describe_match(rule, match, tool, args, context)
    decision = policy.rule_for(tool, args, context)
    if must_match and decision and decision.action != rule.action:
        return f"is decided by: {decision}"
    return None


def _describe_match(
    rule: Rule, match: Rule | None, tool: str, args: Mapping[str, Any], context: RuleContext
) -> str:
    if match is not None:
        return "matches" if match is rule else f"may match, so its action is {match.action}"
    if not rule.matches_tool(tool):
        return f"does not match the tool {tool}"
    minimum = Outcome.PROVEN if rule.action == "allow" else Outcome.UNDECIDED
    name = next(n for n, outcome in rule.iter_outcomes(tool, args, context) if outcome < minimum)
    argument = ArgumentContext(tool, name, context)
    is_explainable = rule.action == "allow" and name in rule.conditions
    cause = next(_iter_uncovered_parts(rule, argument, args), None) if is_explainable else None
    return f"does not match on {name}" + (f": {cause}" if cause else "")


def _iter_uncovered_parts(
    rule: Rule, argument: ArgumentContext, args: Mapping[str, Any]
) -> Iterator[str]:
    """Yield why the allow `rule` does not cover a structured value."""
    condition, context = rule.conditions[argument.path], argument.rule_context or RuleContext()
    for text in (v for v in find_values(args, argument.path, argument.path) if isinstance(v, str)):
        value_format = condition.value_format or argument.find_format(text)
        if value_format == "text" or not (condition.value_format or condition.patterns):
            continue
        parsed = parse_value(value_format, text)
        if parsed.problem:
            yield f"the value {parsed.problem}"
        part_context = replace(context, formats={argument.path: value_format})
        part_argument = argument._replace(rule_context=part_context)
        for part in parsed.parts:
            if condition.evaluate_value(part.text, part_argument) < Outcome.PROVEN:
                yield f"`{part.text}` is not covered"
