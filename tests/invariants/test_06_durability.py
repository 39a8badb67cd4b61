"""Acknowledged reviews, decisions and messages survive a killed process."""

import pytest

from sayso.agent import Decision, Queue, Store, ThreadPaused, Worker
from sayso.agent.testing import call
from sayso.guard import Rule
from tests.invariants import crash
from tests.support.integrations import APPROVE, CONFIG
from tests.support.payments import PAY, get_records


def test_review_opened_before_kill_can_be_approved(harness):
    crash.run_until_killed(harness, crash.kill_after_review_opens)
    agent = harness.build_agent()
    (review,) = agent.pending()
    assert agent.approve(review.id, by="ana").reply == "Done."
    assert harness.payments == [("acme", 5)]


def test_worker_runs_call_approved_before_kill(harness):
    assert crash.run_until_killed(harness, crash.kill_after_decision) == 0
    assert Worker(harness.build_agent()).run_once() == 1
    assert harness.payments == [("acme", 5)]


def test_worker_continues_graph_thread_after_queue_decision(harness):
    harness.invoke_graph(harness.build_agent(), "Pay")
    with Store(harness.store_location) as store:
        Queue(store).decide(Queue(store).pending()[0].id, Decision("approve", "ana"))
    agent = harness.build_agent()
    Worker(agent).run_once()
    assert agent.graph.get_state(CONFIG).values["messages"][-1].text == "Done."


def test_send_on_paused_thread_raises_thread_paused(harness):
    agent = harness.build_agent()
    pending = agent.send("t", "Pay").pending
    with pytest.raises(ThreadPaused):
        agent.send("t", "Hello?")
    assert agent.pending() == pending


def test_invoke_with_message_on_paused_graph_keeps_message_and_review(harness):
    allow_small = Rule(tool="pay", action="allow", when={"amount": {"lt": 2}})
    agent = harness.build_agent([[call("pay", to="zed", amount=1), PAY], "Done."], allow_small)
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    assert [item.id for item in harness.invoke_graph(agent, "Hello?")] == [review_interrupt.id]
    assert harness.resume_graph(agent, review_interrupt, APPROVE) == []
    assert [m.type for m in agent.model.prompts[-1]] == ["human", "ai", "tool", "tool", "human"]
    assert harness.payments == [("zed", 1), ("acme", 5)]
    assert len(get_records(agent, "t", "verdict")) == 2
