"""A model that reuses a message id overwrites no earlier reply."""

import operator
from functools import reduce

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph

from sayso.agent import GuardNodes, GuardState
from sayso.agent.testing import ScriptedModel
from sayso.guard import Policy
from tests.support.integrations import CONFIG
from tests.support.payments import ALLOW, PAY


class ConstantIdModel(ScriptedModel):
    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            chunk.message.id = "m"
            yield chunk


def get_reply(messages):
    if messages[-1].type == "human":
        return AIMessage("", id="m", tool_calls=[PAY | {"id": "c"}])
    return AIMessage("Done.", id="m")


def assert_two_turns_complete(agent):
    for _ in range(2):
        assert agent.send("t", "Pay", config={"recursion_limit": 20}).reply == "Done."
    messages = agent.graph.get_state(CONFIG).values["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"] * 2


def test_reused_reply_id_keeps_every_message(integration_harness):
    assert_two_turns_complete(integration_harness.build_agent(get_reply, ALLOW))
    assert len(integration_harness.payments) == 2


@pytest.mark.parametrize("style", ["built in", "state", "other model", "trimmed", "stream"])
def test_reused_reply_id_in_any_model_node_keeps_every_message(recorder, style):
    model, other_model = ConstantIdModel(get_reply), ScriptedModel(get_reply)
    nodes = GuardNodes(
        model, [recorder.pay], policy=Policy(rules=[ALLOW]), store=":memory:", learn=False
    )

    def call_model(state):
        if style == "state":
            return {"messages": [model.invoke(state["messages"])]}
        prompt = nodes.prompt(state)
        if style == "stream":
            return {"messages": [reduce(operator.add, model.stream(prompt))]}
        return {"messages": [other_model.invoke(prompt[-1:] if style == "trimmed" else prompt)]}

    builder = StateGraph(GuardState)
    builder.add_node("model", nodes.model if style == "built in" else call_model)
    builder.add_edge(START, "guard")
    builder.add_edge("model", "guard")
    for name in ("guard", "ask", "escalate", "tools"):
        builder.add_node(name, getattr(nodes, name))
        builder.add_conditional_edges(name, nodes.route)
    with nodes.wrap(builder.compile()) as agent:
        assert_two_turns_complete(agent)
    assert len(recorder.payments) == 2
