"""Identifies a reply by its graph and step, so that a step which runs twice has the same calls."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from sayso.agent._compat import GraphTask
from sayso.agent._messages.replies import add_notes, get_notes
from sayso.gate._serialization import compute_digest
from sayso.gate.running_call import is_inside_tool


def add_origin_notes[M: BaseMessage](
    reply: M, earlier: Sequence[BaseMessage], task: GraphTask
) -> M:
    """Return `reply` with digests of its position after `earlier` and of the graph of `task`."""
    previous_id = earlier[-1].id if earlier else reply.id
    position_digest = compute_digest(task.graph_namespace, task.step, previous_id)[:20]
    return add_notes(reply, {"place": position_digest, "graph": _compute_graph_digest(task)})


def is_from_parent_agent(reply: BaseMessage, task: GraphTask) -> bool:
    """Return whether a sub-agent received `reply` from its caller, whose calls are still open."""
    return is_inside_tool() and get_notes(reply).get("graph") != _compute_graph_digest(task)


def _compute_graph_digest(task: GraphTask) -> str:
    return compute_digest(task.graph_namespace)[:8]
