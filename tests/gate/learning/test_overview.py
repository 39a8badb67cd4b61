import pytest

from sayso.gate import Decision, Gate, flag_call, list_certificate_needs, status
from sayso.gate.learning.status import ToolStatus, _describe_certified_risk
from sayso.guard import Costs, Policy, Rule
from sayso.guard._learning.state import LearningState
from sayso.guard.certificate import Certificate, Scope
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard, pay, refund


def get_counts_by_authority(store):
    return {g.authority: (g.calls, g.flagged) for g in status(store).overview.unattended}


@pytest.fixture(scope="module")
def certified_harness():
    harness = PaymentAgentHarness(guard=fit_certified_guard(), policy=Policy(spot_check_rate=0.5))
    with harness.agent:
        yield harness


def test_status_counts_rules_grants_reviews_and_blocks(store_location):
    rules = [Rule(tool="refund", action="allow")]
    rules.append(Rule(tool="pay", action="block", when={"account": "thief"}))
    with Gate([pay, refund], policy=Policy(rules=rules), store=store_location, learn=False) as gate:
        asked = gate.check_call("t", "pay", {"account": "a", "amount": 1}, user="ana")
        gate.queue.decide(asked.review_id, Decision("approve", "ana", remember="always"))
        gate.check_call("u", "pay", {"account": "a", "amount": 1}, user="ana")
        gate.check_call("v", "pay", {"account": "thief", "amount": 1})
        gate.check_call("w", "pay", {"account": "b", "amount": 1})
        allowed = gate.check_call("x", "refund", {"account": "a", "amount": 1})
        gate.execute_call(allowed.id, refund)
        flag_call(gate.store, allowed.id, by="ana")
        guard_status, counts = status(gate.store), get_counts_by_authority(gate.store)
    assert counts == {"rule": (1, 1), "grant": (1, 0), "certificate": (0, 0)}
    assert "2 of the last 5 calls (40%)" in str(guard_status)
    assert "2 asked, 0 escalated and 1 blocked" in str(guard_status)
    assert guard_status.headline.endswith("but for what rules and grants allow.")
    assert guard_status.next_steps == ("Decide 1 waiting review: `sayso review work`.",)


def test_status_counts_spot_checks_as_interruptions(certified_harness):
    turns = [certified_harness.propose_call() for _ in range(12)]
    reviews = [review for turn in turns for review in turn.pending]
    for review in reviews:
        certified_harness.agent.approve(review.id, by="ana")
    guard_status = status(certified_harness.store)
    assert guard_status.overview.saved == len(turns) - len(reviews)
    assert guard_status.recent.would_act > guard_status.overview.saved > 0
    assert guard_status.overview.unattended[-1].risk.startswith("At most 3.125% wrong")


def test_status_scorer_certified_beside_judge_says_bounds_add_up():
    scope = Scope(
        tools=("pay",), limit=0.03, threshold=0.97, threads=1, calls=1, wrong=0, judge="j"
    )
    state = LearningState(certificate=Certificate(scopes=(scope,), models=("",)))
    tools = [ToolStatus(tool="pay", threshold=0.97, limit=0.03)]
    assert _describe_certified_risk(state, None, tools).endswith("can add up.")


@pytest.mark.parametrize(
    ("costs", "expected_text"),
    [({"wrong": 200}, "each of its calls goes to a person"), ({"ask": 1}, "acts only from")],
)
def test_list_certificate_needs_other_limit_names_tool(certified_harness, costs, expected_text):
    (need,) = list_certificate_needs(certified_harness.store, Costs(**costs))
    assert need.startswith("pay would need a new certificate")
    assert expected_text in need


def test_list_certificate_needs_same_limit_is_empty(certified_harness):
    assert list_certificate_needs(certified_harness.store, Costs(escalate=5)) == []
