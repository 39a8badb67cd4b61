"""The middleware's model call: records the conversation, and runs the model step."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config

from sayso.agent._calls.orphans import close_orphaned_calls
from sayso.agent._compat import GraphTask, prepend_callbacks
from sayso.agent._messages.conversion import to_conversation
from sayso.agent._messages.replies import (
    MessageNotes,
    add_notes,
    get_completion,
    get_notes,
    sanitize_ai_message,
)
from sayso.agent._model.reply_origin import add_origin_notes
from sayso.agent._model.step import generate_replies, record_replies_if_final
from sayso.agent._model.stream_checks import enable_finish_check, is_stop_reason_optional
from sayso.agent._providers.names import decode_reply_tool_names, make_tools_provider_compatible
from sayso.agent._tools.catalog import ToolCatalog
from sayso.agent.integrations.middleware._monitors import ModelNameRecorder
from sayso.agent.integrations.middleware._system_prompts import make_system_messages
from sayso.gate import Gate

ModelHandler = Callable[[ModelRequest[Any]], ModelResponse[Any]]


def run_model_call(
    gate: Gate,
    catalog: ToolCatalog,
    model_name: str | None,
    request: ModelRequest[Any],
    handler: ModelHandler,
) -> ModelResponse[Any]:
    """Run one model step through `handler`. With no `model_name`, the traced name is noted."""
    config = get_config()
    task, system = GraphTask(config), make_system_messages(request.system_message)
    thread, history = task.thread, [*system, *request.state["messages"]]
    # A call's result is already recorded, and its message is recorded with the next reply.
    if not history or "call" not in get_notes(history[-1]):
        gate.record_messages(thread, to_conversation(history), task.user)
    close_orphaned_calls(gate.store, task)

    tools = catalog.sync_tools_with_sources(request.tools)
    tool_names = [tool.name for tool in tools if isinstance(tool, BaseTool)]
    encoded = request.override(
        model=enable_finish_check(request.model), tools=make_tools_provider_compatible(tools)
    )
    name_recorder, response = ModelNameRecorder(), ModelResponse[Any]([])

    def invoke_model(prompt: Any, callbacks: list[BaseCallbackHandler]) -> list[BaseMessage]:
        nonlocal response
        with prepend_callbacks(config, *callbacks, name_recorder):
            response = handler(encoded.override(messages=prompt))
        return [decode_reply_tool_names(message, tool_names) for message in response.result]

    def sanitize(messages: list[BaseMessage], earlier: list[BaseMessage]) -> list[BaseMessage]:
        nonlocal response
        earlier = earlier[len(system) :]
        for index, original in enumerate(messages):
            if not isinstance(original, AIMessage):
                continue
            messages[index] = reply = _sanitize_reply(original, earlier, request)
            if get_completion(reply).is_truncated and response.structured_response is not None:
                # The structured output was parsed from a partial reply, so only the text is kept.
                response = ModelResponse([])
                metadata = reply.response_metadata
                return [AIMessage(reply.text, id=reply.id, response_metadata=metadata)]
            if reply.tool_calls or reply.invalid_tool_calls:
                name = model_name or name_recorder.get_model_name(original.id) or "unknown"
                notes: MessageNotes = {"model": name}
                if system:
                    notes["system"] = str(system[0].id)
                messages[index] = add_notes(add_origin_notes(reply, earlier, task), notes)
        return messages

    replies = generate_replies(
        gate,
        thread,
        history,
        request.model,
        invoke_model,
        sanitize=sanitize,
        model_input=request.messages,
    )
    record_replies_if_final(gate, thread, history, replies)
    gate.schedule_background_tasks()
    return replace(response, result=replies)


def _sanitize_reply(
    reply: AIMessage, earlier: Sequence[BaseMessage], request: ModelRequest[Any]
) -> AIMessage:
    is_optional = is_stop_reason_optional(request.model)
    if request.response_format is None:
        return sanitize_ai_message(reply, earlier, stop_reason_optional=is_optional)
    # An unparsable call may be the structured output, which gets no tool message. It never runs.
    parsed = reply.model_copy(update={"invalid_tool_calls": []})
    parsed = sanitize_ai_message(parsed, earlier, stop_reason_optional=is_optional)
    return parsed.model_copy(update={"invalid_tool_calls": reply.invalid_tool_calls})
