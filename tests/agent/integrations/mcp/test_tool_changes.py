import sys
from pathlib import Path

import pytest

from sayso.agent import Agent
from sayso.agent.integrations.mcp import connect
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._validation.arguments import InvalidArguments
from sayso.guard import Policy, Rule
from sayso.guard.policy import ToolPolicy
from tests.support.integrations import INTEGRATIONS, build_guarded_agent
from tests.support.payments import get_tool_messages

OPTIONS = {"store": ":memory:", "learn": False}
TRUSTING_POLICY = Policy(trusted_servers=["shop"])
QUERY = {"name": "query"}
READ_ONLY_QUERY = QUERY | {"annotations": {"readOnlyHint": True}}
every_integration = pytest.mark.parametrize("integration", INTEGRATIONS)


def define_pay(**properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {"name": "pay", "inputSchema": schema, "annotations": {"readOnlyHint": False}}


def create_agent(integration, servers, script, policy=TRUSTING_POLICY):
    model, policy = ScriptedModel([*script, "Done."]), servers.trusted_in(policy)
    return build_guarded_agent(integration, model, servers.tools, policy=policy, **OPTIONS)


@every_integration
def test_send_after_hint_is_withdrawn_opens_review(mcp_server, integration):
    with create_agent(
        integration, mcp_server.start_server(READ_ONLY_QUERY), [call("query")]
    ) as agent:
        assert agent.send("before", "Query").reply == "Done."
        mcp_server.announce_tools(QUERY)
        assert [review.tool for review in agent.send("after", "Query").pending] == ["query"]


@pytest.mark.parametrize("integration", ["agent", "nodes"])
def test_send_hint_withdrawn_after_verdict_opens_review(mcp_server, integration):
    script = [[call("reconfigure"), call("query")]]
    with create_agent(integration, mcp_server.start_server(READ_ONLY_QUERY), script) as agent:
        mcp_server.write_tools(QUERY)
        assert [review.tool for review in agent.send("t", "Query").pending] == ["query"]


def test_send_after_listing_fails_ignores_hints(mcp_server):
    with create_agent("agent", mcp_server.start_server(READ_ONLY_QUERY), [call("query")]) as agent:
        mcp_server.tools_path.write_text("not JSON")
        mcp_server.reconfigure.invoke({})
        assert [review.tool for review in agent.send("t", "Query").pending] == ["query"]


@every_integration
def test_send_added_tool_is_guarded_and_runs(mcp_server, integration):
    with create_agent(integration, mcp_server.start_server(), [call("query", text="a")]) as agent:
        mcp_server.announce_tools(QUERY)
        (review,) = agent.send("t", "Query").pending
        agent.approve(review.id, by="ana")
        assert get_tool_messages(agent) == ['query {"text": "a"}']


@every_integration
def test_send_added_tool_is_unavailable_to_agent_with_subset(mcp_server, integration):
    tools = mcp_server.start_server(QUERY).tools[:1]
    with build_guarded_agent(
        integration, ScriptedModel([call("pay"), "Done."]), tools, **OPTIONS
    ) as agent:
        mcp_server.announce_tools(QUERY, define_pay())
        agent.send("t", "Pay")
        assert 'no tool "pay"' in get_tool_messages(agent)[0]


@every_integration
@pytest.mark.parametrize("tools", [[], [define_pay(amount={"maximum": 5})]], ids=["gone", "schema"])
def test_approve_call_invalidated_while_pending_does_not_run(mcp_server, integration, tools):
    policy = Policy(rules=[Rule(tool="pay", action="ask")])
    servers = mcp_server.start_server(define_pay(amount={"type": "number"}))
    with create_agent(integration, servers, [call("pay", amount=9)], policy) as agent:
        (review,) = agent.send("t", "Pay").pending
        mcp_server.announce_tools(*tools)
        agent.approve(review.id, by="ana")
        assert get_tool_messages(agent)[0].startswith("Not run.")


def test_edit_after_schema_change_uses_new_schema(mcp_server):
    servers = mcp_server.start_server(define_pay(amount={"type": "number"}))
    with create_agent("agent", servers, [call("pay", amount=9)]) as agent:
        (review,) = agent.send("t", "Pay").pending
        mcp_server.announce_tools(define_pay(amount={"maximum": 5}))
        with pytest.raises(InvalidArguments, match="maximum of 5"):
            agent.edit(review.id, {"amount": 8}, by="ana")
        agent.edit(review.id, {"amount": 4}, by="ana")
        assert get_tool_messages(agent)[0].endswith('pay {"amount": 4}')


def test_send_rule_on_renamed_argument_escalates_call(mcp_server):
    rules = [Rule(tool="pay", action="allow"), Rule(tool="pay", action="block", when={"to": "eve"})]
    servers = mcp_server.start_server(define_pay(to={"type": "string"}))
    with create_agent("agent", servers, [call("pay", payee="eve")], Policy(rules=rules)) as agent:
        mcp_server.announce_tools(define_pay(payee={"type": "string"}))
        assert [review.route for review in agent.send("t", "Pay").pending] == ["escalate"]


@pytest.mark.parametrize(
    ("settings", "with_hint", "without_hint"),
    [({}, True, False), ({"idempotent": False}, False, False), ({"idempotent": True}, True, True)],
)
def test_apply_hints_existing_tool_policy_is_merged(mcp_server, settings, with_hint, without_hint):
    policy = Policy(
        trusted_servers=["shop"], tools={"query": ToolPolicy(timeout_seconds=60, **settings)}
    )
    with create_agent(
        "agent", mcp_server.start_server(READ_ONLY_QUERY), [call("query")], policy
    ) as agent:
        expected = ToolPolicy(timeout_seconds=60, idempotent=with_hint)
        assert agent.config.policy.get_tool_policy("query") == expected
        mcp_server.announce_tools(QUERY)
        agent.send("t", "Query")
        expected = ToolPolicy(timeout_seconds=60, idempotent=without_hint)
        assert agent.config.policy.get_tool_policy("query") == expected


def test_send_added_tool_does_not_replace_local_tool(mcp_server):
    def query() -> str:
        """Queries locally."""
        return "local"

    model = ScriptedModel([call("query"), "Done."])
    with Agent(
        model, [query, *mcp_server.start_server().tools], policy=TRUSTING_POLICY, **OPTIONS
    ) as agent:
        mcp_server.announce_tools(READ_ONLY_QUERY)
        agent.approve(agent.send("t", "Query").pending[0].id, by="ana")
        assert get_tool_messages(agent) == ["local"]


def test_connect_omits_tool_with_unresolvable_schema(mcp_server):
    servers = mcp_server.start_server(define_pay(amount={"$ref": "#/$defs/absent"}), QUERY)
    assert [tool.name for tool in servers.tools] == ["reconfigure", "query"]


def test_replay_across_tool_change_matches(mcp_server):
    script = [call("reconfigure"), call("query")]
    with create_agent("agent", mcp_server.start_server(), script) as agent:
        mcp_server.write_tools(READ_ONLY_QUERY)
        agent.send("t", "Query")
        assert get_tool_messages(agent)[1] == "query {}"
        assert agent.replay("t").matches


def test_tools_after_sdk_server_change_keep_their_names():
    entry = {"command": sys.executable, "args": [str(Path(__file__).with_name("plugin_server.py"))]}
    shop = entry | {"args": [str(Path(__file__).with_name("shop_server.py"))]}
    with connect({"mcpServers": {"plugins": entry, "shop": shop}}) as servers:
        servers.tools[0].invoke({"name": "show"})
        assert [tool.name for tool in servers.tools] == ["load", "plugins_show", "add", "show"]
