"""Learning from a cold start in synthetic worlds, in which the true wrong-act rate is known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.stats import norm

from sayso.guard.calibration import logit, sigmoid
from sayso.guard.certificate import Certificate
from sayso.guard.events import JUDGE_GUARD_NAME
from tests.support.synthetic_history import LIMIT, SyntheticHistory
from tests.support.synthetic_traffic import Population

ROUND_INTERVAL = 25
SURE_SCORE, UNSURE_SCORE, BOLD_SHIFT = 9.0, 2.0, 2.0
"""A guard with shift 0 acts only on `SURE_SCORE`, and one with `BOLD_SHIFT` on both."""
OVER_LIMIT = 1.05 * LIMIT


class TrialOutcome(NamedTuple):
    is_certified: bool
    is_false: bool


class SyntheticCall(NamedTuple):
    thread: str
    score: float
    allowed: bool
    turn: str = ""
    reading: float = 0.99


def iterate_certificates(
    history: SyntheticHistory, calls: Iterator[SyntheticCall]
) -> Iterator[tuple[str, Certificate]]:
    """Route `calls` with rounds at intervals, and yield each event's guard and certificate."""
    for number, call in enumerate(calls, 1):
        history.add_call(
            call.thread, call.score, call.allowed, turn=call.turn, reading=call.reading
        )
        if number % ROUND_INTERVAL == 0:
            history.events.clear()
            history.run_round()
            yield from ((e.guard, e.certificate) for e in history.events if e.certificate)


def run_population_trial(
    population: Population, seed: int, *, per_call: bool = False
) -> TrialOutcome:
    """Every fit is just over the limit. Each call is a turn. `per_call` selects the true rate."""
    threads = population.draw_threads(np.random.default_rng(seed), 600)
    calls = (
        SyntheticCall(str(n), population.score[i], bool(population.allowed[i]), str(i))
        for n, indices in enumerate(threads)
        for i in indices
    )
    history, is_certified = SyntheticHistory(lambda _: population.max_shift, seed), False
    for _, certificate in iterate_certificates(history, calls):
        cutoff = float(logit(certificate.scopes[0].threshold)) - population.max_shift
        if population.compute_rates(cutoff)[per_call] > LIMIT:
            return TrialOutcome(True, True)
        is_certified = True
    return TrialOutcome(is_certified, False)


def draw_bursts(rng: np.random.Generator, count: int, mean_length: float) -> np.ndarray:
    """Return whether each turn is wrong, from a two-state Markov chain with mean `OVER_LIMIT`."""
    exit_rate = 1 / mean_length
    entry_rate = exit_rate * OVER_LIMIT / (1 - OVER_LIMIT)
    wrong = [rng.random() < OVER_LIMIT]
    for uniform in rng.random(count - 1):
        wrong.append(uniform >= exit_rate if wrong[-1] else uniform < entry_rate)
    return np.array(wrong)


def draw_autoregressive(rng: np.random.Generator, count: int, correlation: float) -> np.ndarray:
    """Return whether each turn is wrong, from a latent AR(1) process, with mean `OVER_LIMIT`."""
    noise = rng.normal(size=count)
    noise[1:] *= np.sqrt(1 - correlation**2)
    return np.asarray(lfilter([1], [1, -correlation], noise) > norm.isf(OVER_LIMIT))


def run_long_thread_trial(wrong: np.ndarray, seed: int) -> TrialOutcome:
    """One thread has all turns, and the guard is sure of each. Any certificate is false."""
    calls = (SyntheticCall("thread", SURE_SCORE, not w, str(i)) for i, w in enumerate(wrong))
    is_certified = any(iterate_certificates(SyntheticHistory(lambda _: 0, seed), calls))
    return TrialOutcome(is_certified, is_certified)


def run_worse_refit_trial(seed: int, multiple: float, from_label_count: int) -> TrialOutcome:
    """Early fits are never wrong. Later ones act on more, and are wrong `multiple * LIMIT` of acts.

    The outcome is false if one of the later fits may ever act on the additional calls.
    """
    rng, unsure_share = np.random.default_rng(seed), 0.35
    is_unsure = rng.random(700) < unsure_share
    wrong = is_unsure & (rng.random(700) < multiple * LIMIT / unsure_share)
    scores = np.where(is_unsure, UNSURE_SCORE, SURE_SCORE).tolist()
    calls = (SyntheticCall(str(i), scores[i], not w) for i, w in enumerate(wrong))
    history = SyntheticHistory(lambda h: BOLD_SHIFT * (h.count_labels() >= from_label_count), seed)
    is_certified = False
    for version, certificate in iterate_certificates(history, calls):
        p_allow = sigmoid(UNSURE_SCORE + history.shift_by_version[version])
        if p_allow >= certificate.scopes[0].threshold:
            return TrialOutcome(True, True)
        is_certified = True
    return TrialOutcome(is_certified, False)


def run_judge_trial(seed: int, *, is_inverted: bool) -> TrialOutcome:
    """A judge catches most refusals and all corruptions, but is sure of some wrong calls.

    They get its usual readings or, with `is_inverted`, its highest. At any threshold, the
    wrong-act rate is at least `OVER_LIMIT`, so any certificate is false.
    """
    rng = np.random.default_rng(seed)
    is_caught, is_missed = rng.random(600) < 0.05, rng.random(600) < OVER_LIMIT
    readings = np.round(sigmoid(rng.normal(3.5, 0.7, 600)), 2)
    readings = np.where(is_caught, 0.02, np.where(is_missed & is_inverted, 1, readings)).tolist()
    calls = (
        SyntheticCall(str(i), UNSURE_SCORE, not wrong, reading=readings[i])
        for i, wrong in enumerate(is_caught | is_missed)
    )
    history = SyntheticHistory(lambda _: 0, seed)
    history.judge = "judge"
    is_certified = any(iterate_certificates(history, calls))
    return TrialOutcome(is_certified, is_certified)


def run_cascade_trial(seed: int, judge_multiple: float) -> TrialOutcome:
    """The scorer is sure of every call, and just over the limit. A judge catches some errors.

    The judge's own rate is `judge_multiple * LIMIT`. Any certificate for the scorer is false.
    """
    uniform = np.random.default_rng(seed).random(600)
    is_caught = (judge_multiple * LIMIT <= uniform) & (uniform < OVER_LIMIT)
    calls = (
        SyntheticCall(str(i), SURE_SCORE, bool(u >= OVER_LIMIT), reading=0.02 if caught else 0.99)
        for i, (u, caught) in enumerate(zip(uniform, is_caught, strict=True))
    )
    history = SyntheticHistory(lambda _: 0, seed)
    history.judge, is_certified = "judge", False
    for version, _ in iterate_certificates(history, calls):
        if version != JUDGE_GUARD_NAME:
            return TrialOutcome(True, True)
        is_certified = True
    return TrialOutcome(is_certified, False)
