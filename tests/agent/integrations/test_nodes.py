"""`GuardNodes` in a graph that the user builds."""

from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

from sayso.agent import GuardNodes, GuardState
from sayso.agent.testing import ScriptedModel, call
from sayso.gate.events import Token
from sayso.guard.errors import InputError
from tests.support.integrations import CONFIG, build_custom_graph
from tests.support.payments import PAY


class CartState(GuardState):
    cart: list[str]


@tool
def add_item(item: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Add an item to the cart."""
    return Command(
        update={"cart": [item], "messages": [ToolMessage("Added.", tool_call_id=call_id)]}
    )


def test_tool_command_updates_custom_state():
    model = ScriptedModel([call("add_item", item="tea"), "Done."])
    with GuardNodes(model, [add_item], store=":memory:", learn=False) as nodes:
        agent = nodes.wrap(build_custom_graph(nodes, model, CartState).compile())
        agent.approve(agent.send("t", "Buy tea").pending[0].id, by="ana")
        state = agent.graph.get_state(CONFIG).values
    assert state["cart"] == ["tea"]
    assert [message.text for message in state["messages"]] == ["Buy tea", "", "Added.", "Done."]


def test_async_model_node_with_custom_name_streams_tokens(recorder):
    model = ScriptedModel([PAY, "All done."])
    with GuardNodes(model, [recorder.pay], store=":memory:", learn=False) as nodes:

        async def chatbot(state):
            return {"messages": [await model.ainvoke(nodes.prompt(state))]}

        builder = StateGraph(GuardState).add_node(chatbot)
        builder.add_edge(START, "guard").add_edge("chatbot", "guard")
        path_map = {"model": "chatbot"} | {name: name for name in ("ask", "escalate", "tools", END)}
        for name in ("guard", "ask", "escalate", "tools"):
            builder.add_node(name, getattr(nodes, name)).add_conditional_edges(
                name, nodes.route, path_map
            )
        agent = nodes.wrap(builder.compile(), asynchronous=True)
        events = []
        agent.approve(agent.send("t", "Pay").pending[0].id, by="ana", on_event=events.append)
    assert [event.text for event in events if isinstance(event, Token)] == ["All", " done."]


def test_tools_node_without_guard_node_raises_and_runs_no_tool(recorder):
    model = ScriptedModel([PAY])
    with GuardNodes(model, [recorder.pay], store=":memory:", learn=False) as nodes:
        builder = StateGraph(GuardState).add_edge(START, "model")
        builder.add_sequence(
            [
                ("model", lambda s: {"messages": [model.invoke(s["messages"])]}),
                ("tools", nodes.tools),
            ]
        )
        with pytest.raises(InputError, match="must follow the guard node"):
            nodes.wrap(builder.compile()).send("t", "Pay")
    assert recorder.payments == []
