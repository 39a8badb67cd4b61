"""An MCP server on the official SDK that adds tools while it runs."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("plugins")


@server.tool()
async def load(name: str, context: Context) -> str:
    """Adds a tool."""
    server.add_tool(lambda: "loaded", name=name)
    await context.notify_tools_changed()
    return name


if __name__ == "__main__":
    server.run()
