"""The parts of `Gate` that adapters use: changing tools, retries and interrupted tools."""

import pytest

from sayso import audit
from sayso.gate import CallNotCleared, Decision, DiscoveredTools, Gate, NotPermitted, OutcomeUnknown
from sayso.guard import Policy, Rule

SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}}
ALLOW = Rule(tool="pay", action="allow")


@pytest.fixture
def gate(store_location):
    with Gate({"pay": SCHEMA}, store=store_location, learn=False) as gate:
        yield gate


def test_added_tool_follows_rule_that_named_it_earlier():
    tools = DiscoveredTools(Policy(rules=[ALLOW]))
    with Gate(tools, store=":memory:", learn=False) as gate:
        assert gate.check_call("t", "pay", {}).route == "block"
        tools.add_tools({"pay": SCHEMA})
        assert gate.check_call("t", "pay", {}).route == "act"


def test_add_tools_with_unchanged_tool_keeps_snapshot():
    tools = DiscoveredTools(Policy())
    tools.add_tools({"pay": SCHEMA})
    snapshot = tools.get_snapshot()
    tools.add_tools({"pay": SCHEMA})
    assert tools.get_snapshot() is snapshot


def test_block_rule_on_missing_argument_escalates_every_call():
    tools = DiscoveredTools(
        Policy(rules=[ALLOW, Rule(tool="pay", action="block", when={"fee": {"gt": 1}})])
    )
    tools.replace_tools({"pay": SCHEMA})
    with Gate(tools, store=":memory:", learn=False) as gate:
        assert gate.check_call("t", "pay", {}).route == "escalate"


def test_find_open_call_matches_owner_and_proposed_arguments_until_call_ends(gate):
    call = gate.check_call("t", "pay", {"amount": 5}, user="uma")
    gate.queue.decide(call.review_id, Decision("edit", "uma", args={"amount": 4}))
    assert gate.find_open_call("pay", {"amount": 5}, "uma").id == call.id
    assert gate.find_open_call("pay", {"amount": 6}, "uma") is None
    assert gate.find_open_call("pay", {"amount": 5}, "bob") is None
    gate.execute_call(call.id, lambda amount: "paid")
    assert gate.find_open_call("pay", {"amount": 5}, "uma") is None


def test_decision_bound_to_ask_is_refused_after_escalation(gate):
    call = gate.check_call("t", "pay", {})
    gate.queue.pass_up(call.review_id, by="ana")
    with pytest.raises(NotPermitted, match="route escalate"):
        gate.queue.decide(call.review_id, Decision("approve", "ana", route="ask"))


def test_tool_raising_outcome_unknown_opens_outcome_review_that_replays(gate):
    def pay():
        raise OutcomeUnknown("the connection closed")

    call = gate.check_call("t", "pay", {})
    gate.queue.decide(call.review_id, Decision("approve", "ana"))
    with pytest.raises(CallNotCleared):
        gate.execute_call(call.id, pay)
    assert [review.kind for review in gate.queue.pending()] == ["outcome"]
    assert audit.replay(gate.store, "t").divergence is None
