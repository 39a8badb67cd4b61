from dataclasses import replace

import pytest

from sayso.guard import InputError, Policy, Run
from sayso.guard.simulation import simulate_learning
from tests.support.learning_agent import make_recorded_runs

LENIENT_POLICY = Policy(costs={"wrong": 8})
"""A limit of 12.5%, which shortens a trial to about 25 threads."""


def test_simulate_learning_cold_start_acts_only_after_certification():
    result = simulate_learning(make_recorded_runs(1000))
    assert result.unattended_share > 0.8
    assert result.wrong_acts == 0
    assert result.labels == sum(result.asked) == result.calls - result.acts
    assert all(result.asked[: result.marks["certified"][0]])


@pytest.mark.parametrize("has_tool_costs", [False, True])
def test_simulate_learning_rare_tool_is_certified_only_without_own_costs(has_tool_costs):
    runs = make_recorded_runs(500) + make_recorded_runs(160, seed=1, tool="wire")
    policy = Policy(tools={"wire": {"costs": {"wrong": 25}}} if has_tool_costs else {})
    milestones = simulate_learning(runs, policy).milestones
    messages = {milestone.says for milestone in milestones if milestone.kind == "certified"}
    if has_tool_costs:
        assert messages == {"Certified for pay."}
    else:
        assert "Certified for pay, wire." in messages


def add_readings(runs, get_reading):
    return [replace(run, signals={"c1": {"judge": get_reading(run.labels["c1"])}}) for run in runs]


def test_simulate_learning_recorded_judge_acts_first_and_is_then_skipped():
    runs = add_readings(make_recorded_runs(150), lambda allowed: 0.9 if allowed else 0.1)
    result = simulate_learning(runs, LENIENT_POLICY)
    certified_guards = [m.guard for m in result.milestones if m.kind == "certified"]
    assert certified_guards[0] == "judge"
    assert all(result.judged[:30])
    assert sum(result.judged[-30:]) < 10
    assert result.judge_calls == sum(result.judged)


def test_simulate_learning_constant_judge_without_refusals_is_not_certified():
    runs = add_readings([r for r in make_recorded_runs(70) if r.labels["c1"]], lambda _: 0.99)
    result = simulate_learning(runs, LENIENT_POLICY)
    assert "judge" not in [milestone.guard for milestone in result.milestones]


def test_simulate_learning_reading_out_of_range_raises_input_error():
    with pytest.raises(InputError, match="must be a probability from 0 to 1; got 7"):
        simulate_learning(add_readings(make_recorded_runs(1), lambda _: 7))


def test_simulate_learning_single_long_thread_earns_certificate():
    messages, labels = [], {}
    for run in make_recorded_runs(200):
        request, reply = run.messages
        messages += [request, replace(reply, calls=(replace(reply.calls[0], id=run.id),))]
        labels[run.id] = run.labels["c1"]
    result = simulate_learning([Run("one", "one", "m", tuple(messages), labels)], LENIENT_POLICY)
    assert result.acts > 0
    assert result.wrong_acts == 0
