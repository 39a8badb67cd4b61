"""Limits in every integration, and in forks."""

from contextlib import closing

import pytest

from sayso.agent.testing import call
from sayso.guard import Limit, Policy
from tests.support.integrations import INTEGRATIONS, IntegrationHarness
from tests.support.payments import ALLOW, assert_record_is_consistent, get_records

LIMIT = Limit(tool="pay", sum="amount", max=10, window_seconds=3600)
PAYMENTS = [call("pay", to=name, amount=4) for name in "abc"]


def list_routes(agent, thread):
    return [record.verdict.route for record in get_records(agent, thread, "verdict")]


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_parallel_calls_approved_past_limit_escalate(integration):
    with closing(IntegrationHarness(":memory:", integration)) as harness:
        agent = harness.build_agent([PAYMENTS, "Done."], limits=[LIMIT])
        for review in agent.send("t", "Pay.", user="ana").pending:
            turn = agent.approve(review.id, by="ana")
        assert [review.route for review in turn.pending] == ["escalate"]
        agent.reject(turn.pending[0].id, by="rey")
        assert len(harness.payments) == 2
        assert_record_is_consistent(agent)


def test_fork_counts_earlier_threads_and_own_calls_only(memory_harness):
    agent = memory_harness.build_agent(
        lambda messages: "Done." if messages[-1].type == "tool" else PAYMENTS,
        ALLOW,
        limits=[LIMIT.model_copy(update={"max": 16})],
    )
    for thread in ("earlier", "t"):
        agent.send(thread, "Pay.")
    assert list_routes(agent, "t") == ["act", "escalate", "escalate"]
    assert list_routes(agent, agent.fork("t", at=1).thread) == ["act", "escalate", "escalate"]
    policy = Policy(rules=[ALLOW], limits=[LIMIT.model_copy(update={"max": 20})])
    fork = agent.fork("t", at=1, policy=policy).thread
    assert list_routes(agent, fork) == ["act", "act", "escalate"]
    assert agent.replay(fork).divergence is None
    assert list_routes(agent, agent.fork("earlier", at=1, policy=policy).thread) == ["act"] * 3


@pytest.mark.parametrize(("live_tools", "expected"), [((), "act"), (["pay"], "escalate")])
def test_fork_spends_real_budget_only_with_live_tools(memory_harness, live_tools, expected):
    agent = memory_harness.build_agent(
        lambda messages: "Done." if messages[-1].type == "tool" else PAYMENTS[0],
        ALLOW,
        limits=[LIMIT],
    )
    agent.send("t", "Pay.")
    agent.fork("t", at=1, live_tools=live_tools)
    agent.send("later", "Pay.")
    assert list_routes(agent, "later") == [expected]
