"""After a restore, no integration runs a call that might already have run."""

from langchain.agents import create_agent

from sayso.agent import Decision, GuardMiddleware, Worker
from sayso.agent.testing import ScriptedModel, call
from sayso.gate._reviews.restoration import mark_restored
from sayso.guard import Rule
from tests.support.integrations import CONFIG
from tests.support.payments import ALLOW, PAY, assert_record_is_consistent


def test_restored_approved_call_runs_only_after_rerun_decision(harness):
    agent = harness.build_agent()
    agent.queue.decide(agent.send("t", "Pay").pending[0].id, Decision("approve", "ana"))
    mark_restored(agent.store)
    (review,) = agent.resume("t").pending
    assert review.kind == "outcome"
    assert harness.payments == []
    assert agent.run_again(review.id, by="bo").reply == "Done."
    assert len(harness.payments) == 1
    assert agent.replay("t").divergence is None


def test_restored_turn_with_unrecorded_message_has_unknown_outcome(harness):
    agent = harness.build_agent((PAY, "Done."), ALLOW)
    agent.graph.invoke({"messages": [("user", "Pay")]}, CONFIG, interrupt_before="*")
    mark_restored(agent.store)
    agent.graph.invoke(None, CONFIG)
    assert [review.kind for review in agent.pending()] == ["outcome"]
    assert harness.payments == []


def test_restored_sub_agent_call_has_unknown_outcome(harness):
    def delegate() -> str:
        """Ask the sub-agent."""
        return sub_agent.invoke({"messages": ["Pay"]})["messages"][-1].text

    script = [call("delegate"), "Done."]
    agent = harness.build_agent(
        script, Rule(tool="delegate", action="allow"), extra_tools=[delegate]
    )
    with GuardMiddleware([harness.pay], store=agent.store, learn=False) as guard:
        sub_agent = create_agent(ScriptedModel([PAY, "Paid."]), [harness.pay], middleware=[guard])
        agent.queue.decide(agent.send("t", "Pay").pending[0].id, Decision("approve", "ana"))
        mark_restored(agent.store)
        Worker(agent).run_once()
        reviews = {review.tool: review for review in agent.pending()}
        agent.run_again(reviews["delegate"].id, by="bo")
        assert agent.mark_done(reviews["pay"].id, by="bo").reply == "Done."
    assert harness.payments == []
    assert_record_is_consistent(agent)
