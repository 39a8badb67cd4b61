"""The sequential test: an e-process, which stays valid however often it is evaluated.

Wealth starts at 1 and is multiplied by `1 + bet * (limit - loss)` for each unit. Dividing it by
`exp(bet * sum(limit - expected loss))` gives a supermartingale, where each expectation is given the
earlier units. So by Ville's inequality, wealth reaches 1/δ while the mean expected loss is at or
above the limit with probability at most δ. The expected losses may differ between units.
"""

import math

import numpy as np

from sayso.guard._certification.sample import ThreadStatistics
from sayso.guard.calibration import Floats
from sayso.guard.certificate import CONFIDENCE

# The alternative hypotheses, as fractions of the limit, and their mixture weights.
_ALTERNATIVE_RATES = np.array([0.02, 0.25, 0.6])
_LOG_PRIOR = np.log([0.75, 0.2, 0.05])
_FIRST_ATTEMPT_SHARE = 0.95
_CANDIDATE_COUNTS = np.concatenate([[0], np.geomspace(1, 1e9, 200)])


def compute_risk_share(attempt: int) -> float:
    """Return the fraction of the 5% risk for `attempt`, counted from 0. The fractions sum to 1."""
    if attempt == 0:
        return _FIRST_ATTEMPT_SHARE
    return (1 - _FIRST_ATTEMPT_SHARE) / (attempt * (attempt + 1))


class EProcess:
    """Tests the wrong-act rate of `units` against `limit`, with `risk_share` of the 5% risk."""

    def __init__(self, units: ThreadStatistics, limit: float, risk_share: float = 1.0) -> None:
        self._limit = min(limit, 0.5)
        self._log_target = -math.log((1 - CONFIDENCE) * risk_share)
        log_ratios = self._compute_log_ratios(units.weight, units.loss)
        self._per_unit = _LOG_PRIOR + log_ratios.sum(axis=1)
        self._per_call = _LOG_PRIOR + log_ratios @ units.length_weight

    @property
    def log_wealth(self) -> float:
        """The log wealth of the test that counts each unit once."""
        return float(np.logaddexp.reduce(self._per_unit))

    @property
    def has_passed(self) -> bool:
        """Whether both tests pass. The per-call test detects risk concentrated in large units."""
        return min(self.log_wealth, float(np.logaddexp.reduce(self._per_call))) >= self._log_target

    def estimate_remaining_units(self) -> int:
        """Return how many more fully labelled units with no wrong act would pass the test."""
        gains = self._compute_log_ratios(np.ones(1), np.zeros(1)) * _CANDIDATE_COUNTS
        log_wealth = np.minimum(
            np.logaddexp.reduce(self._per_unit[:, None] + gains),
            np.logaddexp.reduce(self._per_call[:, None] + gains),
        )
        return math.ceil(float(np.interp(self._log_target, log_wealth, _CANDIDATE_COUNTS)))

    def _compute_log_ratios(self, weight: Floats, loss: Floats) -> Floats:
        bet_sizes = (1 - _ALTERNATIVE_RATES) / (1 - self._limit)
        return np.asarray(np.log1p(np.outer(bet_sizes, self._limit * weight - loss)))
