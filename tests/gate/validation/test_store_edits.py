"""An edit that is stored without the tool's types, and that those types then refuse."""

from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

from sayso.agent import Decision, Queue, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule
from tests.support.integrations import INTEGRATIONS, build_guarded_agent

ORIGINAL = {"count": 2, "tags": ["a"]}
TWO_APPROVERS = Policy(rules=[Rule(tool="order", action="escalate", approvers=2)])


def require_even(count):
    if count % 2:
        raise ValueError("must be even")
    return count


def build_agent(orders, integration="agent", **options):
    def order(count: Annotated[int, AfterValidator(require_even)], tags: set[Path]) -> str:
        """Place an order."""
        orders.append((count, tags))
        return "ordered"

    model = ScriptedModel([call("order", **ORIGINAL), "Done."])
    return build_guarded_agent(
        integration, model, [order], store=":memory:", learn=False, **options
    )


def store_edit(agent, review, **changes):
    return Queue(agent.store).decide(review.id, Decision("edit", "ana", args=ORIGINAL | changes))


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_resume_after_invalid_edit_reopens_review_until_corrected(integration):
    orders = []
    with build_agent(orders, integration) as agent:
        store_edit(agent, agent.send("t", "Order").pending[0], count=3)
        (reopened,) = agent.resume("t").pending
        assert "must be even" in reopened.why
        assert reopened.args["count"] == 3
        store_edit(agent, reopened, count=4)
        assert agent.resume("t").reply == "Done."
        assert orders == [(4, {Path("a")})]
        assert audit.verify(agent.store).ok
        assert audit.replay(agent.store, "t").matches


def test_resume_after_edit_that_validation_changes_names_argument():
    with build_agent([]) as agent:
        store_edit(agent, agent.send("t", "Order").pending[0], tags=["b", "b/"])
        (reopened,) = agent.resume("t").pending
    assert reopened.why.endswith("validation changes the value of tags")


def test_approve_reopened_review_without_correction_does_not_run():
    orders = []
    with build_agent(orders) as agent:
        store_edit(agent, agent.send("t", "Order").pending[0], count=3)
        turn = agent.approve(agent.resume("t").pending[0].id, by="ana")
        assert agent.reject(turn.pending[0].id, by="ana").reply == "Done."
    assert orders == []


def test_reopened_review_keeps_two_approvers():
    with build_agent([], policy=TWO_APPROVERS) as agent:
        second_review = store_edit(agent, agent.send("t", "Order").pending[0], count=3)
        (reopened,) = agent.approve(second_review.id, by="bo").pending
    assert reopened.approvers == 2
    assert reopened.first_approver is None
