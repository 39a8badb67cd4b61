"""The model node of the agent's graph."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig

from sayso.agent._compat import GraphTask, get_traced_model_name, unwrap_model
from sayso.agent._graph.nodes import StateUpdate, get_thread_id
from sayso.agent._messages.conversion import to_conversation
from sayso.agent._model.client import ModelClient
from sayso.agent._model.step import record_replies_if_final
from sayso.agent._tools.registry import get_langchain_tools
from sayso.gate import Gate


class ModelNode:
    """Runs the model step, and records the messages that begin and end a turn."""

    def __init__(
        self, model: BaseChatModel, gate: Gate, system: Sequence[SystemMessage] = ()
    ) -> None:
        self._client, self._gate, self._system = ModelClient(model, gate), gate, system

    def __call__(self, state: Mapping[str, Any], config: RunnableConfig) -> StateUpdate:
        thread, history = get_thread_id(config), [*self._system, *state["messages"]]
        if history[-1].type == "human":
            self._gate.record_messages(thread, to_conversation(history), GraphTask(config).user)
        replies = self._build_return_direct_replies(history) or self._client.generate_replies(
            thread, history, config
        )
        record_replies_if_final(self._gate, thread, history, replies)
        return {"messages": replies}

    def _build_return_direct_replies(self, history: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Return the result of a single `return_direct` call as a reply, or else nothing."""
        last = history[-1]
        if isinstance(last, ToolMessage) and last.status == "success":
            tool = get_langchain_tools(self._gate).tools.get(last.name or "")
            if tool and tool.return_direct and history[-2].type == "ai":
                return [AIMessage(last.content, id=str(uuid4()))]
        return []


def get_model_name(model: Any) -> str:
    """Return the name under which certificates cover `model`: the one that tracing reports."""
    model = unwrap_model(model)
    if isinstance(model, BaseChatModel):
        return get_traced_model_name(model)
    return type(model).__name__
