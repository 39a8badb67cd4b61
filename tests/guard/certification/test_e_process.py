import numpy as np
import pytest

from sayso.guard._certification.e_process import EProcess, compute_risk_share
from sayso.guard._certification.sample import ObservationArrays, ThreadStatistics
from sayso.guard._certification.units import assign_units
from tests.support.synthetic_history import LIMIT


def make_e_process(wrong, weights=None):
    weights = np.ones(len(wrong)) if weights is None else weights
    return EProcess(ThreadStatistics(np.ones(len(wrong)), weights, weights * wrong), LIMIT)


@pytest.mark.parametrize("rates", [(LIMIT,), (0, 2 * LIMIT)])
def test_e_process_mean_rate_at_limit_rarely_passes_at_any_look(rates):
    outcomes = np.random.default_rng(0).random((600, 400)) < np.resize(rates, 400)
    passes = [any(make_e_process(o[:n]).has_passed for n in range(110, 400, 40)) for o in outcomes]
    assert 0 < np.mean(passes) <= 0.05


def test_compute_risk_share_sums_to_one():
    assert sum(map(compute_risk_share, range(10_000))) == pytest.approx(1, abs=1e-4)


def test_assign_units_counts_first_turns_once_and_later_turns_in_blocks():
    pairs = [("long", str(turn)) for turn in range(24)] + [("short", "0"), ("long", "0")]
    assert assign_units(pairs).indices == [0] * 20 + [1, 1, 1, 2, 3, 0]


def test_e_process_unequal_label_probabilities_at_limit_has_mean_wealth_one():
    # Half of the calls are always asked and are allowed. The others are spot-checked and risky.
    check_rate, wrong_rate = 0.2, 2 * LIMIT
    probability_by_outcome = {
        (check_rate, 0): 0.5,
        (1, 0): check_rate * (1 - wrong_rate) / 2,
        (1, 1): check_rate * wrong_rate / 2,
        (0, 0): (1 - check_rate) / 2,
    }
    mean_wealth = sum(
        probability * np.exp(make_e_process(np.array([wrong]), np.array([weight])).log_wealth)
        for (weight, wrong), probability in probability_by_outcome.items()
    )
    assert mean_wealth == pytest.approx(1)


def test_estimate_remaining_units_is_sufficient_and_tight():
    wrong = np.arange(50) == 7
    count = make_e_process(wrong).estimate_remaining_units()
    assert make_e_process(np.append(wrong, np.zeros(count))).has_passed
    assert not make_e_process(np.append(wrong, np.zeros(count - 2))).has_passed


def test_aggregate_acts_by_thread_divides_by_labelled_and_unlabelled_calls():
    sample = ObservationArrays.from_arrays(
        [1, 1, 1, 1, 0], [0, 1, 1, 1, 0], [0] * 5, weights=[1, 0.2, 0, 0, 1]
    )
    threads = sample.aggregate_acts_by_thread(0.5)
    assert threads.call_count == pytest.approx([4])
    assert threads.weight == pytest.approx([0.3])
    assert threads.loss == pytest.approx([0.25])
