import numpy as np
import pytest
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy.stats import binomtest

from sayso.guard import Policy
from sayso.guard._certification.holdout import (
    certify_holdout,
    compute_p_value,
    find_certified_threshold,
)
from sayso.guard._certification.sample import ObservationArrays
from sayso.guard.certificate import compute_min_thread_count
from tests.support.coverage_comparison import compare_methods
from tests.support.observations import is_within_five_percent, make_observations
from tests.support.synthetic_traffic import POPULATIONS, run_holdout_trial
from tests.support.synthetic_trials import run_population_trial

COSTLY_WIRE_POLICY = Policy(tools={"wire": {"costs": {"wrong": 54}}})


def find_threshold(allowed, threads=None, weights=None):
    sample = ObservationArrays.from_arrays([0.999] * len(allowed), allowed, threads, weights)
    return find_certified_threshold(sample, 0.03125, 0.9)


@pytest.mark.parametrize(
    ("limit", "expected"), [(0.01, 299), (0.02, 149), (1 / 32, 95), (0.05, 59)]
)
def test_compute_min_thread_count_matches_binomial_bound(limit, expected):
    assert compute_min_thread_count(limit) == expected


def test_certify_holdout_requires_min_thread_count():
    assert certify_holdout(make_observations("pay", 94), Policy()) is None
    assert certify_holdout(make_observations("pay", 95), Policy()).scopes[0].threshold == 31 / 32


@pytest.mark.parametrize(("wrong_count", "count"), [(0, 95), (3, 400), (20, 500)])
def test_compute_p_value_is_exact_and_at_most_mapie_bound(wrong_count, count):
    expected = binomtest(wrong_count, count, 0.03, "less").pvalue
    rates = np.array([wrong_count / count])
    mapie_value = compute_hoeffding_bentkus_p_value(rates, count, 0.03, binary=True).item()
    assert compute_p_value(wrong_count, count, 0.03) == pytest.approx(expected)
    assert expected == pytest.approx(mapie_value, rel=0.2)
    assert expected <= mapie_value * (1 + 1e-9)


def test_certify_holdout_overconfident_guard_gets_higher_threshold():
    observations = make_observations("pay", 200, p_allow=0.9999)
    observations += make_observations("pay", 200, wrong_count=30, p_allow=0.98)
    assert 0.98 < certify_holdout(observations, Policy()).scopes[0].threshold <= 0.9999


def test_find_certified_threshold_few_threads_returns_none():
    assert find_threshold([True] * 2000, threads=np.arange(2000) % 50) is None


def test_find_certified_threshold_wrong_long_threads_returns_none():
    threads = [*range(1000), *np.repeat(range(1000, 1010), 10)]
    assert find_threshold([True] * 1100, threads)
    assert find_threshold([True] * 1000 + [False] * 100, threads) is None


def test_find_certified_threshold_weights_spot_checks_by_inverse_probability():
    allowed = [True] * 1000 + [index >= 10 for index in range(100)]
    assert find_threshold(allowed)
    assert find_threshold(allowed, weights=[0.05] * 1000 + [1] * 100) is None


def test_certify_holdout_rare_costly_tool_is_not_covered():
    observations = make_observations("note", 2000) + make_observations("wire", 50)
    assert certify_holdout(observations, COSTLY_WIRE_POLICY).tools == ("note",)


def test_certify_holdout_frequent_costly_tool_gets_separate_scope():
    observations = make_observations("note", 2000) + make_observations("wire", 400)
    _, scope = certify_holdout(observations, COSTLY_WIRE_POLICY).scopes
    assert scope.tools == ("wire",)
    assert scope.threshold == pytest.approx(0.99)
    assert scope.limit == pytest.approx(0.01)


def test_certify_holdout_tool_over_limit_is_not_covered():
    observations = make_observations("note", 2000) + make_observations("wire", 10, wrong_count=4)
    assert certify_holdout(observations, Policy()).tools == ("note",)


def test_find_certified_threshold_coverage_is_twice_mapie_default():
    _, (sayso_result, mapie_result, _) = compare_methods(3, 0.02, 1000, 20)
    assert sayso_result[0] > max(0.25, 2 * mapie_result[0])


@pytest.mark.parametrize("name", [name for name in POPULATIONS if "runaway" not in name])
def test_certification_known_population_is_rarely_false(name):
    population = POPULATIONS[name]()
    holdout = np.array([run_holdout_trial(population, seed) for seed in range(30)])
    online = np.array([run_population_trial(population, seed) for seed in range(6)])
    assert holdout[:, 0].any()
    assert is_within_five_percent(holdout[:, 1:].any(axis=1))
    assert is_within_five_percent(online[:, 1:].any(axis=1))
