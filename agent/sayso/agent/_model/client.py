"""Runs the model step with a chat model that sayso itself binds to the gate's current tools."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs

from sayso.agent._messages.replies import sanitize_ai_message
from sayso.agent._model.step import generate_replies
from sayso.agent._model.stream_checks import enable_finish_check, is_stop_reason_optional
from sayso.agent._providers.names import decode_reply_tool_names, make_tools_provider_compatible
from sayso.agent._tools.registry import LangChainTools, get_langchain_tools
from sayso.gate import Gate
from sayso.gate._async_bridge import run_coroutine_blocking
from sayso.guard.errors import InputError


class ModelClient:
    """Calls `model` with the tools of `gate`. Raises `InputError` if it cannot call tools."""

    def __init__(self, model: BaseChatModel, gate: Gate) -> None:
        self._model, self._gate = model, gate
        self._get_bound_model = lru_cache(1)(partial(_bind_tools, model))
        self._get_bound_model(get_langchain_tools(gate))

    def generate_replies(
        self, thread: str, history: Sequence[BaseMessage], config: RunnableConfig
    ) -> list[BaseMessage]:
        """Run one model step after `history`, and return the new messages."""
        invoke_model = partial(self._invoke_model, config)
        return generate_replies(
            self._gate, thread, history, self._model, invoke_model, sanitize=self._sanitize_response
        )

    def _invoke_model(
        self,
        config: RunnableConfig,
        prompt: list[BaseMessage],
        callbacks: list[BaseCallbackHandler],
    ) -> list[BaseMessage]:
        tools = get_langchain_tools(self._gate)
        model = self._get_bound_model(tools)
        config = merge_configs(config, {"callbacks": callbacks})
        try:
            reply = model.invoke(prompt, config)
        except NotImplementedError:
            reply = run_coroutine_blocking(model.ainvoke(prompt, config))
        return [decode_reply_tool_names(reply, tools.specs)]

    def _sanitize_response(
        self, response: list[Any], earlier: list[BaseMessage]
    ) -> list[BaseMessage]:
        is_optional = is_stop_reason_optional(self._model)
        return [sanitize_ai_message(response[0], earlier, stop_reason_optional=is_optional)]


def _bind_tools(model: BaseChatModel, registry: LangChainTools) -> Runnable[Any, AIMessage]:
    if not hasattr(model, "bind_tools"):
        raise InputError(f"the model must be a LangChain chat model, not {type(model).__name__}")
    model = enable_finish_check(model)
    try:
        return (
            model.bind_tools(make_tools_provider_compatible(registry.tools.values()))
            if registry.tools
            else model
        )
    except NotImplementedError:
        raise InputError(
            f"{type(model).__name__} cannot call tools; use a model that can"
        ) from None
