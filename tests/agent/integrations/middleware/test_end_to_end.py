"""A wrapped graph used from the CLI and the web app, and with a provider over HTTP."""

from contextlib import closing

import pytest
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from typer.testing import CliRunner

from sayso.agent.testing import ScriptedModel
from sayso.cli.commands.review import app as review_command
from sayso.web import Tokens
from tests.support.integrations import CONFIG, IntegrationHarness, build_guarded_agent
from tests.support.provider_server import ProviderServer, ScriptedReply
from tests.support.web_server import start_web_server, wait_until


def get_last_message_text(agent):
    return agent.graph.get_state(CONFIG).values["messages"][-1].text


def test_cli_approve_continues_wrapped_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.py").write_text(
        "from tests.support.integrations import IntegrationHarness\n"
        "agent = IntegrationHarness('custom.db', 'middleware').build_agent()"
    )
    with closing(IntegrationHarness("custom.db", "middleware")) as harness:
        agent = harness.build_agent()
        (review_interrupt,) = harness.invoke_graph(agent, "Pay")
        command = [
            "approve",
            review_interrupt.value["review"],
            "--by",
            "ana",
            "--app",
            "custom.py:agent",
        ]
        assert CliRunner().invoke(review_command, command).exit_code == 0
        assert get_last_message_text(agent) == "Done."


def test_web_approve_continues_wrapped_graph(harness):
    agent = harness.build_agent()
    harness.invoke_graph(agent, "Pay")
    with start_web_server(agent, {"rae": Tokens(agent.store).create("rae", "reviewer")}) as server:
        assert server.decide("rae", agent.pending()[0]).status_code == 200
        wait_until(lambda: get_last_message_text(agent) == "Done.")
    assert harness.payments == [("acme", 5)]


def test_stream_with_truncated_arguments_returns_error_to_model(harness):
    truncated_call = {"name": "pay", "args": '{"to": "acme", "amount": 12', "id": "c"}
    model = ScriptedModel([AIMessage("", invalid_tool_calls=[truncated_call]), "Sorry."])
    with build_guarded_agent(
        harness.integration, model, [harness.pay], store=":memory:", learn=False
    ) as agent:
        assert list(agent.stream("t", "Pay"))[-1].reply == "Sorry."


def test_provider_stream_closed_early_does_not_propose_truncated_call(harness):
    argument_chunks = '{"to": "acme", "amount": 12', "50}"
    with closing(ProviderServer()) as provider:
        provider.script = [
            ScriptedReply("", "pay", argument_chunks, "close"),
            ScriptedReply("", "pay", argument_chunks),
        ]
        model = ChatOpenAI(model="small", base_url=f"{provider.url}/v1", api_key="none")
        with build_guarded_agent(
            harness.integration, model, [harness.pay], store=":memory:", learn=False
        ) as agent:
            with pytest.raises(IncompleteStreamError):
                list(agent.stream("t", "Pay"))
            (review,) = list(agent.stream("t"))[-1].pending
            assert review.args["amount"] == 1250
            assert agent.store.get_config(review.setup).model == "small"
