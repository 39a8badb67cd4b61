"""The stored records identify the rule or reviewer behind every route."""

from sayso.agent import Store, audit
from sayso.agent.testing import call
from sayso.guard import Rule
from tests.support.payments import LARGE_AMOUNT, get_records

RULES = (
    Rule(tool="pay", action="allow", when={"to": "a"}, reason="petty cash"),
    Rule(tool="pay", action="escalate", when=LARGE_AMOUNT, reason="large"),
    Rule(tool="pay", action="block", when={"to": "d"}, reason="sanctioned"),
)


def test_history_with_every_route_records_reasons_reviewers_and_config(harness):
    calls = [
        call("pay", to=to, amount=amount)
        for to, amount in [("a", 1), ("b", 2), ("c", 500), ("d", 4)]
    ]
    agent = harness.build_agent([calls, "Done."], *RULES)
    reviews = {review.route: review.id for review in agent.send("t", "Pay").pending}
    agent.approve(reviews["ask"], by="ana", reason="as agreed")
    agent.reject(reviews["escalate"], by="bo", reason="too much")
    verdicts = {record.verdict.route: record for record in get_records(agent, "t", "verdict")}
    for route, reason in [("act", "petty cash"), ("escalate", "large"), ("block", "sanctioned")]:
        assert reason in verdicts[route].verdict.why
    assert [(r.call, r.by, r.reason) for r in get_records(agent, "t", "decision")] == [
        (verdicts["ask"].call, "ana", "as agreed"),
        (verdicts["escalate"].call, "bo", "too much"),
    ]
    roles = [record.role for record in get_records(agent, "t", "message")]
    assert roles == ["user", "assistant", *["tool"] * 4, "assistant"]
    with Store(harness.store_location) as store:
        configs = [store.get_config(record.setup) for record in verdicts.values()]
        assert [(setup.model, setup.policy.rules) for setup in configs] == [("scripted", RULES)] * 4
        assert audit.verify(store).ok
