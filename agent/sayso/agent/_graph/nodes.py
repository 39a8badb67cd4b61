"""The guard, ask, escalate and tools nodes, and the routing between them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from sayso.agent._calls.driver import CallDriver, InvokeTool
from sayso.agent._calls.interrupts import (
    interrupt_for_review,
    raise_if_resumed_late,
    raise_if_resumed_while_running,
)
from sayso.agent._calls.tool_outputs import list_new_user_and_system_messages
from sayso.agent._graph.state import OpenCall
from sayso.agent._messages.replies import find_unanswered_reply_index
from sayso.gate import CallStatus, Gate

StateUpdate = dict[str, Any]


def route_open_calls(state: Mapping[str, Any]) -> Literal["tools", "ask", "escalate"]:
    """Return the next node: cleared calls go first, then asks, escalations and the results."""
    stages = {call["stage"] for call in state["open_calls"]}
    if "act" in stages:
        return "tools"
    if "ask" in stages:
        return "ask"
    return "escalate" if "escalate" in stages else "tools"


def get_thread_id(config: RunnableConfig) -> str:
    thread = config.get("configurable", {}).get("thread_id")
    return "" if thread is None else str(thread)


class CallNodes:
    """Nodes for a state with `messages` and `open_calls`. `invoke_tool` runs a cleared call."""

    def __init__(
        self, gate: Gate, invoke_tool: InvokeTool, system: Sequence[SystemMessage] = ()
    ) -> None:
        self._gate, self._invoke_tool, self._system = gate, invoke_tool, system

    def check_calls(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        """Store a verdict for each call of the last reply, before any interrupt."""
        messages = state["messages"]
        if (index := find_unanswered_reply_index(messages)) is None:
            return {"open_calls": []}
        driver = CallDriver(self._gate, get_thread_id(config), config)
        statuses = driver.check_calls([*self._system, *messages[: index + 1]])
        return {"open_calls": [_to_open_call(status) for status in statuses]}

    def wait_for_user(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        return self._interrupt_for_first_review("ask", state["open_calls"], config)

    def wait_for_reviewer(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        return self._interrupt_for_first_review("escalate", state["open_calls"], config)

    def run_calls(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        """Run the cleared calls. Once every call has ended, add their tool messages in order."""
        messages, driver = state["messages"], CallDriver(self._gate, get_thread_id(config), config)
        index = find_unanswered_reply_index(messages)
        calls = [] if index is None else messages[index].tool_calls
        for entry in state["open_calls"]:
            raise_if_resumed_while_running(self._gate.queue, entry["call"], config)
        statuses: list[CallStatus] = []
        added_messages: list[BaseMessage] = []
        for call, entry in zip(calls, state["open_calls"], strict=True):
            if entry["stage"] == "act":
                status, output = driver.run_call(
                    entry["call"], call, self._invoke_tool, config.copy()
                )
                added_messages += list_new_user_and_system_messages(output, messages)
            else:
                status = self._gate.get_call(entry["call"])
            statuses.append(status)
        if any(status.result is None for status in statuses):
            update: StateUpdate = {"open_calls": [_to_open_call(status) for status in statuses]}
            return update | {"messages": added_messages} if added_messages else update
        results = map(driver.report_result, calls, statuses, strict=True)
        return {"messages": [*results, *added_messages], "open_calls": []}

    def _interrupt_for_first_review(
        self, stage: str, saved_calls: Sequence[OpenCall], config: RunnableConfig
    ) -> StateUpdate:
        """Interrupt on the first of `saved_calls` at `stage`, unless its status has changed."""
        # The review id comes from the checkpoint, so a resume value reaches only the one shown.
        index = next(i for i, entry in enumerate(saved_calls) if entry["stage"] == stage)
        review_id, current_calls = saved_calls[index]["review"], self._reload_calls(saved_calls)
        raise_if_resumed_late(self._gate.queue, review_id, config)
        is_unchanged = current_calls[index] == saved_calls[index]
        if is_unchanged and all(entry["stage"] != "act" for entry in current_calls):
            interrupt_for_review(self._gate.queue, review_id, config)
            current_calls = self._reload_calls(saved_calls)
        return {"open_calls": current_calls}

    def _reload_calls(self, entries: Sequence[OpenCall]) -> list[OpenCall]:
        return [_to_open_call(self._gate.get_call(entry["call"])) for entry in entries]


def _to_open_call(status: CallStatus) -> OpenCall:
    entry: OpenCall = {"call": status.id, "stage": status.stage}
    if status.review_id:
        entry["review"] = status.review_id
    return entry
