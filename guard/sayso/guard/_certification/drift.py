"""Detects an increase of the wrong-act rate in a sequence of spot checks.

The statistic is a mixture of likelihood ratios over all change points. While the rate is within
the limit, the probability of ever raising an alarm is at most 5%.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sayso.guard.calibration import Floats

_RATE_MULTIPLIERS = np.array([2.0, 4.0, 8.0])
_ALARM_THRESHOLD = 20.0
_PRIOR_HORIZON = 1000
_BLOCK_SIZE = 4


@dataclass(frozen=True, slots=True)
class Drift:
    """The result of the test. Both counts start at the most likely change point.

    `suspicious` means that the latest checks are more likely under an increased rate.
    """

    alarm: bool = False
    suspicious: bool = False
    check_count: int = 0
    wrong_count: float = 0.0


def compute_block_losses(checks: Iterable[tuple[str, bool]]) -> Floats:
    """Average chronological (thread, is_wrong) pairs in blocks of `_BLOCK_SIZE` per thread.

    Errors within a thread are correlated, so a block counts once. Blocks have a maximum size so
    that one endless thread can still raise the alarm.
    """
    check_counts = Counter[str]()
    blocks = defaultdict[tuple[str, int], list[bool]](list)
    for thread, is_wrong in checks:
        blocks[thread, check_counts[thread] // _BLOCK_SIZE].append(is_wrong)
        check_counts[thread] += 1
    return np.array([sum(block) / len(block) for block in blocks.values()], dtype=float)


def detect_drift(block_losses: ArrayLike, limit: float) -> Drift:
    """Test chronological losses in [0, 1] for a change to a mean above `limit`."""
    losses = np.asarray(block_losses, dtype=float)
    if not losses.any() or limit >= 1:
        return Drift()
    rates = np.minimum(_RATE_MULTIPLIERS * limit, (1 + limit) / 2)[:, None]
    ratios = losses * rates / limit + (1 - losses) * (1 - rates) / (1 - limit)
    log_sums = np.cumsum(np.log(np.hstack([np.ones_like(rates), ratios])), axis=1)
    offsets = _PRIOR_HORIZON + np.arange(1, len(losses) + 1)
    log_prior = np.log(_PRIOR_HORIZON / ((offsets - 1) * offsets))
    log_wealth = log_sums[:, 1:] + np.logaddexp.accumulate(log_prior - log_sums[:, :-1], axis=1)
    statistic = np.exp(np.minimum(log_wealth, 50)).mean(axis=0) + _PRIOR_HORIZON / offsets
    alarms = np.flatnonzero(statistic >= _ALARM_THRESHOLD)
    end = int(alarms[0]) + 1 if len(alarms) else len(losses)
    # Page's CUSUM for the middle multiplier: the change point is the minimum of the sum.
    start = int(np.argmin(log_sums[1, : end + 1]))
    return Drift(bool(len(alarms)), start < end, end - start, float(losses[start:end].sum()))
