"""Attaches a gate to an agent, and to each agent that it can reach."""

import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

from agents import (
    Agent,
    ApplyPatchTool,
    FunctionTool,
    Handoff,
    RunContextWrapper,
    RunState,
    ShellTool,
    Tool,
    ToolApprovalItem,
)

from sayso.adapters._sdk_guard import PolicySource, SdkGuard
from sayso.adapters.openai_agents._hooks import GuardHooks
from sayso.adapters.openai_agents._run_binding import RunBinding, compute_call_key
from sayso.adapters.openai_agents._tools import describe_tool, guard_tool, parse_call_item
from sayso.gate import run_in_thread
from sayso.guard import InputError


class AgentGuard:
    """Passes each local tool call of `agent`, its handoffs and its agent tools through a gate.

    The agents are changed in place, so that a saved `RunState` cannot resume on unguarded ones.
    A call that needs a person is one of the run's `interruptions`.

    Args:
        agent: The starting agent.
        thread: The conversation's name, or a function from the run's `context` to it.
        user: The person in the conversation, or a function from the run's `context` to that.
        policy: A `Policy`, or the path of its TOML file.
        wait_seconds: How long a call waits for the queue before it interrupts the run.
        other_tool_names: Tools that the policy names and that no agent has in its `tools`, such as
            those of `mcp_servers`.
        **gate_options: Other arguments of `Gate`, such as `store` and `judge`.

    Attributes:
        gate: The gate, with its `queue`.

    Raises:
        InputError: An agent has another guard or a tool that cannot be guarded, or the policy names
            an unknown tool or argument.
    """

    def __init__(
        self,
        agent: Agent[Any],
        *,
        thread: str | Callable[[Any], str],
        user: str | Callable[[Any], str | None] | None = None,
        policy: PolicySource = None,
        wait_seconds: float = 0,
        other_tool_names: Collection[str] = (),
        **gate_options: Any,
    ) -> None:
        self._guard = SdkGuard(
            "openai-agents", policy, wait_seconds, other_tool_names, gate_options
        )
        self.gate = self._guard.gate
        self._binding = RunBinding(self._guard, thread, user)
        try:
            for reachable in _iter_reachable_agents(agent, set()):
                self._register_tools(reachable.tools)
            self._guard.validate_policy_names()
            self._attach_to_reachable_agents(agent)
        except BaseException:
            self.close()
            raise

    def apply_decisions(self, state: RunState[Any]) -> list[ToolApprovalItem]:
        """Release each interrupted call whose review was decided in the queue, or has expired.

        Args:
            state: The state of the interrupted run. Pass it to the runner afterwards.

        Returns:
            The interruptions that are left as they were, such as those whose review is pending.
        """
        remaining = []
        for item in state.get_interruptions():
            if self._is_review_closed(state, item):
                # This only lets the call reach the gate, which gives the model any refusal.
                state.approve(item)
            else:
                remaining.append(item)
        return remaining

    def close(self) -> None:
        """Close the gate. The agents stay guarded, so they can run no more tools."""
        self.gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_review_closed(self, state: RunState[Any], item: ToolApprovalItem) -> bool:
        # The SDK has no public access to the context and input of a state, or to a nested one.
        while nested := state._find_nested_approval_state(item):
            state, item = nested
        assert state._context is not None
        thread, raw_item = self._binding.get_thread(state._context), item.raw_item
        fields = raw_item if isinstance(raw_item, dict) else raw_item.model_dump()
        for tool, raw_args in parse_call_item(fields, item.agent):
            key = compute_call_key(state._original_input, item.call_id, tool, raw_args)
            if (call := self.gate.find_call(thread, key)) and call.last_review_id:
                return self.gate.wait_for_decision(call.id, timeout=0).review_id is None
        return False

    def _register_tools(self, tools: list[Tool]) -> None:
        self._guard.register_tools(filter(None, map(describe_tool, tools)))

    def _attach_to_reachable_agents(self, root: Agent[Any]) -> None:
        for agent in _iter_reachable_agents(root, set()):
            if (guard := getattr(agent, "_sayso_guard", None)) is None:
                agent.__class__ = self._create_guarded_class(type(agent))
            elif guard is not self:
                raise InputError(
                    f'the agent "{agent.name}" already has an AgentGuard; keep one, and pass '
                    "`thread` as a function to serve several conversations"
                )
            # On resuming, the SDK requires these tools to be the very objects in `agent.tools`.
            tools = [
                guard_tool(tool, agent, self._binding)
                if isinstance(tool, ShellTool | ApplyPatchTool)
                else tool
                for tool in agent.tools
            ]
            if any(map(operator.is_not, tools, agent.tools, strict=True)):
                agent.tools = tools
            if not isinstance(agent.hooks, GuardHooks):
                agent.hooks = GuardHooks(self._binding, agent.hooks)

    def _create_guarded_class(self, base: type[Agent[Any]]) -> type[Agent[Any]]:
        """Override in a subclass, which also covers clones, MCP tools and tools added later."""

        async def get_all_tools(
            agent: Agent[Any], run_context: RunContextWrapper[Any]
        ) -> list[Tool]:
            self._attach_to_reachable_agents(agent)
            tools = await base.get_all_tools(agent, run_context)
            await run_in_thread(self._register_tools, tools)
            return [guard_tool(tool, agent, self._binding) for tool in tools]

        return type(base.__name__, (base,), {"_sayso_guard": self, "get_all_tools": get_all_tools})


def _iter_reachable_agents(agent: Agent[Any], visited_ids: set[int]) -> Iterator[Agent[Any]]:
    """The SDK keeps the targets of handoffs and agent tools in private attributes."""
    visited_ids.add(id(agent))
    yield agent
    targets = [tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool)]
    for handoff in agent.handoffs:
        if not isinstance(handoff, Handoff):
            targets.append(handoff)
        elif handoff._agent_ref is None:
            raise InputError(
                f'the target of the handoff "{handoff.tool_name}" is unknown, so it cannot be '
                "guarded; create it with `handoff(agent)`"
            )
        else:
            targets.append(handoff._agent_ref())
    for target in targets:
        if target is not None and id(target) not in visited_ids:
            yield from _iter_reachable_agents(target, visited_ids)
