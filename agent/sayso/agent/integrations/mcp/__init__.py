"""Tools from MCP servers."""

from sayso.agent.integrations.mcp.servers import McpServers, connect

__all__ = ["McpServers", "connect"]
