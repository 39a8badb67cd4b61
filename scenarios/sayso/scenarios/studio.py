"""The entry point that `langgraph.json` names."""

import asyncio
import os
from functools import cache

from sayso.agent._graph.graph import Graph
from sayso.gate._storage.store import Store
from sayso.scenarios._refunds import REFUNDS


async def graph() -> Graph:
    """Return the graph of the simulated refunds agent."""
    return await asyncio.to_thread(_build_graph)


@cache
def _build_graph() -> Graph:
    agent = REFUNDS.agent(Store(os.environ.get("SAYSO_STORE") or "sayso.db"))
    # The LangGraph server supplies the checkpointer. All other records go to the store.
    return agent.graph.copy({"checkpointer": None})
