"""The graph: model, guard, ask, escalate and tools."""

from collections.abc import Callable
from typing import Any

from langchain_core.exceptions import IncompleteStreamError, ModelConnectionError
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import RetryPolicy

from sayso.agent._compat import make_durability_config, make_untraced_edge, make_untraced_node
from sayso.agent._graph.nodes import CallNodes, StateUpdate, route_open_calls
from sayso.agent._graph.state import State
from sayso.agent._messages.replies import find_unanswered_reply_index
from sayso.gate._async_bridge import run_in_thread

Node = Callable[[Any, RunnableConfig], StateUpdate]
Graph = CompiledStateGraph[Any, Any, Any, Any]

# Providers' clients retry a failed request, but not a stream that breaks after it has begun.
_STREAM_RETRY = RetryPolicy(retry_on=(IncompleteStreamError, ModelConnectionError), max_attempts=3)


def build_graph(
    model: Node, nodes: CallNodes, checkpointer: BaseCheckpointSaver[Any] | None
) -> Graph:
    graph = StateGraph(State)
    graph.add_node("model", make_sync_and_async_node(model), retry_policy=_STREAM_RETRY)
    graph.add_node("guard", make_sync_and_async_node(nodes.check_calls))
    graph.add_node("ask", make_sync_and_async_node(nodes.wait_for_user))
    graph.add_node("escalate", make_sync_and_async_node(nodes.wait_for_reviewer))
    graph.add_node("tools", make_sync_and_async_node(nodes.run_calls))

    has_open_calls = make_untraced_edge(_has_open_calls)
    route_calls = make_untraced_edge(route_open_calls)
    route_after_tools = make_untraced_edge(_route_after_tools)
    # Open calls come first even when a new message arrives, so that no review is dropped.
    graph.add_conditional_edges(START, has_open_calls, {True: "guard", False: "model"})
    graph.add_conditional_edges("model", has_open_calls, {True: "guard", False: END})
    for node in ("guard", "ask", "escalate"):
        graph.add_conditional_edges(node, route_calls, ["tools", "ask", "escalate"])
    graph.add_conditional_edges("tools", route_after_tools, ["model", "tools", "ask", "escalate"])

    # A checkpoint must be on disk before the next step, or a crash could repeat a model call.
    config = make_durability_config("sync" if checkpointer else "exit")
    return graph.compile(checkpointer, name="sayso").with_config(config, recursion_limit=1_000_000)


def make_sync_and_async_node(step: Node) -> Any:
    """Return `step` as a node for sync and async runs. Async tools use the caller's event loop."""

    def run(state: Any, config: RunnableConfig) -> StateUpdate:
        return step(state, config)

    async def run_async(state: Any, config: RunnableConfig) -> StateUpdate:
        return await run_in_thread(step, state, config)

    return make_untraced_node(run, run_async)


def _has_open_calls(state: State) -> bool:
    return find_unanswered_reply_index(state["messages"]) is not None


def _route_after_tools(state: State) -> str:
    return route_open_calls(state) if state["open_calls"] else "model"
