"""Stored readings in exports, forks and erasure."""

import pytest

from sayso.agent import Decision, audit
from sayso.agent.testing import call
from sayso.gate import export_runs
from sayso.gate.learning._examples import load_training_examples
from sayso.guard import Guard, JudgeReply, Scorer
from tests.audit.test_erasure import find_private_words
from tests.support.judges import RecordingJudge
from tests.support.payments import PAY, get_records


def quote_precedents(request):
    return JudgeReply(0.9, f"Compare {[precedent.args for precedent in request.precedents]}.")


def get_reading(agent, thread):
    return get_records(agent, thread, "verdict")[0].verdict.evidence.judge


def create_citing_thread(harness):
    """Create "t", and "u", whose judge quotes the call of "t". Return the agent."""
    agent = harness.build_agent([call("pay", to="acme", amount=5, memo="quokka"), "Done."])
    agent.approve(agent.send("t", "Pay acme 5").pending[0].id, by="ana")
    agent.learner.loop.install(Guard(Scorer.fit(load_training_examples(agent.store, "default"))))
    script = [call("pay", to="acme", amount=5, memo="rent"), "Done."]
    agent = harness.build_agent(script, options={"judge": RecordingJudge(quote_precedents)})
    agent.send("u", "Pay acme 5")
    assert "quokka" in get_reading(agent, "u").reason
    return agent


def test_erase_removes_reason_that_quotes_thread(harness):
    agent = create_citing_thread(harness)
    audit.erase(agent.store, "t", by="dpo")
    assert find_private_words(agent.store) == []
    assert get_reading(agent, "u").probability == 0.9
    assert audit.verify(agent.store).problems == ()
    assert agent.replay("u").matches


def test_export_bundle_omits_reason_that_quotes_other_thread(harness, tmp_path):
    agent = create_citing_thread(harness)
    audit.export_bundle(agent.store, tmp_path / "u.bundle", ["u"])
    with audit.Bundle(tmp_path / "u.bundle") as bundle:
        assert "quokka" not in audit.show(bundle, "u").model_dump_json()
        assert audit.replay(bundle, "u").matches


def test_fork_keeps_reading_and_calls_no_judge(memory_harness):
    agent = memory_harness.build_agent(options={"judge": (judge := RecordingJudge())})
    agent.send("t", "Pay acme 5")
    fork = agent.fork("t", 1)
    assert get_reading(agent, fork.thread) == get_reading(agent, "t")
    assert len(judge.requests) == 1


@pytest.mark.parametrize(
    ("decision", "expected_signals"),
    [
        (Decision("approve", "ana"), [(True, {"judge": 0.9})]),
        (
            Decision("edit", "ana", args=PAY["args"] | {"amount": 6}),
            [(False, {"judge": 0.9}), (True, {})],
        ),
    ],
)
def test_export_runs_writes_reading_of_judged_arguments(memory_harness, decision, expected_signals):
    agent = memory_harness.build_agent(options={"judge": RecordingJudge()})
    agent.decide(agent.send("t", "Pay acme 5").pending[0].id, decision)
    examples = [e for run in export_runs(agent.learner.loop.repository) for e in run.examples()]
    assert sorted((e.allowed, e.case.signals) for e in examples) == expected_signals
