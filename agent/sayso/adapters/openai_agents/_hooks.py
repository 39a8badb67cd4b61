"""Observes each model call of a guarded agent."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile
from typing import Any

from agents import Agent, AgentHooks, ToolApprovalItem, TResponseInputItem

from sayso.adapters.openai_agents._run_binding import RunBinding, RunContext, compute_call_key
from sayso.adapters.openai_agents._tools import parse_call_item
from sayso.gate import run_in_thread


class GuardHooks(AgentHooks[Any]):
    """Adds to `on_llm_start`, and passes every event on to the agent's own `hooks`."""

    def __init__(self, binding: RunBinding, hooks: AgentHooks[Any] | None) -> None:
        self._binding, self._hooks = binding, hooks or AgentHooks()
        for name in vars(AgentHooks.__origin__):  # type: ignore[attr-defined]
            if name.startswith("on_") and name != "on_llm_start":
                setattr(self, name, getattr(self._hooks, name))

    async def on_llm_start(
        self,
        context: RunContext,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        history: list[Any] = list(input_items)
        if not any(item.get("role") == "user" for item in history):
            # With `previous_response_id` or `conversation_id`, the input has only the new items.
            history = [*context.turn_input, *history]
        if system_prompt:
            history.insert(0, {"role": "system", "content": system_prompt})
        self._binding.histories[context] = history
        await run_in_thread(self._record_rejections_and_check_cancellation, context, agent, history)
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)

    def _record_rejections_and_check_cancellation(
        self, context: RunContext, agent: Agent[Any], history: list[Any]
    ) -> None:
        """The SDK does not tell a tool about `RunState.reject`, so it is read from `context`."""
        guard, thread = self._binding.guard, self._binding.get_thread(context)
        user = self._binding.get_user(context)
        for item in _iter_last_reply(history):
            for name, raw_args in parse_call_item(item, agent):
                key = compute_call_key(context.turn_input, item["call_id"], name, raw_args)
                if (call := guard.gate.find_call(thread, key)) is None or call.result is not None:
                    continue
                tool_name = item.get("name", name)
                approval = ToolApprovalItem(agent=agent, raw_item=item, tool_name=tool_name)
                lookup = (tool_name, item["call_id"])
                if context.get_approval_status(*lookup, existing_pending=approval) is False:
                    reason = context.get_rejection_message(*lookup, existing_pending=approval)
                    guard.record_rejection(call, user, reason or "")
        guard.raise_if_cancelled(thread, history)


def _iter_last_reply(history: list[Any]) -> Iterator[Any]:
    """Yield the items of the model's last reply, if only tool outputs follow it."""

    def is_output(item: Any) -> bool:
        return str(item.get("type")).endswith("_output")

    items = dropwhile(is_output, reversed(history))
    return takewhile(lambda item: not is_output(item) and item.get("role") != "user", items)
