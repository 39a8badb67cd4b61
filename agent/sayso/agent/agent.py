"""The agent: any LangChain chat model and tools, behind the guard."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage

import sayso.guard
from sayso.adapters.mcp import ConfigSource
from sayso.agent._calls.live_tools import make_tool_invoker
from sayso.agent._graph.checkpointer import get_checkpointer
from sayso.agent._graph.graph import build_graph
from sayso.agent._graph.model_node import ModelNode, get_model_name
from sayso.agent._graph.nodes import CallNodes
from sayso.agent._graph.runner import Runner
from sayso.agent._tools.catalog import ToolCatalog
from sayso.agent._tools.registry import ToolLike
from sayso.agent.guarded import GuardedGraph
from sayso.agent.integrations.mcp import connect
from sayso.gate._storage.store import Store
from sayso.gate.gate import Gate, load_policy
from sayso.gate.learning._judge_runner import JudgeLike
from sayso.gate.limits import DEFAULT_MODEL_TIMEOUT_SECONDS
from sayso.gate.records import GRAPH_SOURCE
from sayso.gate.webhook import Webhook
from sayso.guard.policy import Policy, ToolPolicy
from sayso.guard.policy.rules import Rule
from sayso.guard.signals import Signal


class Agent(GuardedGraph):
    """An agent that asks about every call until its guard is certified to act.

    Args:
        model: A LangChain chat model that can call tools.
        tools: LangChain tools or plain functions.
        policy: A `Policy`, or the path of its TOML file.
        store: A `Store`, a SQLite file's path, or a `postgresql://` URL.
        system_prompt: Precedes the conversation, for the model and for the guard.
        corpus: Documents to search, as `corpus_tools` takes them. A rule allows these tools.
        mcp: An `mcpServers` file, whose servers run until the agent is closed.
        guard: A fitted guard, or its directory, to start from.
        judge: A chat model, a decision model, `provider:name` or a `Judge`, which reads the calls.
        signals: Additional evidence for the guard.
        learn: Whether this process refits the guard in the background.
        webhook: Where to announce reviews.
        name: Distinguishes agents that share a store; each runs only its own threads.
        model_name: The name under which certificates cover the model, if not its own.
        max_model_calls: The limit on model calls in one turn.
        max_retries: The limit on consecutive replies with only invalid, blocked or rejected calls.
        model_timeout_seconds: A model call fails after this time without output. A reply that is
            not streamed must be complete by then.

    Raises:
        InputError: The model cannot call tools, a tool is invalid, or the policy names a tool or
            argument that does not exist.
    """

    def __init__(
        self,
        model: BaseChatModel,
        tools: Iterable[ToolLike] = (),
        *,
        policy: Policy | str | Path | None = None,
        store: Store | str | Path = "sayso.db",
        system_prompt: str | None = None,
        corpus: Any = None,
        mcp: ConfigSource | None = None,
        guard: sayso.guard.Guard | str | Path | None = None,
        judge: JudgeLike | None = None,
        signals: Sequence[Signal] = (),
        learn: bool = True,
        webhook: Webhook | None = None,
        name: str = "default",
        model_name: str | None = None,
        max_model_calls: int = 50,
        max_retries: int = 3,
        model_timeout_seconds: float = DEFAULT_MODEL_TIMEOUT_SECONDS,
    ) -> None:
        tools, policy = list(tools), load_policy(policy)
        if corpus is not None:
            from sayso.agent.retrieval.tools import corpus_tools

            search_tools = corpus_tools(corpus)
            tools += search_tools
            policy = _allow_corpus_tools(policy, [tool.name for tool in search_tools])
        with ExitStack() as exit_stack:
            connections = [] if mcp is None else [exit_stack.enter_context(connect(mcp))]
            for connection in connections:
                tools, policy = [*tools, *connection.tools], connection.trusted_in(policy)
            gate = Gate(
                ToolCatalog(tools, policy, connections),
                model_name=get_model_name(model) if model_name is None else model_name,
                store=store,
                guard=guard,
                judge=judge,
                signals=signals,
                learn=learn,
                webhook=webhook,
                name=name,
                source=GRAPH_SOURCE,
                max_model_calls=max_model_calls,
                max_retries=max_retries,
                model_timeout_seconds=model_timeout_seconds,
            )
            gate.resources.push(exit_stack.pop_all())
        self.model = model
        system = [SystemMessage(system_prompt, id="system")] if system_prompt else []
        graph = build_graph(
            ModelNode(model, gate, system),
            CallNodes(gate, make_tool_invoker(gate), system),
            get_checkpointer(gate.store),
        )
        super().__init__(Runner(graph, gate))


def _allow_corpus_tools(policy: Policy, tool_names: list[str]) -> Policy:
    rule = Rule(tool=tuple(tool_names), action="allow", reason="they only read the documents")
    tools = dict.fromkeys(tool_names, ToolPolicy(idempotent=True)) | policy.tools
    return policy.model_copy(update={"rules": (*policy.rules, rule), "tools": tools})
