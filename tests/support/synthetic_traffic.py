"""Synthetic populations with known wrong-act rates, and the learning rounds run on them.

A population is a fixed set of threads, so the true rate at any threshold can be counted. A guard is
the population's scores plus a shift in log-odds. The largest shift puts the rate just over the
limit, where a false certificate is most likely.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from sayso.guard._certification.holdout import find_certified_threshold
from sayso.guard._certification.sample import ObservationArrays
from sayso.guard._learning.state import LearningState
from sayso.guard.calibration import Floats, logit, sigmoid
from sayso.guard.certificate import Certificate, Scope
from tests.support.synthetic_history import ACT_THRESHOLD, LIMIT, SyntheticHistory


@dataclass(frozen=True)
class Population:
    """For each call: its thread index, its score in log-odds, and the reviewer's decision."""

    thread: np.ndarray
    score: Floats
    allowed: np.ndarray
    fixed_shift: float | None = None

    @cached_property
    def thread_offsets(self) -> np.ndarray:
        return np.searchsorted(self.thread, np.arange(self.thread[-1] + 2))

    @cached_property
    def max_shift(self) -> float:
        """The shift at which the wrong-act rate at `ACT_THRESHOLD` is 1.05 times the limit."""
        if self.fixed_shift is not None:
            return self.fixed_shift
        cutoffs = np.arange(6, -6, -0.005)
        index = bisect_left(cutoffs, True, key=lambda c: max(self.compute_rates(c)) >= 1.05 * LIMIT)
        return float(logit(ACT_THRESHOLD) - cutoffs[index])

    def compute_rates(self, cutoff: float) -> tuple[float, float]:
        """Return the true (per-thread, per-call) wrong-act rates for scores from `cutoff` up."""
        arrays = ObservationArrays(self.thread, self.score, ~self.allowed, np.ones(len(self.score)))
        threads = arrays.aggregate_acts_by_thread(cutoff)
        if not len(threads.call_count):
            return 0.0, 0.0
        per_call = np.average(threads.loss, weights=threads.call_count)
        return float(threads.loss.mean()), float(per_call)

    def draw_threads(self, rng: np.random.Generator, thread_count: int) -> list[np.ndarray]:
        """Sample threads with replacement, and return the call indices of each."""
        threads = rng.integers(self.thread[-1] + 1, size=thread_count)
        return [np.arange(self.thread_offsets[t], self.thread_offsets[t + 1]) for t in threads]


def _generate_population(
    draw_lengths: Callable[[np.random.Generator], np.ndarray] = lambda rng: np.ones(200_000, int),
    *,
    correlation: float = 0.0,
    long_thread_penalty: float = 0.0,
    undetectable_rate: float = 0.0,
    label_noise: tuple[float, float] = (0.0, 0.0),
) -> Population:
    rng = np.random.default_rng(7)
    lengths = draw_lengths(rng)
    thread = np.repeat(np.arange(len(lengths)), lengths)
    score = rng.normal(3, 3, len(thread))
    if correlation:
        score = rng.normal(3, 3, len(lengths))[thread] + rng.normal(0, 0.5, len(thread))
    is_correlated = (rng.random(len(lengths)) < correlation)[thread]
    uniform = np.where(is_correlated, rng.random(len(lengths))[thread], rng.random(len(thread)))
    allowed = uniform < sigmoid(score - long_thread_penalty * (lengths > 1)[thread])
    allowed &= rng.random(len(thread)) >= undetectable_rate
    is_flipped = rng.random(len(thread)) < np.where(allowed, *label_noise)
    return Population(thread, score, allowed ^ is_flipped)


def _generate_runaway_population() -> Population:
    """One thread in 500 has 25 calls that all score high and are all wrong."""
    base = _generate_population(lambda rng: np.where(rng.random(200_000) < 0.002, 25, 1))
    is_long = np.bincount(base.thread)[base.thread] > 1
    return Population(base.thread, np.where(is_long, 9.0, base.score), base.allowed & ~is_long, 0.0)


POPULATIONS: dict[str, Callable[[], Population]] = {
    "independent": _generate_population,
    "correlated threads": lambda: _generate_population(
        lambda rng: rng.integers(1, 9, 60_000), correlation=0.9
    ),
    "long risky threads": lambda: _generate_population(
        lambda rng: np.where(rng.random(100_000) < 0.1, 15, 1),
        correlation=0.5,
        long_thread_penalty=2.0,
    ),
    "blind spot": lambda: _generate_population(undetectable_rate=0.02),
    "noisy reviewers": lambda: _generate_population(label_noise=(0.01, 0.15)),
    "rare runaway threads": _generate_runaway_population,
}


def run_holdout_trial(population: Population, seed: int) -> tuple[bool, bool, bool]:
    """Test 1,000 threads once. Return (certified, false per thread, false per call)."""
    threads = population.draw_threads(np.random.default_rng(seed), 1000)
    calls = np.concatenate(threads)
    thread_ids = np.repeat(np.arange(len(threads)), list(map(len, threads)))
    p_allow, allowed = sigmoid(population.score[calls]), population.allowed[calls]
    sample = ObservationArrays.from_arrays(p_allow, allowed, thread_ids)
    threshold = find_certified_threshold(sample, LIMIT, 0.0, seed=seed)
    if threshold is None:
        return False, False, False
    per_thread, per_call = population.compute_rates(float(logit(threshold)))
    return True, per_thread > LIMIT, per_call > LIMIT


def run_drift_trial(
    seed: int, *, change_index: int = 2000, thread_length: int = 1
) -> tuple[int | None, float]:
    """Raise the wrong-act rate from 1% to 10% at call `change_index`, and run until withdrawal.

    Return the number of wrong acts after the change, or None on a false alarm, and the fraction of
    calls checked before the change. The calls of one thread have the same label.
    """
    rng = np.random.default_rng(seed)
    history = SyntheticHistory(lambda _: 0, seed)
    scope = Scope(
        tools=("tool",), limit=LIMIT, threshold=ACT_THRESHOLD, threads=0, calls=0, wrong=0
    )
    certificate = Certificate(scopes=(scope,), models=("",))
    history.state = LearningState(guard=history.fit_guard(0), certificate=certificate)
    wrong_act_count, checked_fraction, allowed = 0, 0.0, True
    for index in count():
        if index % thread_length == 0:
            allowed = rng.random() >= (0.01 if index < change_index else 0.1)
        sample = history.add_call(str(index // thread_length), 9.0, allowed)
        if index < change_index:
            checked_fraction = history.count_labels() / (index + 1)
        elif sample.allowed is None:
            wrong_act_count += not allowed
        # An approval changes the monitor's result only while it is suspicious.
        if sample.allowed is False or (sample.allowed and history.state.suspicious):
            history.run_round(monitor_only=True)
        if history.state.certificate is None:
            break
    return (wrong_act_count if index >= change_index else None), checked_fraction
