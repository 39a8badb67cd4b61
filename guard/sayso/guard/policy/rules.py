"""Rules that route calls by tool and argument, regardless of `p_allow`."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import (
    Field,
    GetPydanticSchema,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from sayso.guard.base_model import FrozenModel
from sayso.guard.policy._arguments import MISSING, find_values
from sayso.guard.policy._conditions import ArgumentContext, Condition, Scalar
from sayso.guard.policy._outcomes import Outcome
from sayso.guard.policy._predicates import Predicate, PredicateFunction, parse_predicate
from sayso.guard.policy.context import RuleContext

Action = Literal["allow", "ask", "escalate", "block"]
# Type checkers accept the short forms, and validation turns each into a Condition.
_ConditionInput = Annotated[
    Condition | Scalar | Mapping[str, Any], GetPydanticSchema(lambda _, schema: schema(Condition))
]
_PredicateInput = Annotated[
    Predicate | PredicateFunction | str | None,
    PlainValidator(parse_predicate, json_schema_input_type=str | None),
    PlainSerializer(lambda predicate: predicate and predicate.name, return_type=str | None),
]

_PREDICATE_OUTCOMES = {True: Outcome.PROVEN, False: Outcome.FAILED, None: Outcome.UNDECIDED}


class Rule(FrozenModel):
    """Allows or blocks matching calls, or sets their minimum route to `ask` or `escalate`.

    An `allow` rule needs an exact match of every item of a list. The other actions need one item
    to match in any spelling, and also apply if a condition is undecided.

    Attributes:
        tool: The name of a tool or a glob such as `github_*`, or several of them.
        action: What to do with a matching call.
        when: A condition for each dotted argument path, such as `payee.country`. All must hold.
        approvers: The number of approvals that an escalated call needs.
        reason: An explanation, which is recorded in the verdict.
        skip_absent: Whether an absent or empty argument fails a condition, instead of leaving
            it undecided.
        user: A condition on the thread's user, whose name is case-folded.
        predicate: A function of `(call, user)` that must return True. Its result is recorded.
    """

    tool: str | tuple[str, ...]
    action: Action
    when: dict[str, _ConditionInput] = Field(default_factory=dict)
    approvers: int = Field(default=1, ge=1, le=2)
    reason: str = ""
    skip_absent: bool = Field(default=False, exclude_if=lambda value: not value)
    user: _ConditionInput | None = Field(default=None, exclude_if=lambda value: value is None)
    predicate: _PredicateInput = Field(default=None, exclude_if=lambda value: value is None)

    @field_validator("user")
    @classmethod
    def _normalize_usernames(cls, user: Condition | None) -> Condition | None:
        if user is None:
            return None
        tests = user.model_dump(exclude_none=True)
        for name in tests.keys() & {"one_of", "not_one_of"}:
            tests[name] = [str(username).strip().casefold() for username in tests[name]]
        if "equals" in tests:
            tests["equals"] = str(tests["equals"]).strip().casefold()
        return Condition.model_validate(tests)

    @model_validator(mode="after")
    def _validate_approvers(self) -> Self:
        if self.approvers > 1 and self.action != "escalate":
            raise ValueError('approvers = 2 requires action = "escalate"')
        return self

    @model_validator(mode="after")
    def _validate_skip_absent(self) -> Self:
        if self.skip_absent and self.action == "allow":
            raise ValueError("an allow rule never matches an absent argument; remove skip_absent")
        return self

    @property
    def tools(self) -> tuple[str, ...]:
        """`tool` as a tuple."""
        return (self.tool,) if isinstance(self.tool, str) else self.tool

    @property
    def conditions(self) -> Mapping[str, Condition]:
        """`when`, with each shorthand expanded to a `Condition`."""
        return cast("Mapping[str, Condition]", self.when)

    @property
    def strictness(self) -> tuple[int, int]:
        """The sort key by which the strictest matching rule wins."""
        return get_args(Action).index(self.action), self.approvers

    @property
    def is_unconditional(self) -> bool:
        """Whether the rule matches every call of its tools."""
        return not self.when and self.user is None and self.predicate is None

    def matches_tool(self, tool: str) -> bool:
        """Return whether one of `tools` is `tool`, or is a glob that matches it."""
        return any(match_tool_name(pattern, tool) for pattern in self.tools)

    def apply_to_call(
        self, tool: str, args: Mapping[str, Any], context: RuleContext | None = None
    ) -> Self | None:
        """Evaluate the rule on a call.

        Args:
            tool: The name of the called tool.
            args: The call's arguments.
            context: The thread's user, the declared formats and any recorded facts.

        Returns:
            The rule if it matches, or None if it does not. If it is undecided, a copy whose
            `reason` names the undecided arguments, with `escalate` in place of `block` so that a
            reviewer can approve a false match.
        """
        if not self.matches_tool(tool):
            return None
        undecided_names = []
        for name, outcome in self.iter_outcomes(tool, args, context or RuleContext()):
            if outcome < (Outcome.PROVEN if self.action == "allow" else Outcome.UNDECIDED):
                return None
            if outcome is Outcome.UNDECIDED:
                undecided_names.append(name)
        if not undecided_names:
            return self
        cause = (
            f"this {self.action} rule may apply: {', '.join(undecided_names)} "
            "is absent, ambiguous or a partial match"
        )
        action = "escalate" if self.action == "block" else self.action
        reason = f"{self.reason}; {cause}" if self.reason else cause
        return self.model_copy(update={"action": action, "reason": reason})

    def iter_outcomes(
        self, tool: str, args: Mapping[str, Any], context: RuleContext
    ) -> Iterator[tuple[str, Outcome]]:
        """Yield each condition's name and outcome for `tool`, `args` and `context`, lazily."""
        is_allow = self.action == "allow"
        for path, condition in self.conditions.items():
            argument = ArgumentContext(tool, path, context, is_allow)
            is_command = condition.value_format == "shell"
            values = list(find_values(args, path, path if is_command else None))
            if not is_allow and (condition.matches or condition.contains):
                # A pattern applies to each item of an argv list, and also restricts the whole.
                values += [value for value in find_values(args, path, path) if value not in values]
            outcomes = (self._evaluate_value(condition, value, argument) for value in values)
            yield path, min(outcomes) if is_allow else max(outcomes)
        if self.user is not None:
            argument = ArgumentContext(rule_context=RuleContext(formats={"": "text"}))
            user = cast("Condition", self.user)
            yield "the user", self._evaluate_value(user, context.user or None, argument)
        # The predicate is last, so it does not run once another condition has failed.
        if isinstance(self.predicate, Predicate):
            result = self.predicate.evaluate_call(tool, args, context)
            yield "the predicate's result", _PREDICATE_OUTCOMES[result]

    def describe_conditions(self) -> list[str]:
        """Return the text of each condition: those of `when`, then `user` and `predicate`."""
        return [
            *(f"{path} {condition}" for path, condition in self.when.items()),
            *([f"the user {self.user}"] if self.user else []),
            *([f"{self.predicate} returns true"] if self.predicate else []),
        ]

    def _evaluate_value(
        self, condition: Condition, value: object, argument: ArgumentContext
    ) -> Outcome:
        if value is None or value is MISSING:
            is_undecided = condition.needs_value or (value is MISSING and "." in argument.path)
            return Outcome.UNDECIDED if is_undecided and not self.skip_absent else Outcome.FAILED
        if _is_empty(value) and (condition.needs_value or condition.value_format):
            max_outcome = Outcome.FAILED if self.skip_absent else Outcome.PRESUMED
            return min(max_outcome, condition.evaluate_value(value, argument))
        return condition.evaluate_value(value, argument)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # Stored trials hash the repr, so a later field must not appear in it unless it is set.
        later_fields = ("skip_absent", "user", "predicate")
        return ((k, v) for k, v in super().__repr_args__() if v or k not in later_fields)

    def __str__(self) -> str:
        tests = " and ".join(self.describe_conditions())
        text = f"{self.action} {', '.join(self.tools)}" + (f" when {tests}" if tests else "")
        return f"{text} ({self.reason})" if self.reason else text


class DefaultRule(Rule):
    """`Policy.default_action`, applied to a call that no written rule matches."""


def yields_to_grants(rule: Rule | None) -> bool:
    """Return whether a grant may let a call act whose strictest match is `rule`."""
    return rule is None or (isinstance(rule, DefaultRule) and rule.action == "ask")


def is_glob(pattern: str) -> bool:
    """Return whether the tool name `pattern` has a `*` or a `?`."""
    return "*" in pattern or "?" in pattern


def match_tool_name(pattern: str, tool: str) -> bool:
    """Return whether `pattern` is the name `tool`, or a glob that matches all of it."""
    return fnmatchcase(tool, pattern.replace("[", "[[]")) if is_glob(pattern) else pattern == tool


def _is_empty(value: object) -> bool:
    return value == {} or (isinstance(value, str) and not value.strip())
