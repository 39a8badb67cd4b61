"""The policy model: costs, the wrong-act limit, rules, spot checks and expiry."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from sayso.guard.base_model import FrozenModel
from sayso.guard.conversation import Case, ToolTraits, ValueFormat
from sayso.guard.errors import InputError, format_suggestion, format_validation_error
from sayso.guard.policy._patterns import validate_linear_time_pattern
from sayso.guard.policy._predicates import Predicate
from sayso.guard.policy._rule_index import RuleIndex
from sayso.guard.policy._schema_formats import iter_schema_formats
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.costs import Costs
from sayso.guard.policy.limits import Limit
from sayso.guard.policy.rules import Action, DefaultRule, Rule, is_glob, match_tool_name

EXAMPLE_KEYS = ("examples", "counterexamples")
"""The keys of a rule in a file that only `sayso policy check` reads."""


class ToolPolicy(FrozenModel):
    """Settings of one tool.

    Attributes:
        costs: Overrides the fields of `Policy.costs` that it sets explicitly.
        idempotent: Whether the tool is safe to run again after an unknown outcome.
        timeout_seconds: The time limit of one execution.
        secret: Dotted paths of the arguments to mask.
        formats: The format of each dotted argument path, in place of the inferred one.
    """

    costs: Costs | None = None
    idempotent: bool = False
    timeout_seconds: float | None = Field(default=None, gt=0)
    secret: tuple[str, ...] = ()
    formats: dict[str, ValueFormat] = Field(default_factory=dict, exclude_if=lambda f: not f)


class Expiry(FrozenModel):
    """Timeouts of pending reviews, and of approvals that have not run. None means no timeout.

    Attributes:
        ask_seconds: The time after which an undecided `ask` is escalated.
        escalate_seconds: The time after which an undecided escalation is rejected.
    """

    ask_seconds: float | None = Field(default=None, gt=0)
    escalate_seconds: float | None = Field(default=None, gt=0)


class Policy(FrozenModel):
    """The settings that route calls. The default policy guards every tool.

    Attributes:
        costs: The costs from which the thresholds on `p_allow` are derived.
        tools: Settings by tool name.
        rules: Rules, which take precedence over `p_allow`.
        default_action: The action for calls that no rule matches. None leaves them to the guard.
        limits: Counts and sums over a time window, which bind allow rules and grants too.
        wrong_act_limit: An upper bound on the wrong-act rate to certify.
        spot_check_rate: The minimum probability that a call that would act is asked instead.
        shadow: Whether to ask about calls that the guard would otherwise act on.
        expiry: Timeouts of pending reviews.
        reviewers: The users who may decide escalated reviews. Empty means any user.
        trusted_servers: The MCP servers whose read-only hints are trusted.
        guidance: Prose for the judge, on what people allow.
        judge_timeout_seconds: The time limit of the judge's reply. None means 30 seconds.
        predicate_timeout_seconds: The time limit of one predicate call. None means 5 seconds.
    """

    costs: Costs = Costs()
    tools: dict[str, ToolPolicy] = Field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    default_action: Action | None = Field(default=None, exclude_if=lambda action: action is None)
    limits: tuple[Limit, ...] = Field(default=(), exclude_if=lambda limits: not limits)
    wrong_act_limit: float | None = Field(default=None, gt=0, lt=1)
    spot_check_rate: float = Field(default=0.05, gt=0, le=1)
    shadow: bool = False
    expiry: Expiry = Expiry()
    reviewers: tuple[str, ...] = ()
    trusted_servers: tuple[str, ...] = ()
    guidance: str = Field(default="", max_length=8000, exclude_if=lambda text: not text)
    judge_timeout_seconds: float | None = Field(
        default=None, gt=0, le=3600, exclude_if=lambda seconds: seconds is None
    )
    predicate_timeout_seconds: float | None = Field(
        default=None, gt=0, le=20, exclude_if=lambda seconds: seconds is None
    )

    @field_validator("rules")
    @classmethod
    def _validate_patterns(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        # `Rule` cannot validate this, because a stored certificate may contain any pattern.
        for index, rule in enumerate(rules):
            conditions = {f"when.{path}": test for path, test in rule.conditions.items()}
            for path, condition in (conditions | {"user": rule.user}).items():
                try:
                    for pattern in getattr(condition, "patterns", ()):
                        validate_linear_time_pattern(pattern)
                except InputError as error:
                    raise ValueError(f"{index}.{path}: {error}") from None
        return rules

    @field_validator("rules")
    @classmethod
    def _validate_predicate_names(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        functions: dict[str, object] = {}
        for predicate in (rule.predicate for rule in rules):
            if not isinstance(predicate, Predicate) or predicate.function is None:
                continue
            if functions.setdefault(predicate.name, predicate.function) != predicate.function:
                raise ValueError(
                    f"two predicates are named {predicate}, so their recorded results would "
                    "collide; give each function its own __qualname__"
                )
        return rules

    @model_validator(mode="after")
    def _validate_limit_sums(self) -> Self:
        for limit in self.limits:
            for tool in filter(limit.applies_to_tool, self.tools):
                if limit.sum in self.tools[tool].secret:
                    raise ValueError(f'a limit shows its total, so "{limit.sum}" cannot be secret')
        return self

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a policy file.

        Args:
            path: A TOML file in UTF-8.

        Returns:
            The validated policy.

        Raises:
            InputError: The file is unreadable or empty, or has an unknown key or an invalid value.
        """
        document = read_policy_file(path)
        for rule in rules if isinstance(rules := document.get("rules"), list) else ():
            for key in EXAMPLE_KEYS if isinstance(rule, dict) else ():
                rule.pop(key, None)
        try:
            return cls.model_validate(document, context=Path(path).absolute().parent)
        except ValidationError as error:
            raise InputError(f"{path}: {format_validation_error(error)}") from None

    def expand_tool_costs(self) -> Self:
        """Return a copy with all fields of each tool's `costs` set, for serialization."""
        tools = {
            name: tool.model_copy(update={"costs": self.get_costs(name)}) if tool.costs else tool
            for name, tool in self.tools.items()
        }
        return self.model_copy(update={"tools": tools})

    def replace_costs(self, changes: Mapping[str, float]) -> Self:
        """Return a copy with the overall costs that `changes` names, which are not validated."""
        return self.model_copy(update={"costs": self.costs.model_copy(update=changes)})

    def get_tool_policy(self, tool: str) -> ToolPolicy:
        """Look up a tool's settings.

        Args:
            tool: The tool's name.

        Returns:
            Its entry in `tools`, or the defaults.
        """
        return self.tools.get(tool, _DEFAULT_TOOL_POLICY)

    def get_costs(self, tool: str) -> Costs:
        """Resolve a tool's costs.

        Args:
            tool: The tool's name.

        Returns:
            `costs`, with the tool's overrides applied.
        """
        overrides = self.get_tool_policy(tool).costs
        if overrides is None:
            return self.costs
        return self.costs.model_copy(update=overrides.model_dump(exclude_unset=True))

    def get_wrong_act_limit(self, tool: str) -> float:
        """Compute the wrong-act rate to certify for a tool.

        Args:
            tool: The tool's name.

        Returns:
            The rate above which a review costs less than acting, or `wrong_act_limit` if lower.
        """
        break_even = 1 - self.get_costs(tool).thresholds.act
        return min(break_even, self.wrong_act_limit or 1.0)

    def get_traits(self, tool: str, schema: Mapping[str, Any] | None = None) -> ToolTraits:
        """Collect what is declared about a tool.

        Args:
            tool: The tool's name.
            schema: The JSON Schema of its arguments, whose formats the policy's override.

        Returns:
            The formats of its arguments, and whether it is idempotent.
        """
        settings = self.get_tool_policy(tool)
        return ToolTraits(dict(iter_schema_formats(schema)) | settings.formats, settings.idempotent)

    def add_traits(self, case: Case, schema: Mapping[str, Any] | None = None) -> Case:
        """Return `case` with the result of `get_traits` for `schema` merged into its `traits`."""
        traits = self.get_traits(case.call.tool, schema)
        is_idempotent = traits.is_idempotent or case.traits.is_idempotent
        traits = ToolTraits({**case.traits.formats, **traits.formats}, is_idempotent)
        return case if traits == case.traits else replace(case, traits=traits)

    def rule_for(
        self, tool: str, args: Mapping[str, Any], context: RuleContext | None = None
    ) -> Rule | None:
        """Find the strictest rule that applies to a call.

        Args:
            tool: The name of the called tool.
            args: The call's arguments.
            context: The thread's user, the formats in the tool's schema and any recorded facts.

        Returns:
            The rule as `Rule.apply_to_call` returns it. If no rule applies, a `DefaultRule` for
            `default_action`, or None without one.
        """
        context = context or RuleContext()
        if formats := self.get_tool_policy(tool).formats:
            context = replace(context, formats={**context.formats, **formats})
        if seconds := self.predicate_timeout_seconds:
            context = replace(context, predicate_timeout_seconds=seconds)
        rule = self._find_strictest_rule(tool, args, context)
        if rule is None and self.default_action is not None:
            reason = "the default action, as no rule matches"
            return DefaultRule(tool=tool, action=self.default_action, reason=reason)
        return rule

    def find_case_rule(self, case: Case) -> Rule | None:
        """Return the result of `rule_for` for the call, user and declared formats of `case`."""
        context = RuleContext(case.user, case.traits.formats)
        return self.rule_for(case.call.tool, case.call.args, context)

    def list_tool_rules(self, tool: str) -> tuple[Rule, ...]:
        """Return the rules that name `tool` or have a glob that matches it."""
        return self._get_rule_index().get_tool_index(tool).rules

    def has_path_rule(self, tool: str) -> bool:
        """Return whether a rule for `tool` tests a path, and so resolves symbolic links."""
        return self._get_rule_index().get_tool_index(tool).has_path_rule

    def find_removed_rule(self, earlier_rules: tuple[Rule, ...], tool: str) -> Rule | None:
        """Return one of `earlier_rules` for `tool` whose conditions no rule for `tool` has now."""
        return self._get_rule_index().get_tool_index(tool).find_removed_rule(earlier_rules)

    def _find_strictest_rule(
        self, tool: str, args: Mapping[str, Any], context: RuleContext
    ) -> Rule | None:
        return self._get_rule_index().get_tool_index(tool).find_strictest_rule(args, context)

    @cached_property
    def _rule_index(self) -> RuleIndex:
        return RuleIndex(self.rules)

    def _get_rule_index(self) -> RuleIndex:
        # `model_copy` copies the cached index, even if it replaces `rules`.
        if (index := self._rule_index).rules is not self.rules:
            index = self.__dict__["_rule_index"] = RuleIndex(self.rules)
        return index

    def validate_names(self, arguments: Mapping[str, Collection[str] | None]) -> None:
        """Check that every tool and argument that the policy names exists.

        Args:
            arguments: The dotted argument paths of each tool. A trailing `*` matches any suffix,
                and None matches any path.

        Raises:
            InputError: A rule, a limit or an entry of `tools` names an unknown tool or argument.
        """
        references = [(tool, tuple(rule.when)) for rule in self.rules for tool in rule.tools]
        references += [(tool, (*t.secret, *t.formats)) for tool, t in self.tools.items()]
        for limit in self.limits:
            limit.validate_per_is_unambiguous(arguments)
            references += [(tool, limit.argument_paths) for tool in limit.tools]
        if globs := list(filter(is_glob, self.tools.keys() - arguments.keys())):
            raise InputError(f'tools."{globs[0]}": only the `tool` of a rule may be a glob')
        for pattern, paths in references:
            tools = [tool for tool in arguments if match_tool_name(pattern, tool)]
            if not tools:
                suggestion = format_suggestion(pattern, arguments)
                raise InputError(f'the policy names the unknown tool "{pattern}"{suggestion}')
            for path in paths:
                if not any(_has_argument(arguments[tool], path) for tool in tools):
                    valid_paths = [name for tool in tools for name in arguments[tool] or ()]
                    raise InputError(
                        f'the policy names "{path}", which is not an argument of {pattern}'
                        + format_suggestion(path, valid_paths)
                    )


_DEFAULT_TOOL_POLICY = ToolPolicy()


def read_policy_file(path: str | Path) -> dict[str, Any]:
    """Parse the TOML file at `path`. Raises `InputError` if it is unreadable or empty."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        # An empty file is valid TOML, so a truncated file would silently drop every rule.
        if not text.strip():
            raise InputError(f"{path} is empty; to use the default policy, omit the file")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _has_argument(valid_paths: Collection[str] | None, path: str) -> bool:
    if valid_paths is None or path in valid_paths:
        return True
    return any(name.endswith("*") and path.startswith(name[:-1]) for name in valid_paths)
