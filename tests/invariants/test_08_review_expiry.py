"""An unanswered review escalates or is rejected, and produces no label."""

import pytest

from sayso.agent import AlreadyDecided
from sayso.gate._storage.labels import get_allowed_by_call
from tests.support.integrations import APPROVE
from tests.support.payments import get_tool_messages

EXPIRY = {"ask_seconds": 600, "escalate_seconds": 600}


def test_unanswered_ask_escalates_then_expires_without_label(harness, advance_clock):
    agent = harness.build_agent(expiry=EXPIRY)
    agent.send("t", "Pay")
    advance_clock(601)
    assert [review.route for review in agent.resume("t").pending] == ["escalate"]
    advance_clock(601)
    assert agent.resume("t").reply == "Done."
    assert harness.payments == []
    assert "nobody approved" in get_tool_messages(agent)[0]
    with agent.store.read() as connection:
        assert get_allowed_by_call(connection) == {}


def test_approve_expired_review_raises_already_decided(harness, advance_clock):
    agent = harness.build_agent(expiry=EXPIRY)
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    advance_clock(601)
    agent.pending()
    advance_clock(601)
    with pytest.raises(AlreadyDecided, match="nobody answered in time"):
        harness.resume_graph(agent, review_interrupt, APPROVE)
    assert harness.payments == []


def test_invoke_paused_graph_without_input_keeps_interrupt(harness):
    agent = harness.build_agent()
    (review_interrupt,) = harness.invoke_graph(agent, "Pay")
    assert [item.id for item in harness.invoke_graph(agent, None)] == [review_interrupt.id]
    assert harness.payments == []
