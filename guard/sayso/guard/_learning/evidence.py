"""Sequential tests on the calls that a scorer or a judge would have acted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from sayso.guard._certification.e_process import EProcess, compute_risk_share
from sayso.guard._certification.sample import ObservationArrays, ThreadStatistics
from sayso.guard._certification.units import UnitAssignment, assign_units
from sayso.guard._learning.history import SampledCall

SHORT_RETEST_FACTOR = 3
"""A change that adds this multiple of the limit passes a short retest in at most 5% of cases."""

_MAX_UNANSWERED_FRACTION = 1 / 3
_FIRST_RESTART_UNIT = 40


class Act(NamedTuple):
    """A sample whose evidence permits acting, with a `p_allow` that did not depend on its label."""

    sample: SampledCall
    p_allow: float


@dataclass(frozen=True)
class _WeightedSample:
    """Calls that would act. See `_compute_weight` for `counts_only_added`."""

    samples: Sequence[SampledCall]
    counts_only_added: bool

    @cached_property
    def assignment(self) -> UnitAssignment:
        return assign_units((sample.thread, sample.turn) for sample in self.samples)

    @cached_property
    def calls(self) -> ObservationArrays:
        return ObservationArrays(
            np.array(self.assignment.indices, np.intp),
            np.ones(len(self.samples)),
            np.array([sample.is_wrong for sample in self.samples], bool),
            np.array([_compute_weight(s, self.counts_only_added) for s in self.samples], float),
        )

    @cached_property
    def units(self) -> ThreadStatistics:
        units = self.calls.aggregate_acts_by_thread(0)
        return replace(units, loss=np.minimum(1.0, units.loss * self.assignment.loss_factors))


@dataclass(frozen=True)
class SequentialTest:
    """A test against `limit`, on the units of `sample` from `first_unit` on.

    `blocking_count` is the number of unanswered reviews, if they are too many for a pass.
    """

    sample: _WeightedSample
    limit: float
    e_process: EProcess
    blocking_count: int
    first_unit: int = 0

    @property
    def has_passed(self) -> bool:
        return self.e_process.has_passed and not self.blocking_count

    @cached_property
    def remaining_unit_count(self) -> int:
        return self.e_process.estimate_remaining_units()

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        """The numbers of (units, calls, wrong calls) that the test counts."""
        calls = self.sample.calls
        is_counted = (calls.weight > 0) & (calls.thread >= self.first_unit)
        unit_count = len(np.unique(calls.thread[is_counted]))
        return unit_count, int(is_counted.sum()), int(calls.wrong[is_counted].sum())

    def estimate_remaining_answers(self) -> int:
        """Convert `remaining_unit_count` to answers, at the calls per unit seen so far."""
        unit_count, call_count, _ = self.counts
        return max(1, round(self.remaining_unit_count * (call_count or 1) / (unit_count or 1)))


def run_trial_test(
    samples: Sequence[SampledCall], limit: float, risk_share: float, *, counts_only_added: bool
) -> SequentialTest:
    """Test the wrong-act rate of `samples`, and return the result that is closest to passing.

    The test also starts anew at units 40, 80, 160 and so on, each time with a smaller share of the
    risk, so that mistakes of the first fits do not count forever. See `_compute_weight` for
    `counts_only_added`.
    """
    sample = _WeightedSample(samples, counts_only_added)
    units = sample.units
    blocking_count = _count_blocking_reviews(samples, sum(s.is_pending for s in samples))
    tests, first_unit = list[SequentialTest](), 0
    for attempt in count():
        # A later start gains nothing unless it leaves out a loss.
        if attempt == 0 or units.loss[:first_unit].any():
            suffix = ThreadStatistics(
                units.call_count[first_unit:], units.weight[first_unit:], units.loss[first_unit:]
            )
            e_process = EProcess(suffix, limit, risk_share * compute_risk_share(attempt))
            tests.append(SequentialTest(sample, limit, e_process, blocking_count, first_unit))
        if (first_unit := _FIRST_RESTART_UNIT * 2**attempt) >= len(units.loss):
            break
    return min(tests, key=lambda test: test.remaining_unit_count)


def run_retest(
    samples: Sequence[SampledCall],
    limit: float,
    attempt: int = 0,
    limit_factor: float = SHORT_RETEST_FACTOR,
) -> SequentialTest:
    """Test that a change adds under `limit_factor * limit` wrong acts to those made anyway.

    `samples` are the calls that would act after the change. Only those that did not act need an
    answer, and they were asked in any case, so a retest needs no spot checks.
    """
    sample = _WeightedSample(samples, counts_only_added=True)
    added = [call for call in samples if call.base_route != "act"]
    blocking_count = _count_blocking_reviews(added, sum(call.allowed is None for call in added))
    e_process = EProcess(sample.units, limit_factor * limit, compute_risk_share(attempt))
    return SequentialTest(sample, limit, e_process, blocking_count)


def _count_blocking_reviews(samples: Sequence[SampledCall], unanswered_count: int) -> int:
    """Reviewers decide easy calls first, so many open reviews bias the error rate downward."""
    total = unanswered_count + sum(sample.allowed is not None for sample in samples)
    return unanswered_count if unanswered_count > _MAX_UNANSWERED_FRACTION * total else 0


def _compute_weight(sample: SampledCall, counts_only_added: bool) -> float:
    """Return the inverse-probability weight, at most 1. A flag is not sampled, so gets no boost.

    With `counts_only_added`, a call that acted is right unless a person said otherwise, because
    another certificate accounts for it.
    """
    if counts_only_added:
        return float(sample.base_route == "act" or sample.allowed is not None or sample.is_flagged)
    if sample.allowed is None:
        return sample.check_rate * sample.is_flagged
    return min(1.0, sample.check_rate / sample.ask_probability)
