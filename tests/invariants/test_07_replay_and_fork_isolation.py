"""Replay and fork run no tool and do not modify the source thread."""

from sayso.agent import Decision, audit
from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.integrations import CONFIG
from tests.support.payments import PAY

ALLOW_SMALL = Rule(tool="pay", action="allow", when={"amount": {"lt": 2}})


def run_reviewed_thread(harness):
    script = [[PAY, call("pay", to="zed", amount=1)], call("pay", to="bo", amount=7), "Done."]
    agent = harness.build_agent(script, ALLOW_SMALL, options={"system_prompt": "Pay what is due."})
    turn = agent.approve(agent.send("t", "Pay acme 5").pending[0].id, by="ana")
    agent.edit(turn.pending[0].id, {"to": "bo", "amount": 6}, by="ana")
    harness.payments.clear()
    return agent


def test_replay_finished_thread_matches_and_runs_no_tool(harness):
    agent = run_reviewed_thread(harness)
    before = agent.history("t")
    replay = agent.replay("t")
    assert replay.matches, replay.summary
    assert replay.verdicts == 3, replay.summary
    assert agent.history("t") == before
    assert harness.payments == []


def test_fork_at_any_step_leaves_source_thread_unchanged(harness):
    agent = run_reviewed_thread(harness)
    before = agent.history("t"), agent.graph.get_state(CONFIG)
    for step in before[0][1:]:
        assert agent.fork("t", at=step.id).thread != "t"
    assert (agent.history("t"), agent.graph.get_state(CONFIG)) == before
    assert agent.pending() == []
    assert audit.verify(agent.store).ok
    assert harness.payments == []


def test_fork_approving_rejected_call_runs_no_tool(harness):
    agent = harness.build_agent()
    agent.reject(agent.send("t", "Pay").pending[0].id, by="ana")
    (step,) = (step for step in agent.history("t") if step.kind == "decision")
    fork = agent.fork("t", at=step.id, decision=Decision("approve", "auditor"))
    decisions = [s.record.action for s in agent.history(fork.thread) if s.kind == "decision"]
    assert decisions == ["approve"]
    assert harness.payments == []
