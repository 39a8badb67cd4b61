"""Runs a real tool, sync or async, with whatever LangGraph injects into it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.prebuilt import ToolNode

from sayso.agent._calls.tool_binding import bind_cleared_input
from sayso.agent._calls.tool_outputs import get_tool_message
from sayso.agent._compat import has_async_run_method, inject_tool_arguments
from sayso.agent._tools.registry import LangChainTools, get_langchain_tools
from sayso.gate import Gate
from sayso.gate._async_bridge import run_coroutine_blocking
from sayso.gate.running_call import get_running_call


class LiveTools:
    """Runs the tools of `registry`. Calling an instance returns only the tool's message."""

    def __init__(self, registry: LangChainTools) -> None:
        self._tools = registry.tools
        # The node only injects arguments. It would run a call in a thread pool, which Ctrl-C does
        # not interrupt, and where a tool that hangs would keep the process from exiting.
        self._node = ToolNode(
            list(registry.tools.values()),
            handle_tool_errors=False,
            wrap_tool_call=lambda request, _: cast(Any, request),
        )

    def __call__(self, call: ToolCall, config: RunnableConfig) -> ToolMessage:
        return get_tool_message(self.invoke_tool(call, config), call)

    def invoke_tool(self, call: ToolCall, config: RunnableConfig) -> Any:
        """Run the call that the gate has claimed, and return the tool's normalized output."""
        tool = self._tools[call["name"]]
        bound_tool = bind_cleared_input(tool, get_running_call().input)
        call, config = inject_tool_arguments(self._node, call, config)
        if _needs_async_call(tool):
            return run_coroutine_blocking(bound_tool.ainvoke(call, config))
        return bound_tool.invoke(call, config)


def make_tool_invoker(gate: Gate) -> Callable[[ToolCall, RunnableConfig], Any]:
    """Return a function that runs a claimed call with the tools that `gate` has at that time."""
    get_live_tools = lru_cache(1)(LiveTools)
    get_live_tools(get_langchain_tools(gate))
    return lambda call, config: get_live_tools(get_langchain_tools(gate)).invoke_tool(call, config)


def _needs_async_call(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.func is None
    # A subclass must define the sync method even when only its async one works.
    return has_async_run_method(tool)
