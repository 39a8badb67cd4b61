"""The objects that a fork needs and that cannot be stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel

from sayso.gate.gate import Gate
from sayso.guard.errors import InputError, format_suggestion

# Receives a tool's name and arguments. Returns the result, or None if it cannot simulate the call.
Simulator = Callable[[str, dict[str, Any]], Any]


@dataclass(frozen=True, slots=True)
class ForkDependencies:
    """`live_gate` is the agent's gate, which supplies the real tools and their validation."""

    live_gate: Gate | None = None
    model: BaseChatModel | None = None
    simulator: Simulator | None = None

    def require_live_gate(self, agent_name: str, tools: Sequence[str]) -> Gate:
        """Return `live_gate`. Raises `InputError` unless it is that agent's and has `tools`."""
        gate = self.live_gate
        if gate is None or gate.config.agent != agent_name:
            raise InputError(f'live tools need the agent named "{agent_name}"; pass it as `agent`')
        for tool in tools:
            if tool not in gate.tools.specs:
                suggestion = format_suggestion(tool, gate.tools.specs)
                raise InputError(f'the agent has no tool "{tool}"{suggestion}')
        return gate


class ForkHost(Protocol):
    """An agent, as forks use it. It may also have a `model`."""

    gate: Gate
    # By thread, for the forks that this process created with a model or a simulator.
    fork_dependencies: dict[str, ForkDependencies]


def resolve_dependencies(
    agent: ForkHost | None,
    thread: str,
    model: BaseChatModel | None = None,
    simulator: Simulator | None = None,
) -> ForkDependencies:
    """Without `model` and `simulator`, use those that `agent` has kept for `thread`, if any."""
    if agent is None:
        return ForkDependencies(None, model, simulator)
    if model is None and simulator is None and thread in agent.fork_dependencies:
        return agent.fork_dependencies[thread]
    return ForkDependencies(agent.gate, model or getattr(agent, "model", None), simulator)
