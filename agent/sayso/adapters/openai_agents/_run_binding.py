"""Derives a call's thread, user, history and key from the context of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, ItemHelpers, RunContextWrapper

from sayso.adapters._sdk_guard import SdkCall, SdkGuard, compute_key

RunContext = RunContextWrapper[Any]


@dataclass(frozen=True)
class RunBinding:
    """`histories` has each run's latest model input. A context holds only the run's first input."""

    guard: SdkGuard
    thread: str | Callable[[Any], str]
    user: str | Callable[[Any], str | None] | None
    histories: WeakKeyDictionary[RunContext, list[Any]] = field(default_factory=WeakKeyDictionary)

    def get_thread(self, context: RunContext) -> str:
        return self.thread(context.context) if callable(self.thread) else self.thread

    def get_user(self, context: RunContext) -> str | None:
        return self.user(context.context) if callable(self.user) else self.user

    def build_call(
        self,
        context: RunContext,
        agent: Agent[Any],
        tool: Mapping[str, Any],
        key: str,
        args: Any,
    ) -> SdkCall:
        model_name = getattr(agent.model, "model", agent.model)
        return SdkCall(
            thread=self.get_thread(context),
            key=key,
            user=self.get_user(context),
            model_name=model_name if isinstance(model_name, str) else None,
            tool=tool,
            args=args,
            get_messages=lambda: self.histories.get(context, context.turn_input),
        )


def compute_call_key(run_input: Any, call_id: str | None, tool: str, raw_args: Any) -> str:
    """Some models reuse a `call_id` in a later run, so the key depends on the user's messages."""
    items: list[Any] = ItemHelpers.input_to_new_input_list(run_input)
    requests = [item.get("content") for item in items if item.get("role") == "user"]
    return compute_key(requests, call_id, tool, raw_args)
