"""An MCP server that guards the tool calls of other MCP servers. It needs the `mcp` extra."""

from sayso.adapters.proxy._clients import ProxyUser
from sayso.adapters.proxy.server import Proxy

__all__ = ["Proxy", "ProxyUser"]
