"""The middleware's tool call: takes one call through the gate and then the inner middleware."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial, wraps
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langgraph.errors import GraphBubbleUp

from sayso.agent._calls.driver import CallDriver, ToolOutput
from sayso.agent._calls.interrupts import raise_if_resumed_late
from sayso.agent._calls.tool_binding import bind_cleared_input
from sayso.agent._calls.tool_outputs import (
    get_tool_message,
    make_artifacts_serializable,
    merge_recorded_tool_message,
    normalize_command_messages,
)
from sayso.agent._compat import GraphTask, prepend_callbacks
from sayso.agent._messages.conversion import list_reply_call_ids
from sayso.agent._messages.replies import get_notes
from sayso.agent._tools.catalog import ToolCatalog
from sayso.agent.integrations.middleware._monitors import ClearedCallMonitor, ToolStartRefused
from sayso.agent.integrations.middleware._system_prompts import SystemPromptCache
from sayso.gate import Gate
from sayso.gate._async_bridge import run_coroutine_blocking
from sayso.gate._call_status import list_awaited_review_ids, make_refusal_record
from sayso.gate._storage.calls import find_call
from sayso.gate._storage.threads import is_turn_cancelled
from sayso.gate.records import EffectRecord
from sayso.gate.running_call import get_running_call

log = logging.getLogger("sayso")

ToolHandler = Callable[[ToolCallRequest], Any]

_ORDER_HINT = "GuardMiddleware must come after that one in the list."
_SUPERSEDED = "Not run: a new message came before this call had started."
_CHANGED = f"Not run: another middleware changed this call after it was judged. {_ORDER_HINT}"
_WITHHELD = f"The call ran, but another middleware then paused on its result. {_ORDER_HINT}"


def check_and_run_tool_call(
    gate: Gate,
    catalog: ToolCatalog,
    system_prompts: SystemPromptCache,
    request: ToolCallRequest,
    handler: ToolHandler,
) -> Any:
    """Check the call, wait for any review, run it through `handler`, and return its output."""
    config, messages = request.runtime.config, request.state["messages"]
    task, call = GraphTask(config), request.tool_call.copy()
    thread, driver = task.thread, CallDriver(gate, task.thread, config)
    call["name"] = request.tool.name if request.tool else call["name"]
    earlier, reply, position = _locate_call(messages, request, task)
    if tool := catalog.register_and_resolve_tool(call["name"], request.tool):
        request = request.override(tool=tool)
    history = [*system_prompts.get_system_messages(thread, reply), *earlier, reply]
    # The id comes from the call as the model wrote it. The verdict is on the call as outer
    # middleware has left it.
    call_id, calls = list_reply_call_ids(thread, history)[position], list(reply.tool_calls)
    calls[position] = call
    history[-1] = reply.model_copy(update={"tool_calls": calls})
    with gate.store.read() as db:
        # A change made in place also changes the reply, but only until the thread is next loaded.
        row = find_call(db, call_id) or find_call(
            db, list_reply_call_ids(thread, history)[position]
        )
        review_ids = [row.review, *list_awaited_review_ids(db, row)] if row else []
    if row is None and any(isinstance(m, HumanMessage) for m in messages[len(earlier) :]):
        return ToolMessage(_SUPERSEDED, tool_call_id=call["id"], name=call["name"], status="error")
    call_id, model_name = row.id if row else call_id, get_notes(reply).get("model", "unknown")
    (status,) = driver.check_calls(history, {position: call_id}, model_name)
    for review_id in filter(None, review_ids):
        raise_if_resumed_late(gate.queue, review_id, config)

    outputs: list[ToolOutput] = []
    invoke_tool = partial(_invoke_handler, gate, request, handler, outputs.append)
    graph_tool_names = [graph_tool.name for graph_tool in request.runtime.tools]
    while (status := driver.wait_for_reviews(status)).result is None:
        status, _ = driver.run_call(call_id, call, invoke_tool, config, graph_tool_names)
    message = driver.report_result(call, status)
    if not outputs:
        return message
    return merge_recorded_tool_message(outputs[-1], get_tool_message(outputs[-1], call), message)


def _locate_call(
    messages: Sequence[BaseMessage], request: ToolCallRequest, task: GraphTask
) -> tuple[Sequence[BaseMessage], AIMessage, int]:
    """Return the messages before the reply that has the call, that reply, and the call's index."""
    for index in range(len(messages) - 1, -1, -1):
        if isinstance(reply := messages[index], AIMessage):
            calls, call_id = reply.tool_calls, request.runtime.tool_call_id
            if id_matches := [i for i, call in enumerate(calls) if call["id"] == call_id]:
                matches = (i for i in id_matches if calls[i]["args"] == request.tool_call["args"])
                return messages[:index], reply, next(matches, id_matches[0])
            break
    # The call was sent directly to the tools node, and is in no reply.
    return messages, AIMessage("", tool_calls=[request.tool_call], id=task.id), 0


def _invoke_handler(
    gate: Gate,
    request: ToolCallRequest,
    handler: ToolHandler,
    on_output: Callable[[ToolOutput], None],
    call: ToolCall,
    config: RunnableConfig,
) -> ToolMessage | EffectRecord:
    """Run the inner middleware and the tool on the cleared `call`. Return the result to record."""
    running = get_running_call()
    is_idempotent = gate.config.policy.get_tool_policy(running.tool).idempotent
    monitor = ClearedCallMonitor(
        call, may_repeat=lambda: is_idempotent and not is_turn_cancelled(gate.store, running.thread)
    )
    tool: Any = request.tool and _add_sync_function(bind_cleared_input(request.tool, running.input))
    try:
        with prepend_callbacks(config, monitor):
            output = handler(request.override(tool_call=call, tool=tool))
    except ToolStartRefused:
        if monitor.error:
            raise monitor.error from None
        output = monitor.result
    except GraphBubbleUp:
        if monitor.result is None or is_idempotent:
            raise
        # Resuming would run the tool again.
        log.error("The result of %s was withheld. %s", running.tool, _WITHHELD)
        return EffectRecord(call=running.id, state="done", content=_WITHHELD)
    if monitor.was_changed and not monitor.has_started:
        log.error("A call of %s was stopped. %s", running.tool, _CHANGED)
        return make_refusal_record(running.id, _CHANGED)
    if isinstance(monitor.error, GraphBubbleUp):
        raise monitor.error
    if (
        output := make_artifacts_serializable(normalize_command_messages(output), GraphTask(config))
    ) is not None:
        on_output(output)
    message = get_tool_message(output, call)
    if monitor.error and not isinstance(monitor.error, ToolException):
        # An inner middleware converted the exception to a message, but the call has still failed.
        return EffectRecord(call=running.id, state="failed", content=message.text, error=True)
    return message


def _add_sync_function(tool: BaseTool) -> BaseTool:
    """Return `tool` with a sync function if it is async-only, for sync runs such as a worker's."""
    if not isinstance(tool, StructuredTool | Tool) or tool.func or not tool.coroutine:
        return tool
    return tool.model_copy(update={"func": wraps(tool.coroutine)(make_sync(tool.coroutine))})


def make_sync[**P, T](function: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """Return a blocking form of `function`, which is called on an event loop."""

    async def run_async(*args: P.args, **kwargs: P.kwargs) -> T:
        return await function(*args, **kwargs)

    return lambda *args, **kwargs: run_coroutine_blocking(run_async(*args, **kwargs))
