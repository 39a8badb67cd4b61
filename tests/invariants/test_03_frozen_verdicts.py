"""A policy change can make a paused call stricter, never more permissive."""

from sayso.guard import Rule
from tests.support.integrations import REJECT
from tests.support.payments import ALLOW, PAY, get_records, get_tool_messages


def test_resume_under_new_allow_rule_keeps_call_pending(harness):
    pending = harness.build_agent().send("t", "Pay").pending
    permissive_agent = harness.build_agent([PAY, "Done."], ALLOW)
    assert permissive_agent.resume("t").pending == pending
    assert harness.payments == []
    assert [record.verdict.route for record in get_records(permissive_agent, "t", "verdict")] == [
        "ask"
    ]


def test_reject_under_new_allow_rule_does_not_run_call(harness):
    (review_interrupt,) = harness.invoke_graph(harness.build_agent(), "Pay")
    permissive_agent = harness.build_agent([PAY, "Done."], ALLOW)
    harness.resume_graph(permissive_agent, review_interrupt, REJECT | {"message": "wrong payee"})
    assert "wrong payee" in get_tool_messages(permissive_agent)[0]
    assert harness.payments == []


def test_approve_under_new_block_rule_does_not_run_call(harness):
    (review,) = harness.build_agent().send("t", "Pay").pending
    blocking_agent = harness.build_agent([PAY, "Done."], Rule(tool="pay", action="block"))
    assert blocking_agent.approve(review.id, by="ana").reply == "Done."
    assert harness.payments == []
