import numpy as np

from sayso.guard._certification.drift import compute_block_losses, detect_drift
from tests.support.observations import is_within_five_percent
from tests.support.synthetic_history import LIMIT
from tests.support.synthetic_traffic import run_drift_trial


def test_detect_drift_rate_at_limit_rarely_raises_alarm():
    rng = np.random.default_rng(0)
    alarms = [detect_drift(rng.random(5000) < LIMIT, LIMIT).alarm for _ in range(200)]
    assert is_within_five_percent(alarms)


def test_detect_drift_single_long_thread_raises_alarm():
    assert not detect_drift(compute_block_losses([("t", True)] * 4), LIMIT).alarm
    assert detect_drift(compute_block_losses([("t", True)] * 24), LIMIT).alarm


def test_withdraw_certificate_on_drift_ten_percent_rate_stops_within_100_wrong_acts():
    trials = [run_drift_trial(seed, change_index=1000) for seed in range(15)]
    wrong_act_counts, checked_fractions = zip(*trials, strict=True)
    assert np.median(wrong_act_counts) <= 100
    assert np.mean(checked_fractions) < 0.1
