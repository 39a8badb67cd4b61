"""`sayso proxy` as a process, with the MCP SDK's client."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from fastmcp.client.auth import BearerAuth
from mcp import Client, StdioServerParameters, types

from sayso import audit
from sayso.gate import Queue, Store
from sayso.web import Tokens
from tests.adapters.drivers.mcp import describe_payment_server, join_text
from tests.adapters.payment_server import read_payments
from tests.conftest import require_dependency

FILESYSTEM_SERVER = Path(__file__).parents[2] / "node_modules/.bin/mcp-server-filesystem"
PROXY_ARGUMENTS = ["-c", "from sayso.cli.main import main; main()", "proxy", "--mcp", "mcp.json"]
POLICY = """
trusted_servers = ["files"]

[[rules]]
tool = "move_file"
action = "block"
"""


async def approve(*_):
    return types.ElicitResult(action="accept", content={"approve": True})


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_stdio_proxy_guards_filesystem_server(tmp_path, mode):
    require_dependency("The filesystem MCP server", FILESYSTEM_SERVER.exists())
    server = {"command": str(FILESYSTEM_SERVER), "args": [str(tmp_path)]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"files": server}}))
    (tmp_path / "policy.toml").write_text(POLICY)
    arguments = [*PROXY_ARGUMENTS, "--policy", "policy.toml", "--store", "proxy.db", "--by", "uma"]
    proxy = StdioServerParameters(
        command=sys.executable, args=arguments, cwd=tmp_path, env=dict(os.environ)
    )
    path = str(tmp_path / "a.txt")

    async def use_files():
        async with Client(proxy, mode=mode, elicitation_callback=approve) as client:
            await client.call_tool("write_file", {"path": path, "content": "hello"})
            await client.call_tool("move_file", {"source": path, "destination": f"{path}.old"})
            return await client.call_tool("read_text_file", {"path": path})

    assert join_text(asyncio.run(use_files())) == "hello"
    with Store(tmp_path / "proxy.db") as store:
        calls = audit.search(store).calls[::-1]
        assert [(c.route, c.decided_by) for c in calls] == [
            ("ask", "uma"),
            ("block", None),
            ("act", None),
        ]
        assert audit.replay(store, calls[0].thread).divergence is None


def test_http_proxy_with_tokens_follows_roles_and_stops_on_interrupt(tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps(describe_payment_server(tmp_path)))
    command = [sys.executable, *PROXY_ARGUMENTS, "--port", "0", "--wait", "0", "--require-token"]

    async def pay(url, token):
        async with Client(url, auth=BearerAuth(token), elicitation_callback=approve) as client:
            return await client.call_tool("pay", {"to": "acme", "amount": 5})

    with (
        Store(tmp_path / "sayso.db") as store,
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/mcp", process.stderr.readline())[0]
            tokens = {
                role: Tokens(store).create(role, role) for role in ("user", "service", "auditor")
            }
            for token in ("wrong", tokens["auditor"]):
                headers = {"Authorization": f"Bearer {token}"}
                assert httpx.post(url, json={}, headers=headers, trust_env=False).status_code == 401
            assert asyncio.run(pay(url, tokens["service"])).is_error
            assert not asyncio.run(pay(url, tokens["user"])).is_error
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert [review.owner for review in Queue(store).pending()] == ["service"]
    assert read_payments(tmp_path) == [("acme", 5)]
