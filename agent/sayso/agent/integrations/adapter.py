"""The base class of `GuardMiddleware` and `GuardNodes`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

import sayso.guard
from sayso.agent._graph.checkpointer import get_checkpointer
from sayso.agent._graph.graph import Graph
from sayso.agent._graph.runner import ContextFactory, Runner
from sayso.agent._tools.catalog import ToolCatalog
from sayso.agent._tools.registry import ToolLike, get_langchain_tools
from sayso.agent.guarded import GuardedGraph
from sayso.agent.integrations._state_types import build_deserialization_allowlist
from sayso.agent.integrations._turns import build_wrapped_turn
from sayso.gate import limits
from sayso.gate._storage.store import Store
from sayso.gate.gate import Gate, load_policy
from sayso.gate.learning._judge_runner import JudgeLike
from sayso.gate.records import GRAPH_SOURCE
from sayso.gate.webhook import Webhook
from sayso.guard.errors import InputError
from sayso.guard.policy import Policy
from sayso.guard.signals import Signal


class AdapterOptions(TypedDict, total=False):
    """Options as `Agent` takes them, except that `max_model_calls` has no low default."""

    policy: Policy | str | Path | None
    store: Store | str | Path
    guard: sayso.guard.Guard | str | Path | None
    judge: JudgeLike | None
    signals: Sequence[Signal]
    learn: bool
    webhook: Webhook | None
    name: str
    max_model_calls: int
    max_retries: int
    model_timeout_seconds: float


class Adapter:
    """Owns the `gate` of a graph that the user builds."""

    def __init__(
        self, tools: Iterable[ToolLike], model_name: str | None, options: AdapterOptions
    ) -> None:
        arguments: dict[str, Any] = {"max_model_calls": limits.MAX_THREAD_MESSAGES, **options}
        self.catalog = ToolCatalog(tools, load_policy(arguments.pop("policy", None)))
        self.gate = Gate(self.catalog, model_name=model_name, source=GRAPH_SOURCE, **arguments)

    def wrap(
        self,
        graph: Graph,
        *,
        asynchronous: bool = False,
        context: ContextFactory | None = None,
        state_types: Iterable[type] = (),
    ) -> GuardedGraph:
        """Give a graph the methods of `Agent`, for a worker, the CLI or the web app.

        Args:
            graph: A compiled graph that uses this guard. With no checkpointer, it gets the store's.
            asynchronous: Run the graph with `ainvoke`, as async-only nodes and middleware need.
            context: Returns the runtime context for a thread's name.
            state_types: Classes in the state that no schema declares, such as those under `Any`.

        Returns:
            The graph with `send`, `approve` and the other methods.

        Raises:
            InputError: `graph` is not compiled.
        """
        if not hasattr(graph, "checkpointer"):
            raise InputError(f"wrap takes a compiled graph, not a {type(graph).__name__}")
        store = self.gate.store
        if not graph.checkpointer or graph.checkpointer is store.cached_checkpointer:
            tools = get_langchain_tools(self.gate).tools.values()
            allowlist = build_deserialization_allowlist([graph, *tools, *state_types])
            graph = graph.copy({"checkpointer": get_checkpointer(store).with_allowlist(allowlist)})
        runner = Runner(
            graph,
            self.gate,
            get_context=context,
            asynchronous=asynchronous,
            model_node=None,
            build_turn=build_wrapped_turn,
        )
        return GuardedGraph(runner)

    def close(self) -> None:
        """Stop background work, and close the store if this object opened it."""
        self.gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
