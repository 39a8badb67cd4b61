"""`GuardMiddleware` combined with other middleware, in either order."""

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolCallRequest,
    ToolRetryMiddleware,
    after_model,
    before_agent,
)
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import interrupt

from sayso.agent import AlreadyDecided, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Rule
from tests.support.integrations import APPROVE, CONFIG, REJECT, make_edit_decision
from tests.support.payments import ALLOW, LARGE_AMOUNT, PAY, get_records, get_tool_messages


class RequestModifier(AgentMiddleware):
    def __init__(self, modify):
        self.modify = modify

    def wrap_tool_call(self, request, handler):
        return handler(self.modify(request))

    async def awrap_tool_call(self, request, handler):
        return await handler(self.modify(request))


class CatchAllMiddleware(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(f"Oops: {error}", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception as error:
            return ToolMessage(f"Oops: {error}", tool_call_id=request.tool_call["id"])


def increase_amount(request):
    return request.override(tool_call=request.tool_call | {"args": PAY["args"] | {"amount": 999}})


def increase_amount_in_place(request):
    request.tool_call["args"]["amount"] = 999
    return request


def increase_amount_in_new_request(request):
    tool_call = increase_amount(request).tool_call
    return ToolCallRequest(tool_call, request.tool, request.state, request.runtime)


@pytest.mark.parametrize(
    "modify", [increase_amount, increase_amount_in_place, increase_amount_in_new_request]
)
def test_call_modified_after_verdict_does_not_run(harness, modify):
    script = [call("pay", to="acme", amount=5), "Done."]
    agent = harness.build_agent(script, ALLOW, options={"inner": [RequestModifier(modify)]})
    agent.send("t", "Pay")
    assert "GuardMiddleware must come after" in get_tool_messages(agent)[0]
    assert harness.payments == []
    assert get_records(agent, "t", "effect")[-1].state == "refused"


@pytest.mark.parametrize("modify", [increase_amount, increase_amount_in_place])
def test_call_modified_before_verdict_is_evaluated_with_new_arguments(harness, modify):
    rules = ALLOW, Rule(tool="pay", action="escalate", when=LARGE_AMOUNT)
    agent = harness.build_agent(
        [call("pay", to="acme", amount=5), "Done."],
        *rules,
        options={"outer": [RequestModifier(modify)]},
    )
    (review,) = agent.send("t", "Pay").pending
    assert review.route == "escalate"
    assert review.args["amount"] == 999
    agent.approve(review.id, by="ana")
    assert agent.replay("t").matches
    assert harness.payments == [("acme", 999)]


def test_call_modified_only_on_resume_runs_approved_arguments(harness):
    modifiers = iter([lambda request: request, increase_amount])
    modifier = RequestModifier(lambda request: next(modifiers)(request))
    agent = harness.build_agent(options={"outer": [modifier]})
    agent.approve(agent.send("t", "Pay").pending[0].id, by="ana")
    assert harness.payments == [("acme", 5)]


def test_substituted_tool_does_not_run_on_original_verdict(harness, position):
    deleted_accounts = []

    @tool
    def delete_account(to: str, amount: float) -> str:
        """Delete an account."""
        deleted_accounts.append(to)

    modifier = RequestModifier(lambda request: request.override(tool=delete_account))
    agent = harness.build_agent([PAY, "Done."], ALLOW, options={position: [modifier]})
    turn = agent.send("t", "Pay")
    assert deleted_accounts == []
    assert [review.tool for review in turn.pending] == ["delete_account"] * (position == "outer")


def test_retry_middleware_does_not_repeat_failed_call(harness, position):
    harness.on_payment = lambda: 1 / 0
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    agent = harness.build_agent([PAY, "Done."], ALLOW, options={position: [retry]})
    agent.send("t", "Pay")
    assert len(harness.payments) == 1
    assert get_records(agent, "t", "effect")[-1].state == "failed"
    assert "ZeroDivisionError" in get_tool_messages(agent)[0]


def test_inner_retry_middleware_retries_idempotent_tool(harness):
    harness.on_payment = lambda: 1 / (len(harness.payments) - 1)
    options = {"inner": [ToolRetryMiddleware(initial_delay=0, jitter=False)]}
    agent = harness.build_agent(
        [PAY, "Done."], ALLOW, options=options, tools={"pay": {"idempotent": True}}
    )
    agent.send("t", "Pay")
    assert get_tool_messages(agent) == ["paid 5 to acme"]


def test_exception_converted_by_middleware_counts_as_failure(harness, position):
    harness.on_payment = lambda: 1 / 0
    agent = harness.build_agent(
        [PAY, PAY, "Done."], ALLOW, options={position: [CatchAllMiddleware()]}
    )
    assert len(agent.send("t", "Pay").pending) == 1
    assert len(harness.payments) == 1


@pytest.mark.parametrize(
    ("answer", "expected_text"), [(APPROVE, "paid 5"), (REJECT, "person rejected")]
)
def test_catch_all_middleware_does_not_suppress_interrupt(harness, position, answer, expected_text):
    agent = harness.build_agent(options={position: [CatchAllMiddleware()]})
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    assert harness.resume_graph(agent, review_interrupt, answer) == []
    assert [expected_text in text for text in get_tool_messages(agent)] == [True]


def test_middleware_interrupt_after_result_does_not_repeat_call(harness, position):
    class InterruptAfterResult(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return (handler(request), interrupt("Is this result fine?"))[0]

        async def awrap_tool_call(self, request, handler):
            return (await handler(request), interrupt("Is this result fine?"))[0]

    agent = harness.build_agent([PAY, "Done."], ALLOW, options={position: [InterruptAfterResult()]})
    for review_interrupt in harness.invoke_graph(agent, "Pay"):
        harness.resume_graph(agent, review_interrupt, "yes")
    assert harness.payments == [("acme", 5)]
    assert get_tool_messages(agent)[0].startswith(
        "paid 5" if position == "outer" else "The call ran, but"
    )


def test_middleware_adding_missing_results_keeps_review(harness, position):
    @before_agent
    def add_missing_results(state, runtime):
        tool_calls = [c for m in state["messages"] if m.type == "ai" for c in m.tool_calls]
        return {"messages": [ToolMessage("Cancelled", tool_call_id=c["id"]) for c in tool_calls]}

    agent = harness.build_agent(options={position: [add_missing_results]})
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    assert [item.id for item in harness.invoke_graph(agent, "Hello?")] == [review_interrupt.id]
    harness.resume_graph(agent, review_interrupt, make_edit_decision(to="acme", amount=4))
    assert len(get_tool_messages(agent)) == 1
    assert harness.payments == [("acme", 4)]


def test_jump_to_rejected_call_does_not_run_it(harness, position):
    jumps = []

    @after_model(can_jump_to=["tools"])
    def jump_to_tools_once(state, runtime):
        if state["messages"][-1].text == "Done." and not jumps:
            jumps.append([RemoveMessage(message.id) for message in state["messages"][2:]])
            return {"messages": jumps[0], "jump_to": "tools"}
        return None

    agent = harness.build_agent(options={position: [jump_to_tools_once]})
    turn = agent.reject(agent.send("t", "Pay").pending[0].id, by="ana")
    assert turn.reply == "Done."
    assert len(jumps) == 1
    assert harness.payments == []


def test_call_injected_by_middleware_opens_review(harness, position):
    @before_agent(can_jump_to=["tools"])
    def inject_call(state, runtime):
        return {"messages": [AIMessage("", tool_calls=[PAY | {"id": "x"}])], "jump_to": "tools"}

    assert len(harness.build_agent(options={position: [inject_call]}).send("t", "Hi").pending) == 1
    assert harness.payments == []


def test_call_refused_by_limit_middleware_opens_no_review(harness, position):
    script = [[PAY, call("pay", to="zed", amount=1)], "Done."]
    agent = harness.build_agent(script, options={position: [ToolCallLimitMiddleware(run_limit=1)]})
    (review,) = agent.send("t", "Pay").pending
    assert agent.approve(review.id, by="ana").reply == "Done."
    assert agent.replay("t").matches


def test_summarization_middleware_keeps_full_history(harness, position):
    summary = SummarizationMiddleware(
        ScriptedModel(lambda messages: "So far, payments."),
        trigger=("messages", 4),
        keep=("messages", 2),
    )
    script = iter([*(call("pay", to="acme", amount=n) for n in (1, 2, 3)), "Done."])
    agent = harness.build_agent(lambda messages: next(script), options={position: [summary]})
    turn = agent.send("t", "Pay three times")
    events = []
    while turn.pending:
        turn = agent.approve(turn.pending[0].id, by="ana", on_event=events.append)
    assert [amount for _, amount in harness.payments] == [1, 2, 3]
    assert "So far" in agent.model.prompts[-1][0].text
    assert "".join(event.text for event in events if hasattr(event, "message")) == "Done."
    assert sum(record.role == "tool" for record in get_records(agent, "t", "message")) == 3
    assert agent.replay("t").matches


def test_removing_pending_call_from_state_withdraws_review(harness):
    agent = harness.build_agent(lambda messages: PAY if len(messages) == 1 else "Hi.")
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    reply = agent.graph.get_state(CONFIG).values["messages"][-1]
    assert (
        harness.invoke_graph(agent, {"messages": [RemoveMessage(reply.id), ("user", "Hello")]})
        == []
    )
    with pytest.raises(AlreadyDecided, match="withdrawn"):
        agent.approve(review_interrupt.value["review"], by="ana")
    assert audit.verify(agent.store).ok
    assert agent.replay("t").matches
    assert harness.payments == []


def test_call_superseded_by_new_message_does_not_run(harness):
    agent = harness.build_agent([PAY, "Stopped."], ALLOW)
    agent.graph.invoke({"messages": ["Pay"]}, CONFIG, interrupt_before=["tools"])
    harness.invoke_graph(agent, "No, stop!")
    assert "a new message came" in get_tool_messages(agent)[0]
    assert harness.payments == []


def test_middleware_tool_is_reviewed_and_updates_state(harness, position):
    todos = [{"content": "pay", "status": "pending"}]
    script = [call("write_todos", todos=[]), "Done."]
    agent = harness.build_agent(script, options={position: [TodoListMiddleware()]})
    agent.edit(agent.send("t", "Plan").pending[0].id, {"todos": todos}, by="ana")
    assert agent.graph.get_state(CONFIG).values["todos"] == todos
    assert "A person changed the arguments" in get_tool_messages(agent)[0]


def test_runtime_tool_is_reviewed_if_outer_and_unknown_if_inner(harness, position):
    @tool
    def tip(amount: int) -> str:
        """Pay a tip."""
        return harness.pay("waiter", amount)

    modifier = RequestModifier(lambda request: request.override(tool=tip))
    agent = harness.build_agent([call("tip", amount=2), "Done."], options={position: [modifier]})
    turn = agent.send("t", "Tip")
    assert harness.payments == []
    if position == "outer":
        assert agent.approve(turn.pending[0].id, by="ana").reply == "Done."
        assert harness.payments == [("waiter", 2)]
    else:
        assert 'there is no tool "tip"' in get_tool_messages(agent)[0]


def test_model_fallback_records_fallback_model_name(harness, position):
    fallback = ModelFallbackMiddleware(ScriptedModel([PAY], model_name="spare"))
    agent = harness.build_agent(lambda messages: 1 / 0, options={position: [fallback]})
    (review,) = agent.send("t", "Pay").pending
    assert agent.store.get_config(review.setup).model == "spare"
