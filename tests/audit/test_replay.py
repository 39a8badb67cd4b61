import asyncio

import pytest

from sayso.agent import NotFound, audit
from tests.support import histories
from tests.support.histories import run_scored_call
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.store_tampering import (
    dump_rows,
    execute_sql,
    find_step_id,
    recompute_chain,
    replace_in_record,
)


@pytest.fixture
def scored():
    """A harness in which thread "t" acted on its score, and thread "bad" was escalated."""
    harness = PaymentAgentHarness(guard=fit_certified_guard(), seed=1)
    with harness.agent:
        run_scored_call(harness, "t")
        run_scored_call(harness, "bad", good=False)
        assert [call.route for call in audit.search(harness.store).calls] == ["escalate", "act"]
        yield harness


def test_replay_with_only_store_matches_and_writes_nothing(memory_harness):
    agent = histories.run_edit_with_two_approvers(memory_harness)
    rows_before = dump_rows(agent.store)
    replay = audit.replay(agent.store, "t")
    assert replay == audit.Replay(thread="t", verdicts=1, decisions=3, effects=1)
    assert dump_rows(agent.store) == rows_before
    assert len(memory_harness.payments) == 1
    assert asyncio.run(agent.areplay("t")) == replay


def test_replay_unknown_thread_raises_not_found(memory_harness):
    with pytest.raises(NotFound, match='no thread "u"'):
        memory_harness.build_agent().replay("u")


def test_replay_all_after_guard_is_replaced_uses_recorded_guards(scored):
    scored.loop.install(fit_certified_guard(1))
    run_scored_call(scored, "later")
    divergences = {replay.thread: replay.divergence for replay in audit.replay_all(scored.store)}
    assert divergences == {"t": None, "bad": None, "later": None}


def test_replay_with_other_guard_diverges_on_p_allow(scored):
    scored.loop.install(other_guard := fit_certified_guard(1))
    run_scored_call(scored, "later")
    divergence = scored.agent.replay("t", guard=other_guard).divergence
    assert divergence.step == find_step_id(scored.agent, "verdict")
    assert divergence.what == "p_allow"
    assert scored.agent.replay("later", guard=other_guard.version).divergence is None


def test_replay_changed_request_diverges_on_p_allow(scored):
    replace_in_record(scored.store, "t", 1, "ACC-", "ACC-9")
    assert scored.agent.replay("t").divergence.what == "p_allow"


def test_replay_changed_score_diverges_on_p_allow(scored):
    step = find_step_id(scored.agent, "verdict", thread="bad")
    replace_in_record(scored.store, "bad", step, '"p_allow":0.', '"p_allow":0.9')
    assert f"step {step}, on p_allow" in scored.agent.replay("bad").summary


def test_replay_deleted_guard_names_it(scored):
    execute_sql(scored.store, "DELETE FROM sayso_guards")
    assert "is not in the store" in audit.replay(scored.store, "t").summary


def test_replay_with_signals_uses_recorded_values_and_failures():
    class FailsOnFirstRead:
        name, read_count = "risk", 0

        def read(self, case):
            self.read_count += 1
            return 1 / (self.read_count - 1)

    signal = FailsOnFirstRead()
    harness = PaymentAgentHarness(guard=fit_certified_guard(), signals=[signal])
    with harness.agent:
        run_scored_call(harness, "failed")
        run_scored_call(harness, "read")
        assert [replay.divergence for replay in audit.replay_all(harness.store)] == [None, None]
        assert signal.read_count == 2


@pytest.mark.parametrize(
    ("kind", "index", "old", "new", "expected"),
    [
        ("verdict", 0, '"route":"ask"', '"route":"act"', "the route"),
        ("verdict", 0, '"amount":5.0', '"amount":6.0', "the evidence"),
        ("assistant", 0, '"amount":5', '"amount":6', "the arguments"),
        ("decision", 1, '"by":"ana"', '"by":"eve"', "not among the policy's reviewers"),
        ("decision", 2, '"by":"bob"', '"by":"ana"', "needs a second approver"),
        ("decision", 2, '"approve"', '"reject"', "did not run"),
        ("decision", 0, '"amount":900.0', '"amount":800.0', "on other arguments"),
        ("effect", 0, '"kind"', '"kin"', "not a record"),
    ],
)
def test_replay_changed_record_with_recomputed_chain_diverges(
    memory_harness, kind, index, old, new, expected
):
    agent = histories.run_edit_with_two_approvers(memory_harness)
    replace_in_record(agent.store, "t", find_step_id(agent, kind, index), old, new)
    recompute_chain(agent.store, "t")
    assert expected in str(agent.replay("t").divergence)


def test_replay_executed_call_with_deleted_approval_diverges(memory_harness):
    agent = histories.run_approval(memory_harness)
    execute_sql(agent.store, "DELETE FROM sayso_records WHERE kind = 'decision'")
    assert "the record is missing" in agent.replay("t").summary
    recompute_chain(agent.store, "t")
    assert "the replayed call is in review" in agent.replay("t").summary


def test_replay_retry_of_non_idempotent_tool_diverges(tmp_path, memory_harness):
    memory_harness.store_location = str(tmp_path / "sayso.db")
    agent = histories.run_crash_and_idempotent_retry(memory_harness)
    execute_sql(agent.store, """DELETE FROM sayso_setups WHERE body LIKE '%"idempotent":true%'""")
    assert "step 5, on the effect" in agent.replay("t").summary


def test_replay_result_that_differs_from_tool_message_is_noted(memory_harness):
    agent = histories.run_approval(memory_harness)
    replace_in_record(agent.store, "t", find_step_id(agent, "effect", 1), "paid 5", "paid 6")
    (note,) = agent.replay("t").notes
    assert f"step {find_step_id(agent, 'tool')}" in note
