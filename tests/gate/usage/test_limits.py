"""Limits on live calls: at the verdict, at an approval and at the claim."""

import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from typing import Any

import pytest

from sayso import audit
from sayso.gate import CallFailed, Decision, NotPermitted, ToolError, back_up_store
from sayso.guard import Limit, Policy, Rule
from tests.gate.usage import spend_budget

ALLOW = Rule(tool="refund", action="allow")
THREAD_NUMBERS = count()


def refund(customer: Any, amount: Any = None) -> str:
    """Refund a customer."""
    return "refunded"


def make_policy(*rules, reviewers=("rey",), **changes):
    fields = {"sum": "amount", "per": "customer", "max": 500, "window_seconds": 1000} | changes
    return Policy(rules=rules, limits=[Limit(tool="refund", **fields)], reviewers=reviewers)


def check_refund(gate, amount, customer="c1", *, thread=None, user="ana"):
    thread = thread or f"t{next(THREAD_NUMBERS)}"
    return gate.check_call(thread, "refund", {"customer": customer, "amount": amount}, user=user)


def decide_call(gate, call, action="approve", by="ana", **options):
    gate.queue.decide(gate.get_call(call.id).review_id, Decision(action, by, **options))
    return gate.get_call(call.id)


def assert_store_is_consistent(gate):
    assert audit.verify(gate.store).problems == ()
    assert [r.summary for r in audit.replay_all(gate.store) if not r.matches] == []


def test_check_call_past_sum_escalates_despite_allow_rule(open_gate, store_location):
    gate = open_gate([refund], policy=make_policy(ALLOW), store=store_location)
    calls = [check_refund(gate, amount) for amount in (300, 201, 200, 1)]
    assert [call.route for call in calls] == ["act", "escalate", "act", "escalate"]
    assert "from 300 to 501" in gate.queue.get(calls[1].review_id).why
    assert check_refund(gate, 500, "c2").route == "act"
    assert_store_is_consistent(gate)


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        (None, ["act", "block", "block", "block"]),
        ("thread", ["act", "block", "act", "act"]),
        ("user", ["act", "block", "block", "act"]),
    ],
)
def test_check_call_count_limit_is_partitioned_by_per(open_gate, per, expected):
    gate = open_gate([refund], policy=make_policy(ALLOW, sum=None, per=per, max=1, action="block"))
    origins = [("a", "ana"), ("a", "ana"), ("b", " ANA"), ("c", "bo")]
    assert [check_refund(gate, 1, thread=t, user=u).route for t, u in origins] == expected


def test_check_call_after_window_acts_again(open_gate, advance_clock):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    gate.execute_call(check_refund(gate, 500).id)
    advance_clock(900)
    assert check_refund(gate, 1).route == "escalate"
    advance_clock(101)
    assert check_refund(gate, 500).route == "act"


def test_check_call_negative_amount_frees_no_budget(open_gate):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    assert [check_refund(gate, n).route for n in (-400, 200)] == ["act", "escalate"]


def test_check_call_decimal_fractions_reach_max_exactly(open_gate):
    gate = open_gate([refund], policy=make_policy(ALLOW, max=0.3))
    assert [check_refund(gate, n).route for n in (0.1, 0.2, 0.01)] == ["act", "act", "escalate"]


def test_check_call_non_numeric_amount_under_block_limit_can_be_approved(open_gate):
    gate = open_gate([refund], policy=make_policy(ALLOW, action="block"))
    call = check_refund(gate, "all")
    assert call.route == "escalate"
    decide_call(gate, call, by="rey")
    assert gate.execute_call(call.id) == "refunded"


def test_check_call_under_grant_is_limited(open_gate):
    gate = open_gate([refund], policy=make_policy())
    decide_call(gate, check_refund(gate, 200), remember="always")
    assert [check_refund(gate, 200).route for _ in range(2)] == ["act", "escalate"]
    assert_store_is_consistent(gate)


def test_approve_ask_after_budget_is_spent_escalates(open_gate, store_location):
    gate = open_gate([refund], policy=make_policy(), store=store_location)
    first, second = check_refund(gate, 300), check_refund(gate, 301)
    assert decide_call(gate, first).stage == "act"
    second = decide_call(gate, second)
    assert second.stage == "escalate"
    assert "from 300 to 601" in gate.queue.get(second.review_id).why
    decide_call(gate, second, by="rey")
    assert gate.execute_call(second.id) == "refunded"
    assert "from 601 to 602" in gate.queue.get(check_refund(gate, 1).review_id).why
    assert_store_is_consistent(gate)


def test_approve_after_block_limit_is_spent_refuses_call(open_gate):
    gate = open_gate([refund], policy=make_policy(action="block"))
    first, second = check_refund(gate, 300), check_refund(gate, 301)
    decide_call(gate, first)
    assert decide_call(gate, second).state == "refused"
    assert_store_is_consistent(gate)


def test_edit_is_measured_by_its_new_arguments(open_gate):
    gate = open_gate([refund], policy=make_policy())
    raised = decide_call(
        gate, check_refund(gate, 5), "edit", args={"customer": "c1", "amount": 900}
    )
    assert raised.stage == "escalate"
    lowered = decide_call(gate, raised, "edit", "rey", args={"customer": "c1", "amount": 400})
    assert lowered.stage == "act"
    assert [check_refund(gate, n).route for n in (100, 101)] == ["ask", "escalate"]
    assert_store_is_consistent(gate)


def test_edit_past_block_limit_raises_and_keeps_review(open_gate):
    gate = open_gate([refund], policy=make_policy(action="block"))
    call = check_refund(gate, 5)
    with pytest.raises(NotPermitted, match="from 0 to 900"):
        decide_call(gate, call, "edit", args={"customer": "c1", "amount": 900})
    assert gate.get_call(call.id) == call


def test_cancel_releases_reservation(open_gate):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    gate.cancel(check_refund(gate, 500).thread, by="ana")
    assert check_refund(gate, 500).route == "act"


@pytest.mark.parametrize(("error", "expected"), [(ToolError, "act"), (OSError, "escalate")])
def test_failed_call_counts_unless_tool_reports_no_effect(open_gate, error, expected):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    call = gate.claim_call(check_refund(gate, 500).id)
    gate.report_result(call.id, error=error("failed"))
    with pytest.raises(CallFailed):
        gate.execute_call(call.id)
    assert check_refund(gate, 500).route == expected


def test_rerun_after_unknown_outcome_counts_once(open_gate, advance_clock):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    call = gate.claim_call(check_refund(gate, 300).id, timeout=5)
    advance_clock(10)
    assert gate.get_call(call.id).state == "unknown"
    assert check_refund(gate, 201).route == "escalate"
    decide_call(gate, call, "rerun", "rey")
    gate.execute_call(call.id)
    assert check_refund(gate, 200).route == "act"


def test_claim_after_reservation_left_window_checks_again(open_gate, advance_clock):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    stale_call = check_refund(gate, 500)
    advance_clock(1001)
    check_refund(gate, 500)
    assert gate.run_call(stale_call.thread, stale_call.id, None).stage == "escalate"
    assert_store_is_consistent(gate)


def test_new_limit_counts_earlier_calls_and_binds_older_hosts(open_gate, store_location):
    old_gate = open_gate([refund], policy=Policy(rules=[ALLOW]), store=store_location)
    old_gate.execute_call(check_refund(old_gate, 400).id)
    new_gate = open_gate([refund], policy=make_policy(ALLOW), store=store_location)
    assert check_refund(new_gate, 101).route == "escalate"
    call = check_refund(old_gate, 101)
    assert old_gate.run_call(call.thread, call.id, None).stage == "escalate"


def test_erase_keeps_total(open_gate, store_location):
    gate = open_gate([refund], policy=make_policy(ALLOW), store=store_location)
    call = check_refund(gate, 500)
    gate.execute_call(call.id)
    audit.erase(gate.store, call.thread, by="rey")
    assert check_refund(gate, 1).route == "escalate"


def test_restore_counts_calls_that_were_waiting(open_gate, tmp_path):
    gate = open_gate([refund], policy=make_policy())
    check_refund(gate, 400)
    back_up_store(gate.store, tmp_path / "backup.db")
    restored_gate = open_gate([refund], policy=make_policy(), store=tmp_path / "backup.db")
    assert check_refund(restored_gate, 101).route == "escalate"


def test_limit_reason_omits_per_value(open_gate):
    gate = open_gate([refund], policy=make_policy(ALLOW, max=0))
    assert "4111" not in gate.queue.get(check_refund(gate, 1, "4111-1111").review_id).why


def test_whatif_same_policy_changes_nothing(open_gate):
    gate = open_gate([refund], policy=make_policy())
    for call in [check_refund(gate, 300), check_refund(gate, 301)]:
        decide_call(gate, call)
    check_refund(gate, 250)
    assert audit.whatif(gate.store).changed == 0


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Policy(rules=[ALLOW]), {"escalate -> act": 2}),
        (make_policy(ALLOW, max=600), {"escalate -> act": 1}),
        (make_policy(ALLOW, max=200, action="block"), {"act -> block": 1, "escalate -> block": 2}),
        (make_policy(ALLOW, max=200, window_seconds=5), {"escalate -> act": 2}),
    ],
)
def test_whatif_other_limits_recomputes_totals(open_gate, advance_clock, policy, expected):
    gate = open_gate([refund], policy=make_policy(ALLOW))
    for thread in "dcba":
        check_refund(gate, 200, thread=thread)
        advance_clock(10)
    assert audit.whatif(gate.store, policy).moves == expected


def test_processes_racing_spend_exactly_max(open_gate, store_location):
    open_gate([spend_budget.refund], policy=spend_budget.POLICY, store=store_location)
    command = [sys.executable, spend_budget.__file__, store_location]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen([*command, n], **pipes)) for n in "abc"]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
        for process in processes:
            process.stdin.close()
        amounts = [map(int, process.stdout.readlines()) for process in processes]
    assert [sum(row) for row in zip(*amounts, strict=True)] == [100] * len(spend_budget.CUSTOMERS)
