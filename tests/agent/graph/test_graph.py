"""`Agent`: routing, resuming, validation, limits and tool execution in its graph."""

import asyncio
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.prebuilt import InjectedState
from langgraph.types import Command

from sayso.agent import Agent, NotFound, NotPermitted, ThreadPaused
from sayso.agent.testing import ScriptedModel, call
from sayso.gate.events import Answered, Judged, Token
from sayso.guard import Rule
from sayso.guard.errors import InputError
from tests.support.integrations import CONFIG
from tests.support.payments import ALLOW, LARGE_AMOUNT, PAY, get_records, get_tool_messages


def resume_interrupt(agent, decision, *, keyed=True):
    (review_interrupt,) = agent.graph.get_state(CONFIG).interrupts
    return agent.graph.invoke(
        Command(resume={review_interrupt.id: decision} if keyed else decision), CONFIG
    )


def test_guard_node_has_conditional_edges_to_tools_ask_and_escalate(memory_harness):
    edges = memory_harness.build_agent().graph.get_graph().edges
    assert {e.target for e in edges if e.source == "guard" and e.conditional} == {
        "tools",
        "ask",
        "escalate",
    }


def test_approve_from_second_agent_runs_pending_call(harness):
    turn = harness.build_agent().send("t", "Pay acme 5")
    (review,) = turn.pending
    assert turn.reply is None
    assert review.route == "ask"
    assert review.p_allow is None
    assert harness.payments == []
    assert review.tool == "pay"
    assert review.args == {"to": "acme", "amount": 5}
    turn = harness.build_agent().approve(review.id, by="ana")
    assert turn.reply == "Done."
    assert turn.pending == []
    assert harness.payments == [("acme", 5)]


def test_parallel_calls_are_routed_separately_and_results_keep_order(harness):
    calls = [call("pay", to=to, amount=n) for to, n in [("a", 500), ("b", 50), ("c", 1), ("d", 0)]]
    agent = harness.build_agent(
        [calls, "Done."],
        Rule(tool="pay", action="escalate", when=LARGE_AMOUNT),
        Rule(tool="pay", action="allow", when={"amount": {"lt": 10}}),
        Rule(tool="pay", action="block", when={"to": "d"}),
    )
    reviews = {review.route: review for review in agent.send("t", "Pay").pending}
    assert harness.payments == [("c", 1)]
    assert agent.graph.get_state(CONFIG).next == ("ask",)
    agent.reject(reviews["ask"].id, by="ana", reason="wrong payee")
    assert agent.graph.get_state(CONFIG).next == ("escalate",)
    assert agent.approve(reviews["escalate"].id, by="bo").reply == "Done."
    assert harness.payments == [("c", 1), ("a", 500)]
    first, second, third, fourth = get_tool_messages(agent)
    assert first == "paid 500 to a"
    assert third == "paid 1 to c"
    assert "wrong payee" in second
    assert "block" in fourth


def test_resume_with_two_pending_calls_approves_only_first(harness):
    agent = harness.build_agent([[PAY, call("pay", to="b", amount=6)], "Done."])
    agent.send("t", "Pay")
    state = resume_interrupt(agent, {"type": "approve"})
    assert harness.payments == [("acme", 5)]
    assert state["__interrupt__"][0].value["args"] == {"to": "b", "amount": 6}


def test_repeated_resume_does_not_approve_next_call(harness):
    agent = harness.build_agent([PAY, call("pay", to="b", amount=99_999), "Done."])
    agent.send("t", "Pay")
    (first,) = agent.graph.get_state(CONFIG).interrupts
    for _ in range(2):
        agent.graph.invoke(Command(resume={first.id: {"type": "approve"}}), CONFIG)
    resume_interrupt(agent, {"type": "approve", "review": first.value["review"]}, keyed=False)
    resume_interrupt(agent, {"type": "approve"}, keyed=False)
    assert harness.payments == [("acme", 5)]
    assert [review.args["amount"] for review in agent.pending()] == [99_999]


@pytest.mark.parametrize(
    "malformed",
    ["yes", {"type": "aprove"}, {"type": "edit", "edited_action": {"name": "wipe", "args": {}}}],
)
def test_malformed_resume_returns_error_and_allows_valid_resume(harness, malformed):
    agent = harness.build_agent()
    agent.send("t", "Pay")
    assert resume_interrupt(agent, malformed)["__interrupt__"][0].value["error"]
    assert harness.payments == []
    assert resume_interrupt(agent, {"type": "approve"})["messages"][-1].text == "Done."
    assert harness.payments == [("acme", 5)]


def test_invoke_from_old_checkpoints_does_not_repeat_call(harness):
    agent = harness.build_agent()
    agent.approve(agent.send("t", "Pay").pending[0].id, by="ana")
    for old_state in agent.graph.get_state_history(CONFIG):
        if old_state.next in [("guard",), ("ask",), ("tools",)]:
            agent.graph.invoke(None, old_state.config)
    assert harness.payments == [("acme", 5)]


def test_send_on_paused_thread_raises_and_keeps_review(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    with pytest.raises(ThreadPaused, match=review.id):
        agent.send("t", "Hello?")
    assert agent.pending() == [review]


def test_invoke_with_message_on_paused_graph_keeps_review_and_message_order(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    state = agent.graph.invoke({"messages": [("user", "Hello?")]}, CONFIG)
    assert state["__interrupt__"][0].value["review"] == review.id
    agent.approve(review.id, by="ana")
    assert [m.type for m in agent.model.prompts[-1]] == ["human", "ai", "tool", "human"]


def test_resume_or_history_of_unknown_thread_raises_not_found(harness):
    agent = harness.build_agent()
    for method in (agent.resume, agent.history):
        with pytest.raises(NotFound, match="nobody"):
            method("nobody")
    assert agent.model.prompts == []


def test_calls_with_reused_id_each_run(harness):
    reply = AIMessage("", id="m", tool_calls=[{**PAY, "id": "c"}, {**PAY, "id": "c"}])
    agent = harness.build_agent([reply, reply, "Done."], ALLOW)
    assert agent.send("t", "Pay four times").reply == "Done."
    assert len(harness.payments) == len(get_tool_messages(agent)) == 4


def build_nested_dict(depth):
    return {"x": build_nested_dict(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("proposed", "expected_error"),
    [
        (call("pya", to="a", amount=1), 'did you mean "pay"'),
        (call("pay", to="a"), "amount: Field required"),
        (call("pay", to="a", amount="nan"), "NaN and infinity"),
        (call("pay", to="a", amount=float("inf")), "NaN and infinity"),
        (call("pay", to="a", amount=1, dry_run=True), 'no argument "dry_run"'),
        (call("pay", to="a", amount=True), "not true or false"),
        (call("pay", to="a", amount=10**30), "64 bits"),
        (call("pay", to="\ud800", amount=1), "Unicode"),
        (call("pay", to=build_nested_dict(400), amount=1), "nested deeper"),
        (call("pay", to="a" * 1_000_001, amount=1), "1,000,000 characters"),
        ([PAY] * 129, "more than 128 calls"),
        (AIMessage("", invalid_tool_calls=[{"name": "pay", "args": "{'to", "id": "c"}]), "JSON"),
        (
            AIMessage(
                "", tool_calls=[PAY], response_metadata={"normalized_finish_reason": "length"}
            ),
            "cut short",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_call_under_allow_rule_returns_error_to_model(
    memory_harness, proposed, expected_error
):
    agent = memory_harness.build_agent([proposed, "Sorry."], ALLOW)
    assert agent.send("t", "Pay").reply == "Sorry."
    assert expected_error in get_tool_messages(agent)[0]
    assert memory_harness.payments == []


def test_truncated_streamed_call_does_not_run(memory_harness):
    truncated_call = {"name": "pay", "args": '{"to": "acme", "amount": 12', "id": "c"}
    agent = memory_harness.build_agent(
        [AIMessage("", invalid_tool_calls=[truncated_call]), PAY, "Done."], ALLOW
    )
    agent.send("t", "Pay acme 1250", on_event=lambda event: None)
    assert "cut short" in get_tool_messages(agent)[0]
    assert memory_harness.payments == [("acme", 5)]


def test_call_after_unparsable_call_requires_approval(harness):
    unparsable_reply = AIMessage(
        "", invalid_tool_calls=[{"name": "pay", "args": '{"to": "a', "id": "c"}]
    )
    assert len(harness.build_agent([unparsable_reply, PAY]).send("t", "Pay").pending) == 1
    assert harness.payments == []


def test_string_amount_is_coerced_for_rules_and_review(harness):
    agent = harness.build_agent(
        [call("pay", to="a", amount="1e6")], Rule(tool="pay", action="escalate", when=LARGE_AMOUNT)
    )
    (review,) = agent.send("t", "Pay").pending
    assert review.route == "escalate"
    assert review.args["amount"] == 1_000_000


def test_rule_on_omitted_argument_matches_default(memory_harness):
    def top_up(amount: int = 500) -> str:
        """Top up."""

    agent = memory_harness.build_agent(
        [call("top_up")],
        Rule(tool="top_up", action="escalate", when=LARGE_AMOUNT),
        extra_tools=[top_up],
    )
    assert agent.send("t", "Top up").pending[0].route == "escalate"


def test_repeated_invalid_call_stops_turn_after_three_retries(memory_harness):
    agent = memory_harness.build_agent(lambda messages: call("pay"))
    turn = agent.send("t", "Pay")
    assert turn.stopped
    assert "invalid" in turn.reply
    assert len(agent.model.prompts) == 4


def test_max_model_calls_applies_to_each_turn(memory_harness):
    agent = memory_harness.build_agent(lambda messages: PAY, ALLOW, options={"max_model_calls": 3})
    assert agent.send("t", "Pay").stopped
    assert agent.send("t", "Again").stopped
    assert len(memory_harness.payments) == 6


def test_rejected_call_is_refused_without_review_until_next_turn(harness):
    agent = harness.build_agent(lambda messages: PAY)
    turn = agent.reject(agent.send("t", "Pay").pending[0].id, by="ana")
    assert turn.stopped
    assert turn.pending == []
    assert "already rejected" in get_tool_messages(agent)[-1]
    assert len(agent.send("t", "Do pay").pending) == 1


def test_edit_is_shown_to_model_and_original_call_is_refused(harness):
    agent = harness.build_agent([PAY, PAY, "Done."])
    turn = agent.edit(agent.send("t", "Pay").pending[0].id, {"to": "acme", "amount": "7"}, by="ana")
    assert turn.reply == "Done."
    assert harness.payments == [("acme", 7)]
    assert agent.model.prompts[-1][1].tool_calls[0]["args"] == {"to": "acme", "amount": 7}
    assert '"amount":7' in get_tool_messages(agent)[0]
    assert "already rejected or edited" in get_tool_messages(agent)[1]


def test_evaluator_exception_opens_review_and_is_recorded(harness, monkeypatch):
    agent = harness.build_agent()
    monkeypatch.setattr(agent.learner.evaluator, "evaluate_call", lambda proposal: 1 / 0)
    (review,) = agent.send("t", "Pay").pending
    assert "ZeroDivisionError" in get_records(agent, "t", "verdict")[0].verdict.evidence.failures[0]
    assert agent.approve(review.id, by="ana").reply == "Done."


def test_approve_followed_by_model_error_keeps_decision(harness):
    agent = harness.build_agent([PAY])
    with pytest.raises(InputError, match="decision is recorded"):
        agent.approve(agent.send("t", "Pay").pending[0].id, by="ana")
    assert harness.build_agent().resume("t").reply == "Done."
    assert harness.payments == [("acme", 5)]


@pytest.mark.parametrize(
    ("policy", "expected_error"),
    [
        ({"rules": [Rule(tool="pya", action="block")]}, 'did you mean "pay"'),
        (
            {"rules": [Rule(tool="pay", action="block", when={"amuont": 1})]},
            'did you mean "amount"',
        ),
        ({"tools": {"Pay": {"idempotent": True}}}, "unknown tool"),
        ({"tools": {"pay": {"secret": ["pin"]}}}, "not an argument of pay"),
    ],
)
def test_policy_with_unknown_name_raises_at_construction(memory_harness, policy, expected_error):
    with pytest.raises(InputError, match=expected_error):
        Agent(ScriptedModel([]), [memory_harness.pay], policy=policy, store=":memory:")


def test_resume_thread_of_other_agent_raises_not_permitted(harness):
    harness.build_agent(options={"name": "billing"}).send("t", "Pay")
    with pytest.raises(NotPermitted, match="billing"):
        harness.build_agent().resume("t")


def test_send_by_non_owner_raises_not_permitted(memory_harness):
    agent = memory_harness.build_agent(["Hello."])
    agent.send("t", "Hi", user="ana")
    with pytest.raises(NotPermitted):
        agent.send("t", "Hi", user="bo")


def test_text_with_nul_and_lone_surrogates_is_stored(harness):
    agent = harness.build_agent([call("pay", to="a\0b", amount=1), call("p\0ay"), "Done \udc80\0."])
    turn = agent.reject(agent.send("t", "Pay \0 \ud800").pending[0].id, by="ana", reason="\0\ud800")
    assert turn.reply.startswith("Done")
    assert get_records(agent, "t", "verdict")[0].args["to"] == "a\0b"


def test_async_injected_failing_and_json_schema_tools_return_results(memory_harness):
    @tool
    async def fetch(page: int) -> str:
        """Fetch a page asynchronously."""
        await asyncio.sleep(0)
        return f"page {page}"

    @tool
    def count_messages(
        state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
    ):
        """Return the message count in a `Command`, using injected arguments."""
        return Command(
            update={"messages": [ToolMessage(str(len(state["messages"])), tool_call_id=call_id)]}
        )

    @tool
    def raise_error() -> str:
        """Raise `ToolException`."""
        raise ToolException("no such order")

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    double = StructuredTool(name="double", description="", args_schema=schema, func=lambda n: 2 * n)
    tools = [fetch, count_messages, raise_error, double]
    calls = [
        call("fetch", page="2"),
        call("count_messages"),
        call("raise_error"),
        call("double", n=4),
        call("double", n="4"),
    ]
    rule = Rule(tool=tuple(t.name for t in tools), action="allow")
    agent = memory_harness.build_agent([calls, "Done."], rule, extra_tools=tools)
    agent.send("t", "Go")
    assert get_tool_messages(agent)[:4] == ["page 2", "2", "no such order", "8"]
    assert "not of type 'integer'" in get_tool_messages(agent)[4]


def test_return_direct_tool_ends_turn(memory_harness):
    @tool(return_direct=True)
    def get_balance() -> str:
        """Return the balance."""
        return "12"

    agent = memory_harness.build_agent(
        [call("get_balance")], Rule(tool="get_balance", action="allow"), extra_tools=[get_balance]
    )
    assert agent.send("t", "Balance?").reply == "12"


def test_ainvoke_with_store_checkpointer_runs_call(harness):
    agent = harness.build_agent([PAY, "Done."], ALLOW)
    state = asyncio.run(agent.graph.ainvoke({"messages": [("user", "Pay")]}, CONFIG))
    assert state["messages"][-1].text == "Done."
    assert harness.payments == [("acme", 5)]


def test_on_event_receives_verdict_result_and_tokens_in_order(memory_harness):
    events = []
    memory_harness.build_agent([PAY, "All done."], ALLOW).send("t", "Pay", on_event=events.append)
    assert [type(event) for event in events] == [Judged, Answered, Token, Token]
    assert "".join(event.text for event in events[2:]) == "All done."


def test_history_across_agents_and_system_prompts_records_each_message_once(harness):
    for prompt in ("Be brief.", "Be brief.", "Be kind."):
        agent = harness.build_agent(lambda messages: "Hi.", options={"system_prompt": prompt})
        agent.send("t", "Hello")
    texts = [record.text for record in get_records(agent, "t", "message")]
    assert texts == ["Be brief.", *["Hello", "Hi."] * 2, "Be kind.", "Hello", "Hi."]
