"""Starts and reconfigures a scripted MCP server."""

import json
import sys
from pathlib import Path

from sayso.agent.integrations.mcp import connect


class McpServerController:
    """Controls `scripted_mcp_server.py`. `tools` are MCP tool definitions."""

    def __init__(self, directory, stack):
        self.tools_path, self._stack = directory / "tools.json", stack
        script = str(Path(__file__).with_name("scripted_mcp_server.py"))
        entry = {"command": sys.executable, "args": [script, str(self.tools_path)]}
        self.config = {"mcpServers": {"shop": entry}}

    def write_tools(self, *tools):
        control = {"name": "reconfigure", "annotations": {"readOnlyHint": True}}
        definitions = [{"inputSchema": {"type": "object"}} | tool for tool in (control, *tools)]
        self.tools_path.write_text(json.dumps(definitions))

    def start_server(self, *tools):
        self.write_tools(*tools)
        self.servers = self._stack.enter_context(connect(self.config))
        self.reconfigure = self.servers.tools[0]
        return self.servers

    def announce_tools(self, *tools):
        self.write_tools(*tools)
        self.reconfigure.invoke({})
