"""Drives the proxy over HTTP on loopback, with the MCP SDK's client."""

import asyncio
import json
import socket
import sys

from mcp import Client, types

from sayso.adapters.proxy import Proxy
from tests.adapters import payment_server
from tests.adapters.drivers import USER, Driver


def start_http(proxy, **options):
    """Return the URL of `proxy`."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    proxy.start_http(listener, **options)
    return f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"


def describe_payment_server(directory):
    arguments = ["-S", payment_server.__file__, str(directory)]
    return {"mcpServers": {"bank": {"command": sys.executable, "args": arguments}}}


def join_text(result):
    return "".join(block.text for block in result.content)


class McpDriver(Driver):
    source, mode = "mcp", "auto"

    def start(self):
        options = {"policy": self.policy, "store": self.store_location, "learn": False}
        servers = describe_payment_server(self.directory)
        self.proxy = Proxy(servers, user=USER, wait_seconds=0, **options)
        self.url, self.pause_path = start_http(self.proxy), self.directory / "pause.json"
        return self.proxy.gate

    def submit(self, **args):
        self.pause_path.write_text(json.dumps(args))
        return self.resume()

    def resume(self, **client_options):
        async def call_tool():
            async with Client(self.url, mode=self.mode, **client_options) as client:
                return await client.call_tool("pay", json.loads(self.pause_path.read_text()))

        text = join_text(asyncio.run(call_tool()))
        return None if "Repeat the same call" in text else text

    def answer(self, is_approved):
        async def fill_form(*_):
            return types.ElicitResult(action="accept", content={"approve": is_approved})

        return self.resume(elicitation_callback=fill_form)

    def close(self):
        self.proxy.close()


class LegacyMcpDriver(McpDriver):
    mode = "legacy"
