"""Exposes the tools of MCP servers as LangChain tools."""

import asyncio
import threading
import warnings
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.tools import BaseTool, ToolException

from sayso.adapters.mcp import ConfigSource, RemoteTool, ToolIndex
from sayso.agent._tools.catalog import SourcedTool
from sayso.agent._tools.registry import LangChainTools
from sayso.agent.integrations.mcp._content import convert_result_to_blocks
from sayso.gate._async_bridge import start_background_coroutine
from sayso.guard.policy import Policy


class McpToolSource:
    """The `ToolSource` of the servers in `source`."""

    def __init__(self, source: ConfigSource) -> None:
        self._index = ToolIndex(source, _convert_tool)
        self._lock = threading.Lock()
        self._remote_tools: Mapping[str, RemoteTool[BaseTool]] | None = None
        self._tools: dict[str, BaseTool] = {}
        self._owned_tools: WeakValueDictionary[int, BaseTool] = WeakValueDictionary()

    def list_tools(self) -> Mapping[str, BaseTool]:
        with self._lock:
            if (remote_tools := self._index.list_tools()) is not self._remote_tools:
                self._tools = {name: self._create_tool(t) for name, t in remote_tools.items()}
                self._remote_tools = remote_tools
            return self._tools

    def owns_tool(self, tool: BaseTool) -> bool:
        return self._owned_tools.get(id(tool)) is tool

    def apply_hints(self, policy: Policy, tools: Iterable[BaseTool]) -> Policy:
        return self._index.apply_hints(policy, (t.remote for t in tools if isinstance(t, McpTool)))

    def remove_hints(self, policy: Policy) -> Policy:
        return self._index.remove_hints(policy)

    def _create_tool(self, remote: RemoteTool[BaseTool]) -> BaseTool:
        tool = McpTool(
            name=remote.name,
            description=remote.converted.description,
            args_schema=remote.converted.args_schema,
            metadata=remote.converted.metadata,
            response_format="content_and_artifact",
            handle_tool_error=_get_error_content,
            source=self,
            remote=remote,
        )
        self._owned_tools[id(tool)] = tool
        return tool


async def _convert_tool(definition: Any, client: Any) -> BaseTool:
    """Only the definition of the result is used. Raises if the gate could not validate it."""
    with warnings.catch_warnings(action="ignore"):
        from langchain.mcp import as_langchain_tool

    tool = await as_langchain_tool(definition, client)
    LangChainTools([tool])
    return tool


class McpTool(SourcedTool):
    """A server's tool. `remote` is its `RemoteTool`."""

    remote: Any

    def _run(self, /, **arguments: Any) -> Any:
        return start_background_coroutine(self._call_server(arguments)).result()

    async def _arun(self, /, **arguments: Any) -> Any:
        return await asyncio.wrap_future(start_background_coroutine(self._call_server(arguments)))

    async def _call_server(self, arguments: dict[str, Any]) -> tuple[Any, Any]:
        result = await self.remote.session.call_tool(self.remote.definition.name, arguments)
        content, structured = convert_result_to_blocks(result), result.structured_content
        if result.is_error:
            raise ToolException(content or "The MCP tool reported an error with no content.")
        return content, None if structured is None else {"structured_content": structured}


def _get_error_content(error: ToolException) -> Any:
    return error.args[0]
