"""Calls and final replies depend on whether the model finished its reply."""

import json
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from sayso.agent import GuardMiddleware, GuardNodes, GuardState, audit
from sayso.agent._messages.completion import STREAMED_ARGUMENTS, classify_completion
from sayso.agent.testing import ScriptedModel
from sayso.guard import Policy, Rule
from tests.support.integrations import (
    CONFIG,
    build_custom_graph,
    build_guarded_agent,
)
from tests.support.payments import ALLOW, PAY, get_tool_messages
from tests.support.provider_server import ProviderServer, ScriptedReply

OPTIONS = {"policy": Policy(rules=[ALLOW]), "store": ":memory:", "learn": False}
PAUSED_REPLY = AIMessage("Searching.", response_metadata={"stop_reason": "pause_turn"})
TRUNCATED_CALL = AIMessage(
    "",
    invalid_tool_calls=[{"name": "pay", "args": '{"to": "acme", "amount": 12', "id": "c"}],
    response_metadata={"finish_reason": "tool_calls"},
)


@pytest.fixture(params=["send", "stream"])
def run_turn(request):
    if request.param == "send":
        return lambda agent: agent.send("t", "Pay")
    return lambda agent: list(agent.stream("t", "Pay"))[-1]


def build_call_reply(**metadata):
    return AIMessage("", tool_calls=[PAY | {"id": "c"}], response_metadata=metadata)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, "complete"),
        ({"finish_reason": "tool_calls", "native_finish_reason": "MAX_TOKENS"}, "incomplete"),
        ({"finish_reason": "stop", "native_finish_reason": "length"}, "incomplete"),
        ({"finish_reason": "stop", "native_finish_reason": "eot"}, "complete"),
        ({"finish_reason": "tool_calls"}, "complete"),
        ({"finish_reason": "stopstop"}, "complete"),
        ({"finish_reason": "eos", "normalized_finish_reason": "other"}, "complete"),
        ({"finish_reason": "STOP"}, "complete"),
        ({"stopReason": "tool_use"}, "complete"),
        ({"status": "completed"}, "complete"),
        ({"done": True, "done_reason": "stop"}, "complete"),
        ({"finish_reason": "stop", "normalized_finish_reason": "refusal"}, "incomplete"),
        ({"finish_reason": "content_filter"}, "incomplete"),
        ({"finish_reason": "MAX_TOKENS"}, "incomplete"),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, "incomplete"),
        ({"stop_reason": "model_context_window_exceeded"}, "incomplete"),
        ({"stopReason": "guardrail_intervened"}, "incomplete"),
        ({"status": "incomplete"}, "incomplete"),
        ({"done": True, "done_reason": "length"}, "incomplete"),
        ({"done": False}, "incomplete"),
        ({"model_provider": "bedrock_converse", STREAMED_ARGUMENTS: {}}, "incomplete"),
        ({"stop_reason": "pause_turn"}, "suspended"),
        ({"finish_reason": "OTHER"}, "unknown"),
        ({"stop_reason": "novel", "finish_state": "complete"}, "unknown"),
        ({"finish_reason": None}, "unknown"),
        ({"model_provider": "openai"}, "unknown"),
        ({STREAMED_ARGUMENTS: {"0": "{}"}}, "unknown"),
    ],
)
def test_classify_completion_metadata_returns_status(metadata, expected):
    assert classify_completion(AIMessage("", response_metadata=metadata)).status == expected


def test_call_from_incomplete_reply_is_returned_to_model(integration_harness, run_turn):
    agent = integration_harness.build_agent(
        [build_call_reply(stopReason="max_tokens"), "Sorry."], ALLOW
    )
    run_turn(agent)
    assert integration_harness.payments == []
    assert 'stop reason "max_tokens"' in get_tool_messages(agent)[0]
    assert agent.replay("t").matches


def test_call_with_unknown_stop_reason_is_asked_under_allow_rule(integration_harness, run_turn):
    agent = integration_harness.build_agent(
        [build_call_reply(finish_reason="novel"), "Done."], ALLOW
    )
    (review,) = run_turn(agent).pending
    assert 'unknown stop reason "novel"' in review.why
    agent.approve(review.id, by="ana")
    assert integration_harness.payments == [("acme", 5)]
    assert agent.replay("t").matches
    assert audit.whatif(agent.store).changed == 0


def test_call_with_unknown_stop_reason_keeps_stricter_rule(integration_harness):
    rule = Rule(tool="pay", action="escalate")
    agent = integration_harness.build_agent([build_call_reply(finish_reason="novel")], rule)
    assert agent.send("t", "Pay").pending[0].route == "escalate"


@pytest.mark.parametrize("changes", [{}, {"args": {"to": "acme", "amount": 6}}])
def test_fork_of_call_with_unknown_stop_reason_is_asked(integration_harness, changes):
    agent = integration_harness.build_agent([build_call_reply(finish_reason="novel")], ALLOW)
    agent.send("t", "Pay")
    step = next(step.id for step in agent.history("t") if step.kind == "verdict")
    (review,) = agent.fork("t", step if changes else step - 1, **changes).pending
    assert review.route == "ask"


def test_incomplete_text_stops_turn(integration_harness, run_turn):
    agent = integration_harness.build_agent(
        [AIMessage("The total is 12", response_metadata={"done_reason": "length"})]
    )
    turn = run_turn(agent)
    assert turn.stopped
    assert turn.reply == (
        "Stopped: the model did not finish its reply "
        '(it reached the token limit: stop reason "length").'
    )
    assert agent.history("t")[-2].record.text == "The total is 12"
    assert agent.replay("t").matches


def test_paused_reply_is_continued(integration_harness, run_turn):
    agent = integration_harness.build_agent(
        [*[PAUSED_REPLY] * 5, PAY, PAUSED_REPLY, "Done."], ALLOW
    )
    assert run_turn(agent).reply == "Done."
    assert integration_harness.payments == [("acme", 5)]
    assert agent.replay("t").matches
    assert agent.fork("t", 1).reply == "Done."


def test_reply_that_stays_paused_stops_turn(integration_harness):
    agent = integration_harness.build_agent(lambda messages: PAUSED_REPLY)
    assert agent.send("t", "Pay").stopped
    assert len(agent.model.prompts) == 21


def test_truncated_arguments_with_complete_stop_reason_do_not_run(integration_harness):
    agent = integration_harness.build_agent([TRUNCATED_CALL, "Sorry."], ALLOW)
    list(agent.stream("t", "Pay"))
    assert integration_harness.payments == []
    assert STREAMED_ARGUMENTS not in repr(agent.graph.get_state(CONFIG).values)


def test_custom_graph_node_with_other_model_detects_truncated_arguments(recorder):
    nodes = GuardNodes(ScriptedModel([]), [recorder.pay], **OPTIONS)
    graph = build_custom_graph(nodes, ScriptedModel([TRUNCATED_CALL, "Sorry."])).compile()
    with nodes.wrap(graph) as agent:
        list(agent.stream("t", "Pay"))
    assert recorder.payments == []


def test_custom_graph_node_that_merges_chunks_detects_truncated_arguments(recorder):
    model = ScriptedModel([TRUNCATED_CALL, "Sorry."])

    def call_model(state):
        first, *rest = model.stream(state["messages"])
        return {"messages": [sum(rest, first)]}

    nodes = GuardNodes(model, [recorder.pay], **OPTIONS)
    builder = StateGraph(GuardState)
    builder.add_node("model", call_model).add_edge(START, "guard").add_edge("model", "guard")
    for name in ("guard", "ask", "escalate", "tools"):
        builder.add_node(name, getattr(nodes, name)).add_conditional_edges(name, nodes.route)
    with nodes.wrap(builder.compile()) as agent:
        assert agent.send("t", "Pay").reply == "Sorry."
    assert recorder.payments == []


def test_custom_graph_provider_stream_closed_early_stops_turn():
    with closing(ProviderServer()) as provider:
        provider.script = [ScriptedReply("The total is 12", None, (), "close")]
        model = ChatOpenAI(model="small", base_url=f"{provider.url}/v1", api_key="none")
        with build_guarded_agent("nodes", model, [], store=":memory:", learn=False) as agent:
            assert list(agent.stream("t", "Total?"))[-1].stopped


class NoStopReasonModel(ScriptedModel):
    def _stream(self, *args, **kwargs):
        fragment = {"name": "pay", "args": json.dumps(PAY["args"]), "id": "c", "index": 0}
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[fragment]))


def test_call_streamed_without_stop_reason_is_asked(integration_harness):
    with build_guarded_agent(
        integration_harness.integration, NoStopReasonModel([]), [integration_harness.pay], **OPTIONS
    ) as agent:
        (review,) = list(agent.stream("t", "Pay"))[-1].pending
    assert "no stop reason" in review.why


def test_structured_output_from_incomplete_reply_is_dropped():
    class Total(BaseModel):
        """The total."""

        cents: int

    reply = AIMessage(
        "",
        tool_calls=[{"name": "Total", "args": {"cents": 12}, "id": "c"}],
        response_metadata={"finish_reason": "length"},
    )
    guard = GuardMiddleware(store=":memory:", learn=False)
    model = ScriptedModel([reply])
    graph = create_agent(model, middleware=[guard], response_format=ToolStrategy(Total))
    with guard.wrap(graph) as agent:
        assert agent.send("t", "Total?").stopped
        assert agent.graph.get_state(CONFIG).values.get("structured_response") is None
