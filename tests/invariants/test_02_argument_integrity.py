"""A tool receives the arguments that the rules and the reviewer saw."""

import pytest

from sayso.agent import AlreadyDecided, Decision
from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.integrations import APPROVE, make_edit_decision
from tests.support.payments import ALLOW, LARGE_AMOUNT, PAY, get_tool_messages


def test_string_amount_is_coerced_for_rules_and_review(harness):
    script = [call("pay", to="acme", amount="1e6"), "Done."]
    agent = harness.build_agent(
        script, ALLOW, Rule(tool="pay", action="escalate", when=LARGE_AMOUNT)
    )
    (review,) = agent.send("t", "Pay").pending
    assert review.route == "escalate"
    assert review.args["amount"] == 1_000_000


def test_nan_argument_under_allow_rule_is_invalid(harness):
    agent = harness.build_agent([call("pay", to="acme", amount="nan"), "Sorry."], ALLOW)
    agent.send("t", "Pay")
    assert "NaN" in get_tool_messages(agent)[0]
    assert harness.payments == []


def test_decide_with_wrong_digest_raises_already_decided(harness):
    agent = harness.build_agent()
    (review,) = agent.send("t", "Pay").pending
    with pytest.raises(AlreadyDecided, match="other arguments"):
        agent.decide(review.id, Decision("approve", "ana", digest="of another call"))
    assert harness.payments == []


def test_edit_runs_new_arguments_and_informs_model(harness):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    assert (
        harness.resume_graph(agent, review_interrupt, make_edit_decision(to="acme", amount=4)) == []
    )
    assert harness.payments == [("acme", 4)]
    assert agent.model.prompts[-1][1].tool_calls[0]["args"]["amount"] == 4
    assert "A person changed the arguments" in get_tool_messages(agent)[0]


def test_edit_that_is_blocked_or_invalid_returns_error(harness):
    agent = harness.build_agent([PAY, "Done."], Rule(tool="pay", action="block", when=LARGE_AMOUNT))
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    tool_change = {"type": "edit", "edited_action": {"name": "wipe", "args": {}}}
    for answer, expected_error in [
        (make_edit_decision(to="acme", amount=1_000_000), "blocked by a rule"),
        (make_edit_decision(to="acme", amount="lots"), "valid number"),
        (tool_change, "cannot change the tool"),
    ]:
        (repeated_interrupt,) = harness.resume_graph(agent, review_interrupt, answer)
        assert expected_error in repeated_interrupt.value["error"]
    assert harness.payments == []


def test_edit_matching_escalate_rule_requires_new_approval(harness):
    agent = harness.build_agent(
        [PAY, "Done."], Rule(tool="pay", action="escalate", when=LARGE_AMOUNT)
    )
    (first,) = harness.invoke_graph(agent, "Pay")
    (second,) = harness.resume_graph(agent, first, make_edit_decision(to="acme", amount=500))
    assert second.value["route"] == "escalate"
    assert second.value["args"]["amount"] == 500
    assert [item.id for item in harness.resume_graph(agent, first, APPROVE)] == [second.id]
    assert harness.payments == []
    harness.resume_graph(agent, second, APPROVE)
    assert harness.payments == [("acme", 500)]
