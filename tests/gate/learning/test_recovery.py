"""Drift evidence across guard switches, and recovery from damaged guards."""

import pytest
from sqlalchemy import select

from sayso.agent import StoreError, audit
from sayso.gate._storage.tables.learning import guards
from sayso.gate.learning.flags import describe_flag_effect, flag_call
from sayso.gate.learning.reports import list_guard_versions, load_predictions
from sayso.gate.learning.status import status
from sayso.guard import Policy, Rule
from tests.support.learning_agent import fit_certified_guard
from tests.support.store_tampering import execute_sql

TRUNCATE_SCORERS = "UPDATE sayso_guards SET scorer = substr(scorer, 1, 100)"


@pytest.fixture
def harness(open_harness):
    """`fit_certified_guard(0)` is active, and `fit_certified_guard(1)` was before it."""
    harness = open_harness(guard=fit_certified_guard(1))
    harness.loop.install(fit_certified_guard())
    return harness


def run_acts(harness, count):
    return [
        harness.get_verdict_record(harness.propose_until(asked=False)).call for _ in range(count)
    ]


def flag_calls(harness, call_ids):
    for call_id in call_ids:
        flag_call(harness.store, call_id, by="bo")
    harness.loop.learn()


def roll_back_twice(harness):
    harness.loop.rollback()
    harness.loop.rollback()


def reinstall_guard(harness):
    harness.loop.install(fit_certified_guard())


def toggle_pin(harness):
    harness.loop.pin()
    harness.loop.pin(False)


parametrize_switch = pytest.mark.parametrize(
    "switch", [roll_back_twice, reinstall_guard, toggle_pin]
)


@parametrize_switch
def test_monitor_after_switch_counts_earlier_acts(harness, switch):
    first, *others = run_acts(harness, 8)
    flag_calls(harness, [first])
    switch(harness)
    assert status(harness.store).suspicious
    flag_calls(harness, others)
    assert "acts were flagged" in status(harness.store).withdrawn


@parametrize_switch
def test_withdrawn_guard_after_switch_keeps_reason(harness, switch):
    flag_calls(harness, run_acts(harness, 8))
    reason = status(harness.store).withdrawn
    switch(harness)
    assert status(harness.store).certificate is None
    assert status(harness.store).withdrawn == reason
    assert [version.withdrawn for version in list_guard_versions(harness.store)] == [None, reason]


def test_rollback_to_guard_flagged_while_inactive_withdraws_only_its_certificate(harness):
    call_ids = run_acts(harness, 8)
    harness.loop.rollback()
    flag_calls(harness, call_ids)
    assert status(harness.store).certificate is not None
    harness.loop.rollback()
    assert status(harness.store).certificate is None


def test_certificate_extension_keeps_earlier_acts_monitored(certified, open_harness):
    call_ids = run_acts(certified, 8)
    harness = open_harness(certified.store, seed=1, model_name="newer")
    while "certified" not in [event.kind for event in harness.loop.learn()]:
        harness.process_threads(20, round_interval=0)
        assert harness.thread_count < 200
    flag_calls(harness, call_ids[:1])
    assert status(harness.store).suspicious


def test_predictions_count_flagged_act_once(harness):
    harness.agent.approve(harness.propose_until(asked=True).pending[0].id, by="ana")
    flag_calls(harness, run_acts(harness, 1))
    predictions = load_predictions(harness.store)
    assert predictions.allowed.tolist() == [True, False]
    assert predictions.weight.tolist() == [1, 0.05]


@pytest.mark.parametrize(
    "statement",
    [
        TRUNCATE_SCORERS,
        "UPDATE sayso_guards SET scorer = 'text'",
        "DELETE FROM sayso_guards",
        "UPDATE sayso_learning SET state = '{'",
    ],
)
def test_damaged_guard_is_reported_and_refitted(open_harness, tmp_path, statement):
    open_harness(tmp_path / "s.db").process_threads(30)
    harness = open_harness(tmp_path / "s.db", seed=1)
    execute_sql(harness.store, statement)
    assert "damaged" in str(status(harness.store))
    assert "damaged" in harness.propose_call().pending[0].why
    harness.loop.learn()
    assert harness.propose_call().pending[0].p_allow is not None


def test_erase_with_damaged_guard_empties_its_scorer(open_harness, store_location):
    harness = open_harness(store_location, guard=fit_certified_guard())
    review = harness.propose_call(good=False).pending[0]
    harness.agent.reject(review.id, by="ana")
    other_thread = harness.propose_until(asked=False).thread
    execute_sql(harness.store, TRUNCATE_SCORERS)
    audit.erase(harness.store, review.thread, by="dpo")
    with harness.store.read() as db:
        assert db.scalars(select(guards.c.scorer)).all() == [b""]
    assert status(harness.store).headline == "Nothing runs alone today. The guard is damaged."
    assert harness.propose_call().pending
    assert not audit.verify(harness.store, threads=[other_thread]).ok


def test_pinned_damaged_guard_loses_certificate_and_stays(harness):
    harness.loop.pin()
    execute_sql(harness.store, TRUNCATE_SCORERS)
    assert [event.kind for event in harness.loop.learn()] == ["withdrawn"]
    assert "unpin" in status(harness.store).missing


def test_install_repairs_damaged_guard(harness):
    execute_sql(harness.store, TRUNCATE_SCORERS)
    with pytest.raises(StoreError, match="damaged"):
        harness.loop.rollback()
    harness.loop.install(fit_certified_guard())
    assert status(harness.store).damaged == (fit_certified_guard(1).version,)
    assert status(harness.store).certificate is not None


def test_flag_effect_follows_current_rules(harness, open_harness):
    (call_id,) = run_acts(harness, 1)
    assert describe_flag_effect(harness.store, call_id) == "Calls like it no longer run alone."
    open_harness(harness.store, policy=Policy(rules=[Rule(tool="pay", action="allow")]))
    assert "still run alone" in describe_flag_effect(harness.store, call_id)
