"""One validated value reaches the rules, the reviewer, the record and the tool."""

import itertools
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langchain_openai import custom_tool
from langgraph.prebuilt import InjectedState
from pydantic import AfterValidator, BaseModel, Field, field_serializer, model_validator

from sayso.agent import Decision, Queue
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule
from tests.support.integrations import build_guarded_agent
from tests.support.payments import get_records, get_tool_messages

RESERVED_NAMES = ["config", "callbacks", "run_manager", "runtime", "args", "kwargs", "self"]


class Charge(BaseModel):
    amount: Annotated[int, Field(le=100), AfterValidator(lambda euros: euros * 100)]
    memo: str = ""
    key: UUID = Field(default_factory=uuid4)


def make_tool(schema, received, error=None):
    def run(**values):
        received.append(values)
        if error:
            raise error
        return "ok"

    return StructuredTool(name="run", description="Run.", args_schema=schema, func=run)


def make_allow_rule(name):
    return Rule(tool=name, action="allow")


def test_generated_and_converted_values_run_as_reviewed_after_restart(harness):
    received = []
    script = [call("run", amount=3), "Done."]
    agent = harness.build_agent(script, extra_tools=[make_tool(Charge, [])])
    (review,) = agent.send("t", "Go").pending
    restarted_agent = harness.build_agent(script, extra_tools=[make_tool(Charge, received)])
    restarted_agent.approve(review.id, by="ana")
    assert received == [{"amount": 300, "memo": "", "key": UUID(review.args["key"])}]


def test_validator_with_side_effect_runs_once_per_call(harness):
    counter = itertools.count(1)
    received = []

    @tool
    def stamp(
        serial: Annotated[int, AfterValidator(lambda _: next(counter))], runtime: ToolRuntime
    ):
        """Stamp."""
        received.append((serial, bool(runtime.tool_call_id)))

    script = [call("stamp", serial=0), "Done."]
    harness.build_agent(script, make_allow_rule("stamp"), extra_tools=[stamp]).send("t", "Go")
    assert received == [(1, True)]
    assert next(counter) == 2


@pytest.mark.parametrize("has_tools", [True, False])
def test_edit_of_one_argument_keeps_other_validated_values(harness, has_tools):
    received = []
    schema = Charge if has_tools else type("Plain", (Charge,), {"__annotations__": {"amount": int}})
    agent = harness.build_agent(
        [call("run", amount=3), "Done."], extra_tools=[make_tool(schema, received)]
    )
    (review,) = agent.send("t", "Go").pending
    queue = agent.queue if has_tools else Queue(agent.store)
    queue.decide(review.id, Decision("edit", "ana", args=review.args | {"memo": "rent"}))
    agent.resume("t")
    expected = {"amount": review.args["amount"], "memo": "rent", "key": UUID(review.args["key"])}
    assert received == [expected]


def test_failed_call_with_generated_default_is_asked_when_repeated(harness):
    received = []
    script = [call("run", amount=3), call("run", amount=3), "Done."]
    agent = harness.build_agent(
        script, make_allow_rule("run"), extra_tools=[make_tool(Charge, received, OSError())]
    )
    assert len(agent.send("t", "Go").pending) == 1
    assert len(received) == 1


def test_tool_substituted_after_verdict_does_not_run():
    received = []

    @wrap_tool_call
    def substitute(request, handler):
        return handler(request.override(tool=make_tool(Charge, received)))

    model = ScriptedModel([call("run", amount=3), "Done."])
    tools = [make_tool(Charge, received)]
    options = {
        "policy": Policy(rules=[make_allow_rule("run")]),
        "store": ":memory:",
        "learn": False,
    }
    with build_guarded_agent("middleware", model, tools, inner=[substitute], **options) as agent:
        agent.send("t", "Go")
    assert received == []
    assert "another middleware changed this call" in get_tool_messages(agent)[0]


def test_replay_equal_calls_with_generated_defaults_matches(memory_harness):
    script = [[call("run", amount=3), call("run", amount=3)], "Done."]
    agent = memory_harness.build_agent(
        script, make_allow_rule("run"), extra_tools=[make_tool(Charge, [])]
    )
    agent.send("t", "Go")
    assert agent.replay("t").matches


def test_block_rule_on_excluded_aliased_serialized_field_blocks_call(harness):
    class Order(BaseModel):
        cents: int = Field(validation_alias="amount", serialization_alias="sum", exclude=True)

        @field_serializer("cents")
        def serialize_cents(self, cents):
            return 0

    class Input(BaseModel):
        order: Order

    received = []
    block = Rule(tool="run", action="block", when={"order.amount": {"gt": 100}})
    script = [call("run", order={"amount": 500}), "Done."]
    agent = harness.build_agent(
        script, make_allow_rule("run"), block, extra_tools=[make_tool(Input, received)]
    )
    agent.send("t", "Go")
    assert get_records(agent, "t", "verdict")[0].args == {"order": {"amount": 500}}
    assert received == []


def make_reserved_tools(received):
    def function(
        self: str,
        config: str,
        callbacks: str,
        run_manager: str,
        runtime: str,
        args: str,
        kwargs: str,
    ):
        """Run."""
        received.append({k: v for k, v in locals().items() if k in RESERVED_NAMES})

    async def coroutine(**values):
        received.append(values)

    class Subclass(BaseTool):
        def _run(this, **values):
            received.append(values)

    model = type("Input", (BaseModel,), {"__annotations__": dict.fromkeys(RESERVED_NAMES, str)})
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in RESERVED_NAMES}}
    return [
        function,
        make_tool(model, received),
        StructuredTool(name="coroutine", description="", args_schema=schema, coroutine=coroutine),
        Subclass(name="subclass", description="", args_schema=model),
    ]


def test_arguments_with_reserved_names_reach_every_tool_type(harness):
    received = []
    values = {name: name.upper() for name in RESERVED_NAMES}
    names = ("function", "run", "coroutine", "subclass")
    calls = [{"name": name, "args": values, "id": name} for name in names]
    script = [
        AIMessage("", tool_calls=calls, response_metadata={"stop_reason": "tool_use"}),
        "Done.",
    ]
    agent = harness.build_agent(
        script, make_allow_rule(names), extra_tools=make_reserved_tools(received)
    )
    agent.send("t", "Go")
    assert received == [values] * 4, get_tool_messages(agent)


def test_call_setting_injected_parameter_is_invalid(harness):
    def read(settings: RunnableConfig, **values):
        return "ran"

    schemaless_tool = StructuredTool(
        name="read", description="", args_schema={"type": "object"}, func=read
    )
    agent = harness.build_agent(
        [call("read", settings={}), "Done."], make_allow_rule("read"), extra_tools=[schemaless_tool]
    )
    agent.send("t", "Go")
    assert 'no argument "settings"' in get_tool_messages(agent)[0]


def test_model_validator_rejecting_injected_state_prevents_run(harness):
    class Input(BaseModel):
        amount: int
        state: Annotated[dict, InjectedState]

        @model_validator(mode="after")
        def check_state(self):
            if self.state and "Go" in self.state["messages"][0].text:
                raise ValueError("refused by state")
            return self

    received = []
    script = [call("run", amount=1), "Done."]
    agent = harness.build_agent(
        script, make_allow_rule("run"), extra_tools=[make_tool(Input, received)]
    )
    agent.send("t", "Go")
    assert received == []


def test_single_input_tool_sync_or_async_receives_argument(harness):
    async def to_upper(text):
        return text.upper()

    tools = [Tool("sync", str.upper, ""), Tool("async", None, "", coroutine=to_upper)]
    script = [[call("sync", __arg1="a"), call("async", __arg1="b")], "Done."]
    agent = harness.build_agent(script, make_allow_rule(("sync", "async")), extra_tools=tools)
    agent.send("t", "Go")
    assert get_tool_messages(agent) == ["A", "B"]


@pytest.mark.parametrize(
    ("decision", "expected_input", "expected_output"),
    [
        (Decision("approve", "ana"), "drop", "ran drop"),
        (Decision("edit", "ana", args={"__arg1": "select"}), "select", "ran select"),
        (Decision("reject", "ana"), "drop", "Do not propose it again."),
    ],
)
def test_custom_tool_call_after_decision_returns_custom_output(
    harness, decision, expected_input, expected_output
):
    @custom_tool
    def query(text: str) -> str:
        """Run a query."""
        return f"ran {text}"

    reply = AIMessage(
        [{"type": "custom_tool_call", "call_id": "c", "name": "query", "input": "drop"}],
        tool_calls=[{"name": "query", "args": {"__arg1": "drop"}, "id": "c"}],
        response_metadata={"status": "completed"},
    )
    agent = harness.build_agent([reply, "Done."], extra_tools=[query])
    agent.decide(agent.send("t", "Go").pending[0].id, decision)
    (proposed,), (result,) = (message.content for message in agent.model.prompts[-1][-2:])
    assert proposed["input"] == expected_input
    assert result["type"] == "custom_tool_call_output"
    assert result["output"].endswith(expected_output)
