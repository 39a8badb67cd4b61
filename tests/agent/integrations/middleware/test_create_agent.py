"""`GuardMiddleware` in `create_agent`, as a replacement for `HumanInTheLoopMiddleware`."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from threading import Barrier

import jsonschema
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from sayso.agent import AlreadyDecided, GuardMiddleware, Worker
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule
from sayso.guard.errors import InputError
from tests.support.integrations import (
    APPROVE,
    CONFIG,
    REJECT,
    build_guarded_agent,
    make_edit_decision,
)
from tests.support.payments import ALLOW, PAY, get_records, get_tool_messages

PAY_INPUT = {"messages": ["Pay"]}


def build_guarded_graph(store, script, tools, *rules, **options):
    guard = GuardMiddleware(tools, policy=Policy(rules=rules), store=store, learn=False)
    return guard, create_agent(ScriptedModel(script), tools, middleware=[guard], **options)


def build_langchain_hitl_graph(recorder, checkpointer):
    middleware = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    model = ScriptedModel([PAY, "Done."])
    return create_agent(model, [recorder.pay], middleware=[middleware], checkpointer=checkpointer)


def test_interrupt_is_superset_of_langchain_interrupt(store, recorder):
    _, graph = build_guarded_graph(store, [PAY], [recorder.pay], checkpointer=InMemorySaver())
    (guard_interrupt,) = graph.invoke(PAY_INPUT, CONFIG)["__interrupt__"]
    langchain_graph = build_langchain_hitl_graph(recorder, InMemorySaver())
    (langchain_interrupt,) = langchain_graph.invoke(PAY_INPUT, CONFIG)["__interrupt__"]
    assert guard_interrupt.value.keys() > langchain_interrupt.value.keys()
    assert all(
        guard_interrupt.value[key] == langchain_interrupt.value[key]
        for key in ("type", "name", "args")
    )
    assert (
        guard_interrupt.response_schema["discriminator"]
        == langchain_interrupt.response_schema["discriminator"]
    )
    for answer in (
        APPROVE,
        REJECT,
        make_edit_decision(to="a", amount=1),
        {"type": "respond", "message": "no"},
    ):
        jsonschema.validate(answer, guard_interrupt.response_schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            make_edit_decision(to="a", amount="lots"), guard_interrupt.response_schema
        )


@pytest.mark.parametrize("is_guarded", [False, True])
def test_concurrent_approvals_pay_twice_without_guard_and_once_with_guard(
    store, recorder, is_guarded
):
    barrier = Barrier(2)
    pending_waits = []

    class BarrierSaver(InMemorySaver):
        """Blocks until both runs have loaded the paused thread's checkpoint."""

        def get_tuple(self, config):
            checkpoint = super().get_tuple(config)
            if pending_waits and pending_waits.pop():
                barrier.wait()
            return checkpoint

    graph = build_langchain_hitl_graph(recorder, BarrierSaver())
    if is_guarded:
        _, graph = build_guarded_graph(
            store, [PAY, "Done."], [recorder.pay], checkpointer=BarrierSaver()
        )
    (review_interrupt,) = graph.invoke(PAY_INPUT, CONFIG)["__interrupt__"]
    pending_waits += [True, True]
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(graph.invoke, Command(resume={review_interrupt.id: APPROVE}), CONFIG)
            for _ in "ab"
        ]
    assert len(recorder.payments) == (1 if is_guarded else 2)
    errors = [run.exception() for run in runs if run.exception()]
    assert [type(error) for error in errors] == [AlreadyDecided] * is_guarded, errors


def test_parallel_calls_have_separate_interrupts_and_accept_one_resume(harness):
    agent = harness.build_agent([[call("pay", to=to, amount=1) for to in "abc"], "Done."])
    ids = {
        review_interrupt.value["args"]["to"]: review_interrupt.id
        for review_interrupt in harness.invoke_graph(agent, "Pay")
    }
    respond = {"type": "respond", "message": "Paid in cash."}
    answers = {ids["a"]: {"decisions": [APPROVE]}, ids["b"]: respond}
    (remaining_interrupt,) = harness.invoke_graph(agent, Command(resume=answers))
    assert remaining_interrupt.id == ids["c"]
    assert harness.resume_graph(agent, remaining_interrupt, REJECT) == []
    assert harness.payments == [("a", 1)]
    assert "Paid in cash." in get_tool_messages(agent)[1]


def test_authenticated_thread_owner_cannot_approve_escalation(harness):
    agent = harness.build_agent([PAY, "Done."], Rule(tool="pay", action="escalate"))
    owner_config, reviewer_config = (
        {"configurable": {"thread_id": "t", "langgraph_auth_user_id": n}} for n in "AB"
    )
    (review_interrupt,) = harness.invoke_graph(agent, "Pay", owner_config)
    (repeated_interrupt,) = harness.resume_graph(
        agent, review_interrupt, APPROVE | {"by": "someone else"}, owner_config
    )
    assert "a reviewer decides it" in repeated_interrupt.value["error"]
    harness.resume_graph(agent, review_interrupt, APPROVE, reviewer_config)
    assert [record.by for record in get_records(agent, "t", "decision")] == ["B"]


def test_worker_skips_thread_during_graph_resume(harness):
    agent = harness.build_agent()
    continued_counts = []
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    harness.on_payment = lambda: continued_counts.append(Worker(agent).run_once())
    harness.resume_graph(agent, review_interrupt, APPROVE)
    assert continued_counts == [0]
    assert get_tool_messages(agent) == ["paid 5 to acme"]


def test_custom_checkpointer_resumes_after_restart(store_location, recorder, tmp_path):
    for graph_input in (PAY_INPUT, Command(resume=APPROVE)):
        with closing(
            sqlite3.connect(tmp_path / "checkpoints.db", check_same_thread=False)
        ) as connection:
            options = {"checkpointer": SqliteSaver(connection), "system_prompt": "Be brief."}
            guard, graph = build_guarded_graph(
                store_location, [PAY, "Done."], [recorder.pay], **options
            )
            with guard:
                state = graph.invoke(graph_input, CONFIG)
    assert state["messages"][-1].text == "Done."
    assert recorder.payments == [("acme", 5)]
    with GuardMiddleware([recorder.pay], store=store_location, learn=False) as restarted_guard:
        assert restarted_guard.gate.config.model == "scripted"


def test_async_checkpointer_resumes_approved_call(store, recorder):
    async def approve_call():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            _, graph = build_guarded_graph(
                store, [PAY, "Done."], [recorder.pay], checkpointer=saver
            )
            await graph.ainvoke(PAY_INPUT, CONFIG)
            await graph.ainvoke(Command(resume=APPROVE), CONFIG)

    asyncio.run(approve_call())
    assert recorder.payments == [("acme", 5)]


def test_invoke_without_durable_checkpoints_raises_before_model_call(store, recorder):
    _, graph_without_checkpointer = build_guarded_graph(
        store, lambda messages: 1 / 0, [recorder.pay], ALLOW
    )
    with pytest.raises(InputError, match="compile it with a checkpointer"):
        graph_without_checkpointer.invoke(PAY_INPUT, CONFIG)
    _, graph = build_guarded_graph(
        store, lambda messages: 1 / 0, [recorder.pay], ALLOW, checkpointer=InMemorySaver()
    )
    with pytest.raises(InputError, match="loses executed calls"):
        graph.invoke(PAY_INPUT, CONFIG, durability="exit")


def test_structured_output_is_not_reviewed_as_call(store, recorder):
    class Receipt(BaseModel):
        total: int

    script = [PAY, call("Receipt", total=5)]
    response_format = ToolStrategy(Receipt)
    _, graph = build_guarded_graph(
        store,
        script,
        [recorder.pay],
        ALLOW,
        checkpointer=InMemorySaver(),
        response_format=response_format,
    )
    assert graph.invoke(PAY_INPUT, CONFIG)["structured_response"] == Receipt(total=5)


def test_wrap_passes_context_and_returns_direct_result(store):
    @dataclass
    class Context:
        account: str

    @tool(return_direct=True, response_format="content_and_artifact")
    def get_balance(runtime: ToolRuntime[Context]):
        """Return the balance."""
        return f"{runtime.context.account}: 12", {1, 2}

    guard, graph = build_guarded_graph(
        store, [call("get_balance")], [get_balance], context_schema=Context
    )
    agent = guard.wrap(graph, context=lambda thread: Context(thread.upper()))
    assert agent.approve(agent.send("t", "Balance?").pending[0].id, by="ana").reply == "T: 12"
    assert agent.graph.get_state(CONFIG).values["messages"][-1].artifact == {1, 2}


def test_tool_invoking_nested_tool_with_its_config_runs(store, recorder):
    @tool
    def pay_twice(runtime: ToolRuntime) -> str:
        """Pay two people."""
        return " ".join(
            tool(recorder.pay).invoke({"to": n, "amount": 1}, runtime.config) for n in "ab"
        )

    guard, graph = build_guarded_graph(store, [call("pay_twice"), "Done."], [pay_twice])
    agent = guard.wrap(graph)
    agent.approve(agent.send("t", "Pay").pending[0].id, by="ana")
    assert recorder.payments == [("a", 1), ("b", 1)]


def test_sub_agent_and_parent_calls_are_pending_together(store, recorder):
    _, sub_agent = build_guarded_graph(
        store, [call("pay", to="inner", amount=1), "Helped."], [recorder.pay]
    )

    def delegate(task: str) -> str:
        """Delegate a task to a sub-agent."""
        return sub_agent.invoke({"messages": [task]})["messages"][-1].text

    script = [[call("delegate", task="Pay"), PAY], "Done."]
    guard, graph = build_guarded_graph(
        store, script, [delegate, recorder.pay], Rule(tool="delegate", action="allow")
    )
    agent = guard.wrap(graph)
    reviews = {review.args["to"]: review for review in agent.send("t", "Go").pending}
    assert agent.approve(reviews["inner"].id, by="ana").pending == [reviews["acme"]]
    assert agent.approve(reviews["acme"].id, by="ana").reply == "Done."
    assert recorder.payments == [("inner", 1), ("acme", 5)]
    assert agent.replay("t").matches


@pytest.mark.parametrize("integration", ["middleware", "nodes"])
@pytest.mark.parametrize("has_result", [False, True])
def test_sub_agent_with_parent_messages_does_not_change_parent_calls(
    store, recorder, integration, has_result
):
    model = ScriptedModel(lambda messages: "Helped.")
    inner_agent = build_guarded_agent(integration, model, [recorder.pay], store=store, learn=False)
    sub_agent = inner_agent.graph.copy({"checkpointer": None})

    @tool
    def delegate(runtime: ToolRuntime) -> str:
        """Delegate the conversation to a sub-agent."""
        results = [ToolMessage("Over.", tool_call_id=runtime.tool_call_id)] * has_result
        state = sub_agent.invoke({"messages": [*runtime.state["messages"], *results, "Help"]})
        return state["messages"][-1].text

    guard, graph = build_guarded_graph(
        store, [call("delegate"), "Done."], [delegate], Rule(tool="delegate", action="allow")
    )
    agent = guard.wrap(graph)
    assert agent.send("t", "Go").reply == "Done."
    assert [(r.state, r.content) for r in get_records(agent, "t", "effect")] == [
        ("started", ""),
        ("done", "Helped."),
    ]


def test_hand_off_to_parent_graph_keeps_all_tool_results(store, recorder):
    @tool
    def hand_off(runtime: ToolRuntime) -> Command:
        """Transfer the conversation to sales."""
        messages = [
            *runtime.state["messages"],
            ToolMessage("Over.", tool_call_id=runtime.tool_call_id),
        ]
        return Command(goto="sales", graph=Command.PARENT, update={"messages": messages})

    script = [PAY | {"id": "reused"}, call("hand_off") | {"id": "reused"}]
    guard, graph = build_guarded_graph(store, script, [recorder.pay, hand_off], ALLOW)
    builder = StateGraph(MessagesState).add_node("support", graph).add_edge(START, "support")
    builder.add_node("sales", lambda state: {"messages": [("ai", "Sales here.")]})
    agent = guard.wrap(builder.compile())
    assert agent.approve(agent.send("t", "Pay").pending[0].id, by="ana").reply == "Sales here."
    messages = agent.graph.get_state(CONFIG).values["messages"]
    assert [m.text for m in messages if m.type == "tool"] == ["paid 5 to acme", "Over."]


def build_parent_agent(store, recorder, script, names):
    builder = StateGraph(MessagesState)
    for name in names:
        guard, graph = build_guarded_graph(store, script, [recorder.pay])
        builder.add_node(name, graph)
        builder.add_edge(START, name)
    return guard.wrap(builder.compile())


def test_subgraphs_with_identical_calls_open_separate_reviews(store, recorder):
    agent = build_parent_agent(store, recorder, [PAY | {"id": "same"}, "Done."], ["left", "right"])
    first, second = agent.graph.invoke(PAY_INPUT, CONFIG)["__interrupt__"]
    agent.graph.invoke(Command(resume={first.id: APPROVE}), CONFIG)
    assert agent.reject(second.value["review"], by="ana").reply == "Done."
    assert recorder.payments == [("acme", 5)]


def test_unkeyed_resume_in_subgraph_approves_one_call(store, recorder):
    agent = build_parent_agent(
        store, recorder, [PAY, call("pay", to="acme", amount=99_999), "Done."], ["only"]
    )
    for graph_input in (PAY_INPUT, Command(resume=APPROVE), None, Command(resume=APPROVE), None):
        agent.graph.invoke(graph_input, CONFIG)
    assert len(agent.pending()) == 1
    assert recorder.payments == [("acme", 5)]


def test_new_message_restarting_subgraph_withdraws_review(store, recorder):
    agent = build_parent_agent(
        store, recorder, lambda messages: PAY if len(messages) == 1 else "Hi.", ["only"]
    )
    (review,) = agent.send("t", "Pay").pending
    agent.graph.invoke({"messages": ["Hello"]}, CONFIG)
    assert agent.queue.get(review.id).status == "withdrawn"
    assert recorder.payments == []
