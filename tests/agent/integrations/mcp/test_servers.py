import asyncio
import json
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from sayso.agent import Agent, Queue, Store
from sayso.agent.integrations.mcp import connect
from sayso.agent.testing import ScriptedModel, call
from sayso.cli.commands.chat import app as chat_command
from sayso.guard import Policy, Rule
from sayso.guard.errors import InputError
from tests.support.payments import get_records, get_tool_messages
from tests.support.provider_server import ProviderServer, ScriptedReply
from tests.support.server_process import run_server_process

SHOP = {"command": sys.executable, "args": [str(Path(__file__).with_name("shop_server.py"))]}
OPTIONS = {"store": ":memory:", "learn": False}


@pytest.fixture(scope="module")
def two_shops():
    servers = {name: SHOP | {"env": {"SHOP": name}} for name in ("north", "far south")}
    with connect({"mcpServers": servers}) as servers:
        yield servers


def test_agent_with_mcp_file_guards_one_session_until_closed(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"shop": SHOP | {"autoApprove": ["add", "show"]}}}))
    items = [call("add", item=item) for item in ("tea", "jam", "unicorn")]
    with Agent(ScriptedModel([*items, call("show"), "Done."]), mcp=path, **OPTIONS) as agent:
        turn = agent.approve(agent.send("t", "Shop").pending[0].id, by="ana")
        while turn.pending:
            turn = asyncio.run(agent.aapprove(turn.pending[0].id, by="ana"))
        assert len(get_records(agent, "t", "decision")) == 4
        assert "out of stock" in get_tool_messages(agent)[2]
        _, pid, *cart = get_tool_messages(agent)[3].split()
    assert cart == ["tea", "jam"]
    assert not psutil.pid_exists(int(pid.strip(":")))


def test_chat_with_mcp_file_offers_tools_and_opens_review(tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": SHOP}}))
    store = tmp_path / "sayso.db"
    with closing(ProviderServer()) as provider:
        provider.script = [ScriptedReply("", "add", ('{"item": "tea"}',))]
        flags = [*provider.flags(), "--mcp", str(tmp_path / "mcp.json"), "--store", str(store)]
        result = CliRunner().invoke(chat_command, flags, input="Buy tea\n")
    assert result.exit_code == 0, result.output
    assert [tool["function"]["name"] for tool in provider.requests[0]["tools"]] == ["add", "show"]
    with Store(store) as opened_store:
        assert [review.args for review in Queue(opened_store).pending()] == [{"item": "tea"}]


def test_trusted_in_allows_only_read_only_tools_of_trusted_server(two_shops):
    script = [[call("north_show"), call("north_add", item="tea"), call("far_south_show")]]
    policy = two_shops.trusted_in(Policy(trusted_servers=["north"]))
    with Agent(ScriptedModel(script), two_shops.tools, policy=policy, **OPTIONS) as agent:
        pending_tools = {review.tool for review in agent.send("t", "Shop").pending}
        assert pending_tools == {"north_add", "far_south_show"}
        assert get_records(agent, "t", "effect")[-1].content[0]["text"].startswith("north")


def test_trusted_in_ask_rule_overrides_hint(two_shops):
    policy = Policy(trusted_servers=["north"], rules=[Rule(tool="north_show", action="ask")])
    assert two_shops.trusted_in(policy).rule_for("north_show", {}).action == "ask"


def test_trusted_in_unknown_server_raises(two_shops):
    with pytest.raises(InputError, match='did you mean "north"'):
        two_shops.trusted_in(Policy(trusted_servers=["nroth"]))


def test_send_server_exits_during_call_asks_before_repeat():
    model, allow = ScriptedModel([call("add", item="fire")] * 2), Rule(tool="add", action="allow")
    mcp = {"mcpServers": {"shop": SHOP}}
    with Agent(model, mcp=mcp, policy=Policy(rules=[allow]), **OPTIONS) as agent:
        assert len(agent.send("t", "Shop").pending) == 1
        assert "may have taken effect" in get_tool_messages(agent)[0]


def test_connect_http_url_runs_tool():
    with (
        run_server_process([SHOP["command"], *SHOP["args"]]) as url,
        connect({"mcpServers": {"shop": {"type": "http", "url": f"{url}/mcp"}}}) as servers,
    ):
        assert servers.tools[0].invoke({"item": "tea"})[0]["text"] == "added tea"


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-program"}, "No such file"),
        ({"command": sys.executable, "args": ["-c", "exit('no API key')"]}, "no API key"),
    ],
)
def test_connect_startup_failure_raises_with_server_and_cause(server, cause):
    with pytest.raises(InputError, match=f'"shop" did not start.*{cause}'):
        connect({"mcpServers": {"shop": server}})
