"""Connects to the servers of an `mcpServers` file, for the agent and for the proxy."""

from sayso.adapters.mcp._config import ConfigSource
from sayso.adapters.mcp._session import ServerSession
from sayso.adapters.mcp._tool_index import RemoteTool, ToolIndex, assign_unique_name

__all__ = ["ConfigSource", "RemoteTool", "ServerSession", "ToolIndex", "assign_unique_name"]
