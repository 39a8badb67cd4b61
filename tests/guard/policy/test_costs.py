import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.guard import Costs, Thresholds

COSTS = st.integers(0, 40).map(lambda n: n / 2)


def test_thresholds_default_costs_match_documented_values():
    assert Costs().thresholds == Thresholds(escalate=3 / 8, act=31 / 32)


@settings(derandomize=True, deadline=None)
@given(COSTS.filter(bool), COSTS, COSTS, COSTS, st.floats(0, 1))
def test_select_route_any_costs_minimizes_expected_cost(wrong, ask, miss, escalate, p_allow):
    costs = Costs(wrong=wrong, ask=ask, miss=miss, escalate=escalate)
    expected_costs = {
        r: costs.compute_expected_cost(r, p_allow) for r in ("act", "ask", "escalate")
    }
    route = costs.thresholds.select_route(p_allow)
    assert expected_costs[route] == pytest.approx(min(expected_costs.values()))
