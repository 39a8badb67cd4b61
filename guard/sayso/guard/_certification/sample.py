"""The sample that both tests use, aggregated by thread, and the certificate that describes it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sayso.guard._permission import SHARED_SCOPE, get_scope_name
from sayso.guard.calibration import Floats
from sayso.guard.certificate import CONFIDENCE, Certificate, Scope
from sayso.guard.policy import Policy


class Observation(NamedTuple):
    """A scored call that would act at a low enough threshold. `allowed` is None if unlabelled.

    `weight` is at most 1, and inversely proportional to the probability of collecting the label.
    """

    thread: str
    tool: str
    model: str
    p_allow: float
    allowed: bool | None
    weight: float = 1.0


@dataclass(frozen=True, slots=True)
class ThreadStatistics:
    """For each thread: its call count, and its labelled and wrong weight divided by that count."""

    call_count: Floats
    weight: Floats
    loss: Floats

    @property
    def length_weight(self) -> Floats:
        """Each thread's weight in the per-call rate, proportional to `call_count`.

        The mean is 1, or less if the sum would exceed twice Kish's effective sample size.
        """
        counts = self.call_count
        if not len(counts):
            return counts
        return np.asarray(counts / np.maximum(counts.mean(), (counts @ counts) / counts.sum() / 2))


@dataclass(frozen=True, slots=True)
class ObservationArrays:
    """Observations in columns. An unlabelled call has weight 0."""

    thread: NDArray[np.intp]
    p_allow: Floats
    wrong: NDArray[np.bool_]
    weight: Floats

    @classmethod
    def from_arrays(
        cls,
        p_allow: ArrayLike,
        allowed: ArrayLike,
        threads: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """By default, each call is a separate thread and has weight 1."""
        scores = np.asarray(p_allow, dtype=float)
        thread_ids = np.arange(len(scores)) if threads is None else np.asarray(threads)
        weight = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
        thread_indices = np.unique(thread_ids, return_inverse=True)[1]
        return cls(thread_indices, scores, ~np.asarray(allowed, bool), weight)

    @classmethod
    def from_observations(cls, observations: Sequence[Observation]) -> Self:
        return cls.from_arrays(
            [call.p_allow for call in observations],
            [call.allowed is not False for call in observations],
            [call.thread for call in observations],
            [0.0 if call.allowed is None else call.weight for call in observations],
        )

    def aggregate_acts_by_thread(self, threshold: float) -> ThreadStatistics:
        """Aggregate the calls with `p_allow >= threshold`, and omit threads that have none."""
        acts = self.p_allow >= threshold
        thread, weight = self.thread[acts], self.weight[acts]
        counts = np.bincount(thread).astype(float)
        has_calls = counts > 0
        return ThreadStatistics(
            counts[has_calls],
            np.bincount(thread, weight)[has_calls] / counts[has_calls],
            np.bincount(thread, weight * self.wrong[acts])[has_calls] / counts[has_calls],
        )


def group_by_scope(
    observations: Iterable[Observation], policy: Policy
) -> dict[str, list[Observation]]:
    scope_names = {tool: get_scope_name(tool, policy) for tool in policy.tools}
    groups = defaultdict(list)
    for observation in observations:
        groups[scope_names.get(observation.tool, SHARED_SCOPE)].append(observation)
    return dict(groups)


def issue_certificate(
    observations: Sequence[Observation], thresholds: Mapping[str, float], policy: Policy
) -> Certificate | None:
    """Build the certificate for `thresholds`, which has an entry for each scope that passed."""
    scopes, models = [], set()
    for scope_name, scope_observations in sorted(group_by_scope(observations, policy).items()):
        if (threshold := thresholds.get(scope_name)) is None:
            continue
        acts = [call for call in scope_observations if call.p_allow >= threshold]
        labelled_acts = [call for call in acts if call.allowed is not None]
        limit = policy.get_wrong_act_limit(scope_name)
        if tools := _list_certifiable_tools(acts, limit):
            models |= {call.model for call in acts}
            scope = Scope(
                tools=tools,
                alone=scope_name != SHARED_SCOPE,
                limit=limit,
                threshold=threshold,
                threads=len({call.thread for call in labelled_acts}),
                calls=len(labelled_acts),
                wrong=sum(not call.allowed for call in labelled_acts),
            )
            scopes.append(scope)
    if not scopes:
        return None
    return Certificate(scopes=tuple(scopes), models=tuple(sorted(models)), rules=policy.rules)


def is_over_limit(wrong_count: int, label_count: int, limit: float, significance: float) -> bool:
    """Whether an exact binomial test rejects a wrong-act rate of at most `limit`."""
    if wrong_count <= limit * label_count:
        return False
    from scipy.special import bdtrc

    return bool(bdtrc(wrong_count - 1, label_count, limit) <= significance)


def _list_certifiable_tools(acts: Sequence[Observation], limit: float) -> tuple[str, ...]:
    """Return the tools of `acts`, except those with a wrong-act rate significantly over `limit`."""
    label_counts = Counter(call.tool for call in acts if call.allowed is not None)
    wrong_counts = Counter(call.tool for call in acts if call.allowed is False)
    return tuple(
        tool
        for tool in sorted({call.tool for call in acts})
        if not is_over_limit(wrong_counts[tool], label_counts[tool], limit, 2 * (1 - CONFIDENCE))
    )
