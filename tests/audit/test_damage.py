"""Altered and unparsable records in timelines, replays, forks and erasure."""

import pytest

from sayso.agent import audit
from sayso.gate.errors import StoreDamaged
from sayso.gate.learning._examples import load_live_examples
from tests.support import histories
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.store_tampering import execute_sql, recompute_chain, replace_in_record

DECISION_STEP = 6
AT_DECISION = f"WHERE step = {DECISION_STEP}"
DAMAGE_STATEMENTS = [
    f"UPDATE sayso_records SET body = replace(body, 'uma', 'eve') {AT_DECISION}",
    f"UPDATE sayso_records SET body = substr(body, 1, 20) {AT_DECISION}",
    f"UPDATE sayso_records SET body = NULL {AT_DECISION}",
    f"UPDATE sayso_records SET body = x'ff' {AT_DECISION}",
    f"UPDATE sayso_records SET at = 1e300 {AT_DECISION}",
    f"UPDATE sayso_records SET at = 'noon' {AT_DECISION}",
    f"UPDATE sayso_records SET kind = 'verdict' {AT_DECISION}",
    f"DELETE FROM sayso_records {AT_DECISION}",
]


def list_damaged_steps(store):
    return [entry.step for entry in audit.show(store, "t").entries if entry.damage]


@pytest.mark.parametrize("statement", DAMAGE_STATEMENTS)
def test_damaged_record_is_marked_and_fails_replay_and_fork(memory_harness, statement):
    store = histories.run_approval(memory_harness).store
    assert list_damaged_steps(store) == []
    execute_sql(store, statement)
    assert list_damaged_steps(store) == [DECISION_STEP]
    assert "DAMAGED" in audit.report_html(store)
    assert "The thread is damaged" in audit.replay(store, "t").summary
    with pytest.raises(StoreDamaged):
        audit.fork(store, "t", 8)


def test_forged_approver_with_recomputed_digests_is_marked_and_fails_replay(harness):
    agent = harness.build_agent()
    agent.approve(agent.send("t", "Pay acme 5").pending[0].id, by="uma")
    (step,) = (step.id for step in agent.history("t") if step.kind == "decision")
    replace_in_record(agent.store, "t", step, "uma", "eve")
    recompute_chain(agent.store, "t")
    assert list_damaged_steps(agent.store) == [step]
    assert agent.replay("t").divergence.step == step


def test_altered_setup_marks_verdict_and_fails_replay(memory_harness):
    store = histories.run_approval(memory_harness).store
    execute_sql(store, "UPDATE sayso_setups SET body = replace(body, '20.0', '21.0')")
    assert list_damaged_steps(store) == [4]
    assert not audit.replay(store, "t").matches


def test_unparsable_record_raises_store_damaged_and_is_left_out_of_fits(memory_harness):
    agent = histories.run_approval(memory_harness)
    execute_sql(agent.store, "UPDATE sayso_records SET body = '{' WHERE step = 2")
    with pytest.raises(StoreDamaged, match="step 2"):
        agent.history("t")
    assert load_live_examples(agent.store, "default") == []


def test_invalid_utf8_raises_store_damaged(memory_harness):
    store = histories.run_approval(memory_harness).store
    execute_sql(store, f"UPDATE sayso_records SET body = CAST(x'ff' AS TEXT) {AT_DECISION}")
    with pytest.raises(StoreDamaged):
        audit.show(store, "t")


def test_replay_with_damaged_guard_diverges():
    harness = PaymentAgentHarness(guard=fit_certified_guard())
    with harness.store:
        thread = harness.propose_call().thread
        execute_sql(harness.store, "UPDATE sayso_guards SET scorer = substr(scorer, 1, 100)")
        assert "is damaged" in audit.replay(harness.store, thread).divergence.recorded


def test_erase_empties_unparsable_verdict_that_quotes_thread(memory_harness):
    agent = histories.run_approval(memory_harness)
    agent.send("other", "Pay acme 5")
    body = '{"run":"t","args":"private'
    execute_sql(agent.store, f"UPDATE sayso_records SET body = '{body}' WHERE kind = 'verdict'")
    audit.erase(agent.store, "t", by="dpo")
    with agent.store.read() as db:
        assert "private" not in str(db.exec_driver_sql("SELECT body FROM sayso_records").all())
