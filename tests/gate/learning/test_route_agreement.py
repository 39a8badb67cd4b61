"""Live calls, files, simulation, replay, forks and what-if must give a call the same route."""

import random

import pytest

from sayso.agent import Agent, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule
from sayso.guard._learning import rejection_filter
from sayso.guard.simulation import simulate_learning
from tests.support.learning_agent import fit_certified_guard, make_recorded_runs, pay

NO_SPOT_CHECKS = {"spot_check_rate": 1e-12}


def make_agent(runs, tool=pay, **options):
    """Return an agent that proposes each run's call in reply to that run's request."""
    arguments = {run.messages[0].text: run.cases()[0].call.args for run in runs}

    def reply(messages):
        last = messages[-1]
        return "Done." if last.type == "tool" else call("pay", **arguments[last.text])

    return Agent(ScriptedModel(reply), [tool], learn=False, **{"store": ":memory:"} | options)


def get_verdict_step(agent, thread):
    return next(step for step in agent.history(thread) if step.kind == "verdict")


def assert_audit_routes_agree(agent, runs):
    """Send `runs`, compare replay, forks and what-if with the live routes, and return those."""
    version, live_routes = fit_certified_guard().version, []
    for run in runs:
        agent.send(run.id, run.messages[0].text)
        step = get_verdict_step(agent, run.id)
        live_routes.append(step.record.verdict.route)
        assert agent.replay(run.id).divergence is None
        for guard in (None, version):
            fork = audit.fork(agent.store, run.id, step.id - 1, guard=guard)
            assert get_verdict_step(agent, fork.thread).record.verdict.route == live_routes[-1]
    assert audit.whatif(agent.store).changes == ()
    assert audit.whatif(agent.store, guard=version).changes == ()
    return live_routes


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"act", "escalate"}),
        ({"shadow": True}, {"ask", "escalate"}),
        ({"wrong_act_limit": 0.001}, {"ask", "escalate"}),
        (
            {"rules": [Rule(tool="pay", action="block", when={"amount": {"gt": 700}})]},
            {"act", "escalate", "block"},
        ),
    ],
)
def test_routes_under_one_policy_agree_in_every_context(settings, expected):
    runs, policy = make_recorded_runs(8, seed=1), Policy(**NO_SPOT_CHECKS, **settings)
    guard = fit_certified_guard()
    with make_agent(runs, guard=guard, policy=policy) as agent:
        live_routes = assert_audit_routes_agree(agent, runs)
    file_routes = [guard.evaluate_cases(run.cases(), run.model, policy)[0].route for run in runs]
    assert live_routes == file_routes
    assert set(live_routes) == expected


def test_routes_after_tool_definition_change_agree_and_never_act():
    def changed_pay(account: str, amount: int) -> str:
        """Pay an account, in cents."""
        return "paid"

    changed_pay.__name__ = "pay"
    runs, policy = make_recorded_runs(8, seed=1), Policy(**NO_SPOT_CHECKS)
    with make_agent(runs, guard=fit_certified_guard(), policy=policy) as original_agent:
        agent = make_agent(runs, changed_pay, store=original_agent.store, policy=policy)
        assert set(assert_audit_routes_agree(agent, runs)) == {"ask", "escalate"}


def test_simulation_from_cold_start_asks_same_calls_as_live_agent(monkeypatch):
    # A small window makes the rejection filter rebuild several times.
    monkeypatch.setattr(rejection_filter, "WINDOW_SIZE", 20)
    runs = make_recorded_runs(450)
    expected = simulate_learning(runs)
    asked, new_label_count = [], 0
    with make_agent(runs) as agent:
        agent.learner.seed_spot_checks("spot checks 0")
        for index, run in enumerate(random.Random(0).sample(runs, len(runs))):
            reviews = agent.send(f"{index}:{run.id}", run.messages[0].text).pending
            asked.append(bool(reviews))
            for review in reviews:
                (agent.approve if run.labels["c1"] else agent.reject)(review.id, by="ana")
            if (new_label_count := new_label_count + len(reviews)) == 5:
                new_label_count = 0
                agent.learner.learn()
    assert expected.acts > 50
    assert tuple(asked) == expected.asked
