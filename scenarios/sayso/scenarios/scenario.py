"""A scenario: tools, documents, a policy, a task generator and a scripted model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from sayso.agent._tools.registry import ToolLike
from sayso.agent.agent import Agent
from sayso.gate._storage.store import Store
from sayso.guard.judge import Judge
from sayso.guard.policy import Policy
from sayso.scenarios._effect_log import EffectLog
from sayso.scenarios._simulated_judge import SimulatedJudge
from sayso.scenarios._simulated_model import ModelScript, create_simulated_model
from sayso.scenarios.task import ScenarioTask


@dataclass(frozen=True)
class Scenario:
    """A simulated workload.

    Attributes:
        name: The name of the scenario and of its agent.
        instructions: The agent's system prompt.
        directory: Contains `policy.toml` and `documents/`.
        create_tools: Returns the tools, which write their side effects to the `EffectLog`.
        tasks: Returns the sequence of tasks for a random seed.
        script: Chooses each reply of the simulated model.
    """

    name: str
    instructions: str
    directory: Path
    create_tools: Callable[[EffectLog], Sequence[ToolLike]]
    tasks: Callable[[int], Iterator[ScenarioTask]]
    script: ModelScript

    def create_judge(self) -> Judge:
        """Create a simulated judge for this scenario. It calls no model, and sometimes errs."""
        return SimulatedJudge(self.script)

    def agent(self, store: Store, model: BaseChatModel | None = None, **options: Any) -> Agent:
        """Create an agent with this scenario's tools, documents and policy.

        Args:
            store: Holds the agent's records and the tools' side effects.
            model: The chat model. The default is the scenario's simulated model.
            **options: Keyword arguments of `Agent`, which override the scenario's.

        Returns:
            The new agent.
        """
        defaults: dict[str, Any] = {
            "policy": Policy.load(self.directory / "policy.toml"),
            "corpus": self.directory / "documents",
            "system_prompt": self.instructions,
            "name": self.name,
        }
        tools = self.create_tools(EffectLog(store))
        return Agent(
            model or create_simulated_model(self.script), tools, store=store, **defaults | options
        )
