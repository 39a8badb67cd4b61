"""Sends the graph back to open calls that it skipped on its way to the model.

A new message on a paused thread skips them. So does a middleware that catches the interrupt or
adds missing tool messages.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig

from sayso.agent._calls.driver import CallDriver
from sayso.agent._calls.interrupts import raise_if_resumed_late
from sayso.agent._compat import GraphTask
from sayso.agent._graph.nodes import StateUpdate
from sayso.agent._messages.conversion import list_reply_call_ids
from sayso.agent._messages.replies import get_notes
from sayso.agent._model.reply_origin import is_from_parent_agent
from sayso.gate import Gate
from sayso.gate._storage.calls import find_call

_RETRIED_KEY = "sayso_retried"


def return_to_skipped_calls(
    gate: Gate, state: Mapping[str, Any], config: RunnableConfig
) -> StateUpdate | None:
    """Return an update that jumps to the tools if a call of the last reply needs the gate."""
    messages, task = state["messages"], GraphTask(config)
    index = next((i for i in reversed(range(len(messages))) if messages[i].type == "ai"), None)
    if index is None or is_from_parent_agent(reply := messages[index], task):
        return None
    call_ids = list_reply_call_ids(task.thread, messages[: index + 1])
    results = {m.tool_call_id: m for m in messages[index:] if isinstance(m, ToolMessage)}
    retried_keys, removals, has_missing_result = list(state.get(_RETRIED_KEY, ())), [], False
    for call, call_id in zip(reply.tool_calls, call_ids, strict=True):
        if (message := results.get(call["id"] or "")) is None:
            has_missing_result = True
        elif not get_notes(message):
            # Each attempt is retried once, since a middleware may keep it from reaching the gate.
            retry_key = _wait_for_reviews_and_get_retry_key(gate, call_id, config)
            if retry_key and retry_key not in retried_keys:
                retried_keys.append(retry_key)
                removals.append(RemoveMessage(message.id or ""))
    if removals:
        return {"jump_to": "tools", "messages": removals, _RETRIED_KEY: retried_keys}
    if has_missing_result:
        return {"jump_to": "tools"}
    return {_RETRIED_KEY: []} if retried_keys else None


def _wait_for_reviews_and_get_retry_key(
    gate: Gate, call_id: str, config: RunnableConfig
) -> str | None:
    """Wait for the reviews of a call whose tool message did not come from the gate.

    Returns a key for the call's current attempt if it must pass the gate again, and else None.
    """
    with gate.store.read() as db:
        row = find_call(db, call_id)
    if row is None or (row.answer_step is not None and (row.attempt or not row.review)):
        return None
    status = gate.get_call(call_id)
    if row.review and not status.review_id:
        raise_if_resumed_late(gate.queue, row.review, config)
    CallDriver(gate, status.thread, config).wait_for_reviews(status)
    return f"{call_id} {row.attempt}"
