"""A wrapped graph returns its reply and restores the classes of its state."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langgraph.graph import START, StateGraph
from pydantic import BaseModel
from typing_extensions import TypedDict

from sayso.agent import GuardMiddleware, GuardNodes, GuardState
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule
from tests.support.integrations import CONFIG, build_custom_graph


class Currency(Enum):
    EUR = "eur"


class Price(BaseModel):
    cents: int
    currency: Currency


class SalePrice(Price):
    discount: int


class Position(NamedTuple):
    row: int


@dataclass
class Item:
    price: Price
    position: Position


@dataclass
class Undeclared:
    value: int


type Items = Sequence[Item]


class OrderFields(TypedDict):
    items: Items
    prices: dict[str, Price | None]
    untyped: Any


class OrderState(AgentState, OrderFields):
    pass


class CustomGraphOrderState(GuardState, OrderFields):
    pass


class Receipt(BaseModel):
    """The total."""

    cents: int


PRICE = Price(cents=5, currency=Currency.EUR)
ORDER = {
    "items": [Item(PRICE, Position(1))],
    "prices": {"tea": SalePrice(cents=4, currency=Currency.EUR, discount=1)},
    "untyped": Undeclared(1),
}


@tool
def describe(key: str, runtime: ToolRuntime) -> str:
    """Return the repr of a state value."""
    return repr(runtime.state[key])


@tool(return_direct=True)
def echo(text: str) -> str:
    """Return `text`."""
    return text


def build_agent(integration, store, script, **wrap_options):
    model = ScriptedModel(script)
    if integration == "nodes":
        nodes = GuardNodes(model, [describe], store=store, learn=False)
        return nodes.wrap(
            build_custom_graph(nodes, model, CustomGraphOrderState).compile(), **wrap_options
        )
    guard = GuardMiddleware([describe], store=store, learn=False)
    graph = create_agent(model, [describe], middleware=[guard], state_schema=OrderState)
    return guard.wrap(graph, **wrap_options)


def describe_after_restart(integration, store, key, **wrap_options):
    script = [call("describe", key=key), "Done."]
    with build_agent(integration, store, script, **wrap_options) as agent:
        agent.graph.invoke({"messages": ["Go"], **ORDER}, CONFIG)
    with build_agent(integration, store, script, **wrap_options) as agent:
        agent.approve(agent.pending()[0].id, by="ana")
        return agent.graph.get_state(CONFIG).values["messages"][-2].text


@pytest.mark.parametrize("integration", ["middleware", "nodes"])
@pytest.mark.parametrize("key", ["items", "prices"])
def test_wrap_declared_state_classes_survive_restart(tmp_path, integration, key):
    assert describe_after_restart(integration, tmp_path / "s.db", key) == repr(ORDER[key])


def test_wrap_undeclared_class_is_not_constructed(tmp_path):
    assert describe_after_restart("middleware", tmp_path / "s.db", "untyped") == "{'value': 1}"


def test_wrap_state_types_allows_undeclared_class(tmp_path):
    text = describe_after_restart("nodes", tmp_path / "s.db", "untyped", state_types=[Undeclared])
    assert text == "Undeclared(value=1)"


def test_wrap_sub_agent_state_classes_survive_pause(store):
    policy = Policy(rules=[Rule(tool="delegate", action="allow")])
    inner_model = ScriptedModel([call("describe", key="items"), "Described."])

    def delegate() -> str:
        """Run the sub-agent."""
        return sub_agent.invoke({"messages": ["Go"], **ORDER})["messages"][-2].text

    guard = GuardMiddleware([delegate, describe], policy=policy, store=store, learn=False)
    sub_agent = create_agent(inner_model, [describe], middleware=[guard], state_schema=OrderState)
    model = ScriptedModel([call("delegate"), "Done."])
    agent = guard.wrap(create_agent(model, [delegate], middleware=[guard]))
    agent.approve(agent.send("t", "Go").pending[0].id, by="ana")
    assert model.prompts[-1][-1].text == repr(ORDER["items"])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_wrap_parallel_return_direct_results_are_joined(store, asynchronous):
    policy = Policy(rules=[Rule(tool="echo", action="allow")])
    guard = GuardMiddleware([echo], policy=policy, store=store, learn=False)
    model = ScriptedModel([[call("echo", text="a"), call("echo", text="b")]])
    agent = guard.wrap(create_agent(model, [echo], middleware=[guard]), asynchronous=asynchronous)
    assert agent.send("t", "Go").reply == "a\nb"


def test_wrap_structured_output_beside_call_is_the_reply(store):
    guard = GuardMiddleware([describe], store=store, learn=False)
    model = ScriptedModel([[call("describe", key="messages"), call("Receipt", cents=5)]])
    response_format = ToolStrategy(Receipt, tool_message_content="Receipt sent.")
    agent = guard.wrap(
        create_agent(model, [describe], middleware=[guard], response_format=response_format)
    )
    turn = agent.approve(agent.send("t", "Go").pending[0].id, by="ana")
    assert turn.reply == "Receipt sent."
    assert agent.graph.get_state(CONFIG).values["structured_response"] == Receipt(cents=5)


def test_wrap_output_schema_without_messages_returns_reply(store):
    nodes = GuardNodes(ScriptedModel([]), [], store=store, learn=False)
    builder = StateGraph(CustomGraphOrderState, output_schema=OrderFields)
    builder.add_node("model", lambda state: {"messages": [("ai", "Hello.")], "untyped": 1})
    builder.add_edge(START, "model")
    assert nodes.wrap(builder.compile()).send("t", "Hi").reply == "Hello."
