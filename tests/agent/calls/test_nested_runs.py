"""A guarded tool cannot start inside another call without passing the gate."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

from sayso.agent import GuardMiddleware
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Rule
from tests.support.payments import ALLOW, PAY, get_tool_messages

SCRIPT = [call("delegate"), "Done."]
ALLOW_DELEGATE = Rule(tool="delegate", action="allow")
REFUSAL = 'tool "pay" was not run'


@pytest.mark.parametrize("mode", ["sync", "async", "no callbacks", "thread"])
def test_unguarded_sub_agent_calling_guarded_tool_is_refused(integration_harness, mode):
    sub_agent = create_agent(ScriptedModel([PAY, "Paid."]), [integration_harness.pay])
    graph_input = {"messages": ["Pay"]}

    def delegate(config: RunnableConfig) -> str:
        """Run the sub-agent."""
        if mode == "thread":
            with ThreadPoolExecutor(1) as pool:
                return str(pool.submit(sub_agent.invoke, graph_input, config).result())
        return str(
            sub_agent.invoke(graph_input, {"callbacks": []} if mode == "no callbacks" else None)
        )

    @tool("delegate")
    async def delegate_async() -> str:
        """Run the sub-agent."""
        return str(await sub_agent.ainvoke(graph_input))

    tools = [delegate_async if mode == "async" else delegate]
    agent = integration_harness.build_agent(SCRIPT, ALLOW_DELEGATE, extra_tools=tools)
    agent.send("t", "Go")
    assert integration_harness.payments == []
    assert REFUSAL in get_tool_messages(agent)[0]


def test_unguarded_sub_agent_calling_unguarded_tool_runs(integration_harness):
    def search() -> str:
        """Search."""
        return "3 results"

    sub_agent = create_agent(ScriptedModel([call("search"), "Found."]), [search])

    def delegate() -> str:
        """Run the sub-agent."""
        return sub_agent.invoke({"messages": ["Search"]})["messages"][-2].text

    agent = integration_harness.build_agent(SCRIPT, ALLOW_DELEGATE, extra_tools=[delegate])
    agent.send("t", "Go")
    assert get_tool_messages(agent) == ["3 results"]


@pytest.mark.parametrize(
    ("rules", "uses_model", "expected_count"),
    [
        ([], False, 1),
        ([], True, 0),
        ([ALLOW], True, 1),
        ([Rule(tool="pay", action="block")], False, 0),
    ],
)
def test_direct_invocation_depends_on_rule_and_model_use(
    integration_harness, rules, uses_model, expected_count
):
    def delegate() -> str:
        """Pay from the tool's own code."""
        if uses_model:
            ScriptedModel(["Pay."]).invoke("What next?")
        return tool(integration_harness.pay).invoke(PAY["args"])

    agent = integration_harness.build_agent(SCRIPT, ALLOW_DELEGATE, *rules, extra_tools=[delegate])
    agent.send("t", "Go")
    assert len(integration_harness.payments) == expected_count


def build_deep_model(nested_call):
    def get_reply(messages):
        if messages[-1].type == "tool":
            return "Done."
        if messages[-1].text == "Subtask":
            return nested_call
        return call("task", description="Subtask", subagent_type="general-purpose")

    return ScriptedModel(get_reply)


@pytest.mark.parametrize("nested_call", [PAY, call("write_file", file_path="/a.txt", content="a")])
def test_deep_agent_default_sub_agent_is_refused(recorder, tmp_path, nested_call):
    model = build_deep_model(nested_call)
    tools = [recorder.pay]
    guard = GuardMiddleware(tools, store=":memory:", learn=False)
    backend = FilesystemBackend(tmp_path, virtual_mode=True)
    with guard.wrap(create_deep_agent(model, tools, middleware=[guard], backend=backend)) as agent:
        agent.approve(agent.send("t", "Go").pending[0].id, by="ana")
    assert recorder.payments == []
    assert not (tmp_path / "a.txt").exists()
    assert f'tool "{nested_call["name"]}" was not run' in model.prompts[-1][-1].text


def test_deep_agent_sub_agent_with_guard_is_asked(recorder):
    model = build_deep_model(PAY)
    tools = [recorder.pay]
    guard = GuardMiddleware(tools, store=":memory:", learn=False)
    sub_agent = {
        "name": "general-purpose",
        "description": "Does any task.",
        "system_prompt": "Do the task.",
        "middleware": [guard],
    }
    graph = create_deep_agent(model, tools, middleware=[guard], subagents=[sub_agent])
    with guard.wrap(graph) as agent:
        (review,) = agent.approve(agent.send("t", "Go").pending[0].id, by="ana").pending
        assert review.tool == "pay"
        assert agent.approve(review.id, by="ana").reply == "Done."
    assert recorder.payments == [("acme", 5)]
