"""The one-shot test on held-out labels: fixed-sequence Learn-then-Test with an exact binomial."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincc

from sayso.guard._certification.sample import (
    Observation,
    ObservationArrays,
    group_by_scope,
    issue_certificate,
)
from sayso.guard.calibration import logit, sigmoid
from sayso.guard.certificate import CONFIDENCE, Certificate, compute_min_thread_count
from sayso.guard.policy import Policy

_LOG_ODDS_OFFSETS = np.arange(0.1, 28, 0.1)
"""The candidate thresholds, as offsets from the minimum threshold."""


def compute_p_value(wrong_count: float, call_count: float, limit: float) -> float:
    """Return P(X <= `wrong_count`) for X ~ Binomial(`call_count`, `limit`), for real counts."""
    if wrong_count >= call_count:
        return 1.0
    return float(betaincc(wrong_count + 1, call_count - wrong_count, limit))


class _UnweightedSample:
    """Shuffles `sample`, and removes its weights by rejection sampling."""

    def __init__(self, sample: ObservationArrays, seed: int) -> None:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(sample.weight))
        rows = order[rng.random(len(order)) * sample.weight.max(initial=0) < sample.weight[order]]
        self._sample = ObservationArrays(
            sample.thread[rows], sample.p_allow[rows], sample.wrong[rows], np.ones(len(rows))
        )

    def count_wrong_and_total_threads(self, threshold: float) -> tuple[int, int]:
        """Return (wrong, total) for one random call at or above `threshold` from each thread."""
        acts = self._sample.p_allow >= threshold
        first_indices = np.unique(self._sample.thread[acts], return_index=True)[1]
        return int(self._sample.wrong[acts][first_indices].sum()), len(first_indices)

    def count_wrong_and_total_calls(self, threshold: float) -> tuple[float, float]:
        """Return (wrong, total) for all calls, scaled to their effective sample size."""
        threads = self._sample.aggregate_acts_by_thread(threshold)
        return float(threads.length_weight @ threads.loss), float(threads.length_weight.sum())

    def is_under_limit(self, threshold: float, limit: float, risk: float) -> bool:
        """Whether both tests pass. The per-call test detects risk concentrated in long threads."""
        counts = (
            self.count_wrong_and_total_threads(threshold),
            self.count_wrong_and_total_calls(threshold),
        )
        return all(compute_p_value(wrong, total, limit) <= risk for wrong, total in counts)


def find_certified_threshold(
    sample: ObservationArrays,
    limit: float,
    min_threshold: float,
    *,
    risk: float = 1 - CONFIDENCE,
    seed: int = 0,
) -> float | None:
    """Return the lowest threshold with a wrong-act rate under `limit`, at significance `risk`."""
    unweighted_sample = _UnweightedSample(sample, seed)
    log_odds = max(float(logit(min_threshold)), -8) + _LOG_ODDS_OFFSETS
    candidates = [min_threshold, *sigmoid(log_odds).tolist()]

    def count_calls(threshold: float) -> float:
        return unweighted_sample.count_wrong_and_total_calls(threshold)[1]

    # The sequence stops at the first failure, and the highest thresholds have too few calls to
    # pass. Start at the highest one with `min_count` calls, which does not depend on any label.
    min_count = max(
        min(count_calls(0) / 4, count_calls(min_threshold) / 2),
        1.1 * compute_min_thread_count(limit, risk),
    )
    start = bisect_left(candidates[1:], True, key=lambda value: count_calls(value) < min_count)
    certified_threshold = None
    for threshold in candidates[start::-1]:
        if not unweighted_sample.is_under_limit(threshold, limit, risk):
            break
        certified_threshold = threshold
    return certified_threshold


def certify_holdout(
    observations: Sequence[Observation], policy: Policy, *, stake: float = 1, seed: int = 0
) -> Certificate | None:
    """Test each scope on held-out `observations`. The scopes share `stake` of the risk equally."""
    observations_by_scope = group_by_scope(observations, policy)
    thresholds = {}
    for scope_name, scope_observations in observations_by_scope.items():
        threshold = find_certified_threshold(
            ObservationArrays.from_observations(scope_observations),
            policy.get_wrong_act_limit(scope_name),
            policy.get_costs(scope_name).thresholds.act,
            risk=stake * (1 - CONFIDENCE) / len(observations_by_scope),
            seed=seed,
        )
        if threshold is not None:
            thresholds[scope_name] = threshold
    return issue_certificate(observations, thresholds, policy)
