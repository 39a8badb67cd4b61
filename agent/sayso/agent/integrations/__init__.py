"""Adapters that guard an existing agent, and tools from MCP servers."""
