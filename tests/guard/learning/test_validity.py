"""A few seeded trials in worlds like those of `benchmarks.loop_validity`."""

import numpy as np

from tests.support.synthetic_trials import (
    run_judge_trial,
    run_long_thread_trial,
    run_worse_refit_trial,
)


def test_worse_refit_before_first_certificate_never_acts():
    outcomes = [run_worse_refit_trial(seed, multiple=8, from_label_count=140) for seed in range(4)]
    assert all(outcome.is_certified for outcome in outcomes)
    assert not any(outcome.is_false for outcome in outcomes)


def test_judge_that_is_surest_when_wrong_is_not_certified():
    assert not any(run_judge_trial(seed, is_inverted=True).is_false for seed in range(3))


def test_long_thread_with_clean_stretches_between_bursts_is_not_certified():
    assert not run_long_thread_trial(np.arange(1000) % 150 >= 145, seed=0).is_false
