"""Forks that change only the costs."""

import pytest

from sayso.agent import audit
from sayso.guard import Policy, Rule
from sayso.guard.errors import InputError
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.store_tampering import find_step_id


def fork_with_costs(harness, thread, costs, kind="verdict"):
    """Return the fork's first verdict record, and the notes of its diff."""
    fork = audit.fork(
        harness.store, thread, find_step_id(harness.agent, kind, thread=thread), costs=costs
    )
    return harness.get_verdict_record(fork), audit.diff(harness.store, thread, fork.thread).notes


def test_fork_costs_start_from_policy_of_verdict():
    harness = PaymentAgentHarness(guard=fit_certified_guard(), policy=Policy(costs={"miss": 5}))
    with harness.store:
        thread = harness.propose_until(asked=False).thread
        PaymentAgentHarness(harness.store, policy=Policy(rules=[Rule(tool="pay", action="block")]))
        record, notes = fork_with_costs(harness, thread, {"escalate": 0})
        assert harness.store.get_config(record.setup).policy == Policy(
            costs={"miss": 5, "escalate": 0}
        )
        assert record.verdict.route == "escalate"
        assert notes == ()


@pytest.mark.parametrize(
    ("has_guard", "policy", "expected"),
    [
        (False, Policy(), "no guard scored it"),
        (True, Policy(rules=[Rule(tool="pay", action="allow")]), "a rule decided it"),
        (True, Policy(tools={"pay": {"costs": {"miss": 5}}}), "its own costs"),
        (True, Policy(wrong_act_limit=0.001), "they favour act, but the route is ask"),
    ],
)
def test_fork_costs_that_cannot_apply_are_explained(has_guard, policy, expected):
    harness = PaymentAgentHarness(guard=fit_certified_guard() if has_guard else None, policy=policy)
    with harness.store:
        _, (note,) = fork_with_costs(harness, harness.propose_call().thread, {"wrong": 5})
        assert expected in note


def test_fork_costs_after_verdict_name_step_to_fork_at():
    harness = PaymentAgentHarness(guard=fit_certified_guard())
    with harness.store:
        thread = harness.propose_until(asked=False).thread
        _, (note,) = fork_with_costs(harness, thread, {"escalate": 0}, kind="effect")
        assert (
            f"Fork at step {find_step_id(harness.agent, 'verdict', thread=thread)} instead" in note
        )
        with pytest.raises(InputError, match="costs: wrong"):
            fork_with_costs(harness, thread, {"wrong": -1})
