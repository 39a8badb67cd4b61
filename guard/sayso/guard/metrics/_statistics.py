"""Binning, sample sizes and binomial bounds shared by the metrics."""

import numpy as np
from numpy.typing import NDArray

from sayso.guard.metrics.predictions import Predictions

DEFAULT_BIN_COUNT = 10
Interval = tuple[float, float]


def assign_bins(data: Predictions, bin_count: int) -> NDArray[np.intp]:
    """Return the index of each row's equal-width `p_allow` bin."""
    return np.searchsorted(np.linspace(0, 1, bin_count + 1)[1:-1], data.p_allow)


def get_resample_count(data: Predictions) -> int:
    """Return how many resamples or simulations to run. Larger data is less noisy, so gets fewer."""
    return int(np.clip(10_000_000 // len(data), 100, 1000))


def compute_effective_sample_size(data: Predictions) -> float:
    """Return Kish's effective sample size, treating each thread's calls as fully correlated."""
    thread_weights = np.bincount(data.thread, data.weight)
    return float(thread_weights.sum() ** 2 / (thread_weights @ thread_weights))


def compute_binomial_bounds(rate: float, sample_size: float, alpha: float = 0.05) -> Interval:
    """Return the Clopper-Pearson bounds on `rate`, each one-sided at level `alpha`."""
    from scipy.special import betaincinv

    successes = rate * sample_size
    failures = sample_size - successes
    low = betaincinv(successes, failures + 1, alpha) if rate > 0 else 0.0
    high = betaincinv(successes + 1, failures, 1 - alpha) if rate < 1 else 1.0
    return float(low), float(high)
