"""A policy that changes while a call is paused, and deadlines that pass unobserved."""

import pytest

from sayso.agent import AlreadyDecided, Decision, NotPermitted, Queue, Worker
from sayso.guard import Rule
from tests.support.payments import PAY, assert_record_is_consistent, get_tool_messages

SCRIPT = [PAY, "Done."]
ESCALATE = Rule(tool="pay", action="escalate")
TWO_APPROVERS = Rule(tool="pay", action="escalate", approvers=2)
EXPIRY = {"ask_seconds": 600, "escalate_seconds": 900}


def test_new_two_approver_rule_applies_to_pending_ask(harness):
    (review,) = harness.build_agent().send("t", "Pay", user="ana").pending
    agent = harness.build_agent(SCRIPT, TWO_APPROVERS, reviewers=["bo", "cy"])
    assert [(r.route, r.approvers) for r in agent.pending()] == [("escalate", 2)]
    with pytest.raises(NotPermitted):
        agent.approve(review.id, by="ana")
    agent.approve(review.id, by="bo")
    assert harness.payments == []
    agent.approve(review.id, by="cy")
    assert harness.payments == [("acme", 5)]
    assert_record_is_consistent(agent)


def test_removed_reviewer_raises_not_permitted_in_every_queue(harness):
    old_agent = harness.build_agent(SCRIPT, reviewers=["bo", "cy"])
    (review,) = old_agent.send("t", "Pay", user="ana").pending
    old_agent.queue.claim(review.id, by="bo")
    agent = harness.build_agent(SCRIPT, reviewers=["cy", "di"])
    for queue in (old_agent.queue, agent.queue, Queue(agent.store)):
        for action in ("approve", "reject"):
            with pytest.raises(NotPermitted):
                queue.decide(review.id, Decision(action, "bo"))
        for change in (queue.claim, queue.pass_up, queue.cancel):
            with pytest.raises(NotPermitted):
                change(review.id, by="bo")
    agent.queue.pass_up(review.id, by="di")
    assert agent.approve(review.id, by="di").reply == "Done."
    assert_record_is_consistent(agent)


def test_policy_without_reviewers_keeps_previous_reviewers(harness):
    old_agent = harness.build_agent(SCRIPT, TWO_APPROVERS, reviewers=["bo", "cy"])
    (review,) = old_agent.send("t", "Pay").pending
    agent = harness.build_agent()
    with pytest.raises(NotPermitted):
        agent.approve(review.id, by="eve")
    assert agent.approve(review.id, by="bo").pending != []


def test_first_approval_of_removed_reviewer_does_not_count(harness):
    old_agent = harness.build_agent(SCRIPT, TWO_APPROVERS, reviewers=["bo", "cy"])
    (review,) = old_agent.send("t", "Pay").pending
    old_agent.approve(review.id, by="bo")
    agent = harness.build_agent(SCRIPT, TWO_APPROVERS, reviewers=["cy", "di"])
    agent.approve(review.id, by="cy")
    assert harness.payments == []
    agent.approve(review.id, by="di")
    assert harness.payments == [("acme", 5)]
    assert_record_is_consistent(agent)


@pytest.mark.parametrize(
    ("approver", "rule", "next_approver"),
    [("ana", ESCALATE, "cy"), ("cy", TWO_APPROVERS, "di"), ("bo", ESCALATE, "cy")],
)
def test_approved_call_that_has_not_run_is_reopened(harness, approver, rule, next_approver):
    old_agent = harness.build_agent()
    (review,) = old_agent.send("t", "Pay", user="ana").pending
    old_agent.queue.decide(review.id, Decision("approve", approver))
    agent = harness.build_agent(SCRIPT, rule, reviewers=["cy", "di"])
    (reopened,) = agent.resume("t").pending
    assert harness.payments == []
    assert agent.approve(reopened.id, by=next_approver).reply == "Done."
    assert harness.payments == [("acme", 5)]
    assert_record_is_consistent(agent)


def test_edit_is_checked_against_current_policy(harness):
    (review,) = harness.build_agent().send("t", "Pay", user="ana").pending
    block = Rule(tool="pay", action="block", when={"amount": {"gt": 1000}})
    escalate = Rule(tool="pay", action="escalate", when={"amount": {"gt": 100}})
    agent = harness.build_agent(SCRIPT, block, escalate)
    with pytest.raises(NotPermitted, match="blocked by a rule"):
        agent.edit(review.id, {"to": "acme", "amount": 5000}, by="ana")
    (escalation,) = agent.edit(review.id, {"to": "acme", "amount": 500}, by="ana").pending
    assert harness.payments == []
    agent.approve(escalation.id, by="bo")
    assert harness.payments == [("acme", 500)]
    assert_record_is_consistent(agent)


def test_unobserved_ask_expires_after_both_timeouts(harness, advance_clock):
    agent = harness.build_agent(expiry=EXPIRY)
    (review,) = agent.send("t", "Pay").pending
    advance_clock(1501)
    with pytest.raises(AlreadyDecided, match="nobody answered in time"):
        agent.approve(review.id, by="bo")
    assert agent.resume("t").reply == "Done."
    assert harness.payments == []
    assert_record_is_consistent(agent)


def test_escalation_deadline_counts_from_expiry_of_ask(harness, advance_clock):
    agent = harness.build_agent(expiry=EXPIRY)
    (review,) = agent.send("t", "Pay").pending
    advance_clock(1000)
    (escalation,) = agent.pending()
    assert escalation.due_at == pytest.approx(review.opened_at + 1500, abs=0.001)


def test_new_expiry_applies_to_pending_review(harness, advance_clock):
    harness.build_agent().send("t", "Pay")
    advance_clock(1501)
    assert harness.build_agent(expiry=EXPIRY).pending() == []


@pytest.mark.parametrize(("delay", "payments"), [(500, [("acme", 5)]), (601, [])])
def test_approval_expires_if_call_has_not_run_in_time(harness, advance_clock, delay, payments):
    agent = harness.build_agent(expiry=EXPIRY)
    (review,) = agent.send("t", "Pay").pending
    agent.queue.decide(review.id, Decision("approve", "ana"))
    advance_clock(delay)
    Worker(agent).run_once()
    assert harness.payments == payments
    assert ("lapsed" in get_tool_messages(agent)[0]) == (not payments)
    assert_record_is_consistent(agent)
