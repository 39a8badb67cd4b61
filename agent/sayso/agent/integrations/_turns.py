"""Reads a turn from the final state of a user's graph, whose nodes and schema are unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from sayso.agent._graph.runner import Runner, build_turn
from sayso.agent._messages.replies import get_current_turn, get_notes
from sayso.gate.events import Turn


def build_wrapped_turn(runner: Runner, thread: str, state: Any) -> Turn:
    """Return the turn that a wrapped graph ended with `state`."""
    if pending := runner.gate.queue.pending(thread=thread):
        return Turn(thread, None, pending)
    if not isinstance(state, Mapping) or "messages" not in state:
        # The graph's output schema need not include `messages`.
        state = runner.load_state(thread)
    messages = get_current_turn(state.get("messages") or [])
    index = max((i for i, m in enumerate(messages) if m.type == "ai"), default=None)
    if index is None or "__interrupt__" in state:
        return Turn(thread, None, [])
    reply = messages[index]
    if isinstance(reply, AIMessage) and reply.tool_calls:
        return Turn(thread, _join_results(reply, messages[index:], state), [])
    return build_turn(runner, thread, {"messages": [reply]})


def _join_results(
    reply: AIMessage, messages: Sequence[BaseMessage], state: Mapping[str, Any]
) -> str | None:
    """Return the text of a turn that ended on `return_direct` tools or on structured output."""
    by_id = {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
    results = [by_id[call["id"]] for call in reply.tool_calls if call["id"] in by_id]
    if state.get("structured_response") is not None:
        # The structured output's message is the one that did not come from the gate.
        results = [result for result in results if not get_notes(result)] or results
    return "\n".join(result.text for result in results) if results else None
