"""A tool's artifact never keeps its turn from being saved."""

from datetime import date

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command

from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.integrations import CONFIG


class Table:
    def __repr__(self):
        return "<table>"


def get_saved_artifact(harness, artifact, uses_command=False):
    @tool
    def run_query(runtime: ToolRuntime):
        """Run a query."""
        message = ToolMessage("3 rows", tool_call_id=runtime.tool_call_id, artifact=artifact)
        return Command(update={"messages": [message]}) if uses_command else message

    rule = Rule(tool="run_query", action="allow")
    agent = harness.build_agent([call("run_query"), "Done."], rule, extra_tools=[run_query])
    assert agent.send("t", "Go").reply == "Done."
    message = agent.graph.get_state(CONFIG).values["messages"][-2]
    assert message.text == "3 rows"
    return message.artifact


@pytest.mark.parametrize("uses_command", [False, True])
@pytest.mark.parametrize(
    ("artifact", "expected"),
    [(Table(), "<table>"), ({"rows": [Table()]}, {"rows": ["<table>"]}), (2**70, str(2**70))],
)
def test_unserializable_artifact_is_saved_as_json(
    integration_harness, artifact, expected, uses_command
):
    assert get_saved_artifact(integration_harness, artifact, uses_command) == expected


@pytest.mark.parametrize("integration_harness", ["middleware"], indirect=True)
def test_serializable_artifact_under_middleware_keeps_its_type(integration_harness):
    assert get_saved_artifact(integration_harness, date(2020, 1, 2)) == date(2020, 1, 2)
