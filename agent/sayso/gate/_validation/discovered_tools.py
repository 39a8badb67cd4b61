"""Tools that an integration learns of at run time."""

import threading
from collections.abc import Iterator, Mapping

from sayso.gate._validation.tool_definitions import Tools, define_tools
from sayso.gate._validation.tool_registry import ToolDefinition, ToolRegistry, ToolSnapshot
from sayso.gate.config import AgentConfig, ToolSpec
from sayso.guard.errors import InputError
from sayso.guard.policy import Policy
from sayso.guard.policy.rules import Rule, match_tool_name


class DiscoveredTools:
    """Tools that can change while a gate runs. Pass it to `Gate` as `tools`. It is thread-safe.

    The gate does not check the names in the policy, because a tool may be added later.

    Args:
        policy: The policy for all tools, present and future.
    """

    def __init__(self, policy: Policy) -> None:
        self._lock = threading.Lock()
        self._set_snapshot({}, policy)

    def get_snapshot(self) -> ToolSnapshot:
        """Return the current tools and policy. The same object is returned until they change."""
        return self._snapshot

    def add_tools(self, tools: Tools) -> None:
        """Add `tools`, in any form that `Gate` accepts. Each replaces the tool of its name."""
        definitions = ToolRegistry(define_tools(tools)).definitions
        with self._lock:
            merged = self._snapshot.tools.definitions | definitions
            if merged != self._snapshot.tools.definitions:
                self._set_snapshot(merged, self._policy)

    def replace_tools(self, tools: Tools, policy: Policy | None = None) -> None:
        """Replace all tools with `tools`, and the policy with `policy` if that is given."""
        definitions = ToolRegistry(define_tools(tools)).definitions
        with self._lock:
            self._set_snapshot(definitions, policy or self._policy)

    def _set_snapshot(self, definitions: Mapping[str, ToolDefinition], policy: Policy) -> None:
        registry = ToolRegistry(definitions.values())
        self._policy = policy
        self._snapshot = ToolSnapshot(registry, add_missing_argument_rules(policy, registry.specs))


def add_missing_argument_rules(policy: Policy, specs: Mapping[str, ToolSpec]) -> Policy:
    """A restricting rule on an argument that a tool no longer has restricts all of its calls."""
    rules = (*policy.rules, *_iter_missing_argument_rules(policy, specs))
    return policy.model_copy(update={"rules": rules})


def _iter_missing_argument_rules(policy: Policy, specs: Mapping[str, ToolSpec]) -> Iterator[Rule]:
    for rule in policy.rules:
        if rule.action == "allow" or not rule.when:
            continue
        for name in rule.tools:
            if not (tools := {t: spec for t, spec in specs.items() if match_tool_name(name, t)}):
                continue
            single_rule = Policy(rules=(rule.model_copy(update={"tool": name}),))
            try:
                AgentConfig(policy=single_rule, tools=tools).validate_policy_names()
            except InputError:
                yield Rule(
                    tool=name,
                    action="ask" if rule.action == "ask" else "escalate",
                    approvers=rule.approvers,
                    reason=f"the schema changed, so a rule on {', '.join(rule.when)} cannot apply",
                )
