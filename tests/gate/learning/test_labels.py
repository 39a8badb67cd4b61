"""The labels that decisions and flags produce, and their erasure."""

import time

import pytest
from sqlalchemy import select

from sayso.gate import AlreadyDecided, GuardManager, flag_call, load_predictions
from sayso.gate._storage.labels import list_active_call_labels
from sayso.gate._storage.tables.learning import labels
from sayso.gate.learning._erasure import erase_thread_from_learning
from sayso.gate.learning._examples import load_live_examples
from sayso.gate.learning.reports import is_decided_spot_check
from sayso.gate.learning.status import status
from sayso.guard import InputError, Policy, Rule
from sayso.guard._route_selection import ASK_REASON


def list_review_labels(harness, review):
    with harness.store.read() as db:
        return list_active_call_labels(db, review.call)


def list_example_labels(harness):
    return [example.allowed for example in load_live_examples(harness.store, "default")]


def test_spot_check_pending_is_indistinguishable_from_low_score(certified):
    (review,) = certified.propose_until(asked=True).pending
    assert review.route == "ask"
    assert review.why == ASK_REASON
    assert not is_decided_spot_check(certified.store, review.call)
    assert certified.agent.resume(review.thread).pending == [review]


def test_spot_check_approved_has_label_with_check_rate(certified):
    (review,) = certified.propose_until(asked=True).pending
    start_time = time.time()
    certified.agent.approve(review.id, by="ana")
    (label,) = list_review_labels(certified, review)
    assert label.allowed
    assert label.by == "ana"
    assert label.chance == 0.05
    with certified.store.read() as db:
        assert db.scalar(select(labels.c.at)) >= start_time
    assert is_decided_spot_check(certified.store, review.call)
    certified.agent.reject(certified.propose_call(good=False).pending[0].id, by="ana")
    assert load_predictions(certified.store).weight.tolist() == [1, 0.05]


def test_edit_labels_original_rejected_and_edited_allowed(open_harness, store_location):
    harness, edited_args = open_harness(store_location), {"account": "ACC-1", "amount": 5}
    (review,) = harness.propose_call(good=False).pending
    harness.agent.edit(review.id, edited_args, by="ana")
    examples = load_live_examples(harness.store, "default")
    assert [example.case.call.args for example in examples] == [review.args, edited_args]
    assert [example.allowed for example in examples] == [False, True]


def test_reject_by_second_approver_overrides_approval(open_harness):
    harness = open_harness(policy=Policy(rules=[Rule(tool="pay", action="escalate", approvers=2)]))
    (review,) = harness.propose_call().pending
    harness.agent.approve(review.id, by="ana")
    harness.agent.reject(review.id, by="bo")
    assert [label.by for label in list_review_labels(harness, review)] == ["ana", "bo"]
    assert list_example_labels(harness) == [False]


def test_expire_adds_no_label(open_harness):
    harness = open_harness(policy=Policy(expiry={"ask_seconds": 1e-6, "escalate_seconds": 1e-6}))
    (review,) = harness.propose_call().pending
    while harness.agent.pending():
        harness.agent.queue.expire()
    assert list_review_labels(harness, review) == []


def test_flag_call_old_act_raises_spot_check_rate(certified):
    call_id = certified.get_verdict_record(certified.propose_until(asked=False)).call
    for _ in range(60):
        certified.propose_until(asked=False)
    flag_call(certified.store, call_id, by="bo")
    certified.agent.learner.learn()
    guard_status = status(certified.store)
    assert guard_status.suspicious
    assert guard_status.spot_check_rate == 0.5
    assert guard_status.recent.flagged == 1


def test_flag_call_by_thread_and_step_adds_label_and_asks_similar_call(certified):
    turn = certified.propose_until(asked=False)
    step = next(step for step in certified.agent.history(turn.thread) if step.kind == "verdict")
    flag_call(certified.store, f"{turn.thread}:{step.id}", by="bo", reason="Paid twice")
    (review,) = certified.propose_call(request=certified.last_request).pending
    assert "recently refused" in review.why
    assert list_example_labels(certified) == [False]


def test_flag_call_twice_raises_already_decided(certified):
    call_id = certified.get_verdict_record(certified.propose_until(asked=False)).call
    flag_call(certified.store, call_id, by="bo")
    with pytest.raises(AlreadyDecided, match="flagged by bo"):
        flag_call(certified.store, call_id, by="ana")


def test_flag_call_pending_call_raises_input_error(open_harness):
    harness = open_harness()
    with pytest.raises(InputError, match="has not run"):
        flag_call(harness.store, harness.propose_call().pending[0].call, by="ana")


def test_erase_thread_from_learning_removes_labels_and_precedents(open_harness, store_location):
    harness = open_harness(store_location)
    harness.process_threads(30)
    request, repository = harness.last_request, harness.loop.repository

    def get_precedent_runs():
        record = harness.get_verdict_record(harness.propose_call(request=request))
        return {precedent.run for precedent in record.verdict.evidence.precedents}

    assert "thread-0-30" in get_precedent_runs()
    other_repository = GuardManager(harness.store, "other").repository
    version = other_repository.save_guard(repository.load_guard(status(harness.store).guard))
    with harness.store.write() as db:
        erase_thread_from_learning(db, "thread-0-30")
    expected = repository.load_guard(version).scorer.to_bytes()
    assert other_repository.load_guard(version).scorer.to_bytes() == expected
    assert "thread-0-30" not in get_precedent_runs()
    assert status(harness.store).labels == 29
