"""Keeps a gate's tools and policy equal to what the MCP servers list."""

import threading
from collections.abc import Mapping
from typing import Any

from mcp import types

from sayso.adapters.mcp import ConfigSource, RemoteTool, ToolIndex
from sayso.gate import DiscoveredTools
from sayso.guard import Policy


class ToolCatalog:
    def __init__(self, source: ConfigSource, policy: Policy) -> None:
        self.index, self.gate_tools = ToolIndex(source, _convert_tool), DiscoveredTools(policy)
        self._policy, self._lock = policy, threading.Lock()
        self.tools: Mapping[str, RemoteTool[dict[str, Any]]] = {}

    def refresh_tools(self) -> Mapping[str, RemoteTool[dict[str, Any]]]:
        """Apply any announced change, and return the tools by name. It blocks."""
        with self._lock:
            if (tools := self.index.list_tools()) is not self.tools:
                self.gate_tools.replace_tools(
                    [tool.converted | {"name": name} for name, tool in tools.items()],
                    self.index.apply_hints(self._policy, tools.values()),
                )
                self.tools = tools
            return tools


async def _convert_tool(tool: types.Tool, _: object) -> dict[str, Any]:
    definition = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.input_schema,
    }
    # This raises if the gate cannot use the definition.
    DiscoveredTools(Policy()).add_tools([definition])
    return definition
