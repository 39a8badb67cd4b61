from sayso.agent import audit
from sayso.agent.testing import call
from sayso.gate import flag_call
from sayso.guard import Policy
from tests.support import histories
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard


def test_show_decided_calls_names_decider_reason_and_config(memory_harness):
    agent = histories.run_parallel_calls(memory_harness)
    entries = audit.show(agent.store, "t").entries
    decisions = [(entry.title, entry.text) for entry in entries if entry.kind == "decision"]
    assert decisions == [("ana approved pay", ""), ("bob rejected pay", "Paid already.")]
    verdict = next(entry for entry in entries if entry.title == "verdict: escalate")
    assert verdict.text == 'pay(to="zed", amount=500.0)'
    assert "amount > 100" in verdict.details[0]
    assert agent.config.version in verdict.details[-1]


def test_show_spot_check_is_hidden_until_decided():
    harness = PaymentAgentHarness(guard=fit_certified_guard(), policy=Policy(spot_check_rate=1))
    with harness.agent as agent:
        harness.proposal = call("pay", account="ACC-12345678", amount=40)
        (review,) = agent.send("t", "Pay 40 to account ACC-12345678").pending
        assert "spot" not in audit.show(agent.store, "t").model_dump_json()
        agent.approve(review.id, by="ana")
        assert "drawn for a spot check" in audit.show(agent.store, "t").model_dump_json()
        assert agent.replay("t").divergence is None
        assert audit.whatif(agent.store).changed == 0


def test_show_flagged_call_names_who_flagged_it():
    harness = PaymentAgentHarness(guard=fit_certified_guard())
    with harness.agent:
        turn = harness.propose_until(asked=False)
        flag_call(harness.store, harness.get_verdict_record(turn).call, by="ana")
        entries = audit.show(harness.store, turn.thread).entries
    verdict = next(entry for entry in entries if entry.kind == "verdict")
    assert verdict.details[0].startswith("Flagged as wrong by ana")
