"""An MCP server on the official SDK, with an in-memory cart."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server, cart = MCPServer("shop"), []


@server.tool()
def add(item: str) -> str:
    """Puts an item in the cart."""
    if item == "fire":
        os._exit(1)
    if item == "unicorn":
        raise ToolError("out of stock")
    cart.append(item)
    return f"added {item}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def show() -> str:
    """Lists the cart."""
    return f"{os.environ.get('SHOP', 'shop')} {os.getpid()}: {' '.join(cart)}"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
