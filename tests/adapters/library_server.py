"""An MCP server with resources, prompts, progress, and tools that wait or change its lists."""

import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import Completion, ToolAnnotations

label, directory = sys.argv[1], Path(sys.argv[2])
server = MCPServer(label, instructions=f"Use {label}.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def count(context: Context) -> dict[str, int]:
    for step in (1, 2):
        await context.report_progress(step, 2, f"step {step}")
    return {"books": 2}


@server.tool()
async def hold(key: str, context: Context) -> str:
    """Wait until the file KEY.release exists."""
    with (directory / f"{key}.started").open("a") as file:
        file.write("x")
    try:
        await context.report_progress(1)
        while not (directory / f"{key}.release").exists():
            await anyio.sleep(0.01)
    except anyio.get_cancelled_exc_class():
        (directory / f"{key}.cancelled").touch()
        raise
    return "released"


@server.tool()
async def announce(context: Context) -> None:
    server.add_tool(lambda: "added", name="added")
    await context.notify_tools_changed()
    await context.notify_prompts_changed()
    await context.notify_resource_updated(f"{label}://index")


@server.resource(f"{label}://index")
def index() -> str:
    return f"index of {label}"


@server.resource(label + "://books/{title}")
def book(title: str) -> str:
    return f"{title} from {label}"


@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name} from {label}"


@server.completion()
async def complete(reference, argument, context):
    return Completion(values=[f"{argument.value}-{label}"])


if __name__ == "__main__":
    server.run()
